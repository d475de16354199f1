//! Tells a sheet's columns by their cells, where their headers are not known.

use crate::card::field::{Field, Headers};
use crate::card::kind::guess_kind;
use crate::card::request_type::is_a_name;
use crate::card::words::squeezed;

/// Parts of a header, or of an address, that is about whoever receives or handles a request.
const STAFF: &str = "agent assign owner handle operator approv officer dpo staff company recipient submitter support group \
                     team queue inbox follower watcher manager help privacy noreply info@";
/// Parts of a header that is about a person, or about their telephone. An order's number and a project's name have the
/// same form.
const PERSON: &str = "supplied contact request subject customer client user person full display real legal member patient your";
const TELEPHONE: &str = "phone tel mobil cell handy call contact";

fn has_any(words: &str, text: &str) -> bool {
    words.split_whitespace().any(|word| text.contains(word))
}

/// The `names` of a sheet's columns, with the usual header for each that holds what the sheet would otherwise lack.
pub(super) fn by_contents<'a>(
    names: &[String],
    cells: impl Fn(usize) -> Vec<&'a str>,
    headers: &Headers,
) -> Vec<String> {
    let known: Vec<Field> = names.iter().filter_map(|name| Some(headers.column(name)?.field)).collect();
    let kinds = [("email", Field::Email), ("phone", Field::Phone), ("name", Field::Name)];
    let has = |field| known.contains(&field) || field == Field::Name && known.contains(&Field::LastName);
    let read_as = |(at, name): (usize, &String)| {
        let header = squeezed(name);
        if has(Field::Secret)
            || headers.column(name).is_some()
            || header.ends_with("by")
            || has_any(STAFF, &header)
        {
            return name.clone();
        }
        let is_a = |kind: &str, cell: &str| {
            guess_kind(cell) == kind
                && match kind {
                    "phone" => cell.starts_with('+') || has_any(TELEPHONE, &header),
                    "name" => header.contains("name") && has_any(PERSON, &header) && is_a_name(cell),
                    _ => !has_any(STAFF, cell.split_inclusive('@').next().unwrap_or_default()),
                }
        };
        let cells: Vec<&str> = cells(at).into_iter().map(str::trim).filter(|cell| !cell.is_empty()).collect();
        let is_most = |kind| 2 * cells.iter().filter(|cell| is_a(kind, cell)).count() > cells.len();
        kinds
            .into_iter()
            .find(|&(kind, field)| !has(field) && is_most(kind))
            .map_or(name.clone(), |(kind, _)| kind.into())
    };
    names.iter().enumerate().map(read_as).collect()
}
