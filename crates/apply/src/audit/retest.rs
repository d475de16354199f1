//! Later scans of the audited weights, and of the copies of them that are served.

use std::collections::HashSet;
use std::path::PathBuf;

use ldede_core::evidence::{Binding, BindingStatus, CardResult, ScanRecord, Served, Threat, WeightsTest};
use ldede_core::{Digest, Progress, Result, Verdict, files};
use serde::Serialize;

use crate::checkpoint::Checkpoint;
use crate::patch;
use crate::scan_file::ScanFile;
use crate::signature::{Namespace, Signature, Signer, Trust};
use crate::store::{self, Ledger};

/// A scan that counts for the audited weights.
#[derive(Clone)]
pub(super) struct Scan {
    pub record: ScanRecord,
    pub signers: Vec<Signer>,
    /// For a scan of a GGUF file or a server: whether that copy matches the audited weights.
    pub binding: Option<Binding>,
    /// The sequence number of the ledger entry that stores the scan, if one does.
    pub entry: Option<usize>,
    /// Where the scanned GGUF file was.
    pub file: Option<PathBuf>,
    /// False for a served copy that was scanned while the checkpoint had other weights.
    pub is_current: bool,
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

/// The scans that the ledger stores of the current weights and of served copies, followed by the `given` ones.
pub(super) fn gather(
    given: Vec<(ScanFile, Vec<Signature>)>,
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    trust: &Trust,
    bind_gguf: store::BindGguf,
    progress: &dyn Progress,
) -> Result<Vec<Scan>> {
    let weights = checkpoint.digest()?;
    let (mut scans, mut kept_texts) = (Vec::new(), HashSet::new());
    let place = |file: &ScanFile| file.record.served.as_ref().and_then(Served::file).map(files::resolved);
    for record in &ledger.records {
        let Some((file, kept)) = record.scan.as_ref().zip(record.line.entry.scan.as_ref()) else { continue };
        let is_current = record.line.entry.after == Some(weights);
        if !is_current && file.record.served.is_none() {
            continue;
        }
        let signer = |armour: &String| {
            Ok(trust
                .signer(&Signature::verify(armour, Namespace::Scan, kept.text.as_bytes())?, record.time()))
        };
        let scan = Scan {
            record: file.record.clone(),
            signers: kept.signatures.iter().map(signer).collect::<Result<_>>()?,
            binding: kept.binding.clone(),
            entry: Some(record.line.entry.sequence),
            file: kept.file.clone().or_else(|| place(file)),
            is_current,
        };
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
            file: place(&file),
            record: file.record,
            entry: None,
            is_current: true,
        });
    }
    Ok(scans)
}
