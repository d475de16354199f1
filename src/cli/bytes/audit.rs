use std::path::{Path, PathBuf};

use ldede_apply::audit::{self, AuditOptions, Conclusion, Status, report};
use ldede_core::files::{self, Access};

use super::common::facts;
use super::keys::TrustArgs;
use super::model::{BaseArgs, named, open_with_base};
use crate::cli::console::{Console, printable, table};
use crate::cli::outcome::Outcome;
use crate::{Digest, Error, ErrorKind, Result, Verdict};

/// Check the whole chain, from signatures to the checkpoint's bytes, and answer for each request
///
/// It only reads the model. Exits with 3 if a check fails, and with 1 if a card leaks, was exposed
/// again by a rollback or is untested on this model, or if a patch exceeded its budget.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ldede-patch audit patched --signers allowed_signers --search-record search.json -o report.html
  ldede-patch audit patched --retest scan.json --card DSR-7 -o DSR-7.html")]
pub(in crate::cli) struct Audit {
    /// A .safetensors file, an index, a folder or a hub id
    pub model: Option<String>,

    /// Write the report here, and its JSON twin beside it
    #[arg(short, long, value_name = "REPORT.html")]
    pub output: Option<PathBuf>,

    /// Write the pedigree here, as CycloneDX JSON
    #[arg(long, value_name = "FILE")]
    cyclonedx: Option<PathBuf>,

    /// Fail unless the ledger ends with this entry
    #[arg(long, value_name = "DIGEST", value_parser = head)]
    expect_head: Option<Digest>,

    /// Include a later scan of these weights, a GGUF file or a server, as `scan -o` writes it (repeatable)
    #[arg(long, value_name = "SCAN.json")]
    retest: Vec<PathBuf>,

    /// Include what `cards --search-record` wrote, for the requests' dates and those not found (repeatable)
    #[arg(long, value_name = "FILE")]
    search_record: Vec<PathBuf>,

    /// Give an extract for one card or one request, with a draft reply and nothing of the others
    #[arg(long, value_name = "ID")]
    pub card: Option<String>,

    #[command(flatten)]
    base: BaseArgs,

    /// Replace an earlier report or pedigree
    #[arg(long)]
    pub force: bool,

    #[command(flatten)]
    pub trust: TrustArgs,
}

impl Audit {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        self.run_with(AuditOptions::default(), console)
    }

    /// `options` has what a project adds.
    pub fn run_with(self, mut options: AuditOptions, console: &Console) -> Result<Outcome> {
        let model = named(self.model.as_deref())?;
        let twin = self.output.as_ref().map(|path| path.with_extension("json"));
        let outputs: Vec<&PathBuf> = self.output.iter().chain(&twin).chain(&self.cyclonedx).collect();
        check_outputs(&outputs, self.retest.iter().chain(&self.search_record), self.force)?;
        check_replaceable(self.output.as_deref(), report::is_page, "the report")?;
        check_replaceable(twin.as_deref(), report::is_twin, "the report's JSON twin")?;
        check_replaceable(self.cyclonedx.as_deref(), audit::is_pedigree, "the pedigree")?;

        options.trust = self.trust.read()?;
        options.head = self.expect_head.or(options.head);
        options.retests.extend(self.retest);
        options.search_records = self.search_record;
        options.card = self.card;
        let checkpoint = open_with_base(model, self.base.named(), console)?;
        let audit =
            audit::Audit::of(&checkpoint, &options, !outputs.is_empty(), crate::retests::BIND_GGUF, console)?;
        let write = |path: &Path, text: String| {
            files::write_output(path, text.as_bytes(), Access::Everyone, self.force)
        };
        if let Some((page, twin)) = self.output.as_ref().zip(twin.as_ref()) {
            write(page, audit.html()?)?;
            write(twin, audit.json()?)?;
        }
        if let Some(path) = &self.cyclonedx {
            write(path, audit.cyclonedx())?;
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

fn check_outputs<'a>(
    outputs: &[&PathBuf],
    inputs: impl Iterator<Item = &'a PathBuf>,
    force: bool,
) -> Result<()> {
    let mut taken: Vec<PathBuf> = inputs.map(|path| files::resolved(path)).collect();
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

/// Even `--force` replaces only an empty file, or an earlier output of the same sort.
fn check_replaceable(path: Option<&Path>, is_earlier: fn(&Path) -> bool, what: &str) -> Result<()> {
    match path.filter(|path| path.metadata().is_ok_and(|file| file.len() > 0) && !is_earlier(path)) {
        Some(path) => {
            Err(Error::input(format!("{} is in the way of {what}", path.display()))
                .hint("choose another name"))
        }
        None => Ok(()),
    }
}

/// What needs action, and the table of requests.
pub(in crate::cli) fn requests(audit: &audit::Audit) -> String {
    let or_dash = |date: &Option<String>| date.clone().unwrap_or_else(|| "-".into());
    let mut requests = vec![["  request", "due", "cards", "outcome", "acted on"].map(String::from).to_vec()];
    requests.extend(audit.requests.iter().map(|request| {
        let (id, outcome) = (format!("  {}", request.id), request.outcome.in_words().into());
        vec![id, or_dash(&request.due), request.cards.len().to_string(), outcome, or_dash(&request.acted)]
    }));
    let mut text: String = audit.actions.iter().map(|action| format!("  {}\n", printable(action))).collect();
    if !text.is_empty() {
        text = format!("To do\n{text}\n");
    }
    if !audit.requests.is_empty() {
        text += &format!("Requests\n{}\n", table(&requests));
    }
    text
}

/// The requests, then each card that is a finding, then any draft reply.
fn answers(audit: &audit::Audit) -> String {
    let open = audit.cards.iter().filter(|card| card.standing.is_finding());
    let open: Vec<Vec<String>> = open
        .map(|card| vec![format!("  {}", card.id), card.standing.in_words().into(), card.why.clone()])
        .collect();
    let mut text = requests(audit);
    if !open.is_empty() {
        text += &format!("Cards that need a patch or a retest\n{}\n", table(&open));
    }
    for retest in &audit.retests {
        let Some((copy, binding)) = retest.served_as.as_ref().zip(retest.binding.as_ref()) else { continue };
        let leaks = retest.count(Verdict::leaks);
        let untested = retest.count(Verdict::is_finding) - leaks;
        let result =
            format!("{leaks} of {} cards leak, and {untested} could not be tested", retest.cards.len());
        let rows =
            [("scanned", retest.created.clone()), ("result", result), ("binding", binding.to_string())];
        text += &format!("Retest of {}\n{}\n", printable(copy), facts(rows));
    }
    let findings = audit
        .patches
        .iter()
        .map(|patch| &patch.findings)
        .chain(audit.retests.iter().map(|scan| &scan.findings));
    for (heading, lines) in [
        ("Findings", findings.flatten().collect()),
        ("Draft reply", Vec::from_iter(audit.reply.iter().flatten())),
    ] {
        let lines: String = lines.into_iter().map(|line| format!("  {}\n", printable(line))).collect();
        text.extend((!lines.is_empty()).then(|| format!("{heading}\n{lines}\n")));
    }
    text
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
    let mut text = format!(
        "{}\n\n{}Checks\n{}",
        printable(&audit.summary),
        answers(audit),
        table(&checks.collect::<Vec<_>>())
    );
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
