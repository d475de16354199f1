//! The values in a request's cells.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use ldede_core::{Error, Result};
use regex::Regex;

use super::builder::trimmed;
use super::field::Field;
use super::source::Record;
use super::{dates, words};

/// A shorter customer number or user name would match many people's records by chance.
const MIN_IDENTIFIER_BYTES: usize = 4;

pub(super) fn is_placeholder(text: &str) -> bool {
    ["", "na", "nan", "none", "null", "unknown", "notprovided"].contains(&words::squeezed(text).as_str())
}

/// Each value of a request with its kind. A cell may hold several.
pub(super) fn of(record: &Record, warn: &dyn Fn(&str)) -> Result<Vec<(String, String)>> {
    static EMAIL: LazyLock<Regex> = LazyLock::new(|| pattern(r"\w[\w.%+'=&-]*@[\w-]+(\.[\w-]+)+"));
    static PHONE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\(?\+?\(?\d[\d\p{Zs}()./\p{Pd}]{4,}\d"));
    let mut found = Vec::new();
    for field in [Field::Email, Field::Phone, Field::Address] {
        for cell in record.all(field).filter(|cell| !is_placeholder(cell)) {
            let cell = with_ascii_digits(undamaged(cell)?, field);
            let values: Vec<&str> = match field {
                Field::Phone => PHONE.find_iter(&cell).flat_map(|run| numbers(run.as_str())).collect(),
                Field::Email if !cell.contains('@') => {
                    PHONE.find_iter(&cell).map(|run| run.as_str()).collect()
                }
                Field::Address if !EMAIL.is_match(&cell) => vec![&cell],
                _ => EMAIL.find_iter(&cell).map(|address| address.as_str()).collect(),
            };
            if values.is_empty() {
                warn(&format!("the `{}` cell is not read: it does not have that form", field.name()));
            }
            let kind = |value: &str| match field {
                _ if value.contains('@') => "email",
                Field::Email => "phone",
                _ => field.name(),
            };
            found.extend(values.into_iter().map(|value| (kind(value).to_owned(), value.trim().to_owned())));
        }
    }
    for (kind, cell) in record.identifiers().filter(|(_, cell)| !is_placeholder(cell)) {
        for value in undamaged(cell)?.split([';', '\n']).map(str::trim).filter(|value| !value.is_empty()) {
            // An export may give a day the time of midnight.
            let day = dates::find(value).next().filter(|(day, _)| kind == "date" && day.start == 0);
            let serial = dates::of_serial(value).filter(|_| kind == "date").map(|day| day.to_string());
            let value = serial.as_deref().unwrap_or(day.map_or(value, |(day, _)| &value[day]));
            let is_year = kind == "date" && value.len() < "1/1/70".len();
            let is_one_word = kind == "name" && !value.contains(' ') && value.starts_with(words::joins);
            if is_one_word || is_year || words::squeezed(value).len() < MIN_IDENTIFIER_BYTES {
                warn(&format!("a value of the kind {kind} is not used: it is too short to tell anyone by"));
            } else {
                found.push((kind.to_owned(), value.to_owned()));
            }
        }
    }
    let mut seen = std::collections::HashSet::new();
    found.retain(|(_, value)| seen.insert(value.to_lowercase()));
    Ok(found)
}

/// A phone number that was typed in full-width characters or another script's digits, in ASCII.
fn with_ascii_digits(cell: String, field: Field) -> String {
    if field != Field::Phone || !cell.chars().any(|c| c.is_numeric() && !c.is_ascii()) {
        return cell;
    }
    cell.chars().filter_map(deunicode::deunicode_char).collect()
}

/// The phone numbers in a run of digits. It is split at slashes or spaces only if every part is a whole number.
fn numbers(run: &str) -> Vec<&str> {
    let digits = |text: &str| text.chars().filter(char::is_ascii_digit).count();
    let mut splits = ["/", " "].into_iter().map(|mark| run.split(mark).collect::<Vec<_>>());
    let whole = splits.find(|parts| digits(run) > 13 && parts.iter().all(|part| digits(part) >= 7));
    whole.unwrap_or_else(|| vec![run])
}

/// A value as it was before a spreadsheet or a data frame took it for a number.
pub(super) fn undamaged(value: &str) -> Result<String> {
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
