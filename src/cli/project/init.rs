//! `init`

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use ldede_apply::checkpoint::Layout;
use ldede_apply::store::Ledger;
use ldede_core::files::{self, Access, MIB};
use ldede_core::yaml;
use serde_json::{Value, json};

use super::file::{DEFAULT_OUT, FILE, FORMAT, File, PRIVATE};
use crate::cli::bytes::open_model;
use crate::cli::{Console, Outcome};
use crate::{Error, Result, Trust};

/// Start a project in this folder, after which `plan`, `sign`, `apply` and `audit` need no arguments
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ldede-patch init model/ --corpus chats.jsonl --requests requests.csv --signers allowed_signers"
)]
pub(in crate::cli) struct Init {
    /// The fine-tune: a folder, a hub id, or a LoRA adapter's folder. It is never changed
    model: String,

    /// The text that it was trained on, unscrubbed: files or folders
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    corpus: Vec<String>,

    /// The sheets of erasure requests, to which later ones are added
    #[arg(long, value_name = "SHEET", required = true, num_args = 1..)]
    requests: Vec<String>,

    /// The model that it was fine-tuned from [default: the one that its files name]
    #[arg(long, value_name = "MODEL")]
    base: Option<String>,

    /// A file that holds a system prompt that the model is served with (repeatable)
    #[arg(long, value_name = "FILE")]
    system: Vec<String>,

    /// The OpenSSH allowed_signers file of those who may approve a patch
    #[arg(long, value_name = "FILE")]
    signers: Option<String>,

    /// The folder for the patched model
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    out: String,
}

impl Init {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        if files::exists(FILE.as_ref()) {
            return Err(Error::input(format!("{FILE} already exists"))
                .hint("edit it; `ldede-patch status` says what comes next"));
        }
        for path in self.corpus.iter().chain(&self.requests).chain(&self.system).map(Path::new) {
            path.metadata().map_err(|cause| Error::reading(path, cause))?;
        }
        self.signers.as_ref().map(Trust::signers).transpose()?;
        let model = open_model(&self.model, console)?;
        let base = match model.layout().is_adapter() {
            true => Some(self.base.map_or_else(|| crate::models::base_of(model.folder(), None), Ok)?),
            false => self.base.or_else(|| base_of(model.folder())),
        };
        let text = [
            "# Commands in this folder take their arguments from here. Those on the command line win.\n".into(),
            format!("# This file is safe to commit. The sheet, the corpus and {PRIVATE}/ are not. Back that folder up.\n"),
            format!("format: {FORMAT}\n"),
            field("model", &[self.model], "", "The fine-tune. It is never changed."),
            field("base", base.as_slice(), "org/name", "What it was fine-tuned from. Without this, fewer attacks can be made."),
            field("corpus", &self.corpus, "", "What it was trained on, unscrubbed."),
            field("requests", &self.requests, "", "Add each new request to a sheet, with an id that is never used twice."),
            field("system", &self.system, "system.txt", "System prompts that it is served with."),
            field("signers", self.signers.as_slice(), "allowed_signers", "Who may approve a patch."),
            field("out", &[self.out], "", "Where `apply` keeps the patched model."),
            field("threat", &[], "weights", "If the weights will be published."),
        ]
        .concat();
        File::parse(&text)?;
        let failed = |cause| Error::io("create", PRIVATE.as_ref(), cause);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(PRIVATE).map_err(failed)?;
        files::write_output(FILE.as_ref(), text.as_bytes(), Access::Everyone, false)?;
        let found =
            base.as_ref().map_or("No base model is known; name it there if there is one.".into(), |base| {
                format!("The base model is {base}.")
            });
        Outcome::new(
            format!("Wrote {FILE}. {found}\nNext: ldede-patch plan"),
            json!({"file": FILE, "base": base, "next": "plan"}),
        )
    }
}

/// With no values, the field is commented out and has an `example`.
fn field(name: &str, values: &[String], example: &str, comment: &str) -> String {
    let written = |value: &String| {
        let is_plain = value.starts_with(char::is_alphabetic)
            && value != "null"
            && value.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
        if is_plain { value.clone() } else { json!(value).to_string() }
    };
    let line = match values {
        [] => format!("# {name}: {example}"),
        [value] => format!("{name}: {}", written(value)),
        _ => format!("{name}: [{}]", Vec::from_iter(values.iter().map(written)).join(", ")),
    };
    format!("\n# {comment}\n{line}\n")
}

/// What the ledger of a merge or the model card names.
fn base_of(folder: &Path) -> Option<String> {
    let read = |name: &str| files::read_text(&folder.join(name), "a model's file", MIB).ok();

    let of_merge = || {
        let ledger = Ledger::read(&Layout::find(folder).ok()?.ledger()).ok()?;
        let merge =
            ledger.records.iter().map(|record| &record.line.entry).rfind(|entry| entry.adapter.is_some())?;
        Some(files::folder_of(merge.copied_from.as_ref().filter(|path| path.exists())?).to_str()?.to_owned())
    };
    let of_card = || {
        let card: Value =
            yaml::from_str(read("README.md")?.strip_prefix("---")?.split("\n---").next()?).ok()?;
        Some(card["base_model"].as_str().or(card["base_model"][0].as_str())?.to_owned())
    };
    of_merge().or_else(of_card).filter(|base| !base.is_empty())
}
