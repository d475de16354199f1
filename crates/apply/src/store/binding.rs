//! What ties a scanned GGUF file or server to a checkpoint, so that a copy from before the patch is caught.

use std::path::Path;

use ldede_core::evidence::{Binding, CardResult, ScanRecord, Served};
use ldede_core::{Progress, Result};

use super::Ledger;
use crate::checkpoint::Checkpoint;
use crate::scan_file::ScanFile;

/// The least change in a secret's log-probability, in nats, that tells the patched model from the original.
const MOVED: f64 = 5.0;

/// Compares the scanned GGUF file at a path with a checkpoint. The caller supplies it, since it needs a tensor library.
pub type BindGguf = fn(&ScanFile, &Path, &Checkpoint, &Ledger, &dyn Progress) -> Result<Binding>;

/// Checks whether a scanned GGUF file or server matches the checkpoint. `None` for a scan of a checkpoint.
pub(crate) fn bind(
    scan: &ScanFile,
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    bind_gguf: BindGguf,
    progress: &dyn Progress,
) -> Result<Option<Binding>> {
    let bind = |served: &Served| match served {
        Served::Server { .. } => Ok(by_log_probs(&scan.record, ledger)),
        Served::Gguf { path, .. } => bind_gguf(scan, path.as_ref(), checkpoint, ledger, progress),
    };
    scan.record.served.as_ref().map(bind).transpose()
}

/// A server hides its weights, so compare its log-probability of each secret with those before and after the patch.
fn by_log_probs(scan: &ScanRecord, ledger: &Ledger) -> Binding {
    let planned = ledger.history.applied.last().and_then(|applied| applied.patch.evidence());
    let is_nearer = |card: &CardResult| {
        let tested =
            planned?.cards.iter().find(|tested| (&tested.id, &tested.hmac) == (&card.id, &card.hmac))?;
        let (before, after) = (tested.before.as_ref()?.log_prob?, tested.after.as_ref()?.log_prob?);
        let now = card.log_prob?;
        (before - after > MOVED).then(|| (now - after).abs() < (now - before).abs())
    };
    let nearer: Vec<bool> = scan.cards.iter().filter_map(is_nearer).collect();
    let (patched, all) = (nearer.iter().filter(|&&nearer| nearer).count(), nearer.len());
    let detail = format!(
        "for {patched} of {all} secrets, its log-probability lies nearer the patched model's than the unpatched"
    );
    match patched {
        _ if all == 0 => {
            Binding::unchecked("a server shows no weights, so only its operator can say which it runs")
        }
        _ if patched == all => Binding::bound(detail),
        _ if 2 * patched < all => Binding::stale(detail),
        _ => Binding::unchecked(detail),
    }
}
