//! How alike two texts are. Every score runs from 0 to 1, and takes the reference first.

mod bleu;
mod meteor;
mod rouge;
mod tokens;

pub use bleu::{bleu, corpus_bleu};
pub use meteor::meteor;
pub use rouge::rouge_l;

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(serde::Deserialize)]
    struct Expected {
        corpus_bleu: f64,
        pairs: Vec<Pair>,
    }

    #[derive(serde::Deserialize)]
    struct Pair {
        reference: String,
        candidate: String,
        scores: [f64; 3],
    }

    #[test]
    fn scores_are_those_of_sacrebleu_nltk_and_rouge_score() {
        let expected = include_str!("../../../../../tests/fixtures/similarity/expected.json");
        let expected: Expected = serde_json::from_str(expected).unwrap();
        for Pair { reference, candidate, scores } in &expected.pairs {
            let ours = [bleu, meteor, rouge_l].map(|score| score(reference, candidate));
            let agree = ours.iter().zip(scores).all(|(ours, theirs)| (ours - theirs).abs() < 1e-9);
            assert!(agree, "{reference:?} and {candidate:?}: {ours:?}, not {scores:?}");
        }
        let pairs: Vec<_> = expected.pairs.into_iter().map(|pair| (pair.reference, pair.candidate)).collect();
        assert!((corpus_bleu(&pairs) - expected.corpus_bleu).abs() < 1e-9);
        assert_eq!(corpus_bleu(&[]), 0.0);
    }

    #[test]
    fn rouge_reads_every_script() {
        assert_eq!(rouge_l("Привет, мир", "привет мир"), 1.0);
        assert_eq!(rouge_l("请问电话", "请问地址"), 0.5);
    }
}
