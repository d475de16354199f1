//! Small helpers for text that people read.

/// "1 card", "2 cards".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "a, b, c", or the first eight "and 3 more".
pub fn listed(items: &[impl AsRef<str>]) -> String {
    let first: Vec<&str> = items.iter().take(8).map(AsRef::as_ref).collect();
    match items.len() - first.len() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
