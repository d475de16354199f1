//! mbox files, in which a document is a message: its main headers, its text, and then its other parts.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use data_encoding::{BASE64, BASE64_MIME};
use encoding_rs::{Encoding, UTF_8};
use ldede_core::pattern::bytes_pattern;
use mailparse::body::Body;
use mailparse::{MailHeader, ParsedMail};
use regex::bytes::Regex;

use super::record::{HIDDEN, OTHER, Record, Speaker, TEXT};
use crate::encoding;

const HEADERS: [&str; 8] = ["from", "sender", "reply-to", "to", "cc", "bcc", "date", "subject"];
/// The deepest nesting of messages forwarded as attachments.
const MAX_DEPTH: usize = 32;

/// Whether a message starts here. A paragraph that starts with "From" has no time and no header.
pub(super) fn is_start(bytes: &[u8]) -> bool {
    static ENVELOPE: LazyLock<Regex> =
        LazyLock::new(|| bytes_pattern(r"^From \S+ [^\n]{0,80}\d:\d\d[^\n]{0,40}\n[!-9;-~]+:"));
    ENVELOPE.is_match(bytes)
}

pub(super) fn messages(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let starts =
        memchr::memmem::find_iter(bytes, b"\nFrom ").map(|at| at + 1).filter(|&at| is_start(&bytes[at..]));
    starts.chain([bytes.len()]).scan(0, |start, end| Some(std::mem::replace(start, end)..end))
}

/// What could not be read of a message.
#[derive(Clone, Copy, Default)]
pub(super) struct Unread {
    pub attachments: bool,
    /// A part that is malformed, and was taken as it stands.
    pub malformed: bool,
}

/// Adds every piece of a message's text, decoded.
pub(super) fn fill(raw: &[u8], record: &mut Record) -> Unread {
    let mut add = |rank, label: &[&str], text: &str| {
        record.add_labelled(rank, label, text, Speaker::Nobody);
        None
    };
    let mut walk = Walk { visit: &mut add, unread: Unread::default() };
    walk.message(raw, TEXT, 0);
    walk.unread
}

/// The message with the pieces that `new` gives another text for. It gets each piece in the order of [`fill`].
pub(super) fn rewritten(raw: &[u8], mut new: impl FnMut() -> Option<String>) -> Vec<u8> {
    let mut walk = Walk { visit: &mut |_, _, _| new(), unread: Unread::default() };
    walk.message(raw, TEXT, 0).unwrap_or_else(|| raw.to_vec())
}

/// Gets a piece's rank, label and text, and gives the text that is to replace it.
type Visit<'a> = &'a mut dyn FnMut(u8, &[&str], &str) -> Option<String>;

/// New bytes for slices of a message, in order.
type Splices<'a> = Vec<(&'a [u8], Vec<u8>)>;

/// One pass over a message, which both reading and rewriting take, so that they see the same pieces.
struct Walk<'a> {
    visit: Visit<'a>,
    unread: Unread,
}

impl Walk<'_> {
    /// The new message, if any piece of it changes.
    fn message(&mut self, raw: &[u8], rank: u8, depth: usize) -> Option<Vec<u8>> {
        let (envelope, rest) = raw.split_at(if is_start(raw) { memchr::memchr(b'\n', raw)? + 1 } else { 0 });
        let is_main = |header: &MailHeader| HEADERS.contains(&&*header.get_key().to_lowercase());
        let parsed = mailparse::parse_mail(rest).ok().filter(|_| depth <= MAX_DEPTH);
        let mut splices = Splices::new();
        self.verbatim(envelope, HIDDEN, &mut splices);
        match &parsed {
            // Without any of the main headers it is not a message, and its first lines would be lost.
            Some(message) if depth > 0 || message.headers.iter().any(is_main) => {
                self.part(message, rank, true, depth, &mut splices);
            }
            _ => {
                self.unread.malformed |= parsed.is_none() || is_encoded(rest);
                self.verbatim(rest, rank, &mut splices);
            }
        }
        let (mut new, mut from) = (Vec::new(), 0);
        for (old, bytes) in &splices {
            let start = offset(raw, old);
            new.extend(raw[from..start].iter().chain(bytes));
            from = start + old.len();
        }
        (!splices.is_empty()).then(|| [&new, &raw[from..]].concat())
    }

    fn verbatim<'a>(&mut self, raw: &'a [u8], rank: u8, splices: &mut Splices<'a>) {
        let (text, encoding) = self.decoded(raw, None);
        splices
            .extend((self.visit)(rank, &[], &text).map(|text| (raw, encoded(&text, encoding).into_owned())));
    }

    /// What is damaged is read as far as it can be, and counts as malformed.
    fn decoded<'b>(
        &mut self,
        bytes: &'b [u8],
        stated: Option<&'static Encoding>,
    ) -> (Cow<'b, str>, &'static Encoding) {
        let encoding = stated.or_else(|| encoding::of(bytes, "", &|_| ()).ok());
        let (text, used, is_damaged) = encoding.unwrap_or(UTF_8).decode(bytes);
        self.unread.malformed |= is_damaged || encoding.is_none();
        (text, used)
    }

    fn part<'a>(
        &mut self,
        part: &'a ParsedMail,
        rank: u8,
        is_message: bool,
        depth: usize,
        splices: &mut Splices<'a>,
    ) {
        for header in &part.headers {
            let name = header.get_key();
            let rank = if is_message && HEADERS.contains(&&*name.to_lowercase()) { rank } else { HIDDEN };
            let new = (self.visit)(rank, &[&name, ": "], &header_text(header));
            splices.extend(
                new.map(|text| (header.get_value_raw(), header_bytes(&text, header.get_value_raw()))),
            );
        }
        let body = part.get_body_encoded();
        let raw = match &body {
            Body::Base64(body) | Body::QuotedPrintable(body) => body.get_raw(),
            Body::SevenBit(body) | Body::EightBit(body) => body.get_raw(),
            Body::Binary(body) => body.get_raw(),
        };
        if let Some(last) = part.subparts.last() {
            self.verbatim(raw, HIDDEN, splices);
            // The alternatives say the same, so only the plain one is training text.
            let is_plain = |part: &ParsedMail| part.ctype.mimetype == "text/plain";
            let has_choice =
                part.ctype.mimetype == "multipart/alternative" && part.subparts.iter().any(is_plain);
            for inner in &part.subparts {
                self.part(
                    inner,
                    if has_choice && !is_plain(inner) { OTHER } else { rank },
                    false,
                    depth,
                    splices,
                );
            }
            let end = offset(part.raw_bytes, last.raw_bytes) + last.raw_bytes.len();
            return self.verbatim(&part.raw_bytes[end..], HIDDEN, splices);
        }
        let Ok(bytes) = part.get_body_raw() else {
            self.unread.malformed = true;
            return self.verbatim(raw, rank, splices);
        };
        let new = self.content(part, &bytes, rank, depth).map(|new| match body {
            Body::Base64(_) => with_line_ends_of(raw, BASE64_MIME.encode(&new).into()),
            Body::QuotedPrintable(_) => with_line_ends_of(raw, quoted_printable::encode(new)),
            _ => new,
        });
        splices.extend(new.map(|new| (raw, new)));
    }

    /// The new `bytes` of a part that has no parts, if they change.
    fn content(&mut self, part: &ParsedMail, bytes: &[u8], rank: u8, depth: usize) -> Option<Vec<u8>> {
        let kind = part.ctype.mimetype.as_str();
        if matches!(kind, "message/rfc822" | "message/global") {
            return self.message(bytes, rank, depth + 1);
        }
        let is_text = ["text/", "message/", "multipart/"].iter().any(|start| kind.starts_with(start));
        if !is_text && (kind == "application/pdf" || bytes.contains(&0) || str::from_utf8(bytes).is_err()) {
            self.unread.attachments = true;
            return None;
        }
        let stated = Encoding::for_label_no_replacement(part.ctype.charset.as_bytes());
        let stated =
            stated.filter(|&stated| stated != UTF_8 && !part.ctype.charset.eq_ignore_ascii_case("us-ascii"));
        let (text, encoding) = self.decoded(bytes, stated);
        let kept = text.trim_end();
        let (rank, label): (_, &[&str]) =
            if is_text && rank == TEXT { (TEXT, &["\n"]) } else { (OTHER, &[]) };
        let new = (self.visit)(rank, label, kept)? + &text[kept.len()..];
        let bom = &bytes[..Encoding::for_bom(bytes).map_or(0, |(_, length)| length)];
        Some([bom, &encoded(&new, encoding)].concat())
    }
}

/// `text` in an encoding. The library writes UTF-8 when it is asked for UTF-16.
pub(super) fn encoded<'a>(text: &'a str, encoding: &'static Encoding) -> Cow<'a, [u8]> {
    match encoding.name() {
        "UTF-16LE" => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "UTF-16BE" => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        _ => encoding.encode(text).0,
    }
}

/// Where `inner`, which is a slice of `outer`, starts in it.
fn offset(outer: &[u8], inner: &[u8]) -> usize {
    inner.as_ptr().addr() - outer.as_ptr().addr()
}

fn is_encoded(raw: &[u8]) -> bool {
    static ENCODED: LazyLock<Regex> =
        LazyLock::new(|| bytes_pattern(r"(?i)content-transfer-encoding:\s*(base64|quoted)"));
    ENCODED.is_match(raw)
}

fn header_text(header: &MailHeader) -> String {
    header.get_value_utf8().unwrap_or_else(|_| header.get_value()).replace(['\r', '\n'], " ")
}

/// Words outside ASCII are encoded as RFC 2047 says, unless the `old` value had them as they are.
fn header_bytes(text: &str, old: &[u8]) -> Vec<u8> {
    if !old.is_ascii() {
        return text.into();
    }
    let words: Vec<&str> = text.split(' ').collect();
    let runs = words.chunk_by(|a, b| !a.is_ascii() && !b.is_ascii()).map(|run| match run.join(" ") {
        run if run.is_ascii() => run,
        run => format!("=?utf-8?b?{}?=", BASE64.encode(run.as_bytes())),
    });
    runs.collect::<Vec<_>>().join(" ").into()
}

/// An encoded body with the line ends of the `old` one, and with the same white space after it.
fn with_line_ends_of(old: &[u8], mut new: Vec<u8>) -> Vec<u8> {
    if !old.contains(&b'\r') {
        new.retain(|&b| b != b'\r');
    }
    // An mbox would take a line that starts with "From " for the next message.
    let new = String::from_utf8_lossy(new.trim_ascii_end()).replace("\nFrom ", "\n=46rom ");
    [new.as_bytes(), &old[old.trim_ascii_end().len()..]].concat()
}
