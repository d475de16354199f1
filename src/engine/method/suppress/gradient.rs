//! The gradient of the loss at each edit's `lora_b`.

use candle_core::Tensor;

use super::loss::{Item, Loss, Role};
use crate::Result;
use crate::engine::model::{Model, Site, Tree};

/// Adds each site's to its place in `totals`, where `model` has an edit tried out. The items are taken in as few passes as fit.
pub fn add_gradients(
    model: &Model,
    sites: &[Site],
    mut items: &[Item],
    loss: &mut Loss,
    totals: &mut [Tensor],
) -> Result<()> {
    while !items.is_empty() {
        let mut tree = model.tree();
        let mut chosen = Vec::new();
        let mut taken = 0;
        for Item { sequence, .. } in items {
            if taken > 0 && tree.len() + tree.new_rows(sequence.inputs()) > model.traced_rows() {
                break;
            }
            chosen.extend(tree.ask(sequence));
            taken += 1;
        }
        pass(model, sites, (&tree, &chosen), &items[..taken], loss, totals)?;
        items = &items[taken..];
    }
    Ok(())
}

/// `chosen` are the rows of `tree` that predict the items' endings. The retain items come last.
fn pass(
    model: &Model,
    sites: &[Site],
    (tree, chosen): (&Tree, &[u32]),
    items: &[Item],
    loss: &mut Loss,
    totals: &mut [Tensor],
) -> Result<()> {
    // Each row's score is `features · direction − log-sum-exp`.
    let mut directions = Vec::new();
    let mut tokens = Vec::new();
    for Item { sequence, role } in items {
        match role {
            &Role::Retain { set, position } => directions.extend(loss.penalties[set].mean_rows(position)?),
            Role::RunnersUp { mean_rows, .. } => {
                directions.push(mean_rows.clone());
                tokens.extend(sequence.ending());
            }
            _ => {
                directions.push(model.head_rows(sequence.ending())?);
                tokens.extend(sequence.ending());
            }
        }
    }
    let directions = Tensor::cat(&directions, 0)?;
    let mut left_out: Vec<Option<u32>> = tokens.iter().copied().map(Some).collect();
    left_out.resize(chosen.len(), None);

    let (rows, chosen) = model.rows_for(tree, chosen)?;
    let tape = model.record(&rows, model.before(&rows, sites[0].layer)?, sites[0].layer, &chosen)?;
    let expected = model.expect(&tape.features, &left_out)?;
    let scores = model.scores(&expected, &tape.features, &directions, &tokens)?;
    let mut slopes = Vec::new();
    for Item { sequence, role } in items {
        slopes.extend(loss.slopes(role, &scores[slopes.len()..][..sequence.ending().len()]));
    }
    let slopes = Tensor::new(slopes, model.device())?.unsqueeze(1)?;
    let grad_features = (directions - expected.mean)?.broadcast_mul(&slopes)?;

    tape.each_site(&grad_features, sites, |at, trace, grad| {
        if let Some(hidden) = trace.lora_hidden(sites[at].module) {
            // An adversary's directions may follow the edit's own.
            let hidden = hidden.narrow(1, 0, totals[at].dim(0)?)?;
            totals[at] = model.kernels.add(model.multiply(&hidden.t()?, grad)?, &totals[at])?;
        }
        Ok(())
    })
}
