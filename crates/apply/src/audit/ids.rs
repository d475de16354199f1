//! What the form of a card's id says.

/// The kinds that `cards` writes into ids. A card's own kind may have been edited since.
pub(super) const KINDS_IN_IDS: [&str; 6] = ["email", "phone", "address", "card", "iban", "name"];

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether the id may be just a row number (`7`, `7-email`), which means a different person in each batch.
pub(super) fn is_row_number(id: &str) -> bool {
    let (start, rest) = id.split_once('-').unwrap_or((id, ""));
    let kind = rest.split('-').next().unwrap_or_default();
    start.parse::<u16>().is_ok() && (rest.is_empty() || KINDS_IN_IDS.contains(&kind))
}
