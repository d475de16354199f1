//! The escapes and markup that can stand inside a value or be glued to it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

/// The length of an escape, and what it stands for.
type Undone = Option<(usize, Cow<'static, str>)>;

/// One level of JSON's, Python's, URLs', HTML's, Markdown's and terminals' escapes, and what each stands for.
///
/// Backslashes go first and alone, since they leave the escapes inside them half readable, as in `\%C3\%AB`.
pub(super) fn undone(text: &str) -> Vec<(Range<usize>, Cow<'static, str>)> {
    let bytes = text.as_bytes();
    let backslashes = undone_at(text, memchr::memchr_iter(b'\\', bytes));
    if !backslashes.is_empty() {
        return backslashes;
    }
    // memchr looks for three bytes at most, so three searches are merged.
    let mut searches =
        [b"%&<", b">*`", b"=-\x1b"].map(|&[a, b, c]| memchr::memchr3_iter(a, b, c, bytes).peekable());
    let next = || {
        searches
            .iter_mut()
            .filter_map(|search| Some((*search.peek()?, search)))
            .min_by_key(|next| next.0)?
            .1
            .next()
    };
    undone_at(text, std::iter::from_fn(next))
}

/// `starts` are the bytes that may start an escape, in order.
fn undone_at(text: &str, starts: impl Iterator<Item = usize>) -> Vec<(Range<usize>, Cow<'static, str>)> {
    let (mut rewrites, mut done) = (Vec::new(), 0);
    for at in starts {
        if at < done {
            continue;
        }
        let rest = &text[at..];
        let undone = match rest.as_bytes() {
            [b'\\', b'x', ..] => bytes(rest, r"\x"),
            [b'\\', ..] => backslash(rest),
            [b'%', ..] => bytes(rest, "%"),
            [b'&', ..] => entity(rest),
            [b'<', ..] => tag(rest),
            // A quoted line of a mail, and a line that its sender's program has wrapped.
            [b'>', ..] if text[..at].ends_with('\n') => {
                Some((rest.bytes().take_while(|b| b"> ".contains(b)).count(), "".into()))
            }
            [b'=', b'\n', ..] => Some((2, "".into())),
            [b'=', b'\r', b'\n', ..] => Some((3, "".into())),
            // Quoted-printable that was never decoded. Most of its ASCII codes would also fit `tel=2025550143`.
            [b'=', b'4', b'0', b'a'..=b'z', ..] | [b'=', b'C'..=b'E', _, b'=', ..] => bytes(rest, "="),
            // A word that is hyphenated at the end of a line.
            [b'-', b'\n', b'a'..=b'z', ..] if text[..at].ends_with(char::is_lowercase) => {
                Some((2, "".into()))
            }
            [b'-', b'\r', b'\n', b'a'..=b'z', ..] if text[..at].ends_with(char::is_lowercase) => {
                Some((3, "".into()))
            }
            [b'*' | b'`', ..] => Some((1, "".into())),
            [0x1b, b'[', settings @ ..] => {
                let length = settings.iter().take_while(|b| b.is_ascii_digit() || **b == b';').count();
                matches!(settings.get(length), Some(b'm' | b'K')).then(|| (length + 3, "".into()))
            }
            _ => None,
        };
        if let Some((length, new)) = undone {
            done = at + length;
            rewrites.push((at..done, new));
        }
    }
    rewrites
}

/// The letters whose UTF-8 was once read as Windows-1252, as in `ZoÃ«`.
pub(super) fn misread(text: &str) -> Vec<(Range<usize>, Cow<'static, str>)> {
    let pairs = memchr::memchr_iter(0xc3, text.as_bytes()).filter_map(|at| {
        let second = text[at..].strip_prefix(['Â', 'Ã', 'Ä', 'Å', 'Ð', 'Ñ'])?.chars().next()?;
        let pair = at..at + 2 + second.len_utf8();
        let bytes = encoding_rs::WINDOWS_1252.encode(&text[pair.clone()]).0;
        Some((pair, String::from_utf8(bytes.into_owned()).ok()?.into()))
    });
    pairs.collect()
}

fn hex(digits: Option<&str>) -> Option<u32> {
    u32::from_str_radix(digits.filter(|digits| !digits.starts_with('+'))?, 16).ok()
}

fn character(length: usize, c: char) -> Undone {
    Some((length, c.to_string().into()))
}

fn backslash(rest: &str) -> Undone {
    let unit = |at: usize| hex(rest.get(at..)?.strip_prefix(r"\u")?.get(..4));
    match *rest.as_bytes().get(1)? {
        b'n' | b'f' => Some((2, "\n".into())),
        b'r' => Some((2, "\r".into())),
        b't' => Some((2, "\t".into())),
        b'U' => character(10, char::from_u32(hex(rest.get(2..10))?)?),
        b'u' => {
            let units = [unit(0)?, unit(6).unwrap_or(0)].map(|unit| unit as u16);
            let c = char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER);
            character(6 * c.len_utf16(), c)
        }
        b => b.is_ascii_punctuation().then(|| character(2, b.into()))?,
    }
}

/// One character whose bytes are each a `mark` and two hex digits, in UTF-8 or else in Latin-1.
fn bytes(rest: &str, mark: &str) -> Undone {
    let width = mark.len() + 2;
    let byte = |index: usize| hex(rest.get(index * width..)?.strip_prefix(mark)?.get(..2)).map(|b| b as u8);
    let bytes: Vec<u8> = (0..4).map_while(byte).collect();
    match bytes.utf8_chunks().next()?.valid().chars().next() {
        Some(c) => character(c.len_utf8() * width, c),
        None => character(width, bytes[0].into()),
    }
}

fn entity(rest: &str) -> Undone {
    let name = rest.bytes().skip(1).take(32).take_while(|b| b.is_ascii_alphanumeric() || *b == b'#').count();
    let Some(written) = rest.get(..name + 2).filter(|written| written.ends_with(';')) else {
        // Browsers take a number without its semicolon.
        let digits = rest.strip_prefix("&#")?.bytes().take_while(u8::is_ascii_digit).count();
        return character(2 + digits, char::from_u32(rest[2..2 + digits].parse().ok()?)?);
    };
    let mut meant = Vec::new();
    html_escape::decode_html_entities_to_vec(written, &mut meant);
    String::from_utf8(meant).ok().filter(|meant| meant != written).map(|meant| (written.len(), meant.into()))
}

/// Only a tag whose attributes are of layout, since others, like `href`, can hold a value.
fn tag(rest: &str) -> Undone {
    const INLINE: &str = "a|b|i|u|s|em|strong|span|font|mark|small|code|wbr|abbr|nobr|sup|sub";
    const BLOCK: &str = "br|p|div|td|th|tr|li|dd|dt|address|h[1-6]";
    const LAYOUT: &str =
        r#"(?:\s+(?:class|style|lang|dir|color|face|size|align)=(?:"[^"<>]*"|'[^'<>]*'|[\w#-]+))*"#;
    static TAGS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
        let tag = |names| pattern(&format!(r"(?i)^</?(?:{names}){LAYOUT}\s*/?>"));
        [(tag(INLINE), ""), (tag(BLOCK), "\n"), (pattern(r"^<!--\s*-->"), "")]
    });
    let near = &rest[..rest.floor_char_boundary(400)];
    TAGS.iter().find_map(|(tag, meant)| Some((tag.find(near)?.end(), Cow::from(*meant))))
}
