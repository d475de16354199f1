//! The gradient of the loss at each edit's `lora_b`.

use candle_core::Tensor;

use super::loss::{Item, Loss, Role};
use crate::Result;
use crate::engine::model::{Model, Rule, Tree};

/// `model` has the edits tried out, the first of them in `first_layer`. The items are taken in as few passes as fit.
pub fn gradients(
    model: &Model,
    first_layer: usize,
    mut items: &[Item],
    loss: &mut Loss,
) -> Result<Vec<Tensor>> {
    let mut totals: Vec<Tensor> = Vec::new();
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
        let mut more = pass(model, first_layer, &tree, &chosen, &items[..taken], loss)?;
        for (more, total) in more.iter_mut().zip(totals) {
            *more = (&*more + total)?;
        }
        totals = more;
        items = &items[taken..];
    }
    Ok(totals)
}

/// `chosen` are the rows of `tree` that predict the items' endings. The retain items come last.
fn pass(
    model: &Model,
    first_layer: usize,
    tree: &Tree,
    chosen: &[u32],
    items: &[Item],
    loss: &mut Loss,
) -> Result<Vec<Tensor>> {
    // Each row's score is `features · direction − log-sum-exp`.
    let mut directions = Vec::new();
    let mut tokens = Vec::new();
    for Item { sequence, role } in items {
        match *role {
            Role::Retain { set, position } => directions.extend(loss.penalties[set].mean_rows(position)?),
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
    let tape = model.record(&rows, model.before(&rows, first_layer)?, first_layer, &chosen)?;
    let expected = model.expect(&tape.features, &left_out)?;
    let scores = model.scores(&expected, &tape.features, &directions, &tokens)?;
    let mut slopes = Vec::new();
    for Item { sequence, role } in items {
        slopes.extend(loss.slopes(role, &scores[slopes.len()..][..sequence.ending().len()]));
    }
    let slopes = Tensor::new(slopes, model.device())?.unsqueeze(1)?;
    let grad_features = (directions - expected.mean)?.broadcast_mul(&slopes)?;

    let mut gradients = Vec::new();
    tape.each_layer(&grad_features, Rule::Gradient, |trace, grad| {
        let hidden = trace.mlp.lora_hidden.as_ref();
        gradients.extend(hidden.map(|hidden| hidden.t()?.matmul(grad.output)).transpose()?);
        Ok(())
    })?;
    gradients.reverse();
    Ok(gradients)
}
