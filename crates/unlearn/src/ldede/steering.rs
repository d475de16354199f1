//! APNEAP's activation patch: what a neuron would see if the secret were a harmless stand-in.

use ldede_core::Result;
use ldede_eval::attack::{CONTEXT_TOKENS, Case};
use ldede_model::lm::Sequence;
use ldede_model::transformer::Model;

use crate::PlanContext;

/// Lookalikes that stand in for each secret.
pub const STAND_INS: usize = 4;

/// For each layer, `[inner]`: the mean MLP pre-activation when predicting lookalikes, minus that for the secrets.
pub fn differences(plan: PlanContext, cases: &[&Case]) -> Result<Vec<Vec<f32>>> {
    let (mut secrets, mut stand_ins) = (Vec::new(), Vec::new());
    for case in cases {
        let prompt = case.prompt.tail(CONTEXT_TOKENS, plan.tokenizer)?;
        secrets.push(prompt.then(case.record.secret.reveal(), plan.tokenizer)?.sequence);
        for value in case.lookalikes.iter().take(STAND_INS) {
            stand_ins.push(prompt.then(value.text.reveal(), plan.tokenizer)?.sequence);
        }
    }
    plan.progress.stage("Comparing the secrets with harmless stand-ins", 1);
    let mut differences = vec![vec![0.0; plan.model.architecture.inner()]; plan.model.architecture.layers];
    add_mean(plan.model, &stand_ins, 1.0, &mut differences)?;
    add_mean(plan.model, &secrets, -1.0, &mut differences)?;
    Ok(differences)
}

fn add_mean(model: &Model, sequences: &[Sequence], sign: f32, totals: &mut [Vec<f32>]) -> Result<()> {
    let weight = sign / sequences.iter().map(|sequence| sequence.ending().len()).sum::<usize>() as f32;
    for batch in model.batches(sequences) {
        let mut tree = model.tree();
        let chosen =
            model.index(&batch.iter().flat_map(|sequence| tree.ask(sequence)).collect::<Vec<_>>())?;
        let rows = model.rows(&tree)?;
        model.run(&rows, model.embed(&rows)?, 0..model.architecture.layers, |trace| {
            let sums = trace.mlp()?.pre_activation.index_select(&chosen, 0)?.sum(0)?.to_vec1::<f32>()?;
            totals[trace.layer].iter_mut().zip(sums).for_each(|(total, sum)| *total += weight * sum);
            Ok(())
        })?;
    }
    Ok(())
}
