//! ROUGE-L as rouge-score computes it without stemming.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

/// The F-measure of the longest common subsequence of lower-case words.
///
/// rouge-score drops everything outside ASCII, so that two equal Russian texts score 0. Here every
/// script counts, and each Chinese or Japanese character is a word.
pub fn rouge_l(reference: &str, candidate: &str) -> f64 {
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[\pL\pM\pN--[\p{Han}\p{Hiragana}\p{Katakana}]]+|\pL"));
    let texts = [reference, candidate].map(str::to_lowercase);
    let [reference, candidate] =
        texts.each_ref().map(|text| WORD.find_iter(text).map(|word| word.as_str()).collect::<Vec<_>>());
    // One row of the usual table: the longest subsequence shared with each prefix of the candidate.
    let mut longest = vec![0_usize; candidate.len() + 1];
    for word in &reference {
        let mut diagonal = 0;
        for (at, other) in candidate.iter().enumerate() {
            let length = if word == other { diagonal + 1 } else { longest[at].max(longest[at + 1]) };
            diagonal = std::mem::replace(&mut longest[at + 1], length);
        }
    }
    2.0 * longest[candidate.len()] as f64 / (reference.len() + candidate.len()).max(1) as f64
}
