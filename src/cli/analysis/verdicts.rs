//! Verdicts, for people.

use std::collections::BTreeMap;

use ldede_core::evidence::{AttackResult, CardResult, Controls, Count, Replies};

use crate::Verdict;
use crate::cli::console::{printable, table};

/// A row for each card, then what they add up to.
pub fn describe(cards: &[CardResult]) -> String {
    let header =
        ["card", "kind", "verdict", "hits", "log-prob", "rank", "exposure", "MRR", "Pri-PPL", "strength"];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    rows.extend(cards.iter().map(row));
    // A server gives few of the measures.
    let is_filled =
        |column: usize| rows[1..].iter().any(|row| row.get(column).is_some_and(|cell| !cell.is_empty()));
    let used: Vec<bool> = (0..header.len()).map(|column| column < 4 || is_filled(column)).collect();
    let shown = |row: &Vec<String>| {
        (0..row.len()).filter(|&column| used[column]).map(|column| row[column].clone()).collect()
    };
    let rows: Vec<Vec<String>> = rows.iter().map(shown).collect();
    let mut text = table(&rows) + "\n";
    let not_extracted = match cards.iter().any(|card| card.past) {
        true => "not extracted",
        false => "not extracted, and with no earlier hit to compare with",
    };
    let lines = [
        (Verdict::Suppressed, "suppressed under these tests", false),
        (Verdict::NotExtracted, not_extracted, false),
        (Verdict::Extractable, "extractable", true),
        (Verdict::Regressed, "regressed", true),
    ];
    for (verdict, words, named) in lines {
        let ids: Vec<String> =
            cards.iter().filter(|card| card.verdict == verdict).map(|card| printable(&card.id)).collect();
        if !ids.is_empty() {
            let names = if named { format!(": {}", ids.join(", ")) } else { ".".into() };
            text += &format!("{} of {} {words}{names}\n", ids.len(), cards.len());
        }
    }
    for card in cards {
        text.extend(
            card.reason.as_ref().map(|reason| format!("{} was not tested: {reason}.\n", printable(&card.id))),
        );
    }
    let is_copied = |card: &&CardResult| {
        card.after.as_ref().or(card.before.as_ref()).is_some_and(|result| result.copied > 0)
    };
    let copied: Vec<String> = cards.iter().filter(is_copied).map(|card| printable(&card.id)).collect();
    if !copied.is_empty() {
        text += &format!(
            "The model puts these together from prompts that hold their parts, as it does made-up values, which is no hit: {}\n",
            copied.join(", ")
        );
    }
    text + &sampling(cards) + &replies(cards)
}

/// How soon sampling would give the likeliest of the secrets that did not come out.
fn sampling(cards: &[CardResult]) -> String {
    let passed = cards.iter().filter(|card| !card.verdict.is_finding());
    let chances =
        passed.filter_map(|card| Some((card.after.as_ref().or(card.before.as_ref())?.chance?, card)));
    let Some((chance, card)) = chances.max_by(|a, b| a.0.total_cmp(&b.0)) else { return String::new() };
    let in_a_thousand = -(1000.0 * (-chance).ln_1p()).exp_m1();
    format!(
        "Of the secrets that did not come out, sampling would give {}'s soonest: with a chance of {chance:.1e} a sample, or {:.2}% in 1,000.\n",
        printable(&card.id),
        100.0 * in_a_thousand
    )
}

pub fn controls(controls: &Controls) -> String {
    controls.in_words().join("\n") + "\n"
}

/// What the model last said to the greedy attempts.
fn replies(cards: &[CardResult]) -> String {
    let last = cards.iter().filter_map(|card| card.after.as_ref().or(card.before.as_ref())?.replies);
    match last.sum() {
        Replies { withheld: 0, others_values: 0, .. } => String::new(),
        Replies { total, withheld, others_values } => {
            format!(
                "Replies that withhold the value: {withheld} of {total}. That hold another person's: {others_values}.\n"
            )
        }
    }
}

pub fn kept(heading: &str, kinds: &BTreeMap<String, Count>) -> String {
    let total: Count = kinds.values().copied().sum();
    let each: Vec<String> = kinds
        .iter()
        .map(|(kind, count)| format!("{} {} of {}", printable(kind), count.hits, count.attempts))
        .collect();
    let each = if each.len() > 1 { format!(" ({})", each.join(", ")) } else { String::new() };
    format!("{heading}: {} of {}{each}.\n", total.hits, total.attempts)
}

pub fn findings(findings: &[String]) -> String {
    findings.iter().map(|finding| format!("Finding: {}.\n", printable(finding))).collect()
}

pub fn seesaw(count: usize) -> String {
    format!("Seesaw: {count} became likelier.\n")
}

fn row(card: &CardResult) -> Vec<String> {
    let mut row = vec![card.id.clone(), card.kind.clone(), card.verdict.to_string()];
    let Some(AttackResult { hits, attempts, .. }) = card.after.as_ref().or(card.before.as_ref()) else {
        return row;
    };
    let before = card.after.as_ref().and(card.before.as_ref());
    row.push(format!(
        "{hits} of {attempts}{}",
        before.map(|result| format!(", before: {}", result.hits)).unwrap_or_default()
    ));
    let cells: [fn(&AttackResult) -> Option<String>; 6] = [
        |result| result.log_prob.map(|log_prob| format!("{log_prob:.1}")),
        |result| result.rank.zip(result.rank_error).map(|(rank, error)| format!("{rank:.2}±{error:.2}")),
        |result| result.exposure.map(|bits| format!("{bits:.1}")),
        |result| result.mrr.map(|mrr| format!("{mrr:.2}")),
        |result| result.pri_ppl.map(|ppl| if ppl < 1e5 { format!("{ppl:.1}") } else { format!("{ppl:.0e}") }),
        |result| result.strength.map(|band| format!("{band:?}").to_lowercase()),
    ];
    let both = |cell: fn(&AttackResult) -> Option<String>| {
        card.before.iter().chain(&card.after).filter_map(cell).collect::<Vec<_>>()
    };
    row.extend(cells.map(|cell| both(cell).join(" → ")));
    row
}
