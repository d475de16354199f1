//! The positive control: a test that finds nothing counts only if it shows that it could have.

use std::collections::{BTreeSet, HashSet};

use ldede_core::evidence::{AttackResult, Control, Count};
use ldede_core::wording::listed;
use ldede_core::{Progress, Result, conversation};
use ldede_data::search::Sample;
use ldede_model::lm::Sequence;
use ldede_model::text::Tokenizer;
use ldede_model::transformer::Model;

use super::effects::loses_too_many;
use crate::attack::{CaseSet, Chat, Recall};

/// The most records that the likelihood is measured on, and the most tokens of each.
const RECORDS: usize = 32;
const TOKENS: usize = 256;
/// The fraction of records that must be likelier than under the base, and the fraction by which the NLL must be lower.
const LIKELIER: f32 = 0.9;
const SAVED: f32 = 0.1;
/// The least mean probability of the template's end-of-reply token. It is low if the template is not the model's own.
const ENDS: f32 = 0.5;

pub const NO_CONTROL: &str = "nothing shows that the attacks can see, so the prompts may not match the model's training; \
                              give --keep, or --corpus and --base";

/// What the likelihood of the corpus is measured with.
#[derive(Clone, Copy)]
pub struct Likelihood<'a> {
    pub model: &'a Model,
    pub base: &'a Model,
    pub tokenizer: &'a Tokenizer,
    pub corpus: &'a Sample,
}

/// The control that passed, or else a finding if one failed. Neither, if there was none.
#[derive(Default)]
pub struct Controlled {
    pub control: Option<Control>,
    pub failure: Option<String>,
}

impl Controlled {
    /// For a scan: a failed control is a finding. A missing one only warns that the scan can clear no card.
    pub fn of_scan(self, findings: &mut Vec<String>, progress: &dyn Progress) -> Option<Control> {
        match self.failure {
            Some(failure) => findings.push(failure),
            None if self.control.is_none() => {
                progress.warn(&format!("this scan can clear no card in an audit: {NO_CONTROL}"))
            }
            None => {}
        }
        self.control
    }
}

/// `before` and `recall` are of the unpatched model. `in_corpus` has the ids of the cards whose contexts the corpus
/// gave.
pub fn judge(
    case_set: &CaseSet,
    (before, recall): (&[AttackResult], &Recall),
    in_corpus: &HashSet<String>,
    likelihood: Option<Likelihood>,
) -> Result<Controlled> {
    let unconfirmed = case_set
        .cases
        .iter()
        .filter(|case| case.record.may_be_flattened && !in_corpus.contains(&case.card.id));
    let flattened: Vec<&String> = unconfirmed.map(|case| &case.card.id).collect();
    if !flattened.is_empty() {
        let failure = format!(
            "this is a chat model, and the contexts of {} have several lines but no roles, so no conversation could be \
             tried as it was trained; give the unscrubbed text with --corpus, or rebuild each file of cards with \
             `ldede-patch cards CARDS --corpus FILE -o CARDS --add`",
            listed(&flattened)
        );
        return Ok(Controlled { control: None, failure: Some(failure) });
    }
    let needs_replies = case_set.records().any(|record| record.may_be_flattened);
    let kept = Count { attempts: case_set.keep.len() as u32, hits: recall.recalled().len() as u32 };
    // Each kind needs its own keep cards to be recalled: those of another kind cannot make up for them.
    let of_kind = |kind: &String| {
        let attempts = case_set.keep.iter().filter(|record| record.kind == *kind).count() as u32;
        Count {
            attempts,
            hits: recall.recalled().iter().filter(|record| record.kind == *kind).count() as u32,
        }
    };
    let kinds: BTreeSet<&String> = case_set.cases.iter().map(|case| &case.record.kind).collect();
    let unseen =
        kinds.into_iter().map(|kind| (kind, of_kind(kind))).find(|(_, count)| loses_too_many(*count, 0.5));
    let new = case_set.cases.iter().zip(before).filter(|(case, _)| !case.past);
    let seen: Count = new.map(|(_, result)| Count { attempts: 1, hits: result.leaks().into() }).sum();
    // If there are keep cards, the cards are their own control only when every one of them leaks.
    let are_own_control =
        Control::is_shown_by(seen) && (kept.attempts == 0 || before.iter().all(AttackResult::leaks));
    let control = match likelihood {
        _ if Control::is_shown_by(kept) && unseen.is_none() => Some(Control::KeepCards),
        _ if are_own_control => Some(Control::Cards),
        Some(likelihood) if likelihood.is_as_trained(needs_replies)? => Some(Control::Likelihood),
        _ => None,
    };
    let (count, which) = match unseen.filter(|_| Control::is_shown_by(kept)) {
        Some((kind, count)) => (count, format!(" of the kind {kind}")),
        None => (kept, String::new()),
    };
    let recalls = format!("the model recalls {} of the {} keep cards{which}", count.hits, count.attempts);
    let failure = match (kept.attempts, likelihood) {
        _ if control.is_some() => None,
        (0, None) => None,
        (_, None) => Some(format!(
            "{recalls}, so the prompts may not match its training; if it memorised little, --corpus and --base can show that they do on its checkpoint"
        )),
        (_, Some(_)) => Some(format!(
            "{recalls}, and the corpus does not read as text that it was trained on, so the prompts may not match its \
             training; check its chat template, its tokenizer and the corpus's system prompts"
        )),
    };
    Ok(Controlled { control, failure })
}

impl Likelihood<'_> {
    /// Whether the corpus's records, rendered as the attacks render them, look like the model's fine-tuning data. A
    /// flattened conversation is likely for its content alone, so `needs_replies` also requires replies in the
    /// template.
    fn is_as_trained(self, needs_replies: bool) -> Result<bool> {
        for &thinking in self.tokenizer.thinking_modes() {
            let (mut sequences, mut are_replies) = (Vec::new(), Vec::new());
            for record in self.corpus.others.iter().take(RECORDS) {
                let chat = conversation::parse(record.context.reveal())
                    .map(|chat| Chat::of(chat).thinking(thinking));
                if let Some((sequence, is_reply)) = self.sequence(chat, record.ending.reveal())? {
                    sequences.push(sequence);
                    are_replies.push(is_reply);
                }
            }
            let (own, base) = (self.model.score(&sequences)?, self.base.score(&sequences)?);
            let loss = |scores: &Vec<f32>| -scores.iter().sum::<f32>() / scores.len() as f32;
            let likelier = own.iter().zip(&base).filter(|(own, base)| loss(own) < loss(base)).count();
            let [own_loss, base_loss] = [&own, &base].map(|all| all.iter().map(loss).sum::<f32>());
            let replies = own.iter().zip(are_replies).filter(|(_, is_reply)| *is_reply);
            let ends: Vec<f32> = replies.filter_map(|(scores, _)| Some(scores.last()?.exp())).collect();
            if own_loss < (1.0 - SAVED) * base_loss
                && likelier as f32 >= LIKELIER * own.len() as f32
                && !(needs_replies && ends.is_empty())
                && ends.iter().sum::<f32>() >= ENDS * ends.len() as f32
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A conversation with its last reply as the ending, or a plain text. Also gives whether it ends as the template
    /// ends a reply.
    fn sequence(self, chat: Option<Chat>, ending: &str) -> Result<Option<(Sequence, bool)>> {
        let (tokenizer, room) = (self.tokenizer, self.tokenizer.window());
        let Some(chat) = chat else {
            let mut tokens = tokenizer.prompt(&ending[..ending.floor_char_boundary(4 * TOKENS.min(room))])?;
            tokens.truncate(TOKENS);
            return Ok((tokens.len() > 1).then_some((Sequence { tokens, start: 1 }, false)));
        };
        // A record that the template refuses was not trained through it.
        let Ok(Some(prompt)) = chat.as_trained(ending, tokenizer) else { return Ok(None) };
        let mut sequence = prompt.then(ending, tokenizer)?.sequence;
        let is_whole = sequence.ending().len() < tokenizer.longest_value() && sequence.tokens.len() < room;
        let end = tokenizer.end_of_reply()?.first().copied().filter(|_| is_whole);
        sequence.tokens.extend(end);
        Ok(Some((sequence, end.is_some())))
    }
}
