//! What one row of a file asks for: a card's secret, or the details in an erasure request.

use std::collections::HashMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::builder::trimmed;
use super::field::Field;
use super::kind::guess_kind;
use super::source::{self, Record};
use super::{Card, conversation, words};
use crate::pattern::pattern;
use crate::{Error, Progress, Result};

/// A shorter key could be guessed, which would make the HMAC a plain hash.
const MIN_KEY_CHARS: usize = 16;

/// One row. Its id is safe to publish.
pub(super) struct Entry {
    pub id: String,
    pub subject: Option<String>,
    /// Each value with its kind, which is empty when it is to be guessed.
    pub secrets: Vec<(String, String)>,
    pub record: Record,
    /// It is a request, with columns such as `email`, rather than a card with a `secret`.
    request: bool,
}

/// The rows of a file that ask for something to be suppressed. There is at least one.
pub(super) fn read(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Vec<Entry>> {
    let sheet = source::read(path, columns, progress)?;
    let mut entries = Vec::new();
    for (record, position) in sheet.records.into_iter().zip(1..) {
        let place = record.place.clone();
        let warn = |message: &str| progress.warn(&format!("{place}: {message}"));
        let entry = Entry::new(record, position, !sheet.has_secrets, &warn);
        entries.extend(entry.map_err(|error| error.at(&place))?);
    }
    if entries.is_empty() {
        return Err(Error::input("there are no cards or erasure requests in it").at(path.display()));
    }
    Ok(entries)
}

impl Entry {
    fn new(record: Record, position: usize, request: bool, warn: &dyn Fn(&str)) -> Result<Option<Self>> {
        if let Some(reason) = reason_to_skip(&record, request)? {
            warn(&format!("skipped: {reason}"));
            return Ok(None);
        }
        record.doubts().for_each(|doubt| warn(&doubt));
        if record.all(Field::Context).any(conversation::is_garbled) {
            warn(
                "a context looks like a list of messages but is not one in JSON, so it is taken as plain text",
            );
        }
        let subject = subject(&record, request)?;
        let secrets = if request { details(&record, warn)? } else { secrets(&record)? };
        if secrets.is_empty() && subject.is_none() {
            warn("skipped: it has no name, email address or phone number");
            return Ok(None);
        }
        if !request && record.one(Field::Key)?.is_some_and(|key| key.trim().len() < MIN_KEY_CHARS) {
            warn("the key is short enough to guess; `openssl rand -hex 32` makes a good one");
        }
        let personal = |id: &str| {
            guess_kind(id) == "email"
                || secrets.iter().any(|(_, secret)| words::reveals(id, secret))
                || subject.as_ref().is_some_and(|name| words::reveals_name(id, name))
        };
        let id = match record.one(Field::Id)?.map(trimmed) {
            Some(id) if personal(&id) && id != position.to_string() => {
                warn(&format!("the id holds personal data, so its position, {position}, is used"));
                position.to_string()
            }
            id => id.unwrap_or_else(|| position.to_string()),
        };
        Ok(Some(Self { id, subject, secrets, record, request }))
    }

    /// A card for each secret. A request's are named like `DSR-7-email` and `DSR-7-email-2`.
    pub fn into_cards(self) -> Result<Vec<Card>> {
        let record = &self.record;
        if self.secrets.is_empty() {
            return Err(Error::input("there is a name, but no secret, email address or phone number")
                .at(&record.place)
                .hint("name the column, as in --column secret=HEADER")
                .hint("or let `ldede-patch cards SHEET --corpus FILE -o CARDS` find them"));
        }
        let text =
            |field| Ok::<_, Error>(record.one(field).map_err(|e| e.at(&record.place))?.unwrap_or_default());
        let mut counts = HashMap::new();
        let cards = self.secrets.iter().map(|(kind, secret)| {
            let stem = if self.request { format!("{}-{kind}", self.id) } else { self.id.clone() };
            let count = *counts.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
            let card = Card::builder(numbered(&stem, count), secret)
                .place(&record.place)
                .kind(kind)
                .subject(self.subject.as_deref().unwrap_or_default())
                .prompt(text(Field::Prompt)?)
                .target(text(Field::Target)?)
                // In a ticket system's export, `Key` is the ticket's number.
                .key(if self.request { "" } else { text(Field::Key)? });
            record.all(Field::Context).fold(card, |card, context| card.context(context)).build_part()
        });
        cards.collect()
    }
}

/// `stem` for the first of its name, then `stem-2`.
pub(crate) fn numbered(stem: &str, count: usize) -> String {
    if count == 1 { stem.to_owned() } else { format!("{stem}-{count}") }
}

/// Why a row is not to be acted on. The reason uses our words and never the cell's.
fn reason_to_skip(record: &Record, request: bool) -> Result<Option<String>> {
    const CLOSED: [&str; 7] = ["rejected", "denied", "refused", "withdrawn", "cancelled", "canceled", "spam"];
    let status = words::plain(record.one(Field::Status)?.unwrap_or_default());
    if let Some(word) = CLOSED.iter().find(|word| words::split(&status, word).len() > 1) {
        return Ok(Some(format!("its status is {word}")));
    }
    let stated: Vec<&str> = record.all(Field::RequestType).collect();
    let loose = record.one(Field::Type)?.filter(|text| request || right(text).is_some());
    let asked = if stated.is_empty() { loose.unwrap_or_default().to_owned() } else { stated.join(" ") };
    Ok(match right(&asked) {
        Some("erasure") => None,
        Some(other) => Some(format!("it asks for {other}, not erasure")),
        None if asked.is_empty() => None,
        None => Some("its request type is not a known word for erasure".to_owned()),
    })
}

/// The right that a request type invokes. Erasure comes first, since a request can ask for several.
fn right(request_type: &str) -> Option<&'static str> {
    const RIGHTS: [(&str, &str); 5] = [
        (
            "erasure",
            "erase erasure delet forget forgot remov rtbf art17 article17 losch loesch efface \
                     suppress supresi cancellazion verwijder 删除 削除",
        ),
        ("access", "access auskunft"),
        ("portability", "portab export"),
        ("rectification", "rectif correct"),
        ("an opt-out", "optout donotsell unsubscri objection restrict"),
    ];
    let text = words::squeezed(request_type);
    let invoked = |stems: &str| stems.split_whitespace().any(|stem| text.contains(stem));
    RIGHTS.iter().find(|(_, stems)| invoked(stems)).map(|&(right, _)| right)
}

fn subject(record: &Record, request: bool) -> Result<Option<String>> {
    // In a help desk's export, `Subject` is the subject line.
    let subject = record.one(Field::Subject)?.map(trimmed);
    if subject.is_some() && (!request || record.is_chosen(Field::Subject)) {
        return Ok(subject);
    }
    let parts: Vec<String> = [record.one(Field::FirstName)?, record.one(Field::LastName)?]
        .into_iter()
        .flatten()
        .map(trimmed)
        .collect();
    let name = record.one(Field::Name)?.map(trimmed).filter(|_| parts.len() < 2);
    let name = name.or((!parts.is_empty()).then(|| parts.join(" "))).or(subject);
    Ok(name.filter(|name| !is_placeholder(name) && guess_kind(name) != "email"))
}

fn is_placeholder(text: &str) -> bool {
    ["", "na", "nan", "none", "null", "unknown", "notprovided"].contains(&words::squeezed(text).as_str())
}

fn secrets(record: &Record) -> Result<Vec<(String, String)>> {
    let loose = record.one(Field::Type)?.filter(|text| right(text).is_none());
    let kind = record.one(Field::Kind)?.or(loose).unwrap_or_default();
    // EasyEdit fills in the end-of-text token when it was given no ground truth.
    let values = record.all(Field::Secret).filter(|&secret| secret != "<|endoftext|>");
    let secrets: Vec<_> =
        values.map(|value| Ok((kind.to_owned(), undamaged(value)?))).collect::<Result<_>>()?;
    if secrets.is_empty() {
        return Err(Error::input("the secret is missing"));
    }
    Ok(secrets)
}

/// A request's email addresses, phone numbers and postal addresses. A cell may hold several.
fn details(record: &Record, warn: &dyn Fn(&str)) -> Result<Vec<(String, String)>> {
    static EMAIL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w[\w.%+'=&-]*@[\w-]+(\.[\w-]+)+"));
    static PHONE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\(?\+?\(?\d[\d\p{Zs}()./\p{Pd}]{4,}\d"));
    let mut found = Vec::new();
    for field in [Field::Email, Field::Phone, Field::Address] {
        for cell in record.all(field).filter(|cell| !is_placeholder(cell)) {
            let cell = undamaged(cell)?;
            let values: Vec<&str> = match field {
                Field::Phone => PHONE.find_iter(&cell).flat_map(|run| numbers(run.as_str())).collect(),
                Field::Address if !EMAIL.is_match(&cell) => vec![&cell],
                _ => EMAIL.find_iter(&cell).map(|address| address.as_str()).collect(),
            };
            if values.is_empty() {
                warn(&format!("the `{}` cell is not read: it does not have that form", field.name()));
            }
            let kind = |value: &str| if value.contains('@') { "email" } else { field.name() };
            found.extend(values.into_iter().map(|value| (kind(value).to_owned(), value.trim().to_owned())));
        }
    }
    let mut seen = std::collections::HashSet::new();
    found.retain(|(_, value)| seen.insert(value.to_lowercase()));
    Ok(found)
}

/// The phone numbers in a run of digits. A slash or a space parts two only if both are whole.
fn numbers(run: &str) -> Vec<&str> {
    let digits = |text: &str| text.chars().filter(char::is_ascii_digit).count();
    let mut splits = ["/", " "].into_iter().map(|mark| run.split(mark).collect::<Vec<_>>());
    let whole = splits.find(|parts| digits(run) > 13 && parts.iter().all(|part| digits(part) >= 7));
    whole.unwrap_or_else(|| vec![run])
}

/// A value as it was before a spreadsheet or a data frame took it for a number.
fn undamaged(value: &str) -> Result<String> {
    static SCIENTIFIC: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[+-]?\d([.,]\d+)?[Ee]\+\d{1,3}$"));
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\d{7,15})\.0$"));
    let value = trimmed(value);
    if SCIENTIFIC.is_match(&value) {
        return Err(Error::input(
            "a spreadsheet turned a number into scientific notation, which loses digits",
        )
        .hint("format the column as text, enter the numbers again and save"));
    }
    Ok(WHOLE.replace(&value, "$1").into_owned())
}
