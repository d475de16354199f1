//! The ways in which people disguise an email address from robots, such as `zq [at] example [dot] com`.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

const AT: &str = r"@|[\[({<] ?(?:at|@|a|ät) ?[\])}>]|[ \t\n_-](?:at|arroba)[ \t\r\n_-]";
const DOT: &str = r"\s*[\[({<] ?(?:dot|punkt|punto|\.) ?[\])}>]\s*|\s+(?:dot|punkt|punto)\s+| ?[_-]dot[_-] ?";
/// What a sender is to take out of the address.
const PADDING: &str = r"[._-]?(?:no[._-]?spam|remove[._-]?(?:this|me))";
/// No address's local part is longer, even in disguise.
const LOCAL_BYTES: usize = 100;

/// `@` and `.` for what stands for them in an address.
pub(super) fn undone(text: &str) -> Vec<(Range<usize>, Cow<'static, str>)> {
    static DOMAIN: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(?i-u)^\s*[a-z0-9-]+?(?:(?:{DOT}|\.| \. )[a-z0-9-]+)+")));
    static NEXT_SIGN: LazyLock<Regex> =
        LazyLock::new(|| pattern(&format!(r"(?i-u)^[\w+]*\s*(?:{AT})\s*[a-z0-9-]+(?:{DOT}|\.)[a-z]")));
    static DOTS: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i-u){DOT}")));
    let (mut rewrites, mut done) = (Vec::new(), 0);
    for sign in signs(text) {
        let Some(domain) = DOMAIN.find(&text[sign.end..]).filter(|_| sign.start >= done) else {
            continue;
        };
        let (written, end) = (&text[sign.clone()], sign.end + domain.end());
        let is_word = written.starts_with([' ', '\t', '\n']);
        // In "write to me at mira.voss@example.org", it is only a word.
        if is_word && NEXT_SIGN.is_match(&text[end..]) {
            continue;
        }
        let start = if written == "@" { sign.start } else { text[..sign.start].trim_end().len().max(done) };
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
        rewrites.extend((written != "@").then(|| (start..after, "@".into())));
        rewrites.extend(dots(after..end).map(|dot| (dot, ".".into())));
        done = end;
    }
    rewrites
}

/// Where [`AT`] matches, unless it is too near the end for a domain to follow.
fn signs(text: &str) -> impl Iterator<Item = Range<usize>> {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i-u)^(?:{AT})")));
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at + next_possible_sign(&text.as_bytes()[at..])?;
            let sign = SIGN.find(&text[start..]).map(|sign| start..start + sign.end());
            at = sign.as_ref().map_or(start + 1, |sign| sign.end);
            if sign.is_some() {
                return sign;
            }
        }
    })
}

/// All text goes through this, so that [`AT`] is only tried where four bytes allow it.
fn next_possible_sign(bytes: &[u8]) -> Option<usize> {
    #[inline(always)]
    fn may_start(first: u8, second: u8, third: u8, fourth: u8) -> bool {
        let parts = |b: u8| (b <= b' ') | (b == b'_') | (b == b'-');
        let is_at = (third | 0x20 == b't') & parts(fourth);
        let is_arroba = (third | 0x20 == b'r') & (fourth | 0x20 == b'r');
        let is_bracket = (first | 0x20 == b'{') | (first == b'(') | (first == b'<');
        (first == b'@') | is_bracket | (parts(first) & (second | 0x20 == b'a') & (is_at | is_arroba))
    }
    let mut at = 0;
    ldede_core::simd::widest(
        #[inline(always)]
        || {
            // Without a branch in it, the test of a block compiles to vector instructions.
            while let Some(block) = bytes[at..].first_chunk::<35>() {
                let mut found = [0; 32];
                for i in 0..32 {
                    found[i] = u8::from(may_start(block[i], block[i + 1], block[i + 2], block[i + 3]));
                }
                if found != [0; 32] {
                    break;
                }
                at += 32;
            }
        },
    );
    Some(at + bytes[at..].windows(4).position(|four| may_start(four[0], four[1], four[2], four[3]))?)
}

/// The words in an address that are only there to be taken out, as in `zqNOSPAM@example.com`.
pub(super) fn padding(text: &str) -> Vec<(Range<usize>, Cow<'static, str>)> {
    static BEFORE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i-u){PADDING}$")));
    static AFTER: LazyLock<Regex> = LazyLock::new(|| pattern(&format!("(?i-u)^{PADDING}[._-]?")));
    let (mut ranges, mut done) = (Vec::new(), 0);
    for at in memchr::memchr_iter(b'@', text.as_bytes()) {
        ranges.extend(BEFORE.find(&text[done..at]).map(|word| done + word.start()..at));
        done = at + 1 + AFTER.find(&text[at + 1..]).map_or(0, |word| word.end());
        ranges.extend((done > at + 1).then_some(at + 1..done));
    }
    ranges.into_iter().map(|range| (range, "".into())).collect()
}
