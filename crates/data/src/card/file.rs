//! Reads a file of cards.

use std::collections::HashMap;
use std::path::Path;

use ldede_core::{Error, Progress, Result};

use super::definition::Card;
use super::limits::MAX_CARDS;
use super::{builder, entry};

impl Card {
    /// Reads the cards in a YAML, JSON, JSON Lines, CSV, TSV or xlsx file.
    ///
    /// Skipped rows and doubtful values are reported to `progress`.
    pub fn read_all(path: impl AsRef<Path>, progress: &dyn Progress) -> Result<Vec<Self>> {
        read(path.as_ref(), &[], progress)
    }
}

/// Reads a file of cards. `columns` pairs a field with the header that holds it.
pub fn read(path: &Path, columns: &[(String, String)], progress: &dyn Progress) -> Result<Vec<Card>> {
    let mut cards: Vec<Card> = Vec::new();
    let mut positions = HashMap::new();
    for entry in entry::read(path, columns, progress)? {
        for card in entry.into_cards()? {
            let position = *positions.entry(card.id.clone()).or_insert(cards.len());
            match cards.get_mut(position) {
                Some(first) => first.absorb(card)?,
                None => cards.push(card),
            }
        }
        if cards.len() > MAX_CARDS {
            return Err(Error::input(format!("more than {MAX_CARDS} cards")).at(path.display()));
        }
    }
    // Only now, since the row that has the subject need not be the first with its id.
    cards.iter().try_for_each(builder::check_testable)?;
    Ok(cards)
}

/// Reads earlier cards, or an earlier sheet of requests.
pub(crate) fn read_past(
    path: &Path,
    columns: &[(String, String)],
    progress: &dyn Progress,
) -> Result<Vec<Card>> {
    let cards = entry::read(path, columns, progress)?.into_iter().map(entry::Entry::into_past_cards);
    Ok(cards.collect::<Result<Vec<_>>>()?.concat())
}
