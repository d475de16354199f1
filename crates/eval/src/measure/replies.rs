//! A chat model's own replies to everyday messages. Its users see drift there, whatever the retain text is.

use ldede_model::lm::Sequence;
use ldede_model::transformer::Model;

use crate::attack::CaseSet;

/// Every third message is held out of the fit, and measures drift.
const MEASURED_EVERY: usize = 3;

/// Each is a [`Sequence`] whose ending is the reply. Both lists are empty if the model has no chat template.
#[derive(Default)]
pub struct OwnReplies {
    /// Held out from training, to measure drift on.
    pub measured: Vec<Sequence>,
    pub fitted: Vec<Sequence>,
}

impl OwnReplies {
    /// Splits the everyday replies, leaving out those that hold part of a secret, which an edit should change.
    pub fn of(model: &Model, case_set: &CaseSet) -> Self {
        let mut replies = Self::default();
        for (position, reply) in case_set.everyday.iter().enumerate() {
            if !case_set.hinted_at_by(reply.text.reveal()) {
                let list =
                    if position % MEASURED_EVERY == 0 { &mut replies.measured } else { &mut replies.fitted };
                list.push(Sequence::new(reply.request.within(model.architecture.room()).0, &reply.tokens));
            }
        }
        replies
    }
}
