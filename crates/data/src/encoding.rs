//! Turns bytes into text.

use std::str::Utf8Error;

use encoding_rs::{Encoding, UTF_8};
use ldede_core::{Error, Result};

/// The encoding of text that starts with `sample`: that of its byte order mark, or UTF-8, or else chardetng's guess.
/// JSON and YAML, known by their `extension`, are never guessed.
pub fn of(sample: &[u8], extension: &str, warn: &dyn Fn(&str)) -> Result<&'static Encoding> {
    let marked = Encoding::for_bom(sample).map(|(encoding, _)| encoding);
    if marked.unwrap_or(UTF_8).decode(&sample[..sample.len().min(8000)]).0.matches('\0').nth(1).is_some()
        || marked.is_none() && has_unmarked_utf16(sample)
    {
        return Err(not_text());
    }
    // chardetng rules UTF-8 out at one bad byte. Read as anything else, the rest would hide every name with an accent.
    let mut beyond_ascii = sample.split(u8::is_ascii).filter(|run| !run.is_empty());
    let mut ends = [beyond_ascii.next(), beyond_ascii.next_back()].into_iter().flatten();
    let is_meant = sample.is_ascii() || ends.any(is_utf8);
    if marked.is_some() || is_meant || matches!(extension, "json" | "jsonl" | "ndjson" | "yaml" | "yml") {
        return Ok(marked.unwrap_or(UTF_8));
    }
    let mut detector = chardetng::EncodingDetector::new();
    detector.feed(sample, false);
    let encoding = detector.guess(None, false);
    warn(&format!("it is not UTF-8, and is read as {}; if that is wrong, save it as UTF-8", encoding.name()));
    Ok(encoding)
}

/// Whether bytes beyond ASCII are UTF-8, even if they are cut short or hold a bad byte.
fn is_utf8(run: &[u8]) -> bool {
    let is_cut = |error: Utf8Error| error.error_len().is_none() && error.valid_up_to() > 2;
    str::from_utf8(run).err().is_none_or(is_cut)
        || run.utf8_chunks().any(|chunk| chunk.valid().chars().nth(5).is_some())
}

/// As when PowerShell has appended to a file.
pub fn has_unmarked_utf16(bytes: &[u8]) -> bool {
    memchr::memchr_iter(0, bytes).any(|at| matches!(bytes[at..], [0, 1..=255, 0, 1..=255, 0, ..]))
}

pub fn not_text() -> Error {
    Error::input("it has NUL bytes, so it is not text, or is UTF-16 with no byte order mark")
        .hint("save it as UTF-8")
}

/// A whole file as text with LF line ends.
pub fn decode(bytes: &[u8], extension: &str, warn: &dyn Fn(&str)) -> Result<String> {
    let (text, encoding, is_damaged) = of(bytes, extension, warn)?.decode(bytes);
    let text = with_lf(text.into_owned());
    if is_damaged {
        let line = text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
        return Err(damaged(encoding).at(format_args!("line {line}")));
    }
    Ok(text)
}

pub fn damaged(encoding: &'static Encoding) -> Error {
    Error::input(format!("some bytes are not valid {}", encoding.name()))
        .hint("the file is damaged or mixes encodings; save it as UTF-8")
}

/// `text` with every kind of line end as LF.
pub fn with_lf(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
