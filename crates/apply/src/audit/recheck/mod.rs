//! The files' digests, and a script that repeats the audit with sha256sum, ssh-keygen and Python.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use ldede_core::{Digest, Progress, Result, files};
use rayon::prelude::*;
use serde::Serialize;

use super::checks::{Check, Status};
use crate::checkpoint::behaviour::{FIRST_SETTINGS, FURTHER_SETTINGS};
use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::patch;
use crate::signature::{Namespace, Signer, Trust};
use crate::store::{Applied, Ledger, Places, Record};

#[derive(Debug, Serialize)]
pub(crate) struct FileDigest {
    /// Relative to the model's folder.
    pub path: String,
    pub sha256: String,
}

/// The weights, the ledger, the files that loaders read, and any others whose digests the patches state.
pub(super) fn files(
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    progress: &dyn Progress,
) -> Result<Vec<FileDigest>> {
    let layout = checkpoint.layout();
    let evidence = ledger.history.applied.iter().filter_map(|applied| applied.patch.evidence());
    let companions =
        evidence.flat_map(|evidence| evidence.files.keys()).map(|name| files::name_of(Path::new(name)));
    let mut paths: BTreeSet<PathBuf> =
        companions.chain(checkpoint.settings()).chain([layout.entry.clone()]).map(PathBuf::from).collect();
    paths.extend(layout.shards.iter().cloned().chain(ledger_path(checkpoint, ledger)));
    paths.retain(|path| layout.folder.join(path).is_file());
    progress.stage("Hashing the files", paths.len() as u64);
    let digests = paths.into_par_iter().map(|path| {
        let digest = digest_of_file(&layout.folder.join(&path))?;
        progress.advance(1);
        Ok(FileDigest { path: path.display().to_string(), sha256: digest.hex() })
    });
    digests.collect()
}

fn ledger_path(checkpoint: &Checkpoint, ledger: &Ledger) -> Option<PathBuf> {
    ledger.path.strip_prefix(checkpoint.folder()).ok().map(Into::into)
}

/// What the script checks.
pub(super) struct Script<'a> {
    pub checkpoint: &'a Checkpoint,
    pub ledger: &'a Ledger,
    pub trust: &'a Trust,
    pub files: &'a [FileDigest],
    pub checks: &'a [Check],
}

impl Script<'_> {
    /// The script. `found` is the checkpoint's digest. `whole` is false for an extract, which omits patches' paths.
    pub fn text(&self, found: Digest, expected_head: Option<Digest>, whole: bool) -> String {
        let Self { checkpoint, ledger, .. } = *self;
        let sums = self.files.iter().map(|file| format!("{}  {}", file.sha256, file.path));
        let mut script =
            format!("set -e\n\n# The files.\nprintf '%s\\n' \\\n{}  | sha256sum -c\n", lines(sums));
        script += &self.nothing_added();
        // Check the weights against the digest in the ledger's last entry, if it has one.
        let weights = ledger.records.last().and_then(|last| last.line.entry.after).unwrap_or(found);
        script += &format!(
            "\n# The checkpoint's digest.\npython3 - {} <<'END' | grep -x {weights}\n{}END\n",
            quoted(&checkpoint.layout().entry),
            include_str!("digest.py"),
        );
        if let Some((base, digest)) =
            checkpoint.base().ok().flatten().and_then(|base| Some((base, base.digest().ok()?)))
        {
            script += &format!(
                "\n# The digest of the adapter's base. Set BASE if it has moved.\n[ -n \"$BASE\" ] || BASE={}\n\
                 (cd \"$BASE\" && python3 - {}) <<'END' | grep -x {digest}\n{}END\n",
                quoted(&files::resolved(base.folder()).display().to_string()),
                quoted(&base.layout().entry),
                include_str!("digest.py"),
            );
            let digests = base.setting_digests().unwrap_or_default();
            let sums = digests
                .iter()
                .map(|(name, digest)| format!("{}  {name}", digest.trim_start_matches("sha256:")));
            script.extend(
                (!digests.is_empty()).then(|| {
                    format!("printf '%s\\n' \\\n{}  | (cd \"$BASE\" && sha256sum -c)\n", lines(sums))
                }),
            );
        }
        if let Some((path, head)) = ledger_path(checkpoint, ledger).zip(ledger.head()) {
            script += &format!(
                "\n# The ledger's chain. Entry N, its patch and their signatures go to $out/N.*\nout=$(mktemp -d)\n\
                 python3 - {} \"$out\" <<'END' | grep -x {}\n{}END\n",
                quoted(&path.display().to_string()),
                expected_head.unwrap_or(head),
                include_str!("unpack.py"),
            );
        }
        let applied: HashMap<usize, &Applied> =
            ledger.history.applied.iter().map(|applied| (applied.sequence, applied)).collect();
        for (record, number) in ledger.records.iter().zip(1..) {
            if let Some(signer) = record.signer(self.trust) {
                script += &format!("\n# The signature on entry {number}.\n");
                script += &verification(&signer, record, Namespace::Ledger, &format!("{number}.json"), "sig");
            }
            if let Some(applied) = applied.get(&number) {
                script += &self.patch(applied, record, found);
                script.extend(whole.then(|| self.patch_files(applied)));
            }
        }
        // The script cannot repeat every failed check: some depend on options such as --min-signers, or on what the
        // audit worked out from the ledger.
        let failed: Vec<&Check> = self.checks.iter().filter(|check| check.status == Status::Failed).collect();
        if failed.is_empty() {
            return script + "\necho 'Every command passed.'\n";
        }
        let failures = failed.iter().map(|check| format!("{}: {}", check.name, check.detail));
        script
            + &format!(
                "\n# The checks that the audit failed.\nprintf 'FAILED: %s\\n' \\\n{}  >&2\nexit 1\n",
                lines(failures)
            )
    }

    /// Fails on a file that a loader reads and the audit did not see, and on an interrupted change.
    fn nothing_added(&self) -> String {
        let layout = self.checkpoint.layout();
        let journal = layout.journal().strip_prefix(&layout.folder).map(|path| path.display().to_string());
        let settings = FIRST_SETTINGS.iter().chain(&FURTHER_SETTINGS).map(|&name| name.to_owned());
        let patterns: Vec<String> =
            settings.chain(self.checkpoint.overriding_patterns()).chain(journal).collect();
        // Only the `*` is left outside the quotes, for the shell to expand.
        let piece = |text: &str| if text.is_empty() { String::new() } else { quoted(text) };
        let glob = |pattern: &String| pattern.split('*').map(piece).collect::<Vec<_>>().join("*");
        let patterns: Vec<String> = patterns.iter().map(glob).collect();
        let rows: Vec<String> = patterns.chunks(4).map(|row| row.join(" ")).collect();
        let known: Vec<String> =
            self.checkpoint.settings().iter().chain([&layout.entry]).map(|name| quoted(name)).collect();
        format!(
            "\n# No adapter, template or other weights have been added.\nfor file in {}; do\n  \
             case $file in {}) continue;; esac\n  \
             if [ -f \"$file\" ]; then echo \"FAILED: $file was not tested\" >&2; exit 1; fi\ndone\n",
            rows.join(" \\\n  "),
            known.join("|"),
        )
    }

    /// Checks the ledger's copy of a patch, and its signatures.
    fn patch(&self, applied: &Applied, record: &Record, weights: Digest) -> String {
        let file = format!("{}.yaml", applied.sequence);
        let mut script = format!(
            "\n# Patch {}.\necho \"{}  $out/{file}\" | sha256sum -c\n",
            applied.patch.id(),
            applied.digest.hex()
        );
        if applied.patch.document().model.after == weights {
            script += &format!("grep -q {weights} \"$out/{file}\"  # It names these weights.\n");
        }
        for (signature, position) in record.signatures().unwrap_or_default().iter().zip(1..) {
            let signer = self.trust.signer(signature, record.time());
            script += &verification(&signer, record, Namespace::Patch, &file, &format!("{position}.sig"));
        }
        script
    }

    /// Checks a patch's own files, for as long as they are there and are not a later plan's.
    fn patch_files(&self, applied: &Applied) -> String {
        let places = Places::of(applied, self.checkpoint);
        let signatures = patch::signature_path(&places.patch);
        let stated = [
            Some((places.patch.clone(), applied.digest)),
            places.deltas.zip(applied.patch.deltas_file()).map(|(path, (_, digest))| (path, digest)),
            digest_of_file(&signatures).ok().map(|digest| (signatures, digest)),
        ];
        let word = |path: &Path| quoted(&path.display().to_string());
        let check = |(path, digest): (PathBuf, Digest)| {
            format!("  [ ! -e {0} ] || sha256sum < {0} | grep {1}\n", word(&path), digest.hex())
        };
        let checks: String = stated.into_iter().flatten().map(check).collect();
        format!("if grep -qs {} {}; then\n{checks}fi\n", applied.patch.id(), word(&places.patch))
    }
}

/// Quotes each word for the shell, and puts it on a continuation line of its own.
fn lines(words: impl Iterator<Item = String>) -> String {
    words.map(|word| format!("  {} \\\n", quoted(&word))).collect()
}

/// The command that checks `$out/FILE.SUFFIX` against `$out/FILE`.
fn verification(signer: &Signer, record: &Record, namespace: Namespace, file: &str, suffix: &str) -> String {
    let how = match signer.principals.first() {
        Some(name) => format!(
            "verify -f \"$SIGNERS\" ${{REVOKED:+-r \"$REVOKED\"}} -I {} -O verify-time={}",
            quoted(name),
            record.time().strftime("%Y%m%d%H%M%SZ")
        ),
        None => "check-novalidate".into(),
    };
    format!(
        "ssh-keygen -Y {how} \\\n  -n {} -s \"$out/{file}.{suffix}\" < \"$out/{file}\"\n",
        namespace.name()
    )
}

/// Quotes `text` as one shell word.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
