//! A job's cache key, which keeps other jobs from reusing its cached steps.

use std::path::PathBuf;

use ldede_apply::patch::TOOL;
use ldede_core::digest::Digest;
use ldede_core::evidence::GivenPrompts;
use ldede_core::files::{self, MIB};
use ldede_core::personal::Personal;
use ldede_eval::attack::CardLists;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::{Card, Result};

/// Hex digits kept of the hash of all the personal data. Four detect an edited card, but do not identify a secret: one
/// wrong phone number in 65,536 matches too. The hash is not salted with the rest of the key, or each job would leak
/// four more digits.
const PERSONAL_DIGITS: usize = 4;

/// `settings` are whatever else decides the results.
pub fn identity(
    engine: &Engine,
    lists: CardLists,
    templates: &[PathBuf],
    settings: &Value,
) -> Result<String> {
    let digest = |value: Value| Digest::of(value.to_string().as_bytes()).hex();
    let systems = lists.systems;
    let lists = [lists.cards, lists.past, lists.keep];
    let each = |field: fn(&Card) -> Value| lists.map(|cards| cards.iter().map(field).collect::<Vec<_>>());

    let (weights, files) = engine.digests()?;
    let public = digest(json!([
        TOOL,
        weights,
        files,
        each(|card| json!([card.id, card.kind, card.contexts.len()])),
        digests(templates)?,
        systems.len(),
        settings,
    ]));
    let personal = each(|card| {
        let others =
            [&card.subject, &card.prompt, &card.target].map(|field| field.as_ref().map(Personal::reveal));
        json!([card.secret.reveal(), others, card.contexts.iter().map(Personal::reveal).collect::<Vec<_>>()])
    });
    Ok(format!("{public}-{}", &digest(json!([personal, systems]))[..PERSONAL_DIGITS]))
}

/// What a scan or a patch records of the user's prompts.
pub fn given(systems: &[String], templates: &[PathBuf]) -> Result<GivenPrompts> {
    Ok(GivenPrompts {
        systems: systems.iter().map(|system| Digest::of(system.as_bytes()).to_string()).collect(),
        templates: Some(digests(templates)?),
    })
}

fn digests(templates: &[PathBuf]) -> Result<Vec<String>> {
    templates
        .iter()
        .map(|path| Ok(Digest::of(&files::read(path, "a file of templates", MIB)?).to_string()))
        .collect()
}
