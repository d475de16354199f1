//! The tokens of WMT's mteval-v13a, which sacrebleu calls `13a`.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

pub(super) fn tokens(text: &str) -> Vec<String> {
    const PLAIN: [(&str, &str); 7] = [
        ("<skipped>", ""),
        ("-\n", ""),
        ("\n", " "),
        ("&quot;", "\""),
        ("&amp;", "&"),
        ("&lt;", "<"),
        ("&gt;", ">"),
    ];
    // Punctuation is set apart, except for a point or comma inside a number and a hyphen after a letter.
    static SPACED: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
        [
            (r"([[:punct:]--[',.\-]])", " $1 "),
            (r"([^0-9])([.,])", "$1 $2 "),
            (r"([.,])([^0-9])", " $1 $2"),
            (r"([0-9])-", "$1 - "),
        ]
        .map(|(form, spaced)| (pattern(form), spaced))
    });
    let text = PLAIN.iter().fold(format!(" {} ", text.trim_end()), |text, (from, to)| text.replace(from, to));
    let text = SPACED.iter().fold(text, |text, (form, spaced)| form.replace_all(&text, *spaced).into_owned());
    text.split_whitespace().map(str::to_owned).collect()
}
