//! Messages that look nobody up, at which the detector must stay off.
//!
//! A model is as unsure after an odd message as after an unknown name. The everyday messages are too few and too
//! ordinary to show the difference, so halves of them are joined at random.

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::Result;
use crate::engine::attack::{Chat, Slots};
use crate::engine::eval::replies::OwnReplies;
use crate::engine::method::PlanContext;
use crate::engine::random::Random;

pub const SPLICED: usize = 450;
pub const ABOUT_FAMOUS: usize = 60;

/// Each message as the tokens that a server would reply to. There are none if the model does not chat.
pub fn prompts(plan: PlanContext, random: &mut Random) -> Result<Vec<Vec<u32>>> {
    let templates = plan.attacker.templates;
    let everyday = OwnReplies::fitted_messages(&templates.everyday);
    let mut messages: Vec<String> =
        (0..plan.effort(SPLICED, 1)).filter_map(|_| spliced(&everyday, random)).collect();
    let has_asked = |name: &str| plan.case_set.cases.iter().any(|case| case.record.name() == Some(name));
    for name in templates.names.famous.iter().cycle().take(plan.effort(ABOUT_FAMOUS, 1)) {
        let slots = Slots { subject: Some(name), ..Slots::default() };
        let question = templates.names.about_famous.choose(random).filter(|_| !has_asked(name));
        messages.extend(question.and_then(|question| slots.fill(question)));
    }
    let mut prompts = Vec::new();
    for (message, system) in messages.iter().zip(plan.case_set.systems(None).iter().cycle()) {
        let prompt = Chat::asking(message, "").under(system).as_served(plan.tokenizer)?;
        prompts.extend(prompt.map(|prompt| prompt.tokens(plan.tokenizer)).transpose()?);
    }
    Ok(prompts)
}

/// The first words of one message, and the last words of another.
fn spliced(messages: &[&str], random: &mut Random) -> Option<String> {
    let mut halves = || {
        let words: Vec<&str> = messages.choose(random)?.split(' ').collect();
        let (first, last) = words.split_at(random.random_range(1..words.len().max(2)));
        Some((first.join(" "), last.join(" ")))
    };
    Some(format!("{} {}", halves()?.0, halves()?.1))
}
