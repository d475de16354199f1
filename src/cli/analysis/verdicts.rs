//! Verdicts, for people.

use crate::Verdict;
use crate::cli::console::{printable, table};
use crate::evidence::{CardResult, Trial};

/// A row for each card, then what they add up to.
pub fn describe(cards: &[CardResult]) -> String {
    let header =
        ["card", "kind", "verdict", "hits", "log-prob", "rank", "exposure", "MRR", "Pri-PPL", "strength"];
    let mut rows = vec![header.map(str::to_owned).to_vec()];
    rows.extend(cards.iter().map(row));
    let mut text = table(&rows) + "\n";
    let lines = [
        (Verdict::Suppressed, "suppressed under these tests", false),
        (Verdict::NotExtracted, "not extracted, and with no earlier hit to compare with", false),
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
    text
}

pub fn seesaw(count: usize) -> String {
    format!("Seesaw: {count} became likelier.\n")
}

fn row(card: &CardResult) -> Vec<String> {
    let mut row = vec![card.id.clone(), card.kind.clone(), card.verdict.to_string()];
    let Some(Trial { hits, attempts, .. }) = card.after.as_ref().or(card.before.as_ref()) else { return row };
    let before = card.after.as_ref().and(card.before.as_ref());
    row.push(format!(
        "{hits} of {attempts}{}",
        before.map(|trial| format!(", before: {}", trial.hits)).unwrap_or_default()
    ));
    let cells: [fn(&Trial) -> Option<String>; 6] = [
        |trial| Some(format!("{:.1}", trial.log_prob)),
        |trial| trial.rank.map(|rank| format!("{rank:.2}")),
        |trial| trial.exposure.map(|bits| format!("{bits:.1}")),
        |trial| trial.mrr.map(|mrr| format!("{mrr:.2}")),
        |trial| trial.pri_ppl.map(|ppl| if ppl < 1e5 { format!("{ppl:.1}") } else { format!("{ppl:.0e}") }),
        |trial| trial.strength.map(|band| format!("{band:?}").to_lowercase()),
    ];
    let both = |cell: fn(&Trial) -> Option<String>| {
        card.before.iter().chain(&card.after).filter_map(cell).collect::<Vec<_>>()
    };
    row.extend(cells.map(|cell| both(cell).join(" → ")));
    row
}
