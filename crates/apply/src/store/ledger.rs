//! The ledger: a hash chain of everything that the tool has done to one checkpoint.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use ldede_core::files::{self, Access, MIB};
use ldede_core::{Digest, Error, Progress, Result};

use super::Options;
use super::disk::Disk;
use super::entry::{Action, Entry, Line, Override};
use super::history::{Agreement, History};
use crate::checkpoint::{Checkpoint, LEDGER_FILE, Layout, STATE_FOLDER};
use crate::patch::Patch;
use crate::scan_file::ScanFile;
use crate::signature::{Namespace, Signature, Signer, Trust};

const MAX_LEDGER: u64 = 256 * MIB;

/// A ledger whose hash chain has been verified. With no file, it is empty.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub path: PathBuf,
    pub records: Vec<Record>,
    pub history: History,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub line: Line,
    pub patch: Option<Arc<Patch>>,
    pub scan: Option<Arc<ScanFile>>,
    /// The summed KL divergence of the patches that were in place after this entry.
    pub kl: f64,
}

impl Entry {
    /// A blank entry that would come next in `ledger`, for the caller to fill in.
    pub(super) fn next(ledger: &Ledger, action: Action, options: &Options) -> Self {
        Self { sequence: ledger.records.len() + 1, previous: ledger.head(), ..Self::first(action, options) }
    }
}

impl Record {
    /// When the entry says that it was made.
    pub fn time(&self) -> Timestamp {
        self.line.time
    }

    /// Who signed the entry itself.
    pub fn signer(&self, trust: &Trust) -> Option<Signer> {
        self.line.signature.as_ref().map(|signature| trust.signer(signature, self.time()))
    }

    /// The signatures of an override, checked again.
    pub fn approvals(&self) -> Result<Vec<Signature>> {
        let entry = &self.line.entry;
        let Some(Override { card, attacks, signatures }) = &entry.overrides else { return Ok(Vec::new()) };
        let statement = entry.statement(card, attacks);
        signatures
            .iter()
            .map(|armour| Signature::verify(armour, Namespace::Patch, statement.as_bytes()))
            .collect()
    }

    /// The signatures that the entry keeps of its patch, checked again.
    pub fn signatures(&self) -> Result<Vec<Signature>> {
        let text = self.patch.as_ref().map_or("", |patch| patch.text());
        let kept = self.line.entry.patch.iter().flat_map(|kept| &kept.signatures);
        kept.map(|armour| Signature::verify(armour, Namespace::Patch, text.as_bytes())).collect()
    }
}

impl Ledger {
    /// The checkpoint's own ledger, or else one that it left behind when it was renamed or re-sharded.
    pub fn of(checkpoint: &Checkpoint, progress: &dyn Progress) -> Result<Self> {
        let (own, folder) = (checkpoint.layout().ledger(), checkpoint.folder());
        if !files::exists(&own) {
            for state in files::list(&folder.join(STATE_FOLDER)) {
                if !files::exists(&folder.join(files::name_of(&state)))
                    && let Ok(left) = Self::read(&state.join(LEDGER_FILE))
                    // The quick look spares hashing everything for a ledger that is plainly another's.
                    && left.history.compare(checkpoint, true, progress)? == Agreement::Agrees
                    && left.history.compare(checkpoint, false, progress)? == Agreement::Agrees
                {
                    return Ok(left);
                }
            }
        }
        Self::read(&own)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = if files::exists(path) { files::read(path, "a ledger", MAX_LEDGER)? } else { Vec::new() };
        Self::parse(&bytes, path)
    }

    pub(super) fn parse(bytes: &[u8], path: &Path) -> Result<Self> {
        let mut ledger = Self { path: path.into(), ..Self::default() };
        for (line, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
            (str::from_utf8(line)
                .map_err(|_| Error::untrusted("it is not text, so it was altered or damaged")))
            .and_then(Line::parse)
            .and_then(|line| ledger.push(line))
            .map_err(|error| error.at(format!("{}, entry {number}", path.display())))?;
        }
        Ok(ledger)
    }

    /// The digest of the last entry, which depends on all the others.
    pub fn head(&self) -> Option<Digest> {
        self.records.last().map(|record| record.line.digest)
    }

    /// The patch of each entry that has one, oldest first. A patch comes again when it is rolled back.
    pub fn patches(&self) -> impl Iterator<Item = &Patch> {
        self.records.iter().filter_map(|record| record.patch.as_deref())
    }

    /// The ids of all the cards that it has ever named.
    pub fn card_ids(&self) -> BTreeSet<&String> {
        let planned = self.patches().flat_map(|patch| &patch.document().cards);
        let merged = self.records.iter().flat_map(|record| &record.line.entry.base_cards);
        let tested = self.patches().filter_map(Patch::evidence).flat_map(|evidence| &evidence.cards);
        let scanned = self.records.iter().flat_map(|record| &record.scan).flat_map(|scan| &scan.record.cards);
        planned.chain(merged).map(|card| &card.id).chain(tested.chain(scanned).map(|card| &card.id)).collect()
    }

    /// The ids of the cards that were withdrawn, and that no patch has had since.
    pub(crate) fn withdrawn(&self) -> BTreeSet<&String> {
        let mut ids = BTreeSet::new();
        for Record { line: Line { entry, .. }, patch, .. } in &self.records {
            ids.extend(&entry.withdrawn);
            let applied =
                patch.iter().filter(|_| entry.action == Action::Apply).filter_map(|patch| patch.evidence());
            applied.flat_map(|evidence| &evidence.cards).for_each(|card| _ = ids.remove(&card.id));
        }
        ids
    }

    /// Whether it has every entry of `other`.
    pub fn extends(&self, other: &Self) -> bool {
        other.head().is_none_or(|head| self.records.iter().any(|record| record.line.digest == head))
    }

    /// As it is stored.
    pub fn text(&self) -> String {
        self.records.iter().map(|record| record.line.text.as_str()).collect()
    }

    /// The ledger with one more line. It fails now if the result could not be read back.
    pub(super) fn with(&self, line: Line) -> Result<Self> {
        let size: usize = self.records.iter().map(|record| record.line.text.len()).sum();
        if (size + line.text.len()) as u64 > MAX_LEDGER {
            let limit = files::size_in_words(MAX_LEDGER);
            return Err(Error::input(format!("it would be larger than the {limit} that a ledger may be"))
                .at(self.path.display())
                .hint("audit it, archive it with the report, and let a new one begin"));
        }
        let mut longer = self.clone();
        longer.push(line).map_err(|error| error.at(self.path.display()))?;
        Ok(longer)
    }

    fn push(&mut self, line: Line) -> Result<()> {
        if (line.entry.sequence, line.entry.previous) != (self.records.len() + 1, self.head()) {
            return Err(Error::untrusted("the chain is broken: entries were removed, repeated or reordered"));
        }
        let patch = self.history.replay(&line.entry)?;
        let scan = line.entry.scan.as_ref().map(|kept| {
            let scan = ScanFile::parse(kept.text.clone(), &self.path).ok().filter(|scan| {
                Digest::of(scan.text.as_bytes()) == kept.sha256
                    && line.entry.action == Action::Retest
                    && scan.record.served.is_some() == kept.binding.is_some()
                    && line.entry.after.is_some_and(|weights| scan.check_weights(weights).is_ok())
            });
            scan.map(Arc::new).ok_or_else(|| Error::untrusted("its scan is altered, or is of other weights"))
        });
        let scan = scan.transpose()?;
        self.records.push(Record { line, patch, scan, kl: self.history.kl() });
        Ok(())
    }

    /// Replaces the ledger of `layout` with this one, all at once.
    pub(super) fn save(&self, disk: &dyn Disk, layout: &Layout) -> Result<()> {
        let text = self.text();
        let draft = files::suffixed(&layout.ledger(), ".draft");
        disk.remove(&draft)?;
        let file = disk.create(&draft, Access::Everyone)?;
        disk.write(&file, 0, text.as_bytes())?;
        disk.sync(&file)?;
        disk.rename(&draft, &layout.ledger())?;
        disk.sync_folder(&layout.state_folder())
    }

    /// Gives `layout` this ledger if it was found elsewhere. One left under an old name is removed.
    pub(super) fn settle(&self, disk: &dyn Disk, layout: &Layout) -> Result<()> {
        if self.records.is_empty() || self.path == layout.ledger() {
            return Ok(());
        }
        self.save(disk, layout)?;
        let old = files::folder_of(&self.path);
        if files::folder_of(old) == files::folder_of(&layout.state_folder()) {
            disk.remove(&self.path)?;
            // This fails, harmlessly, if the old folder is not empty.
            let _ = disk.remove(old);
        }
        Ok(())
    }
}

/// Makes the folder that holds the ledger and the journal of `layout`.
pub(super) fn create_state_folder(disk: &dyn Disk, layout: &Layout) -> Result<()> {
    let states = layout.folder.join(STATE_FOLDER);
    disk.create_folder(&states)?;
    disk.create_folder(&layout.state_folder())?;
    disk.sync_folder(&states)?;
    disk.sync_folder(&layout.folder)
}
