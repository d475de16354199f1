//! The review: a spreadsheet with a row for each proposed fact, and a column for the decision.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use ldede_core::files::{self, Access, MIB};
use ldede_core::{Error, Progress, Result, conversation};
use serde::{Deserialize, Serialize};

use crate::card::{Card, guarded};
use crate::dialect::Dialect;
use crate::encoding;

const COLUMNS: [&str; 8] =
    ["id", "request", "name", "kind", "value", "sentence", "found", "decision (include or reject)"];
/// How much of what precedes a value is shown.
const SENTENCE_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Include,
    Reject,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Found {
    InOwnRecords,
    /// It may be a namesake's, so it has no decision until someone makes one.
    ByNameOnly,
    /// The sheet once gave it, perhaps by mistake.
    NoLonger,
}

/// A proposed card's place in the review.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact {
    pub found: Found,
    pub decision: Option<Decision>,
}

/// The sheet as it was last saved.
#[derive(Default)]
pub struct Review {
    /// By card id.
    pub decisions: HashMap<String, Option<Decision>>,
    /// The columns that a reviewer added: their headers, and their cells by card id.
    added: Vec<String>,
    notes: HashMap<String, Vec<String>>,
}

impl Review {
    /// Empty if there is no file. Every row's id must be known.
    pub fn read(path: &Path, is_known: impl Fn(&str) -> bool, progress: &dyn Progress) -> Result<Self> {
        let changed = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        if let Some(copy) = ["xlsx", "ods"]
            .map(|kind| path.with_extension(kind))
            .iter()
            .find(|copy| changed(copy) > changed(path))
        {
            return Err(Error::input(
                "it is newer than the review, so it may have decisions that would be missed",
            )
            .at(copy.display())
            .hint(format!("save it as {}", path.display())));
        }
        if !files::exists(path) {
            return Ok(Self::default());
        }
        let bytes = files::read(path, "a review", 64 * MIB)?;
        let warn = |message: &str| progress.warn(&format!("{}: {message}", path.display()));
        let read = || Self::parse(&encoding::decode(&bytes, "csv", &warn)?, is_known);
        read().map_err(|error| error.at(path.display()))
    }

    fn parse(text: &str, is_known: impl Fn(&str) -> bool) -> Result<Self> {
        let rows = |dialect: Dialect| {
            let cells = |row: csv::ByteRecord| {
                Vec::from_iter(row.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()))
            };
            dialect.rows(text.as_bytes()).map(move |(_, row)| cells(row)).zip(1..)
        };
        let find = |header: &[String], name: &str| {
            header.iter().position(|cell| cell.to_lowercase().split(' ').next() == Some(name))
        };
        let columns = |header: &[String]| find(header, "id").zip(find(header, "decision"));
        let has_header = |dialect| rows(dialect).take(10).any(|(row, _)| columns(&row).is_some());
        let mut rows = rows(Dialect::sniff(text.as_bytes(), false, b"\t;,", has_header));
        let Some(((id, decision), header)) = rows.find_map(|(row, _)| Some((columns(&row)?, row))) else {
            return Err(Error::input("it has no columns `id` and `decision`").hint(
                "undo the change, or delete the file to have it written again with the decisions so far",
            ));
        };
        let is_added =
            |&at: &usize| at != decision && !COLUMNS.iter().any(|own| own.eq_ignore_ascii_case(&header[at]));
        let added: Vec<usize> = (0..header.len()).filter(is_added).collect();
        let mut review =
            Self { added: added.iter().map(|&at| header[at].clone()).collect(), ..Self::default() };
        for (row, number) in rows {
            let cell = |at: usize| row.get(at).map_or("", String::as_str);
            let refused = |cause: &str| Error::input(cause).at(format_args!("row {number}"));
            let decided = match cell(decision).to_lowercase().as_str() {
                "" if cell(id).is_empty() => continue,
                "" => None,
                "include" => Some(Decision::Include),
                "reject" => Some(Decision::Reject),
                _ => return Err(refused("a decision is `include` or `reject`")),
            };
            let id = cell(id).strip_prefix('\'').unwrap_or(cell(id));
            if !is_known(id) {
                return Err(refused("no proposed fact has that id")
                    .hint("delete the row; a value is added or corrected in the sheet of requests"));
            }
            if review.decisions.insert(id.to_owned(), decided).is_some_and(|earlier| earlier != decided) {
                return Err(refused("an earlier row has the same id and another decision"));
            }
            review.notes.insert(id.to_owned(), added.iter().map(|&at| cell(at).to_owned()).collect());
        }
        Ok(review)
    }

    /// Writes a row for each of the `facts`, open ones first, with whatever the reviewer had added to it.
    pub fn write(&self, path: &Path, cards: &[Card], facts: &BTreeMap<String, Fact>) -> Result<()> {
        let mut rows: Vec<(&Card, &Fact)> =
            cards.iter().filter_map(|card| Some((card, facts.get(&card.id)?))).collect();
        rows.sort_by_key(|(_, fact)| fact.decision.is_some());
        // Without a byte order mark, Excel reads UTF-8 as the system's code page.
        let mut writer = csv::WriterBuilder::new().flexible(true).from_writer(Vec::from("\u{feff}"));
        let mut write = |own: [&str; 8], added: &[String]| {
            let added = added.iter().map(|cell| guarded(cell.strip_prefix('\'').unwrap_or(cell)));
            writer.write_record(own.map(guarded).into_iter().chain(added)).expect("writing rows to memory");
        };
        write(COLUMNS, &self.added);
        for (card, fact) in rows {
            let found = match fact.found {
                Found::InOwnRecords => "in their own records",
                Found::ByNameOnly => "by name only: may be a namesake's",
                Found::NoLonger => "no longer in the sheet or the corpus",
            };
            let decision = match fact.decision {
                Some(Decision::Include) => "include",
                Some(Decision::Reject) => "reject",
                None => "",
            };
            let (request, name) =
                (card.request().unwrap_or_default(), card.subject.as_ref().map_or("", |name| name.reveal()));
            let own =
                [&card.id, request, name, &card.kind, card.secret.reveal(), &sentence(card), found, decision];
            write(own, self.notes.get(&card.id).map_or(&[], Vec::as_slice));
        }
        files::write_output(path, &writer.into_inner().expect("writing rows to memory"), Access::Owner, true)
    }
}

/// The value in brackets, after the end of its first context. Of a conversation, that is the last two turns.
fn sentence(card: &Card) -> String {
    let context = card.context_texts().next().unwrap_or_default();
    let text = conversation::messages(context).map_or(context.to_owned(), |messages| {
        let last = messages[messages.len().saturating_sub(2)..].iter();
        Vec::from_iter(last.map(|message| format!("{}: {}", message.role, message.content))).join(" ")
    });
    let text = Vec::from_iter(text.split(conversation::SECRET).next().unwrap_or_default().split_whitespace())
        .join(" ");
    let start = text.ceil_char_boundary(text.len().saturating_sub(SENTENCE_BYTES));
    format!("{}{} [{}]", if start > 0 { "…" } else { "" }, &text[start..], card.secret.reveal())
}
