//! Checking a checkpoint's whole record again, and setting it out as evidence. Nothing here writes.

mod checks;
mod claims;
mod coverage;
mod outcome;
pub(crate) mod pedigree;
mod recheck;
mod remains;
pub(crate) mod report;

use serde::Serialize;

use crate::checkpoint::Checkpoint;
use crate::evidence::ScanRecord;
use crate::patch::{self, TOOL};
use crate::store::Ledger;
use crate::{Digest, Error, ErrorKind, Progress, Result, Trust, files};
pub(crate) use checks::Status;
pub(crate) use outcome::Conclusion;

/// What to hold the checkpoint against.
pub(crate) struct Request {
    pub trust: Trust,
    pub head: Option<Digest>,
    pub retest: Option<ScanRecord>,
    /// Leave out everything about other cards.
    pub card: Option<String>,
    /// Hash the files too, which a report needs and a verdict does not.
    pub with_files: bool,
}

/// All that the report shows, and the content of its JSON twin.
#[derive(Debug, Serialize)]
pub(crate) struct Audit {
    pub conclusion: Conclusion,
    pub summary: String,
    pub created: String,
    pub tool: &'static str,
    pub model: String,
    pub digest: Digest,
    pub head: Option<Digest>,
    /// The card that this is an extract for.
    pub card: Option<String>,
    /// What the audit found for itself.
    pub checks: Vec<checks::Check>,
    /// What the applied patches say of themselves.
    pub patches: Vec<claims::Claims>,
    pub retest: Option<claims::Retest>,
    pub coverage: Vec<coverage::Coverage>,
    pub history: Vec<claims::Event>,
    pub remains: Vec<remains::Remnant>,
    pub files: Vec<recheck::FileDigest>,
    /// A shell script that repeats the checks without this tool.
    pub recheck: Option<String>,
}

impl Audit {
    pub fn of(checkpoint: &Checkpoint, request: Request, progress: &dyn Progress) -> Result<Self> {
        let Request { trust, head, retest, card, with_files } = request;
        checkpoint.measure(checkpoint.names(), progress)?;
        let (digest, only) = (checkpoint.digest()?, card.as_deref());
        let retest = retest.map(|scan| claims::Retest::new(scan, digest, only)).transpose()?;
        let (ledger, broken) = match Ledger::of(checkpoint, progress) {
            Err(error) if error.kind() == ErrorKind::Untrusted => (Ledger::default(), Some(error)),
            ledger => (ledger?, None),
        };
        let checks = checks::all(checkpoint, &ledger, broken.as_ref(), &trust, head)?;
        let patches = claims::of(&ledger, &trust, only);
        if let Some(id) = only.filter(|_| patches.is_empty() && broken.is_none()) {
            return Err(Error::input(format!("no applied patch has a card {id}"))
                .hint("`ldede-patch show PATCH` lists a patch's cards"));
        }
        let (conclusion, summary) = outcome::conclude(&checks, &ledger, &patches, retest.as_ref());
        let files = if with_files { recheck::files(checkpoint, &ledger, progress)? } else { Vec::new() };
        let named = ledger.history.applied.iter().map(|applied| &applied.patch.document().model.name);
        Ok(Self {
            conclusion,
            summary,
            created: patch::now().to_string(),
            tool: TOOL,
            model: (named.rev().find(|name| !name.is_empty()).cloned())
                .unwrap_or_else(|| files::name_of(&checkpoint.layout().path())),
            digest,
            head: ledger.head(),
            checks,
            coverage: coverage::of(&patches, retest.as_ref()),
            history: claims::history(&ledger, &trust, only.is_none()),
            remains: remains::find(checkpoint, &ledger, only.is_none()),
            recheck: with_files.then(|| recheck::script(checkpoint, digest, &ledger, &trust, &files)),
            files,
            patches,
            retest,
            card,
        })
    }
}

/// Enough of an id to tell patches apart in a sentence.
fn short(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}
