use ldede_apply::store::{Entry, Ledger, TrustLevel};
use serde_json::json;

use super::common::{facts, joined};
use super::model::open_model;
use crate::cli::console::{Console, printable};
use crate::cli::outcome::Outcome;
use crate::{Result, Trust};

/// Print a checkpoint's history, oldest first
///
/// This checks the ledger's chain. `status` checks the weights, and `audit` checks everything.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch log model.safetensors")]
pub(in crate::cli) struct Log {
    /// A .safetensors file, an index, a folder or a hub id
    model: String,
}

impl Log {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let ledger = Ledger::of(&open_model(&self.model, console)?, console)?;
        let (mut text, mut entries) = (String::new(), Vec::new());
        for record in &ledger.records {
            let entry = &record.line.entry;
            let signed_by = record.signer(&Trust::default());
            let patch = entry.patch.as_ref().map(|patch| patch.id.as_str());
            let headline =
                format!("{}. {} {} {}", entry.sequence, entry.time, entry.action.name(), patch.unwrap_or(""));
            let scanned = record.scan.as_ref().map(|scan| {
                let what = scan.record.served.as_ref().map_or("these weights".into(), ToString::to_string);
                format!("{what}, with {}", if scan.record.is_finding() { "a FINDING" } else { "no finding" })
            });
            let more = [
                ("scanned", scanned),
                (
                    "binding",
                    entry.scan.as_ref().and_then(|kept| kept.binding.as_ref().map(ToString::to_string)),
                ),
                ("entry signed by", signed_by.as_ref().map(|signer| signer.fingerprint.clone())),
                ("KL in all", Some(format!("{:.4}", record.kl))),
                ("entry", Some(record.line.digest.to_string())),
            ];
            let rows = describe(entry).into_iter().chain(more);
            text += &format!("{}\n{}\n", printable(headline.trim_end()), facts(rows));
            let mut fields = json!(entry);
            fields["patch"] = json!(patch);
            if let Some(scan) = fields.get_mut("scan").and_then(|scan| scan.as_object_mut()) {
                scan.remove("text");
            }
            fields["digest"] = json!(record.line.digest);
            fields["signed_by"] = json!(signed_by);
            fields["kl"] = json!(record.kl);
            entries.push(fields);
        }
        if entries.is_empty() {
            text = "This checkpoint has no ledger.".into();
        }
        Outcome::new(text, json!({"entries": entries, "head": ledger.head()}))
    }
}

fn describe(entry: &Entry) -> Vec<(&'static str, Option<String>)> {
    let signers: Vec<String> = entry.signers.iter().map(ToString::to_string).collect();
    let trust = entry.trust.map(|level| match level {
        TrustLevel::Trusted => format!("trusted: {}", signers.join("; ")),
        TrustLevel::Unverified => "unverified".into(),
    });
    let shown = |path: &std::path::PathBuf| path.display().to_string();
    let mut rows = vec![
        ("who", entry.who.clone()),
        ("reason", entry.reason.clone()),
        ("trust", trust),
        ("tests", (entry.passed == Some(false)).then(|| "the patch did not pass its own tests".into())),
        (
            "note",
            entry.follows_outside_change().then(|| "the weights had been changed outside this tool".into()),
        ),
        ("supersedes", entry.supersedes.as_deref().and_then(joined)),
        ("withdraws", joined(&entry.withdrawn)),
        ("false hits on", entry.overrides.as_ref().map(|decision| decision.card.clone())),
        ("copied from", entry.copied_from.as_ref().map(shown)),
        ("adapter", entry.adapter.as_ref().map(|adapter| shown(&adapter.path))),
        ("digest", Some(entry.after.map_or("not measured (--quick)".into(), |after| after.to_string()))),
    ];
    rows.extend(entry.destroyed.iter().map(|path| ("deleted", Some(shown(path)))));
    rows.extend(entry.not_found.iter().map(|path| ("not found", Some(shown(path)))));
    rows
}
