//! `cards`: from a request sheet and the training text to cards.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::columns::Columns;
use crate::card::{Card, Existing, MAX_CARDS, Output, Request};
use crate::cli::console::{Console, table};
use crate::cli::outcome::Outcome;
use crate::corpus::Corpus;
use crate::search::{self, Found, Others, Redactor};
use crate::wording::counted;
use crate::{Error, Progress, Result, files};

const KEEP_CARDS: usize = 100;

/// Build cards from a request sheet and the training text
///
/// Finds each requester's addresses and numbers in any letter case or phone format, and writes a
/// card for each spelling, with the text that precedes it. With no sheet, every email address,
/// phone number, card number and IBAN in the corpus gets a card.
///
/// Running it again on the same files leaves the cards as they are.
#[derive(clap::Args)]
#[command(override_usage = "ldede-patch cards [SHEET] --corpus <FILE>... [OPTIONS]")]
#[command(after_help = "\
Examples:
  ldede-patch cards requests.xlsx --corpus train.jsonl -o cards.yaml --keep keep.yaml
  ldede-patch cards requests.csv --corpus data/ -o cards.yaml --review review.yaml --scrub clean/
  ldede-patch cards --corpus train.jsonl.gz --sample 500 -o everyone.yaml")]
pub(in crate::cli) struct Args {
    /// Requests or cards: CSV, TSV, xlsx, YAML, JSON or JSON Lines
    sheet: Option<PathBuf>,

    /// The training text, as files or folders: plain text, CSV, JSON, JSON Lines, mbox or Parquet
    #[arg(long, value_name = "FILE", required = true, num_args = 1..)]
    corpus: Vec<PathBuf>,

    /// Where to write the cards: .yaml, .json, .jsonl, .csv or .tsv
    #[arg(short, long, value_name = "CARDS", default_value = "cards.yaml")]
    output: PathBuf,

    /// Also write cards of the other values that sit beside the requesters', for a person to check
    #[arg(long, value_name = "CARDS", requires = "sheet")]
    review: Option<PathBuf>,

    /// Also write cards from other people's records, for `plan --keep`
    #[arg(long, value_name = "CARDS", requires = "sheet")]
    keep: Option<PathBuf>,

    /// Also write the corpus to this folder, with what was looked for replaced by placeholders
    #[arg(long, value_name = "DIR")]
    scrub: Option<PathBuf>,

    /// Earlier cards, which are scrubbed too. They are never kept or proposed, and their ids stay theirs (repeatable)
    #[arg(long, value_name = "CARDS", requires = "sheet")]
    past: Vec<PathBuf>,

    /// How many values to draw: for --keep (default 100), or with no sheet (default all)
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_CARDS as i64))]
    sample: Option<u32>,

    /// The most contexts to take for a card
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(1..=20))]
    contexts: u8,

    #[command(flatten)]
    columns: Columns,

    /// Add new cards to files that exist, and leave the old ones as they are
    #[arg(long)]
    add: bool,

    /// Replace files that exist, or with --add only the scrubbed corpus. A secret that stays keeps its id and key
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Report {
    documents: u64,
    requests: Vec<Row>,
    not_found: Vec<String>,
    /// How many cards were found, by kind.
    kinds: BTreeMap<String, usize>,
    proposed: usize,
    files: BTreeMap<&'static str, File>,
    scrubbed: Option<Scrubbed>,
}

#[derive(Serialize)]
struct Row {
    id: String,
    status: &'static str,
    mentions: u64,
    name_mentions: u64,
    first: Option<String>,
    cards: Vec<String>,
    missing: Vec<String>,
    proposed: usize,
}

#[derive(Serialize)]
struct File {
    path: String,
    cards: usize,
    new: usize,
    written: bool,
}

#[derive(Serialize)]
struct Scrubbed {
    path: String,
    replacements: u64,
}

impl Args {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        let mut requests = match &self.sheet {
            Some(sheet) => Request::read_all(sheet, &self.columns.pairs, console)?,
            None => Vec::new(),
        };
        if let (None, [first, .., last]) = (&self.sheet, &self.corpus[..])
            && first.extension() != last.extension()
        {
            let last = last.display();
            console.warn(&format!(
                "with no sheet, everyone gets cards; if {last} is the sheet, name it before --corpus"
            ));
        }
        let past = self.past.iter().map(|path| self.columns.read(path, console));
        let past = past.collect::<Result<Vec<_>>>()?.concat();
        let corpus = Corpus::open(&self.corpus, console)?;
        let mut outputs = self.outputs(&corpus)?;
        if let Some(folder) = &self.scrub {
            corpus.check_scrub(folder, self.force, console)?;
        }
        let staying = outputs["cards"]
            .cards
            .iter()
            .filter(|_| self.sheet.is_some() && self.existing() != Existing::Replace);
        let settled: Vec<&Card> = past.iter().chain(staying).collect();
        let options =
            search::Options { contexts: self.contexts.into(), others: self.others()?, settled: &settled };
        let mut found = search::search(&mut requests, &corpus, options, console)?;
        if found.documents == 0 {
            return Err(Error::input("there is no text in the corpus").at(self.corpus[0].display()));
        }
        if self.sheet.is_none() {
            found.cards = std::mem::take(&mut found.others);
        }
        for (&role, output) in &mut outputs {
            let cards = match role {
                "cards" => &mut found.cards,
                "review" => &mut found.proposed,
                _ => &mut found.others,
            };
            let dropped = output.prepare(cards, &past)?;
            if output.flattened > 0 {
                let (cards, path) = (counted(output.flattened, "card"), output.path.display());
                console.warn(&format!(
                    "{path} has only plain text for {cards} whose conversations are in the corpus; \
                     `ldede-patch cards {path} --corpus FILE -o NEW` gives them those, with the same ids and keys"
                ));
            }
            if role == "cards" && !dropped.is_empty() {
                let (path, ids) = (output.path.display(), dropped.join(", "));
                console.warn(&format!(
                    "--force drops these cards from {path}, which --add would have kept: {ids}"
                ));
            }
        }
        let mut report = Report::new(&requests, &found, &corpus);
        for (&role, output) in &outputs {
            let (path, written) = (output.path.display().to_string(), output.write()?);
            report.files.insert(role, File { path, cards: output.cards.len(), new: output.new, written });
        }
        if let Some(folder) = &self.scrub {
            let redactor = Redactor::new(&requests, &outputs["cards"].cards, &past)?;
            let replacements = corpus.scrub(folder, &|text| redactor.edits(text), self.force, console)?;
            report.scrubbed = Some(Scrubbed { path: folder.display().to_string(), replacements });
        }
        Outcome::new(report.text(), &report)
    }

    fn existing(&self) -> Existing {
        match (self.add, self.force) {
            (true, _) => Existing::Add,
            (_, true) => Existing::Replace,
            _ => Existing::Refuse,
        }
    }

    fn others(&self) -> Result<Others> {
        let sample = self.sample.map(|size| size as usize);
        match (&self.sheet, &self.keep) {
            (None, _) => Ok(sample.map_or(Others::All, Others::Sample)),
            (_, Some(_)) => Ok(Others::Sample(sample.unwrap_or(KEEP_CARDS))),
            _ if sample.is_some() => {
                Err(Error::input("with a sheet, --sample counts keep cards").hint("add --keep CARDS"))
            }
            _ => Ok(Others::None),
        }
    }

    /// The files of cards to write, by role. None of them is an input, even under `--force`.
    fn outputs(&self, corpus: &Corpus) -> Result<BTreeMap<&'static str, Output>> {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| files::resolved(path));
        // Under --add, a file of cards may be its own sheet, which rebuilds its contexts.
        let sheet = self.sheet.as_ref().filter(|sheet| !self.add || real(sheet) != real(&self.output));
        let mut used: Vec<PathBuf> = corpus
            .paths()
            .chain(sheet.into_iter().chain(&self.past).map(PathBuf::as_path))
            .map(real)
            .collect();
        let mut outputs = BTreeMap::new();
        for (role, path) in
            [("cards", Some(&self.output)), ("review", self.review.as_ref()), ("keep", self.keep.as_ref())]
        {
            let Some(path) = path else { continue };
            if used.contains(&real(path)) {
                return Err(Error::input(format!("{} is also an input or another output", path.display()))
                    .hint("write the cards to a file of their own, outside the corpus"));
            }
            used.push(real(path));
            outputs.insert(role, Output::open(path, self.existing())?);
        }
        Ok(outputs)
    }
}

impl Report {
    fn new(requests: &[Request], found: &Found, corpus: &Corpus) -> Self {
        let rows = requests.iter().zip(&found.people).map(|(request, person)| Row {
            id: request.id.clone(),
            status: match (person.mentions, person.name_mentions) {
                (0, 0) => "not_found",
                (0, _) => "name_only",
                _ => "found",
            },
            mentions: person.mentions,
            name_mentions: person.name_mentions,
            first: person.first.map(|place| corpus.describe(place)).map(|place| {
                if request.is_revealed_by(&place) { "a file named after them".to_owned() } else { place }
            }),
            cards: person.cards.iter().map(|&at| found.cards[at].id.clone()).collect(),
            missing: person.missing.clone(),
            proposed: person.proposed,
        });
        let requests: Vec<Row> = rows.collect();
        let not_found =
            requests.iter().filter(|row| row.status == "not_found").map(|row| row.id.clone()).collect();
        let mut kinds = BTreeMap::new();
        found.cards.iter().for_each(|card| *kinds.entry(card.kind.clone()).or_default() += 1);
        let (documents, proposed) = (found.documents, found.proposed.len());
        Self { documents, requests, not_found, kinds, proposed, files: BTreeMap::new(), scrubbed: None }
    }

    fn text(&self) -> String {
        let mut lines = Vec::new();
        let seen = self.requests.iter().filter(|row| row.status != "not_found").map(|row| {
            let cards =
                if row.status == "name_only" { "name only".to_owned() } else { row.cards.len().to_string() };
            let mentions = (row.mentions + row.name_mentions).to_string();
            vec![
                row.id.clone(),
                cards,
                row.proposed.to_string(),
                mentions,
                row.first.clone().unwrap_or_default(),
            ]
        });
        let header = ["request", "cards", "to review", "mentions", "first seen"].map(String::from).into();
        let rows: Vec<Vec<String>> = [header].into_iter().chain(seen).collect();
        lines.extend((rows.len() > 1).then(|| table(&rows)));
        let kinds: Vec<String> = self.kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        let kinds = if kinds.is_empty() { "none".to_owned() } else { kinds.join(", ") };
        lines.push(format!("Searched {}. Cards: {kinds}.", counted(self.documents as usize, "document")));
        let partly =
            self.requests.iter().filter(|row| row.status != "not_found").flat_map(|row| &row.missing);
        let missing: Vec<&str> = self.not_found.iter().chain(partly).map(String::as_str).collect();
        lines.extend((!missing.is_empty()).then(|| format!("Not found: {}", missing.join(", "))));
        for File { path, cards, new, written } in self.files.values() {
            lines.push(match (written, cards) {
                (true, _) if new == cards => format!("Wrote {} to {path}.", counted(*cards, "card")),
                (true, _) => format!("Wrote {} to {path}, {new} of them new.", counted(*cards, "card")),
                (false, 0) => format!("Nothing to write to {path}."),
                (false, _) => format!("{path} is up to date."),
            });
        }
        if let Some(Scrubbed { path, replacements }) = &self.scrubbed {
            lines.push(format!(
                "Wrote the corpus to {path}, with {}.",
                counted(*replacements as usize, "replacement")
            ));
        }
        match self.files.get("review") {
            _ if self.proposed == 0 => {}
            Some(review) => lines.push(format!(
                "Delete the cards in {} that are not the requesters', then pass it as the sheet, with --add.",
                review.path
            )),
            None => lines.push(format!(
                "{} beside the requesters' data may be theirs too: see them with --review CARDS.",
                counted(self.proposed, "other value")
            )),
        }
        lines.join("\n")
    }
}
