use serde_json::json;

use super::{facts, open_model};
use crate::cli::console::{printable, table};
use crate::cli::{Console, Outcome};
use crate::store::{Agreement, Ledger, Presence};
use crate::{ErrorKind, Progress, Result};

/// Say which patches a checkpoint has, as read from its bytes
///
/// Exits with 3 if the weights have drifted from the ledger.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch status model.safetensors")]
pub(in crate::cli) struct Status {
    /// A .safetensors file, an index, a folder or a hub id
    model: String,

    /// Read only the tensors that patches have edited
    #[arg(long)]
    quick: bool,
}

impl Status {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let checkpoint = open_model(&self.model, console)?;
        let ledger = Ledger::of(&checkpoint, self.quick, console)?;
        checkpoint.measure(checkpoint.names().filter(|_| !self.quick), console)?;
        let digest = (!self.quick).then(|| checkpoint.digest()).transpose()?;
        let agreement = ledger.history.compare(&checkpoint, self.quick, console)?;

        let mut rows =
            vec![["patch", "state", "applied", "cards", "KL", "KL in all"].map(String::from).to_vec()];
        let (mut patches, mut total) = (Vec::new(), 0.0);
        for (applied, presence) in ledger.history.applied.iter().zip(ledger.history.presence(&checkpoint)) {
            let (patch, time) = (&applied.patch, &ledger.records[applied.sequence - 1].line.entry.time);
            let state = match presence {
                Presence::Applied if applied.finalized => "finalized",
                Presence::Applied => "applied",
                Presence::Absent => "GONE",
                Presence::Altered => "ALTERED",
            };
            total += patch.kl().filter(|_| presence == Presence::Applied).unwrap_or(0.0);
            let cards = patch.document().cards.len();
            let kl = patch.kl().map_or("unknown".into(), |kl| format!("{kl:.4}"));
            rows.push(vec![
                patch.id().into(),
                state.into(),
                time.clone(),
                cards.to_string(),
                kl,
                format!("{total:.4}"),
            ]);
            patches.push(json!({
                "id": patch.id(), "state": presence, "finalized": applied.finalized, "time": time,
                "cards": cards, "kl": patch.kl(), "undo": applied.undo,
            }));
        }
        if !patches.is_empty() {
            for other in checkpoint.layout().other_weights() {
                console.warn(&format!("{} may still hold the old weights", other.display()));
            }
        }

        let verdict = match agreement {
            Agreement::NoLedger => {
                "none; `ldede-patch verify PATCH --model MODEL` recognises a patch by the bytes"
            }
            Agreement::Agrees if self.quick => "agrees with the edited tensors",
            Agreement::Agrees => "agrees with the weights",
            Agreement::Unmeasured => {
                "agrees with the edited tensors; the rest are not those the patch was tested on"
            }
            Agreement::Drifted => "DRIFTED: the weights were changed outside this tool",
        };
        let path = checkpoint.layout().path().display().to_string();
        let lines = [("digest", digest.map(|digest| digest.to_string())), ("ledger", Some(verdict.into()))]
            .into_iter()
            .chain([("ledger head", ledger.head().map(|head| head.to_string()))]);
        let mut text = format!(
            "{}\n{}\n",
            printable(&path),
            facts(lines.filter_map(|(label, value)| Some((label, value?))))
        );
        if agreement != Agreement::NoLedger {
            text += &if patches.is_empty() { "No patch is applied.".into() } else { table(&rows) };
        }
        let document = json!({
            "checkpoint": path, "digest": digest, "ledger": agreement, "head": ledger.head(),
            "patches": patches, "kl": total,
        });
        let outcome = Outcome::new(text, document)?;
        Ok(if agreement == Agreement::Drifted { outcome.failing(ErrorKind::Untrusted) } else { outcome })
    }
}
