//! Drift and attacks on the weights, as tables.

use std::collections::BTreeMap;

use ldede_core::evidence::{Divergence, Source, WeightsAttack, WeightsTest, threat_in_words};

use super::console::table;

/// A row for each source of text. Empty if there are none.
pub fn drift(sources: &BTreeMap<Source, Divergence>) -> String {
    let mut rows =
        vec![["  KL on", "mean", "worst passage", "99th percentile", "tokens"].map(String::from).to_vec()];
    for (source, Divergence { kl, tokens, kl_p99, worst_passage }) in sources {
        let mut row = vec![format!("  {}", source.in_words())];
        row.extend([kl, worst_passage, kl_p99].map(|kl| format!("{kl:.4}")));
        row.push(tokens.to_string());
        rows.push(row);
    }
    if sources.is_empty() { String::new() } else { table(&rows) }
}

/// Whom the test stood against, with a row for each attack on the weights.
pub fn threat(weights: Option<&WeightsTest>) -> String {
    let words = threat_in_words(weights) + "\n";
    let Some(WeightsTest { base_rank, rank_limit, attacks, .. }) = weights else { return words };
    let cell = |rank: &Option<f64>| rank.map_or("-".into(), |rank| format!("{rank:.2}"));
    let mut rows =
        vec![["  attack", "recited", "mean rank", "of never-trained values"].map(String::from).to_vec()];
    for WeightsAttack { name, recited, rank, control_rank } in attacks {
        rows.push(vec![
            format!("  {name}"),
            recited.map_or("-".into(), |count| count.to_string()),
            cell(rank),
            cell(control_rank),
        ]);
    }
    let floor = base_rank.map(|rank| format!(" In the base model it is {rank:.2}.")).unwrap_or_default();
    format!("{words}{}A mean rank over {rank_limit:.2} is a finding.{floor}\n", table(&rows))
}
