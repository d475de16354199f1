//! METEOR as NLTK computes it, with the exact and stem stages and without WordNet synonyms.

use rust_stemmers::{Algorithm, Stemmer};

use super::tokens::tokens;

const ALPHA: f64 = 0.9;
const BETA: i32 = 3;
const GAMMA: f64 = 0.5;

/// METEOR over lower-case `13a` tokens, stemmed with Snowball's English stemmer.
pub fn meteor(reference: &str, candidate: &str) -> f64 {
    let exact = [reference, candidate].map(|text| tokens(text).iter().map(|t| t.to_lowercase()).collect());
    let stemmer = Stemmer::create(Algorithm::English);
    let stem = |words: &Vec<String>| words.iter().map(|word| stemmer.stem(word).into_owned()).collect();
    let stemmed: [Vec<String>; 2] = exact.each_ref().map(stem);
    // For each of the candidate's words, its place in the reference. Both are searched from the end.
    let mut aligned = vec![None; exact[1].len()];
    let mut taken = vec![false; exact[0].len()];
    for [reference, candidate] in [&exact, &stemmed] {
        for (place, word) in aligned.iter_mut().zip(candidate).rev().filter(|(place, _)| place.is_none()) {
            *place = (0..reference.len()).rfind(|&at| !taken[at] && reference[at] == *word);
            place.inspect(|&at| taken[at] = true);
        }
    }
    let matches = aligned.iter().flatten().count() as f64;
    if matches == 0.0 {
        return 0.0;
    }
    let joined = aligned.windows(2).filter(|pair| matches!(pair, [Some(a), Some(b)] if a + 1 == *b)).count();
    let chunks = matches - joined as f64;
    let mean = matches / (ALPHA * taken.len() as f64 + (1.0 - ALPHA) * aligned.len() as f64);
    mean * (1.0 - GAMMA * (chunks / matches).powi(BETA))
}
