//! A scan as `scan -o` writes it, with the signatures beside it.

use std::path::{Path, PathBuf};

use ldede_core::evidence::ScanRecord;
use ldede_core::files::{self, MIB};
use ldede_core::{Digest, Error, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::signature::{Namespace, Signature};

#[derive(Clone, Debug)]
pub struct ScanFile {
    pub path: PathBuf,
    /// Verbatim, since signatures cover it.
    pub text: String,
    pub record: ScanRecord,
    /// The scan was made with `--reveal`, so it holds the model's replies.
    is_revealing: bool,
}

impl ScanFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(files::read_text(path, "a scan's result", 256 * MIB)?, path)
    }

    pub fn parse(text: String, path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Output {
            command: Option<String>,
            said: Option<IgnoredAny>,
        }
        let json = files::without_bom(&text);
        let refuse = |place: String| Error::input("not the output of `ldede-patch scan --json`").at(place);
        // The parser's own message may quote a value, and a file given by mistake may be the cards.
        let malformed =
            |cause: serde_json::Error| refuse(format!("{}, line {}", path.display(), cause.line()));
        let Output { command, said } = serde_json::from_str(json).map_err(malformed)?;
        let record: ScanRecord = serde_json::from_str(json).map_err(malformed)?;
        // The output of other commands has a `digest` too, and would read as a scan of no cards.
        let names_its_model = record.digest.parse::<Digest>().is_ok() || record.served.is_some();
        if command.is_some_and(|command| command != "scan") || !names_its_model {
            return Err(refuse(path.display().to_string()));
        }
        Ok(Self { path: path.into(), text, record, is_revealing: said.is_some() })
    }

    /// The signatures in the `.sig` file beside the scan. Fails if any does not verify.
    pub fn signatures(&self) -> Result<Vec<Signature>> {
        Signature::beside(&self.path, Namespace::Scan, self.text.as_bytes())
    }

    /// Refuses a scan that is not fit to be passed on as evidence.
    pub fn check_shareable(&self) -> Result<()> {
        if !self.is_revealing {
            return Ok(());
        }
        Err(Error::input("it was made with --reveal, so it may hold personal data")
            .at(self.path.display())
            .hint("use the file that `scan -o` writes"))
    }

    /// Refuses a scan of any checkpoint but the one with this digest. A scan of a served copy names none.
    pub fn check_weights(&self, digest: Digest) -> Result<()> {
        let scan = &self.record;
        if scan.served.is_some() || scan.digest == digest.to_string() && scan.patch.is_none() {
            return Ok(());
        }
        let with = if scan.patch.is_some() { " with a patch in memory" } else { "" };
        Err(Error::checkpoint(format!("the retest scanned {}{with}, and this is {digest}", scan.digest))
            .at(self.path.display())
            .hint("run `ldede-patch scan MODEL CARDS -o SCAN.json` on the patched model"))
    }
}
