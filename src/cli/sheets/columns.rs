//! The option that every command which reads cards shares.

use std::path::Path;

use ldede_data::card::{self, Card};

use crate::cli::console::Console;
use crate::{Error, Result};

#[derive(clap::Args, Default)]
pub(in crate::cli) struct Columns {
    /// Read FIELD from the column named HEADER, as in secret="Account no." (repeatable)
    #[arg(long = "column", value_name = "FIELD=HEADER", value_parser = pair)]
    pub pairs: Vec<(String, String)>,
}

impl Columns {
    /// Reads a file of cards.
    pub fn read(&self, path: &Path, console: &Console) -> Result<Vec<Card>> {
        card::read(path, &self.pairs, console)
    }
}

fn pair(text: &str) -> Result<(String, String)> {
    let (field, header) = text
        .split_once('=')
        .filter(|(_, header)| header.contains(char::is_alphanumeric))
        .ok_or_else(|| Error::input("expected FIELD=HEADER"))?;
    card::check_column(field)?;
    Ok((field.to_owned(), header.to_owned()))
}
