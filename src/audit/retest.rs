//! A later scan of the audited weights.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::evidence::{CardResult, ScanRecord};
use crate::files::{self, MIB};
use crate::{Digest, Error, Result};

/// A scan as the report shows it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Retest {
    pub created: String,
    pub preset: String,
    pub quantize: Option<String>,
    /// Why a card that it did not extract is still untested.
    pub shortfall: Option<&'static str>,
    /// An extract has none, since they may speak of any card.
    pub findings: Vec<String>,
    pub cards: Vec<CardResult>,
}

pub(super) fn read(path: &Path) -> Result<ScanRecord> {
    #[derive(Deserialize)]
    struct Output {
        command: Option<String>,
    }
    let text = files::read_text(path, "a scan's result", 256 * MIB)?;
    let text = files::without_bom(&text);
    let refuse = |place: String| Error::input("not the output of `ldede-patch scan --json`").at(place);
    // The parser's own message may quote a value, and a file given by mistake may be the cards.
    let malformed = |cause: serde_json::Error| refuse(format!("{}, line {}", path.display(), cause.line()));
    let Output { command } = serde_json::from_str(text).map_err(malformed)?;
    let scan: ScanRecord = serde_json::from_str(text).map_err(malformed)?;
    // The output of other commands has a `digest` too, and would read as a scan of no cards.
    if command.is_some_and(|command| command != "scan") || scan.digest.parse::<Digest>().is_err() {
        return Err(refuse(path.display().to_string()));
    }
    Ok(scan)
}

/// Refuses a scan of any weights but those with this digest.
pub(super) fn check_weights(scan: &ScanRecord, digest: Digest) -> Result<()> {
    if scan.digest == digest.to_string() && scan.patch.is_none() {
        return Ok(());
    }
    let with = if scan.patch.is_some() { " with a patch in memory" } else { "" };
    Err(Error::checkpoint(format!("the retest scanned {}{with}, and this is {digest}", scan.digest))
        .hint("run `ldede-patch scan MODEL CARDS -o SCAN.json` on the patched model"))
}
