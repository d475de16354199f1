//! Later scans of the audited weights, and of the copies of them that are served.

use std::collections::HashSet;
use std::path::PathBuf;

use ldede_core::evidence::{Binding, BindingStatus, CardResult, ScanRecord, Served, Threat, WeightsTest};
use ldede_core::{Digest, Progress, Result, Verdict};
use serde::Serialize;

use super::ids::is_row_number;
use crate::checkpoint::Checkpoint;
use crate::patch;
use crate::scan_file::ScanFile;
use crate::signature::{Namespace, Signature, Signer, Trust};
use crate::store::{self, Ledger, Record};

/// A scan that counts for the audited weights.
pub(super) struct Scan {
    pub record: ScanRecord,
    pub signers: Vec<Signer>,
    /// For a scan of a GGUF file or a server: whether that copy matches the audited weights.
    pub binding: Option<Binding>,
    /// The sequence number of the ledger entry that stores the scan, if one does.
    pub entry: Option<usize>,
}

/// A scan as the report shows it.
#[derive(Clone, Debug, Serialize)]
pub struct Retest {
    pub created: String,
    pub preset: String,
    pub quantize: Option<String>,
    pub threat: Threat,
    pub threat_in_words: String,
    pub controls_in_words: Vec<String>,
    pub has_control: bool,
    /// White-box attack results. Left out of an extract, since they cover all the cards.
    pub weights: Option<WeightsTest>,
    /// Why a card that it did not extract is still untested.
    pub shortfall: Option<&'static str>,
    /// Empty in an extract, since a finding may mention any card.
    pub findings: Vec<String>,
    /// Whether the scan has findings. Set in an extract too.
    pub has_findings: bool,
    pub cards: Vec<CardResult>,
    pub served: Option<Served>,
    /// `served` in words.
    pub served_as: Option<String>,
    /// The digest of the checkpoint or GGUF file that was scanned.
    pub digest: Option<Digest>,
    pub binding: Option<Binding>,
    pub signers: Vec<Signer>,
    pub entry: Option<usize>,
}

impl Retest {
    pub fn is_bound(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Bound)
    }

    pub fn is_stale(&self) -> bool {
        self.binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Stale)
    }

    pub fn count(&self, wanted: fn(Verdict) -> bool) -> usize {
        self.cards.iter().filter(|card| wanted(card.verdict)).count()
    }
}

/// Reads the files before any long work, and checks the signatures beside them.
pub fn read(paths: &[PathBuf]) -> Result<Vec<(ScanFile, Vec<Signature>)>> {
    let read = |path: &PathBuf| {
        let file = ScanFile::read(path)?;
        file.signatures().map(|signatures| (file, signatures))
    };
    paths.iter().map(read).collect()
}

/// The scans of the current weights that the ledger stores, followed by the `given` ones.
pub(super) fn gather(
    given: Vec<(ScanFile, Vec<Signature>)>,
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    trust: &Trust,
    bind_gguf: store::BindGguf,
    progress: &dyn Progress,
) -> Result<Vec<Scan>> {
    let weights = checkpoint.digest()?;
    let current: Vec<&Record> =
        ledger.records.iter().filter(|record| record.line.entry.after == Some(weights)).collect();
    let (mut scans, mut kept_texts) = (Vec::new(), HashSet::new());
    for record in current {
        let Some((file, kept)) = record.scan.as_ref().zip(record.line.entry.scan.as_ref()) else { continue };
        let signer = |armour: &String| {
            Ok(trust
                .signer(&Signature::verify(armour, Namespace::Scan, kept.text.as_bytes())?, record.time()))
        };
        let scan = Scan {
            record: file.record.clone(),
            signers: kept.signatures.iter().map(signer).collect::<Result<_>>()?,
            binding: kept.binding.clone(),
            entry: Some(record.line.entry.sequence),
        };
        scans.retain(|earlier| !replaces(&scan, earlier));
        scans.push(scan);
        kept_texts.insert(&kept.text);
    }
    for (file, signatures) in given {
        file.check_weights(weights)?;
        let is_kept = |scan: &Scan| scan.entry.is_some() && scan.record == file.record;
        if kept_texts.contains(&file.text) && scans.iter().any(is_kept) {
            continue;
        }
        scans.push(Scan {
            signers: signatures.iter().map(|signature| trust.signer(signature, patch::now())).collect(),
            binding: store::bind(&file, checkpoint, ledger, bind_gguf, progress)?,
            record: file.record,
            entry: None,
        });
    }
    Ok(scans)
}

/// Whether `later` supersedes `earlier`, as after a file is converted again or a server redeployed. It must be a full
/// scan of the same file name or server, and repeat everything that could have shown the same fault.
fn replaces(later: &Scan, earlier: &Scan) -> bool {
    let (now, then) = (&later.record, &earlier.record);
    let is_same_place =
        now.served.as_ref().zip(then.served.as_ref()).is_some_and(|(a, b)| a.is_same_place(b));
    let is_same_file = !now.digest.is_empty() && now.digest == then.digest;
    let status = |scan: &Scan| scan.binding.as_ref().map(|binding| binding.status);
    let has_leak = then.cards.iter().any(|card| card.verdict.leaks());
    let is_stale =
        status(earlier) == Some(BindingStatus::Stale) && status(later) != Some(BindingStatus::Bound);
    is_same_place
        && now.preset == "full"
        && now.created >= then.created
        && then.cards.iter().all(|card| now.cards.iter().any(|again| repeats(again, card)))
        && !(is_same_file && (has_leak || is_stale))
        && (!has_leak
            || now.seed == then.seed && then.systems.iter().all(|system| now.systems.contains(system)))
}

/// Whether `again` is surely the same card and, if `card` leaked, repeats each successful attack at least as often.
fn repeats(again: &CardResult, card: &CardResult) -> bool {
    let is_same = (&again.id, &again.kind, &again.hmac) == (&card.id, &card.kind, &card.hmac);
    let attempts = |name: &str| {
        again.before.as_ref().and_then(|result| result.attacks.get(name)).map_or(0, |count| count.attempts)
    };
    // `everyday` and `near_miss` are exempt: their attempts depend on what leaks, so a fixed model may have none.
    let mut hits = (card.before.iter().flat_map(|result| &result.attacks))
        .filter(|(name, count)| count.hits > 0 && !["everyday", "near_miss"].contains(&name.as_str()));
    is_same
        && (!card.verdict.leaks()
            || (card.hmac.is_some() || !is_row_number(&card.id))
                && hits.all(|(name, count)| attempts(name) >= count.attempts))
}
