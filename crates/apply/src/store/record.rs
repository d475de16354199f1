//! Keeping a retest in the ledger.

use std::path::Path;

use ldede_core::evidence::{Binding, BindingStatus};
use ldede_core::{Digest, Progress, Result, files};
use serde::Serialize;

use super::binding::{BindGguf, bind};
use super::disk::RealDisk;
use super::entry::{Action, Entry, KeptScan};
use super::{Agreement, Ledger, Options, history, ledger};
use crate::checkpoint::Checkpoint;
use crate::scan_file::ScanFile;

/// What [`record`] did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Recorded {
    /// False if the ledger's last entry already has that scan.
    pub changed: bool,
    /// Whether the scan has a finding, or is of a copy that was not made from these weights.
    pub finding: bool,
    /// How many signatures were kept with it.
    pub signatures: usize,
    /// The digest of the ledger's last entry.
    pub head: Option<Digest>,
    #[doc(hidden)]
    pub binding: Option<Binding>,
}

/// Adds the result of a scan, and the signatures beside it, to the ledger of the checkpoint at `model`.
pub fn record(
    model: &Path,
    scan: &Path,
    options: &Options,
    bind_gguf: BindGguf,
    progress: &dyn Progress,
) -> Result<Recorded> {
    let scan = ScanFile::read(scan)?;
    scan.check_shareable()?;
    let signatures = scan.signatures()?;
    // The weights are only read. Their lock keeps transactions out, and the folder's lock other writers.
    let checkpoint = &Checkpoint::open(model)?;
    checkpoint.measure(checkpoint.names(), progress)?;
    let digest = checkpoint.digest()?;
    scan.check_weights(digest)?;
    if !options.dry_run {
        ledger::create_state_folder(&RealDisk, checkpoint.layout())?;
    }
    let state = checkpoint.layout().state_folder();
    let _lock = state.is_dir().then(|| files::lock_folder(&state)).transpose()?;
    let ledger = Ledger::of(checkpoint, progress)?;
    if ledger.history.compare(checkpoint, false, progress)? == Agreement::Drifted {
        return Err(history::drifted(checkpoint));
    }
    let kept = KeptScan {
        sha256: Digest::of(scan.text.as_bytes()),
        signatures: signatures.iter().map(|signature| signature.armour().into()).collect(),
        binding: bind(&scan, checkpoint, &ledger, bind_gguf, progress)?,
        text: scan.text.clone(),
    };
    let is_stale = kept.binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Stale);
    let recorded = Recorded {
        changed: ledger.records.last().is_none_or(|last| last.line.entry.scan.as_ref() != Some(&kept)),
        finding: is_stale || scan.record.is_finding(),
        signatures: signatures.len(),
        head: ledger.head(),
        binding: kept.binding.clone(),
    };
    if options.dry_run || !recorded.changed {
        return Ok(recorded);
    }
    let entry = Entry {
        before: Some(digest),
        after: Some(digest),
        quick: false,
        scan: Some(kept),
        ..Entry::next(&ledger, Action::Retest, options)
    };
    let longer = ledger.with(entry.seal(options)?)?;
    let _change = ldede_core::interrupt::PROCESS.change();
    ledger.settle(&RealDisk, checkpoint.layout())?;
    longer.save(&RealDisk, checkpoint.layout())?;
    Ok(Recorded { head: longer.head(), ..recorded })
}
