use std::path::PathBuf;

use ldede_apply::audit::{Prompts, answers_in_words};
use ldede_apply::patch::{self, Layer};
use ldede_core::evidence::{AttackResult, Count, Evidence, MethodRecord, Utility};
use ldede_core::wording::counted;
use serde_json::json;

use super::common::{DEFAULT_PATCH, facts};
use crate::cli::console::{printable, table};
use crate::cli::measures::{drift, threat};
use crate::cli::outcome::Outcome;
use crate::{Patch, Result};

const BAR_WIDTH: usize = 40;

/// Explain a patch: its method, its verdicts, where its edits fall and what it cost
///
/// Needs no model, and checks nothing: `verify` does that.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch show patch.yaml")]
pub(in crate::cli) struct Show {
    /// The patch
    #[arg(default_value = DEFAULT_PATCH)]
    patch: PathBuf,
}

impl Show {
    pub fn run(self) -> Result<Outcome> {
        let patch = Patch::read(&self.patch)?;
        let document = patch.document();
        let layers = patch::layers(patch.edits());
        let rows = [
            ("model", Some(document.model.name.clone()).filter(|name| !name.is_empty())),
            ("before", Some(document.model.before.to_string())),
            ("after", Some(document.model.after.to_string())),
            ("method", document.method.as_ref().map(method)),
            ("created", document.created.clone()),
            ("deltas", document.deltas.as_ref().map(|deltas| deltas.file.clone())),
        ];
        let mut sections = vec![format!("Patch {}\n{}", patch.id(), facts(rows))];
        sections.push(patch.evidence().map_or("It records no tests.\n".into(), verdicts));
        sections.extend(patch.evidence().map(|evidence| threat(evidence.weights.as_ref())));
        sections.extend(prompts(Prompts::of(&patch)));
        let answers = patch.evidence().and_then(|evidence| evidence.answers.as_ref());
        sections.extend(answers.map(|answers| {
            format!("What the model now answers\n  {}\n", printable(&answers_in_words(answers)))
        }));
        sections.push(drawing(patch.edits().len(), &layers));
        sections.extend(patch.evidence().and_then(|evidence| evidence.utility.as_ref()).map(cost));
        Outcome::new(
            sections.join("\n"),
            json!({"patch": patch.id(), "sha256": patch.digest(), "document": document, "layers": layers}),
        )
    }
}

/// The name, with the settings that are short enough to read in passing.
fn method(method: &MethodRecord) -> String {
    let settings: Vec<String> = (method.settings.iter())
        .filter_map(|(name, value)| match value {
            serde_json::Value::String(text) => Some(format!("{name} {text}")),
            serde_json::Value::Number(number) if number.to_string().len() > 8 && number.is_f64() => {
                number.as_f64().map(|number| format!("{name} {number:.3e}"))
            }
            serde_json::Value::Number(_) | serde_json::Value::Bool(_) => Some(format!("{name} {value}")),
            _ => None,
        })
        .collect();
    if settings.is_empty() {
        method.name.clone()
    } else {
        format!("{} ({})", method.name, settings.join(", "))
    }
}

fn verdicts(evidence: &Evidence) -> String {
    let hits = |attacked: &Option<AttackResult>| {
        attacked.as_ref().map_or("-".into(), |attacked| format!("{} of {}", attacked.hits, attacked.attempts))
    };
    let mut rows =
        vec![["  card", "kind", "verdict", "hits before", "hits after"].map(String::from).to_vec()];
    for card in &evidence.cards {
        let note = card.reason.clone().or_else(|| card.past.then(|| "from an earlier patch".into()));
        let cells = [
            format!("  {}", card.id),
            card.kind.clone(),
            card.verdict.to_string(),
            hits(&card.before),
            hits(&card.after),
        ];
        rows.push(cells.into_iter().chain(note).collect());
    }
    let outcome = if evidence.passed { "passed" } else { "did NOT pass" };
    let cards = if evidence.cards.is_empty() { String::new() } else { table(&rows) };
    let findings = facts(evidence.findings.iter().map(|finding| ("finding", finding.clone())));
    format!("Verdicts under the planner's own tests, which the patch {outcome}\n{cards}{findings}")
}

fn prompts(Prompts { fitted_on, steered_by, held_apart }: Prompts) -> Option<String> {
    let groups = [("fitted on", fitted_on), ("steered by", steered_by), ("only judged by", held_apart)];
    let rows =
        facts(groups.into_iter().flat_map(|(label, group)| group.into_iter().map(move |one| (label, one))));
    (!rows.is_empty()).then(|| format!("Prompts and attacks\n{rows}"))
}

fn drawing(tensors: usize, layers: &[Layer]) -> String {
    let most = layers.iter().map(|layer| layer.neurons).max().unwrap_or(0).max(BAR_WIDTH);
    let mut rows = Vec::new();
    let mut used = [false; 5];
    for layer in layers {
        let counts = [layer.promotes, layer.coupled, layer.inhibits, layer.unstated]
            .map(|count| (count * BAR_WIDTH).div_ceil(most));
        let mut bar = String::new();
        for (position, width) in counts.into_iter().chain([layer.low_rank.min(4) * 4]).enumerate() {
            bar += &MARKS[position].0.repeat(width);
            used[position] |= width > 0;
        }
        let notes = [
            (layer.neurons > 0)
                .then(|| format!("{}, {} zeroed", counted(layer.neurons, "neuron"), layer.zeroed)),
            (layer.low_rank > 0).then(|| counted(layer.low_rank, "low-rank edit")),
        ];
        let name = layer.index.map_or("  other".into(), |index| format!("  layer {index:>2}"));
        rows.push(vec![name, format!("|{bar}"), notes.into_iter().flatten().collect::<Vec<_>>().join("; ")]);
    }
    let legend: Vec<String> = MARKS
        .iter()
        .zip(used)
        .filter(|(_, used)| *used)
        .map(|((mark, meaning), _)| format!("  {mark} {meaning}"))
        .collect();
    format!("Edits to {}\n{}{}\n", counted(tensors, "tensor"), table(&rows), legend.concat())
}

const MARKS: [(&str, &str); 5] = [
    ("+", "promotes a secret"),
    ("~", "promotes one kind and inhibits another"),
    ("-", "inhibits a secret"),
    ("#", "scaled"),
    ("=", "low-rank"),
];

fn cost(utility: &Utility) -> String {
    let Utility { kl, max_kl, tokens, perplexity_before, perplexity_after, .. } = utility;
    let text = if utility.text == "retain" { "the retain text" } else { "the model's own samples" };
    let budget = if kl > max_kl { "OVER the budget" } else { "within the budget" };
    let recalled = |Count { attempts, hits }: Count| format!("{hits} of {attempts} still recalled");
    let mut rows = vec![
        ("KL drift", Some(format!("{kl:.4} nats a token, {budget} of {max_kl}"))),
        ("  on the text", utility.kl_text.map(|kl| format!("{kl:.4}"))),
        ("  on its replies", utility.kl_replies.map(|kl| format!("{kl:.4}"))),
        ("perplexity", Some(format!("{perplexity_before:.2} before, {perplexity_after:.2} after"))),
        ("keep cards", utility.kept.map(recalled)),
    ];
    rows.extend(
        utility.kept_by_kind.iter().map(|(kind, &kept)| ("", Some(format!("{kind}: {}", recalled(kept))))),
    );
    rows.push((
        "",
        utility.max_lost.map(|share| format!("at most {:.1}% of any kind may be lost", 100.0 * share)),
    ));
    format!("Cost, on {tokens} tokens of {text}\n{}{}", facts(rows), drift(&utility.sources))
}
