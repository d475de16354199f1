//! mbox files, in which a document is a message: its main headers, then its text.

use std::ops::Range;
use std::sync::LazyLock;

use mailparse::ParsedMail;
use regex::bytes::Regex;

use super::format::pattern;
use crate::encoding;

const HEADERS: [&str; 8] = ["from", "sender", "reply-to", "to", "cc", "bcc", "date", "subject"];

/// Whether a message starts here. A paragraph that starts with "From" has no time and no header.
pub(super) fn is_start(bytes: &[u8]) -> bool {
    static ENVELOPE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^From \S+ [^\n]{0,80}\d:\d\d[^\n]{0,40}\n[!-9;-~]+:"));
    ENVELOPE.is_match(bytes)
}

pub(super) fn messages(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let starts =
        memchr::memmem::find_iter(bytes, b"\nFrom ").map(|at| at + 1).filter(|&at| is_start(&bytes[at..]));
    starts.chain([bytes.len()]).scan(0, |start, end| Some(std::mem::replace(start, end)..end))
}

/// A message as a reader sees it, or `None` if it is malformed.
pub(super) fn text(raw: &[u8]) -> Option<String> {
    let envelope = if is_start(raw) { memchr::memchr(b'\n', raw)? + 1 } else { 0 };
    let message = mailparse::parse_mail(&raw[envelope..]).ok()?;
    let mut text = String::new();
    for header in &message.headers {
        let name = header.get_key();
        if HEADERS.iter().any(|known| known.eq_ignore_ascii_case(&name)) {
            text.extend([&name, ": ", &header.get_value().replace(['\r', '\n'], " "), "\n"]);
        }
    }
    // Without any of those headers it was not a message, and its first lines would be lost.
    if text.is_empty() {
        return None;
    }
    add_text(&message, &mut text)?;
    Some(encoding::with_lf(text).trim_end().to_owned())
}

fn add_text(part: &ParsedMail, text: &mut String) -> Option<()> {
    let kind = part.ctype.mimetype.as_str();
    // The alternatives say the same, so the plain one is enough.
    let plain = part.subparts.iter().find(|part| part.ctype.mimetype == "text/plain");
    if let ("multipart/alternative", Some(plain)) = (kind, plain) {
        return add_text(plain, text);
    }
    if part.subparts.is_empty() && ["text/", "message/", "multipart/"].iter().any(|k| kind.starts_with(k)) {
        let body = match part.ctype.charset.to_lowercase().as_str() {
            "us-ascii" => encoding::mended(&part.get_body_raw().ok()?).into_owned(),
            _ => part.get_body().ok()?,
        };
        text.extend(["\n", &body.replace("\n>From ", "\nFrom ")]);
    }
    part.subparts.iter().try_for_each(|part| add_text(part, text))
}

/// The [`text`] of a message as a message again: plain UTF-8, without attachments.
pub(super) fn composed(text: &str) -> String {
    let (headers, body) = text.split_once("\n\n").unwrap_or((text, ""));
    let body = format!("\n{body}").replace("\nFrom ", "\n>From ");
    format!(
        "From MAILER-DAEMON Thu Jan  1 00:00:00 1970\n{headers}\n\
         Content-Type: text/plain; charset=utf-8\nContent-Transfer-Encoding: 8bit\n{body}\n\n"
    )
}
