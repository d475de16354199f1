//! The files' digests, and a script that repeats the audit with sha256sum, ssh-keygen and Python.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::signature::{Namespace, Signer};
use crate::store::{Ledger, Record};
use crate::{Digest, Progress, Result, Trust, files};

#[derive(Debug, Serialize)]
pub(crate) struct FileDigest {
    /// From the model's folder.
    pub path: String,
    pub sha256: String,
}

/// The weights, the ledger, and the files whose digests the patches state.
pub(super) fn files(
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    progress: &dyn Progress,
) -> Result<Vec<FileDigest>> {
    let layout = checkpoint.layout();
    let evidence = ledger.history.applied.iter().filter_map(|applied| applied.patch.evidence());
    let companions =
        evidence.flat_map(|evidence| evidence.files.keys()).map(|name| files::name_of(Path::new(name)));
    let mut paths: BTreeSet<PathBuf> = companions.chain([layout.entry.clone()]).map(PathBuf::from).collect();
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

pub(super) fn script(
    checkpoint: &Checkpoint,
    digest: Digest,
    ledger: &Ledger,
    trust: &Trust,
    files: &[FileDigest],
) -> String {
    let sums: String = files
        .iter()
        .map(|file| format!("  {} \\\n", quoted(&format!("{}  {}", file.sha256, file.path))))
        .collect();
    let mut script = format!(
        "set -e\n\n# The files.\nprintf '%s\\n' \\\n{sums}  | sha256sum -c\n\n\
         # The checkpoint's digest.\npython3 - {} <<'END' | grep -x {digest}\n{}END\n",
        quoted(&checkpoint.layout().entry),
        include_str!("digest.py"),
    );
    if let Some((path, head)) = ledger_path(checkpoint, ledger).zip(ledger.head()) {
        script += &format!(
            "\n# The ledger's chain. Entry N, its patch and their signatures go to $out/N.*\nout=$(mktemp -d)\n\
             python3 - {} \"$out\" <<'END' | grep -x {head}\n{}END\n",
            quoted(&path.display().to_string()),
            include_str!("unpack.py"),
        );
    }
    for record in &ledger.records {
        let number = record.line.entry.sequence;
        if let Some(signer) = record.signer(trust) {
            script += &format!("\n# The signature on entry {number}.\n");
            script += &verification(&signer, record, Namespace::Ledger, &format!("{number}.json"), "sig");
        }
        if let Some(applied) = ledger.history.applied.iter().find(|applied| applied.sequence == number) {
            script += &format!(
                "\n# Patch {}.\necho \"{}  $out/{number}.yaml\" | sha256sum -c\n",
                applied.patch.id(),
                applied.digest.hex()
            );
            if applied.patch.document().model.after == digest {
                script += &format!("grep -q {digest} \"$out/{number}.yaml\"  # It names these weights.\n");
            }
            for (signature, position) in record.signatures().unwrap_or_default().iter().zip(1..) {
                let signer = trust.signer(signature, record.time());
                script += &verification(
                    &signer,
                    record,
                    Namespace::Patch,
                    &format!("{number}.yaml"),
                    &format!("{position}.sig"),
                );
            }
        }
    }
    script + "\necho 'Every command passed.'\n"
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

/// As one word of the shell, whatever it holds.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
