//! The folder that a copy goes to: when it may be replaced, and what a killed run leaves beside it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ldede_core::files::{self, name_of};
use ldede_core::wording::listed;
use ldede_core::{Error, Result};

use crate::checkpoint::{
    ADAPTER_CONFIG, Checkpoint, LEDGER_FILE, Layout, STATE_FOLDER, behaviour, digest_of_file,
};

/// What model repositories hold besides the files that loaders read, in lower case.
const PAPERWORK: [&str; 8] = [
    ".gitattributes",
    "license",
    "license.md",
    "license.txt",
    "notice",
    "notice.txt",
    "readme.md",
    "use_policy.md",
];

/// Where the copy is built.
pub(crate) fn partial(out: &Path) -> PathBuf {
    let out = files::resolved(out);
    out.with_file_name(format!(".{}.ldede-partial", name_of(&out)))
}

/// Where the model that is being replaced waits until the copy has taken its name.
pub(crate) fn replaced(out: &Path) -> PathBuf {
    files::suffixed(&partial(out), "-replaced")
}

/// The folder with the model that a copy to `out` would replace. A killed run may have moved it aside.
pub fn previous(out: &Path) -> Option<PathBuf> {
    [out.into(), replaced(out)].into_iter().find(|folder| !files::list(folder).is_empty())
}

/// Fails unless `out` can become a copy without harm to the checkpoint, the `needed` files or any others.
pub(super) fn check_destination<'a>(
    checkpoint: &'a Checkpoint,
    out: &Path,
    needed: impl Iterator<Item = &'a Path>,
    force: bool,
) -> Result<()> {
    if !files::folder_of(out).is_dir() {
        return Err(Error::input(format!("the folder {} does not exist", files::folder_of(out).display())));
    }
    let needed: Vec<&Path> = needed.chain([Path::new(".")]).collect();
    for folder in [out, &replaced(out)].into_iter().filter(|folder| files::exists(folder)) {
        let real = folder.canonicalize().map_err(|cause| Error::reading(folder, cause))?;
        let inside = |path: &Path| {
            files::resolved(path).starts_with(&real)
                || path.canonicalize().is_ok_and(|path| path.starts_with(&real))
        };
        if checkpoint.shards().iter().any(|shard| inside(shard.mapped.path())) {
            return Err(refusal(folder, "it is, or holds, the model that is being copied"));
        }
        if let Some(path) = needed.iter().find(|path| inside(path)) {
            let cause = format!("it holds {}, which is in use", files::resolved(path).display());
            return Err(refusal(folder, &cause));
        }
        if folder.is_symlink() || !folder.is_dir() {
            return Err(refusal(folder, "it is a file or a link"));
        }
    }
    if !files::list(out).is_empty() {
        if !force {
            return Err(files::already_exists(out));
        }
        Layout::find(out).map_err(|_| refusal(out, "it holds no model, so it is not replaced"))?;
    }
    check_only_models(out, checkpoint.layout())
}

/// Fails if `out`, or what a killed run moved aside from it, holds a file that deleting it would lose.
pub(super) fn check_only_models(out: &Path, source: &Layout) -> Result<()> {
    for folder in [out, &replaced(out)] {
        let others = other_files(folder, source);
        if !others.is_empty() {
            let cause = format!("it holds more than a model ({}), so it is not replaced", listed(&others));
            return Err(Error::input(cause)
                .at(folder.display())
                .hint("move those out, or name a new folder"));
        }
    }
    Ok(())
}

fn refusal(folder: &Path, cause: &str) -> Error {
    Error::input(cause).at(folder.display()).hint("name a new folder")
}

/// The files under `folder` that are not a model's weights, settings, ledger or [`PAPERWORK`].
fn other_files(folder: &Path, source: &Layout) -> Vec<String> {
    let mut known: BTreeSet<PathBuf> = behaviour::settings_in(folder).into_iter().map(Into::into).collect();
    // Weights under an unusual name are a model only if this tool wrote them, or will write them.
    let written = Layout::find(folder).ok().filter(|layout| layout.ledger().exists());
    for layout in written.iter().chain([source]) {
        known.extend(layout.shards.iter().cloned().chain([layout.entry.clone().into()]));
        known.extend(layout.is_adapter().then(|| ADAPTER_CONFIG.into()));
    }
    let is_copy = |path: &Path| {
        let ours = digest_of_file(&folder.join(path)).ok();
        ours.is_some() && ours == digest_of_file(&source.folder.join(path)).ok()
    };
    let mut others = Vec::new();
    let mut due = files::list(folder);
    while let Some(path) = due.pop() {
        let (name, relative) = (name_of(&path), path.strip_prefix(folder).unwrap_or(&path));
        let at_top = relative == Path::new(&name);
        let is_state = relative.starts_with(STATE_FOLDER)
            && [LEDGER_FILE, "journal"].iter().any(|start| name.starts_with(start));
        let may_hold_known =
            relative.starts_with(STATE_FOLDER) || known.iter().any(|own| own.starts_with(relative));
        if path.is_dir() && !path.is_symlink() && (may_hold_known || is_empty(&path)) {
            due.extend(files::list(&path));
        } else if !(known.contains(relative)
            || is_state
            || at_top && path.is_file() && (is_usual(&name) || is_companion(&name) && is_copy(relative)))
        {
            others.push(relative.display().to_string());
        }
    }
    others.sort();
    others
}

/// A folder that cannot be read is not known to be empty.
fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}

/// Whether transformers would save weights under this name, or it is in [`PAPERWORK`].
fn is_usual(name: &str) -> bool {
    let weights = |stem: &str, extension: &str| {
        let middle = name.strip_suffix(".index.json").unwrap_or(name).strip_prefix(stem);
        let middle = middle.and_then(|rest| rest.strip_suffix(extension));
        middle.is_some_and(|middle| {
            middle.is_empty() || middle.replace(|c: char| c.is_ascii_digit(), "") == "--of-"
        })
    };
    weights("model", ".safetensors")
        || weights("pytorch_model", ".bin")
        || PAPERWORK.contains(&name.to_ascii_lowercase().as_str())
}

/// Whether loaders or licences want the file. Nothing else is copied, since cards, corpora and
/// patches are often kept beside a model.
pub(super) fn is_companion(name: &str) -> bool {
    const STARTS: [&str; 12] = [
        "added_tokens",
        "chat_template",
        "licence",
        "license",
        "merges.txt",
        "notice",
        "params.json",
        "readme",
        "special_tokens",
        "tokenizer",
        "use_policy",
        "vocab",
    ];
    const ENDS: [&str; 6] = ["config.json", ".jinja", ".model", ".py", ".tiktoken", "tekken.json"];
    let name = name.to_ascii_lowercase();
    // With an adapter's config in the folder, transformers would load the adapter's base model instead.
    !name.starts_with("adapter_")
        && (STARTS.iter().any(|start| name.starts_with(start)) || ENDS.iter().any(|end| name.ends_with(end)))
}
