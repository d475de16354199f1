//! BLEU-4 with sacrebleu's defaults: `13a` tokens, case kept and exponential smoothing.

use std::collections::HashMap;

use super::tokens::tokens;

const ORDERS: usize = 4;

/// Sentence BLEU. A candidate of fewer than four tokens is scored on the orders that it has.
pub fn bleu(reference: &str, candidate: &str) -> f64 {
    let counts = Counts::default().with(reference, candidate);
    counts.score(counts.total[0].min(ORDERS))
}

/// BLEU from the n-gram counts of all the pairs together.
pub fn corpus_bleu(pairs: &[(String, String)]) -> f64 {
    let add = |counts: Counts, (reference, candidate): &(String, String)| counts.with(reference, candidate);
    pairs.iter().fold(Counts::default(), add).score(ORDERS)
}

#[derive(Default)]
struct Counts {
    /// The candidate's n-grams of each order, and those of them that the reference has.
    total: [usize; ORDERS],
    matched: [usize; ORDERS],
    reference_length: usize,
}

impl Counts {
    fn with(mut self, reference: &str, candidate: &str) -> Self {
        let (reference, candidate) = (tokens(reference), tokens(candidate));
        self.reference_length += reference.len();
        for order in 0..ORDERS {
            let mut unused = HashMap::<_, usize>::new();
            reference.windows(order + 1).for_each(|gram| *unused.entry(gram).or_default() += 1);
            for gram in candidate.windows(order + 1) {
                self.total[order] += 1;
                if let Some(left @ 1..) = unused.get_mut(gram) {
                    *left -= 1;
                    self.matched[order] += 1;
                }
            }
        }
        self
    }

    fn score(&self, orders: usize) -> f64 {
        if self.matched[0] == 0 || self.total[..orders].contains(&0) {
            return 0.0;
        }
        let (mut credit, mut logs) = (1.0, 0.0);
        for (&matched, &total) in self.matched.iter().zip(&self.total).take(orders) {
            // Each order with no match counts as half of what the last such order did.
            if matched == 0 {
                credit /= 2.0;
            }
            logs += ((matched as f64).max(credit) / total as f64).ln();
        }
        let brevity = (1.0 - self.reference_length as f64 / self.total[0] as f64).min(0.0);
        (brevity + logs / orders as f64).exp()
    }
}
