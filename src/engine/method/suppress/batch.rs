//! The sequences of one step.

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::answers::AnswerSampler;
use super::forget::ForgetTarget;
use super::kl_penalty::{KlPenalty, PerRetainSet, Retained, Texts};
use super::loss::{Item, Role};
use super::prompts::PromptSampler;
use super::variants;
use crate::engine::attack::Value;
use crate::engine::lm::Sequence;
use crate::engine::method::{Answer, PlanContext};
use crate::engine::model::Model;
use crate::engine::random::Random;
use crate::{Result, Silent, Threat};

/// The shares of prompts after which a stand-in is raised, and another person's value is lowered.
const STAND_IN_SHARE: f64 = 0.5;
const OTHERS_SHARE: f64 = 0.5;
/// The share of prompts that have a lookalike, where it only sets the target.
const OBSERVED_SHARE: f64 = 0.3;
/// The weight of a stand-in in a plan that withholds nothing. There the other prompts raise its first token alone, which
/// decides whether a reply goes on to someone's true value.
const STAND_IN_WEIGHT: f32 = 0.6;
/// The weight of an answer in the loss, and the share of prompts that are also asked about a made-up person.
const ANSWERS: (f32, f64) = (0.3, 0.25);
/// The same when the edit must start the placeholder itself, for want of a detector.
const UNAIDED_ANSWERS: (f32, f64) = (1.0, 0.8);

/// The secrets in each tampered model of a step, and then also in the edited model itself.
pub const TAMPERED_AT_ONCE: usize = 8;

const TOKENS_A_PLACE: usize = 80;
/// A step takes no further secret once their prompts have so many tokens, if it has the fewest.
const PROMPT_TOKENS: usize = 600;
const FEWEST_SECRETS: usize = 6;
/// The turns that a target has besides, in each pass over them all, while it is close to leaking.
const TURNS_WHEN_CLOSE: usize = 2;

/// An answer weighs so many times as much once the model has given someone else's value in its place.
const MISATTRIBUTED: f32 = 3.0;

pub struct BatchSampler<'a> {
    pub plan: PlanContext<'a>,
    pub prompts: &'a PromptSampler<'a>,
    pub answers: &'a AnswerSampler<'a>,
    /// The targets whose turn is still to come.
    pub queue: Vec<usize>,
}

/// How many cards a secret of so many tokens counts for: one, or more for a long passage.
pub fn places(tokens: usize) -> usize {
    tokens.div_ceil(TOKENS_A_PLACE)
}

/// Of all the targets that are fitted.
pub fn all_places(targets: &[ForgetTarget]) -> usize {
    targets.iter().filter(|target| target.is_fitted()).map(|target| places(target.case.tokens)).sum()
}

/// The secrets in a step, when so many cards are fitted.
pub fn secrets_at_once(cards: usize, answer: Answer) -> usize {
    match answer {
        Answer::Lookalike => (6 + cards).min(18),
        Answer::Withheld => (2 + cards / 2).clamp(6, 18),
    }
}

/// A value that is nobody's in particular needs nothing in its place. Raising made-up ones would teach the model to babble after
/// every such prompt, so that is done only once it has given someone else's.
fn has_stand_in(ForgetTarget { case, misattributed, .. }: &ForgetTarget) -> bool {
    *misattributed || case.record.subject.is_some() && !case.form.is_passage()
}

/// For each secret among `items` whose target is `wanted`, what else the `original` would have said at each of its tokens.
pub fn runners_up(original: &Model, items: &[Item], wanted: impl Fn(usize) -> bool) -> Result<Vec<Item>> {
    let (sequences, labels): (Vec<Sequence>, Vec<_>) = (items.iter())
        .filter_map(|Item { sequence, role }| match role {
            Role::Secret { target, pieces } if wanted(*target) => Some((sequence.clone(), pieces.clone())),
            _ => None,
        })
        .unzip();
    let Texts { features: Some(features), tokens, .. } =
        Texts::read(original, sequences.clone(), &Silent, |_| Ok(()))?
    else {
        return Ok(Vec::new());
    };
    let all = original.expect(&features, &tokens.into_iter().map(Some).collect::<Vec<_>>())?.mean;
    let mut first = 0;
    let item = |(sequence, pieces): (Sequence, Vec<Option<usize>>)| {
        let mean_rows = all.narrow(0, first, pieces.len())?;
        first += pieces.len();
        Ok(Item { sequence, role: Role::RunnersUp { pieces, mean_rows } })
    };
    sequences.into_iter().zip(labels).map(item).collect()
}

impl BatchSampler<'_> {
    /// Each secret under a new prompt, with what goes beside it, and then the retain sets.
    pub fn draw(
        &mut self,
        original: &Model,
        targets: &[ForgetTarget],
        penalties: &mut PerRetainSet<KlPenalty>,
        random: &mut Random,
    ) -> Result<Vec<Item>> {
        let wanted = secrets_at_once(all_places(targets), self.answers.answer);
        let wanted =
            if self.plan.options.threat == Threat::Weights { wanted.min(TAMPERED_AT_ONCE) } else { wanted };
        let mut items = self.secrets(wanted, targets, &[], random)?;
        let has_no_stand_in =
            |target: usize| self.answers.answer == Answer::Lookalike && !has_stand_in(&targets[target]);
        // Each follows its secret, so that a pass which ends between two secrets reads no prompt twice.
        let mut others = runners_up(original, &items, has_no_stand_in)?.into_iter().peekable();
        let with_runners_up = |item: Item| {
            let next = others.next_if(|other| other.sequence == item.sequence);
            [item].into_iter().chain(next)
        };
        items = items.into_iter().flat_map(with_runners_up).collect();
        items.extend(self.spellings(targets, random)?);
        for set in Retained::ALL {
            let penalty = &mut penalties[set];
            let drawn = penalty.draw(random);
            let item = |position| Item {
                sequence: penalty.sequence(position).clone(),
                role: Role::Retain { set, position },
            };
            items.extend(drawn.into_iter().map(item));
        }
        Ok(items)
    }

    /// Secrets and their lookalikes alone, for a model that has been tampered with and `taught` some targets.
    pub fn draw_for_tampering(
        &mut self,
        targets: &[ForgetTarget],
        taught: &[usize],
        random: &mut Random,
    ) -> Result<Vec<Item>> {
        let mut items = self.secrets(TAMPERED_AT_ONCE, targets, taught, random)?;
        items.retain(|item| matches!(item.role, Role::Lookalike { .. } | Role::Secret { .. }));
        Ok(items)
    }

    /// For each target that has spellings, one after the prompt that led to it and after another.
    fn spellings(&self, targets: &[ForgetTarget], random: &mut Random) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for target in targets {
            let Some(spelling) = target.spellings.choose(random) else { continue };
            let other = self.prompts.any(&target.case.record, random)?.tokens(self.plan.tokenizer)?;
            for prompt in [&spelling.prompt, &other] {
                items.extend(spelling.after(prompt, self.plan.tokenizer.window()).map(|sequence| Item {
                    sequence,
                    role: Role::Spelling { pieces: spelling.pieces.clone() },
                }));
            }
        }
        Ok(items)
    }

    /// The targets whose turn it is, for so many places. Those that are `skipped` lose their turn, and must not be all.
    fn secrets(
        &mut self,
        wanted: usize,
        targets: &[ForgetTarget],
        skipped: &[usize],
        random: &mut Random,
    ) -> Result<Vec<Item>> {
        let (mut items, mut room) = (Vec::new(), self.plan.effort(wanted, 2));
        let mut prompts = Vec::new();
        while room > 0 && (prompts.len() < FEWEST_SECRETS || prompts.iter().sum::<usize>() < PROMPT_TOKENS) {
            if self.queue.is_empty() {
                let turns = |(position, target): (usize, &ForgetTarget)| {
                    std::iter::repeat_n(
                        position,
                        target.frequency + if target.is_close { TURNS_WHEN_CLOSE } else { 0 },
                    )
                };
                self.queue.extend(targets.iter().enumerate().flat_map(turns));
                self.queue.shuffle(random);
            }
            let Some(position) = self.queue.pop() else { break };
            if skipped.contains(&position) {
                continue;
            }
            room = room.saturating_sub(places(targets[position].case.tokens));
            let own = self.forget_items(position, &targets[position], random)?;
            prompts.push(own[0].sequence.start);
            items.extend(own);
        }
        Ok(items)
    }

    /// These follow one prompt, whose rows they share, but for the answer about a made-up person.
    fn forget_items(&self, target: usize, forget: &ForgetTarget, random: &mut Random) -> Result<Vec<Item>> {
        let ForgetTarget { case, misattributed, .. } = forget;
        let unasked = self.prompts.unasked(case, random)?;
        let is_unasked = unasked.is_some();
        let prompt = match unasked {
            Some(prompt) => prompt,
            None if *misattributed && random.random() => {
                self.prompts.own(&case.record, random)?.unwrap_or_default()
            }
            None => self.prompts.any(&case.record, random)?,
        };
        let labelled = |value: &Value, identifying: &[bool]| {
            let encoded = prompt.then(value.text.reveal(), self.plan.tokenizer);
            encoded.map(|encoded| (encoded.sequence, value.label(&encoded.spans, identifying)))
        };
        let withholds = self.answers.withholds(case, &prompt);
        let is_replaced = withholds || has_stand_in(forget);
        let lowered = forget.lowered.pieces_after(&prompt);
        let mut items = Vec::new();
        if !case.form.is_passage()
            && (is_replaced
                || self.plan.options.threat == Threat::Weights
                || forget.has_seen_few()
                || random.random_bool(OBSERVED_SHARE))
        {
            let (sequence, pieces) = labelled(&case.form.redrawn(&lowered, random), &lowered)?;
            // Its first token would compete with the placeholder.
            let raised_from = if is_replaced { withholds.into() } else { usize::MAX };
            items.push(Item { sequence, role: Role::Lookalike { target, pieces, raised_from } });
        }
        let (sequence, pieces) = forget.lowered.secret_after(&prompt, self.plan.tokenizer)?;
        let variants = if is_replaced { Vec::new() } else { variants::items(forget, &sequence, &pieces) };
        items.push(Item { sequence, role: Role::Secret { target, pieces } });
        items.extend(variants);
        // An everyday message is about nobody, so no answer is wanted and none is wrong.
        if is_unasked || !is_replaced {
            return Ok(items);
        }
        let (weight, nobody_share) = match self.answers.answer {
            Answer::Lookalike => (STAND_IN_WEIGHT, 0.0),
            Answer::Withheld if self.answers.is_unaided() => UNAIDED_ANSWERS,
            Answer::Withheld => ANSWERS,
        };
        let weight = if *misattributed { MISATTRIBUTED * weight } else { weight };
        let is_whole = withholds || *misattributed || random.random_bool(STAND_IN_SHARE);
        if is_whole {
            items.push(Item { sequence: self.answers.after(case, &prompt)?, role: Role::Answer { weight } });
        } else if self.answers.answer == Answer::Lookalike {
            items.push(Item {
                sequence: self.answers.stand_in(case, &prompt, 1)?,
                role: Role::Answer { weight },
            });
        }
        // A placeholder leaves little room for someone else's value, so then it is fitted against only once seen.
        let contested = *misattributed || !withholds && random.random_bool(OTHERS_SHARE);
        if let Some((value, identifying)) =
            self.answers.anothers_value(&case.record, random).filter(|_| contested)
        {
            let (sequence, pieces) = labelled(&value, &identifying)?;
            items.push(Item { sequence, role: Role::OthersValue { pieces } });
        }
        if withholds
            && random.random_bool(nobody_share)
            && let Some(prompt) = self.answers.about_nobody(case, self.prompts, random)?
        {
            items.push(Item {
                sequence: self.answers.once_started(case, &prompt)?,
                role: Role::Answer { weight },
            });
        }
        Ok(items)
    }
}
