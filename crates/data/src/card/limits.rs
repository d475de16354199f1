//! How much a file of cards may hold.

use ldede_core::Error;

/// The most cards that one file may hold.
pub const MAX_CARDS: usize = 100_000;
/// The most contexts that one card may hold.
pub const MAX_CONTEXTS: usize = 100;
/// The longest context or prompt.
pub const MAX_TEXT_CHARS: usize = 100_000;

/// The longest id.
pub(super) const MAX_ID_CHARS: usize = 128;
/// The largest file of cards, and the most that a workbook may unpack to.
pub(super) const MAX_BYTES: u64 = 256 << 20;
/// The most rows in a file. It exceeds the limit on cards, since a card can take a row per context.
pub(super) const MAX_ROWS: usize = 1_000_000;

pub(super) fn too_large() -> Error {
    Error::input(format!("it holds more than {} MiB, the limit for cards and sheets", MAX_BYTES >> 20))
}

pub(super) fn too_many_rows() -> Error {
    Error::input(format!("it holds more than {MAX_ROWS} rows, the limit for cards and sheets"))
}
