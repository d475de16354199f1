use std::path::{Path, PathBuf};

use super::keys::TrustArgs;
use super::{facts, open_model};
use crate::audit::{self, Conclusion, Request, Status, pedigree, report};
use crate::cli::console::{printable, table};
use crate::cli::{Console, Outcome};
use crate::evidence::ScanRecord;
use crate::files::{self, Access, MIB};
use crate::{Digest, Error, ErrorKind, Result, card};

/// Check the whole chain, from signatures to the checkpoint's bytes, and write the evidence
///
/// It only reads the model. Exits with 3 if a check fails, and with 1 if the record shows a leak,
/// an exceeded budget, or no test of these weights.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch audit patched --signers allowed_signers -o report.html")]
pub(in crate::cli) struct Audit {
    /// A .safetensors file, an index, a folder or a hub id
    model: String,

    /// Write the report here, and its JSON twin beside it
    #[arg(short, long, value_name = "REPORT.html")]
    output: Option<PathBuf>,

    /// Write the pedigree here, as CycloneDX JSON
    #[arg(long, value_name = "FILE")]
    cyclonedx: Option<PathBuf>,

    /// Fail unless the ledger ends with this entry
    #[arg(long, value_name = "DIGEST", value_parser = head)]
    expect_head: Option<Digest>,

    /// Include a later `scan --json` of these weights
    #[arg(long, value_name = "SCAN.json")]
    retest: Option<PathBuf>,

    /// Give an extract for one card or one request, which reveals nothing of the others
    #[arg(long, value_name = "ID")]
    card: Option<String>,

    /// Replace outputs that exist
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    trust: TrustArgs,
}

impl Audit {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let twin = self.output.as_ref().map(|path| path.with_extension("json"));
        let outputs: Vec<&PathBuf> = self.output.iter().chain(&twin).chain(&self.cyclonedx).collect();
        check_outputs(&outputs, self.retest.as_deref(), self.force)?;
        self.output.iter().chain(&self.cyclonedx).try_for_each(|path| card::check_holds_none(path))?;
        // The user never named the twin, so --force is no leave to replace another sort of file with it.
        if let Some(twin) = twin.as_ref().filter(|twin| twin.exists() && !report::is_twin(twin)) {
            return Err(Error::input(format!("{} is in the way of the report's JSON twin", twin.display()))
                .hint("give the report another name"));
        }
        let request = Request {
            trust: self.trust.read()?,
            head: self.expect_head,
            retest: self.retest.as_deref().map(read_scan).transpose()?,
            card: self.card,
            with_files: !outputs.is_empty(),
        };
        let audit = audit::Audit::of(&open_model(&self.model, console)?, request, console)?;
        let write = |path: &Path, text: String| {
            files::write_output(path, text.as_bytes(), Access::Everyone, self.force)
        };
        if let Some((page, twin)) = self.output.as_ref().zip(twin.as_ref()) {
            write(page, report::html(&audit)?)?;
            write(twin, report::json(&audit)?)?;
        }
        if let Some(path) = &self.cyclonedx {
            write(path, format!("{:#}\n", pedigree::cyclonedx(&audit)))?;
        }
        let written = facts(outputs.iter().map(|path| ("wrote", path.display().to_string())));
        let outcome = Outcome::new(format!("{}\n{written}", describe(&audit)), &audit)?;
        Ok(match audit.conclusion {
            Conclusion::Failed => outcome.failing(ErrorKind::Untrusted),
            conclusion => outcome.finding(conclusion == Conclusion::Findings),
        })
    }
}

/// A digest as it may be pasted: with or without its prefix, in either case.
fn head(text: &str) -> Result<Digest> {
    let text = text.trim().to_ascii_lowercase();
    format!("sha256:{}", text.trim_start_matches("sha256:")).parse()
}

fn check_outputs(outputs: &[&PathBuf], retest: Option<&Path>, force: bool) -> Result<()> {
    let mut taken: Vec<PathBuf> = retest.iter().map(|path| files::resolved(path)).collect();
    for path in outputs {
        if taken.contains(&files::resolved(path)) {
            return Err(Error::input(format!("{} would be used for two things", path.display()))
                .hint("-o REPORT.html writes REPORT.json too; give the other files other names"));
        }
        taken.push(files::resolved(path));
        files::check_output(path, force)?;
    }
    Ok(())
}

fn read_scan(path: &Path) -> Result<ScanRecord> {
    let text = files::read_text(path, "a scan's result", 256 * MIB)?;
    let refuse = |place: String| Error::input("not the output of `ldede-patch scan --json`").at(place);
    // The parser's own message may quote a value, and a file given by mistake may be the cards.
    let scan: ScanRecord = serde_json::from_str(files::without_bom(&text))
        .map_err(|cause| refuse(format!("{}, line {}", path.display(), cause.line())))?;
    scan.digest.parse::<Digest>().map_err(|_| refuse(path.display().to_string()))?;
    Ok(scan)
}

fn describe(audit: &audit::Audit) -> String {
    let checks = audit.checks.iter().map(|check| {
        let status = match check.status {
            Status::Passed => "  passed",
            Status::Unchecked => "  unchecked",
            Status::Failed => "  FAILED",
        };
        vec![status.into(), check.name.clone(), check.detail.clone()]
    });
    let mut text = format!("{}\n\n{}", printable(&audit.summary), table(&checks.collect::<Vec<_>>()));
    if !audit.remains.is_empty() {
        text += "\nWhat can still bring the data back\n";
    }
    for remnant in &audit.remains {
        let path = remnant.path.as_ref().map(|path| format!(": {}", printable(path))).unwrap_or_default();
        let missing = if remnant.found { "" } else { " (not there now, and not recorded as destroyed)" };
        text += &format!("  {}{path}{missing}\n", remnant.what);
    }
    text
}
