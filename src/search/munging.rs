//! The ways in which people disguise an email address from robots, such as `zq [at] example [dot] com`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use crate::pattern::pattern;

const AT: &str = r"@|[\[({<] ?(?:at|@) ?[\])}>]|[ \n_-]at[ \r\n_-]";
const DOT: &str = r"\s*[\[({<] ?(?:dot|punkt|punto|\.) ?[\])}>]\s*|\s+(?:dot|punkt|punto)\s+|[_-]dot[_-]";
/// No address's local part is longer, even in disguise.
const LOCAL_BYTES: usize = 100;

/// `@` and `.` for what stands for them in an address.
pub(super) fn undone(text: &str) -> Vec<(Range<usize>, Cow<'static, str>)> {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i-u){AT}")));
    static DOMAIN: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(?i-u)^\s*[a-z0-9-]+(?:(?:{DOT}|\.| \. )[a-z0-9-]+)+")));
    static NEXT_SIGN: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(?i-u)^[\w+]*\s*(?:{AT})\s*[a-z0-9-]+(?:{DOT}|\.)[a-z]")));
    static DOTS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i-u){DOT}")));
    let (mut rewrites, mut done) = (Vec::new(), 0);
    for sign in SIGN.find_iter(text) {
        let Some(domain) = DOMAIN.find(&text[sign.end()..]).filter(|_| sign.start() >= done) else {
            continue;
        };
        let end = sign.end() + domain.end();
        let is_word = sign.as_str().starts_with([' ', '\n']);
        // In "write to me at mira.voss@example.org", it is only a word.
        if is_word && NEXT_SIGN.is_match(&text[end..]) {
            continue;
        }
        let start =
            if sign.as_str() == "@" { sign.start() } else { text[..sign.start()].trim_end().len().max(done) };
        let from = text.ceil_char_boundary(start.saturating_sub(LOCAL_BYTES)).max(done);
        let dots = |range: Range<usize>| {
            DOTS.find_iter(&text[range.clone()])
                .map(move |dot| range.start + dot.start()..range.start + dot.end())
        };
        let mut local: Vec<Range<usize>> = Vec::new();
        for dot in dots(from..start).collect::<Vec<_>>().into_iter().rev() {
            if text[dot.end..local.last().map_or(start, |next| next.start)].contains(char::is_whitespace) {
                break;
            }
            local.push(dot);
        }
        rewrites.extend(local.into_iter().rev().map(|dot| (dot, ".".into())));
        let after = end - domain.as_str().trim_start().len();
        rewrites.extend((sign.as_str() != "@").then(|| (start..after, "@".into())));
        rewrites.extend(dots(after..end).map(|dot| (dot, ".".into())));
        done = end;
    }
    rewrites
}
