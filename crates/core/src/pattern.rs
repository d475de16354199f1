//! Regular expressions that are written in the source.

use regex::Regex;

pub fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

/// A pattern over bytes that is written in the source, and so known to compile.
pub fn bytes_pattern(source: &str) -> regex::bytes::Regex {
    regex::bytes::Regex::new(&format!("(?-u){source}")).expect("a valid pattern")
}
