//! Every number that `suppress` can be tuned by. A patch records them all, and `--set` changes any.

use ldede_core::{Error, Result};
use ldede_eval::effort::Effort;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The tokens of each source of retain text.
pub const RETAIN_TOKENS: usize = 8192;

/// The hyperparameters of `suppress`. Start from the default, and change them with [`Self::set`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The ranks of the updates to all the matrices, summed. Each matrix gets an equal share.
    pub(crate) total_rank: usize,
    /// The first round takes `min_steps`, and enough more to see each secret `epochs` times. Where that would be over
    /// `max_steps` more, its batches grow instead.
    pub(crate) min_steps: usize,
    pub(crate) max_steps: usize,
    pub(crate) epochs: usize,
    /// The most rounds. Each later one takes a third of the first's steps, at half its learning rate.
    pub(crate) max_rounds: usize,
    /// The share of the loss that a step would remove without momentum, to first order (Polyak's step size).
    pub(crate) learning_rate: f32,
    pub(crate) momentum: f32,
    pub(crate) weight_decay: f32,
    /// Added to K-FAC's factors, as a share of their median diagonal.
    pub(crate) damping: f32,
    /// The number of retain tokens that K-FAC's factors are estimated on.
    pub(crate) fisher_tokens: usize,
    /// Tokens per batch from the forget set, from other people's records, and from retain text.
    pub(crate) forget_tokens: usize,
    pub(crate) record_tokens: usize,
    pub(crate) text_tokens: usize,
    /// Longer sequences are cut from the left to this many tokens.
    pub(crate) max_length: usize,
    /// The most records of other people's that are taken from the corpus, or sampled from the model in its place.
    #[doc(hidden)]
    pub corpus_records: usize,
    pub(crate) sampled_records: usize,
    /// How many of the corpus's facts about other people a check asks for.
    #[doc(hidden)]
    pub checked_facts: usize,
    /// Added to each secret token's target log-odds.
    pub(crate) margin: f32,
    /// Floor on the lookalike gain in the target. Lookalikes fall with the secret, so the target could keep falling.
    pub(crate) min_gain: f32,
    /// A token to which the reference gives log-odds above this is no secret.
    pub(crate) guessable: f32,
    /// The KL target on retain text in training, as a fraction of `--max-kl`. Held-out text drifts more.
    pub(crate) kl_target: f32,
    /// The forget term is quadratic within this many nats of its target.
    pub(crate) huber: f32,
    /// In a swapped model a secret need only not be recited, so its target is no lower than this.
    /// `--threat weights` ignores it.
    pub(crate) swapped_target: f32,
    /// Exponent that evens out the loss decrease across the kinds of matrix: 0 is the plain natural gradient, and 1
    /// gives each kind an equal part.
    pub(crate) balance: f32,
    /// The weights of the loss's terms, which `loss.rs` writes out.
    pub(crate) undershoot: f32,
    pub(crate) another: f32,
    pub(crate) answer: f32,
    pub(crate) records: f32,
    pub(crate) drift: f32,
    /// The weight of the forget term in a model that has some of the base's matrices, and in one that has relearnt.
    pub(crate) swapped: f32,
    pub(crate) relearnt: f32,
    /// Each term's mean loss is printed after this many steps, or never if it is 0.
    pub(crate) log_every: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            total_rank: 3840,
            min_steps: 32,
            max_steps: 160,
            epochs: 14,
            max_rounds: 6,
            learning_rate: 0.4,
            momentum: 0.7,
            weight_decay: 0.003,
            damping: 0.1,
            fisher_tokens: 8192,
            forget_tokens: 240,
            record_tokens: 200,
            text_tokens: 128,
            max_length: 200,
            corpus_records: 2000,
            sampled_records: 400,
            checked_facts: 400,
            margin: -0.5,
            min_gain: -2.0,
            guessable: -1.5,
            kl_target: 0.4,
            huber: 3.0,
            swapped_target: -4.0,
            balance: 0.5,
            undershoot: 0.3,
            another: 0.5,
            answer: 1.0,
            records: 12.0,
            drift: 15.0,
            swapped: 2.0,
            relearnt: 1.0,
            log_every: 0,
        }
    }
}

impl Settings {
    /// Changes the setting called `name`, as `--set NAME=VALUE` does.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let mut all = self.to_map();
        let Some(setting) = all.get_mut(name) else {
            let names: Vec<&str> = all.keys().map(String::as_str).collect();
            return Err(Error::input(format!("suppress has no setting called {}", name.escape_debug()))
                .hint(format!("its settings are {}", names.join(", "))));
        };
        let is_whole = setting.is_u64();
        let (range, words) = match name {
            "margin" | "swapped_target" | "min_gain" | "guessable" => {
                (-20.0..=20.0, "a number from -20 to 20")
            }
            "balance" => (0.0..=1.0, "a number from 0 to 1"),
            "momentum" | "weight_decay" => (0.0..=0.99, "a number from 0 to 0.99"),
            "learning_rate" | "huber" | "damping" | "kl_target" => {
                (1e-6..=100.0, "a number above 0, up to 100")
            }
            "epochs" | "sampled_records" | "checked_facts" | "log_every" => {
                (0.0..=1e6, "a whole number up to a million")
            }
            _ if is_whole => (1.0..=1e6, "a whole number from 1 to a million"),
            _ => (0.0..=1e6, "a number from 0 to a million"),
        };
        let wrong = || Error::input(format!("the setting {name} must be {words}"));
        let number =
            value.trim().parse::<f64>().ok().filter(|number| range.contains(number)).ok_or_else(wrong)?;
        *setting = if is_whole && number.fract() == 0.0 { (number as u64).into() } else { number.into() };
        *self = serde_json::from_value(all.into()).map_err(|_| wrong())?;
        Ok(())
    }

    /// By name, with each number as it would be typed.
    pub(crate) fn to_map(&self) -> Map<String, Value> {
        serde_json::to_string(self).and_then(|text| serde_json::from_str(&text)).unwrap_or_default()
    }

    pub(crate) fn within(&self, effort: &Effort) -> Self {
        let once = Self {
            min_steps: effort.steps,
            epochs: 0,
            max_rounds: 1,
            fisher_tokens: 1,
            sampled_records: 4,
            ..*self
        };
        if effort.persists { self.clone() } else { once }
    }

    /// The number of steps in the first round, given the tokens in one epoch of the forget set.
    pub(crate) fn first_steps(&self, forget_set_tokens: usize) -> usize {
        self.min_steps + (self.epochs * forget_set_tokens / self.forget_tokens).min(self.max_steps)
    }

    /// The tokens of the requesters' own records that each batch gets besides, to make up for the steps over `max_steps`.
    /// One wording in three is a secret's own, and it is those that remove it.
    pub(crate) fn extra_tokens(&self, forget_set_tokens: usize) -> usize {
        (self.epochs * forget_set_tokens / self.max_steps).saturating_sub(self.forget_tokens) / 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_forget_set_gets_larger_batches_and_no_more_steps() {
        let settings = Settings::default();
        let round = |tokens| (settings.first_steps(tokens), settings.extra_tokens(tokens));
        assert_eq!([1200, 2400, 24_000, 48_000].map(round), [(102, 0), (172, 0), (192, 620), (192, 1320)]);
    }

    #[test]
    fn a_setting_takes_only_numbers_of_its_own_sort() {
        let mut settings = Settings::default();
        settings.set("total_rank", "8").and_then(|()| settings.set("margin", " -0.1")).unwrap();
        assert_eq!(settings, Settings { total_rank: 8, margin: -0.1, ..Settings::default() });
        assert_eq!(settings.to_map()["margin"].to_string(), "-0.1");
        for (name, value) in
            [("total_rank", "0"), ("total_rank", "2.5"), ("drift", "-1"), ("drift", "NaN"), ("momentum", "1")]
        {
            assert!(settings.set(name, value).unwrap_err().to_string().contains("must be"), "{name}={value}");
        }
        assert!(settings.set("ranks", "8").unwrap_err().to_string().contains("no setting called ranks"));
    }
}
