//! Escapes that end in a letter, and so would pass for the start of the next word.

/// The length of the escape that `text` starts with: a terminal's colour code, or a line break that
/// is still spelt out, as in the arguments of a tool call.
fn length(text: &[u8]) -> Option<usize> {
    match text {
        [b'\\', b'n' | b'r' | b't', ..] => Some(2),
        [0x1b, b'[', rest @ ..] => {
            let settings = rest.iter().take_while(|b| b.is_ascii_digit() || **b == b';').count();
            matches!(rest.get(settings), Some(b'm' | b'K')).then_some(settings + 3)
        }
        _ => None,
    }
}

/// The end of the escape that `at` is inside or just after.
pub(super) fn end(text: &str, at: usize) -> Option<usize> {
    let near = at.saturating_sub(20);
    let start = near + memchr::memrchr2(b'\\', 0x1b, &text.as_bytes()[near..at])?;
    length(&text.as_bytes()[start..]).map(|length| start + length).filter(|&end| end >= at)
}
