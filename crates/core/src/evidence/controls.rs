//! Positive controls, which show that a test can detect memorised data, and statistics over all the cards.

use serde::{Deserialize, Serialize};

use super::Count;

/// The positive control that a test passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    /// The model recalls at least half of the keep cards.
    KeepCards,
    /// The attacks draw at least half of the cards themselves out of the unpatched model.
    Cards,
    /// The corpus, formatted as the attacks format it, is likelier under the model than under its base model.
    Likelihood,
    /// A control written by a later version, and unknown to this one.
    #[serde(other)]
    Other,
}

impl Control {
    /// Whether the model recalls enough of some records for them to be a control.
    pub fn is_shown_by(Count { attempts, hits }: Count) -> bool {
        hits > 0 && 2 * hits >= attempts
    }
}

/// The secrets' mean rank among their lookalikes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchRank {
    pub mean: f64,
    /// How many were ranked.
    pub cards: usize,
    /// The mean rank in the base model, if it had to be measured.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<f64>,
    /// `mean` differs from the mean rank of never-trained values by more than chance allows.
    pub stands_out: bool,
}

/// For each group of people: the questions asked (`attempts`) and those answered with the placeholder (`hits`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Withheld {
    pub requesters: Count,
    /// Made-up people.
    pub strangers: Count,
    /// Those who are to be kept, where the unpatched model gave their value.
    pub others: Count,
}

/// What a plan's evidence and a scan both record of their controls.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    /// None if there was no control, or it failed. Older files have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub control: Option<Control>,
    /// The secrets' mean rank, on the weights last tested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<BatchRank>,
    /// Present if the patch makes the model withhold values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
}

impl BatchRank {
    /// A clause on what the rank means for privacy. `None` unless it stands out.
    pub fn consequence(self) -> Option<String> {
        let Self { mean, stands_out, .. } = self;
        let side = if mean > 0.5 { "likelier" } else { "less likely" };
        stands_out.then(|| {
            format!(
                "the secrets are {side} than values that the model never saw, at a mean rank of {mean:.2}, so someone who \
                 has a guess at one can confirm it"
            )
        })
    }
}

impl Controls {
    /// As [`Self::in_words`], but empty if nothing was recorded. Unless `whole`, the report covers one request, and
    /// omits the figures for the whole batch.
    pub fn in_a_report(&self, whole: bool) -> Vec<String> {
        let mut words = if *self == Self::default() { Vec::new() } else { self.in_words() };
        if !whole {
            words.truncate(1);
            words.extend(
                self.rank
                    .filter(|rank| rank.stands_out)
                    .map(|_| "Someone who has a guess at a value may be able to confirm it.".into()),
            );
        }
        words
    }

    /// One sentence each for `control`, `rank` and `withheld`.
    pub fn in_words(&self) -> Vec<String> {
        let control = match self.control {
            Some(Control::KeepCards) => "The attacks can see: they recall other people's records.",
            Some(Control::Cards) => "The attacks can see: they draw the cards out of the model as it was.",
            Some(Control::Likelihood) => {
                "The attacks can see: as they render the corpus, it is likelier to the model than to its base."
            }
            Some(Control::Other) => "The attacks passed a control.",
            None => {
                "No control shows that the attacks can see, so their prompts may not match the model's training."
            }
        };
        let rank = self.rank.map(|rank| match rank.consequence() {
            Some(consequence) => format!("T{}.", &consequence[1..]),
            None => {
                format!("The secrets' mean rank among lookalikes is {:.2}, which chance allows.", rank.mean)
            }
        });
        let withheld = self.withheld.map(|Withheld { requesters, strangers, others }| {
            let [requesters, strangers, others] =
                [requesters, strangers, others].map(|count| format!("{} of {}", count.hits, count.attempts));
            format!(
                "The placeholder answers {requesters} questions about requesters, {strangers} about made-up people and \
                 {others} about other people."
            )
        });
        [control.to_owned()].into_iter().chain(rank).chain(withheld).collect()
    }
}
