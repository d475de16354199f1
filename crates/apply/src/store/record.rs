//! Entries that leave the weights as they are: retests, and overrides of false hits.

use std::collections::BTreeSet;
use std::path::Path;

use ldede_core::evidence::{Binding, BindingStatus, Served};
use ldede_core::{Digest, Error, Progress, Result, files};
use serde::Serialize;

use super::binding::{BindGguf, bind};
use super::disk::RealDisk;
use super::entry::{Action, Entry, KeptScan, Override};
use super::{Agreement, Ledger, Options, history, ledger};
use crate::checkpoint::Checkpoint;
use crate::patch;
use crate::scan_file::ScanFile;
use crate::signature::{Namespace, SigningKey, Trust};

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
    let mut recorded =
        Recorded { changed: false, finding: false, signatures: signatures.len(), head: None, binding: None };
    recorded.head = append(model, Action::Retest, options, progress, |checkpoint, ledger, entry| {
        scan.check_weights(checkpoint.digest()?)?;
        let kept = KeptScan {
            sha256: Digest::of(scan.text.as_bytes()),
            signatures: signatures.iter().map(|signature| signature.armour().into()).collect(),
            binding: bind(&scan, checkpoint, ledger, bind_gguf, progress)?,
            file: scan.record.served.as_ref().and_then(Served::file).map(files::resolved),
            text: scan.text.clone(),
        };
        let is_stale = kept.binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Stale);
        recorded.changed =
            ledger.records.last().is_none_or(|last| last.line.entry.scan.as_ref() != Some(&kept));
        recorded.finding = is_stale || scan.record.is_finding();
        recorded.binding.clone_from(&kept.binding);
        Ok(recorded.changed.then_some(Entry { scan: Some(kept), ..entry }))
    })?;
    Ok(recorded)
}

/// Records that the hits so far on `card` are false, and gives the ledger's head. `options` must have a reason.
pub fn override_hits(
    model: &Path,
    (card, attacks): (&str, &BTreeSet<String>),
    (keys, trust): (&[SigningKey], &Trust),
    options: &Options,
    progress: &dyn Progress,
) -> Result<Option<Digest>> {
    if keys.is_empty() || options.reason.as_ref().is_none_or(|reason| reason.trim().is_empty()) {
        return Err(Error::input("an override needs a key and a reason"));
    }
    append(model, Action::Override, options, progress, |_, _, entry| {
        let sign = |key: &SigningKey| key.sign(Namespace::Patch, entry.statement(card, attacks).as_bytes());
        let signatures = keys.iter().map(sign).collect::<Result<Vec<_>>>()?;
        let signers = trust.approve(&signatures, patch::now()).map_err(|error| error.at("the override"))?;
        let signatures = signatures.iter().map(|signature| signature.armour().into()).collect();
        Ok(Some(Entry {
            signers,
            overrides: Some(Override { card: card.into(), attacks: attacks.clone(), signatures }),
            ..entry
        }))
    })
}

/// Adds the entry that `fill` makes of a blank one, if it makes one, and gives the ledger's head.
fn append(
    model: &Path,
    action: Action,
    options: &Options,
    progress: &dyn Progress,
    fill: impl FnOnce(&Checkpoint, &Ledger, Entry) -> Result<Option<Entry>>,
) -> Result<Option<Digest>> {
    // The weights are only read. Their lock keeps transactions out, and the folder's lock other writers.
    let checkpoint = &Checkpoint::open(model)?;
    checkpoint.measure(checkpoint.names(), progress)?;
    let digest = Some(checkpoint.digest()?);
    let _lock = files::lock_folder(checkpoint.folder())?;
    let ledger = Ledger::of(checkpoint, progress)?;
    let blank =
        Entry { before: digest, after: digest, quick: false, ..Entry::next(&ledger, action, options) };
    let entry = fill(checkpoint, &ledger, blank)?;
    if ledger.history.compare(checkpoint, false, progress)? == Agreement::Drifted {
        return Err(history::drifted(checkpoint));
    }
    let Some(entry) = entry.filter(|_| !options.dry_run) else { return Ok(ledger.head()) };
    let longer = ledger.with(entry.seal(options)?)?;
    let _change = ldede_core::interrupt::PROCESS.change();
    ledger::create_state_folder(&RealDisk, checkpoint.layout())?;
    ledger.settle(&RealDisk, checkpoint.layout())?;
    longer.save(&RealDisk, checkpoint.layout())?;
    Ok(longer.head())
}
