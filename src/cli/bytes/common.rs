//! The default patch name and the pieces of output that several commands share.

use crate::cli::console::table;

pub(super) const DEFAULT_PATCH: &str = "patch.yaml";

pub(super) fn tests_in_words(passed: Option<bool>) -> &'static str {
    match passed {
        Some(true) => "passed",
        Some(false) => "FAILED",
        None => "none recorded",
    }
}

/// A list as one value for [`facts`].
pub(super) fn joined(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(", "))
}

/// Labelled values in two indented columns. A row with no value is left out.
pub(super) fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, impl Into<Option<String>>)>) -> String {
    let rows: Vec<Vec<String>> = rows
        .into_iter()
        .filter_map(|(label, value)| Some(vec![format!("  {label}"), value.into()?]))
        .collect();
    table(&rows)
}
