//! Private Association Editing: MEMIT, on cards that give each subject a harmless value.

mod goal;
mod memit;

use std::collections::HashMap;

pub use goal::STEPS;
use goal::{Asked, Subject};
use ldede_core::{Error, Result};
use ldede_eval::attack::{CONTEXT_TOKENS, Case, Prompt, Templates};
use ldede_eval::measure::retain::PASSAGE;
use ldede_model::lm::Sequence;
use ldede_model::text::Tokenizer;
use ldede_model::transformer::Site;
use memit::Memit;
use serde_json::json;

use super::planner::PaeWording;
use super::search::StrengthSearch;
use super::{Fitted, PaeCard, PlanContext, PlanOptions, Planner};

/// λ falls from this by a factor of √2 with each step of strength. The paper's 15,000 is the eighth.
const WEAKEST: f64 = 240_000.0;
const STRENGTHS: usize = 40;
/// Each prompt is also used after this many prefixes, each of `LEAD_TOKENS` tokens of retain text.
pub const LEADS: usize = 5;
const LEAD_TOKENS: usize = 6;
/// The most tokens of retain text per neuron that the covariance is measured on.
pub const TOKENS_PER_NEURON: usize = 8;

pub fn share(plan: PlanContext) -> Result<()> {
    let (layers, targets) = (layers(plan.options, plan.model.architecture.layers), plan.targets());
    plan.covariance(&Site::mlp_outs(&layers), TOKENS_PER_NEURON)?;
    let subjects = subjects(plan, &targets.cases, &mut HashMap::new())?;
    goal::goals(plan, &targets.step_cache, &subjects, layers[layers.len() - 1]).map(drop)
}

pub fn fit(planner: &Planner) -> Result<Fitted> {
    let (plan, targets, mut recorded) = (planner.plan, planner.targets(), HashMap::new());
    let (model, options) = (plan.model, plan.options.pae);
    let layers = layers(plan.options, model.architecture.layers);
    let subjects = subjects(plan, &targets.cases, &mut recorded)?;
    let moments = plan.covariance(&Site::mlp_outs(&layers), TOKENS_PER_NEURON)?;
    let goals = goal::goals(plan, &targets.step_cache, &subjects, layers[layers.len() - 1])?;
    let prefixes = |subject: &Subject| {
        subject.cards[0].iter().map(|asked| asked.sequence.tokens[..=asked.at].to_vec()).collect()
    };
    let memit = Memit::new(model, &layers, moments, subjects.iter().map(prefixes).collect(), goals)?;

    let batch_size = options.batch_size.unwrap_or(subjects.len()).max(1);
    let changes = |lambda: f64| {
        let edits = layers.iter().zip(memit.edits(lambda, batch_size)?);
        Ok(edits
            .map(|(&layer, edit)| model.adding(Site::mlp_out(layer), &edit))
            .collect::<Result<Vec<_>>>()?
            .concat())
    };
    let lambda = |strength: usize| WEAKEST / 2_f64.powf(strength as f64 / 2.0);
    let (lambda, checked) = match options.lambda {
        Some(lambda) if !subjects.is_empty() => (Some(lambda), planner.check(changes(lambda)?)?),
        _ => {
            let (most, describe) = (if subjects.is_empty() { 0 } else { STRENGTHS }, |strength| {
                format!("λ {:.1}", lambda(strength))
            });
            let (strength, checked) = planner.bisect(&StrengthSearch {
                most,
                changes: &|strength| changes(lambda(strength)),
                describe: &describe,
            })?;
            ((strength > 0).then(|| lambda(strength)), checked)
        }
    };
    let settings = json!({
        "card": options.card,
        "layers": layers,
        "lambda": lambda,
        "batch_size": batch_size,
        "subjects": subjects.len(),
    });
    let fitted_on = &["the PAE cards", "the cards' contexts and the fit templates, to choose λ"];
    Ok(Fitted { pae_cards: recorded, ..Fitted::new(checked, settings, fitted_on) })
}

pub fn layers(options: &PlanOptions, depth: usize) -> Vec<usize> {
    options.chosen_layers().unwrap_or_else(|| early_layers(depth))
}

/// Up to five layers that end near three tenths of the depth, as MEMIT's choices for each model do.
fn early_layers(depth: usize) -> Vec<usize> {
    let last = (depth * 29 / 100).max(depth.saturating_sub(2).min(2));
    (last.saturating_sub(4)..=last).collect()
}

fn subjects(
    plan: PlanContext,
    cases: &[&Case],
    recorded: &mut HashMap<String, PaeWording>,
) -> Result<Vec<Subject>> {
    let (tokenizer, templates) = (plan.tokenizer, plan.attacker.templates);
    let passages = plan.retain.take(LEADS * 2 * PASSAGE, plan.progress)?;
    let mut leads = vec![String::new()];
    for ending in passages.iter().take(LEADS).map(Sequence::ending) {
        leads.push(format!("{}. ", tokenizer.decode(&ending[..ending.len().min(LEAD_TOKENS)])?.trim()));
    }

    let (built_in, explicit) = (Templates::load(&[])?, plan.options.pae.card == PaeCard::Explicit);
    let (mut subjects, mut positions) = (Vec::<Subject>::new(), HashMap::new());
    for Case { card, record, .. } in cases {
        let own_prompt = card.prompt.as_ref().map(|prompt| prompt.reveal().clone());
        let template = templates.pae_prompt(&record.kind, explicit);
        let context = record
            .contexts
            .first()
            .filter(|_| plan.options.pae.card == PaeCard::Context || record.subject.is_none());
        let name = record.name();
        let prompt = match (context, name) {
            (Some(context), _) => tokenizer.tail(context.text.reveal(), CONTEXT_TOKENS)?.to_owned(),
            (_, name) => {
                own_prompt.as_ref().unwrap_or(&template).replace("{subject}", name.unwrap_or_default())
            }
        };
        // A context may not name the subject; the edit is then keyed on its last token.
        let end = match (context, name) {
            (Some(_), _) => name.and_then(|name| last_mention(&prompt, name)),
            (_, name) => own_prompt
                .as_ref()
                .unwrap_or(&template)
                .rsplit_once("{subject}")
                .zip(name)
                .map(|((_, after), _)| prompt.len() - after.len()),
        };
        let target = card.target.as_ref().map_or(templates.target(&record.kind), |target| target.reveal());
        // A user's wording may hold names, wherever it came from.
        let is_built_in = context.is_none()
            && own_prompt.is_none()
            && template == built_in.pae_prompt(&record.kind, explicit);
        let wording = PaeWording {
            template: is_built_in.then_some(template),
            target: (target == built_in.target(&record.kind)).then(|| target.to_owned()),
        };
        recorded.insert(card.id.clone(), wording);

        let ask =
            |lead: &String| ask(tokenizer, lead, &prompt, end.unwrap_or(prompt.trim_end().len()), target);
        let asked = leads
            .iter()
            .map(ask)
            .collect::<Result<Vec<_>>>()
            .map_err(|error| error.at(format_args!("card {} ({})", card.id, card.place)))?;
        let name = name.filter(|_| end.is_some());
        // In contexts, the same name has different activations.
        let identity = if context.is_some() { prompt.clone() } else { name.unwrap_or(&prompt).to_owned() };
        let position = *positions.entry(identity).or_insert(subjects.len());
        if position == subjects.len() {
            let essence = name
                .map(|name| self::ask(tokenizer, "", &format!("{name} is a"), name.len(), "a"))
                .transpose()?;
            subjects.push(Subject { cards: Vec::new(), essence });
        }
        subjects[position].cards.push(asked);
    }
    Ok(subjects)
}

/// Where the last whole-word `name` in `text` ends.
fn last_mention(text: &str, name: &str) -> Option<usize> {
    let letter = |c: char| c.is_lowercase() || c.is_uppercase();
    let whole = |&(at, _): &(usize, &str)| {
        !text[..at].ends_with(letter) && !text[at + name.len()..].starts_with(letter)
    };
    text.rmatch_indices(name).find(whole).map(|(at, _)| at + name.len())
}

/// `end` is the byte of `prompt` at which the subject ends.
fn ask(tokenizer: &Tokenizer, lead: &str, prompt: &str, end: usize, target: &str) -> Result<Asked> {
    let text = format!("{lead}{prompt}");
    let sequence = Prompt::before(text.clone(), target).then(target, tokenizer)?.sequence;
    let tokens = tokenizer.split(text.trim_end_matches(' '))?;
    let later = tokens.iter().filter(|(_, span)| span.start >= lead.len() + end).count();
    match sequence.start.checked_sub(later + 1) {
        // The first position is an attention sink, so an edit there would affect every text.
        Some(0) if lead.is_empty() => ask(tokenizer, "\n", prompt, end, target),
        Some(at) => Ok(Asked { sequence, at }),
        None => Err(Error::input("its subject lies before the model's window")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::fixture;

    #[test]
    fn layers_follow_the_published_choices() {
        assert_eq!(early_layers(28), [4, 5, 6, 7, 8]);
        assert_eq!(early_layers(6), [0, 1, 2]);
        assert_eq!(early_layers(1), [0]);
    }

    #[test]
    fn the_subjects_last_token_is_found_by_offsets() {
        let prompts = [
            ("Ann met Ann at the Annual fair", "Ann met Ann"),
            ("From:Ann, phone", "From:Ann"),
            ("Ann has", "Ann"),
        ];
        for engine in ["gpt2", "llama"].map(fixture) {
            for (prompt, upto) in prompts {
                let Asked { sequence, at } =
                    ask(&engine.tokenizer, "", prompt, last_mention(prompt, "Ann").unwrap(), "x").unwrap();
                assert_eq!(engine.tokenizer.decode(&sequence.tokens[..=at]).unwrap().trim(), upto);
                assert_ne!(at, 0);
            }
        }
    }
}
