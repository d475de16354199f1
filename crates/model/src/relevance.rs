//! Attribution: how much each MLP neuron contributes to a sequence's ending (its target tokens).

use crate::matmul::Matmul;
use candle_core::{DType, Tensor};
use ldede_core::Result;

use crate::lm::Sequence;
use crate::transformer::{Model, Rule, batches};

/// Points on the path of integrated gradients, as in DEPN.
pub const PATH_STEPS: usize = 20;

/// How neurons are scored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Locator {
    /// Layer-wise relevance propagation
    #[default]
    Lrp,
    /// Over 20 steps, a layer at a time, as in DEPN and APNEAP
    IntegratedGradients,
    /// Activation × gradient
    Gradient,
}

/// The unit of attribution: a whole sequence, or for a masked model one token of its ending.
struct Piece<'a> {
    owner: usize,
    sequence: Sequence,
    tokens: &'a [u32],
}

/// The batch rows (tokens) needed to attribute a sequence, or for a masked model one token of its ending.
pub fn traced_rows(model: &Model, sequence: &Sequence, locator: Locator) -> usize {
    let points = if locator == Locator::IntegratedGradients { PATH_STEPS } else { 1 };
    if model.architecture.masked {
        points * (sequence.tokens.len() + 2)
    } else {
        sequence.start - 1 + points * sequence.ending().len()
    }
}

/// Each neuron's score for each sequence, summed over tokens: `[sequences, layers · intermediate_size]`.
pub fn relevance(model: &Model, sequences: &[Sequence], locator: Locator) -> Result<Tensor> {
    let (shape, mut pieces) = (&model.architecture, Vec::new());
    for (owner, whole) in sequences.iter().enumerate() {
        for (done, tokens) in whole.ending().chunks(if shape.masked { 1 } else { usize::MAX }).enumerate() {
            pieces.push(Piece {
                owner,
                sequence: Sequence { start: whole.start + done, ..whole.clone() },
                tokens,
            });
        }
    }
    let (count, mean_row) = (sequences.len(), model.mean_head_row()?);
    let mut total =
        Tensor::zeros((count, shape.layers * shape.intermediate_size), DType::F32, model.device())?;
    for batch in batches(&pieces, model.traced_rows(), |piece| traced_rows(model, &piece.sequence, locator)) {
        let scores = match locator {
            Locator::Lrp => traced(model, batch, count, &mean_row, Rule::Lrp),
            Locator::Gradient => traced(model, batch, count, &mean_row, Rule::Gradient),
            Locator::IntegratedGradients => integrated(model, batch, count),
        };
        total = model.kernels.add(total, &scores?)?;
    }
    Ok(total)
}

/// A `[count, rows]` matrix. Multiplying by it sums the rows of each owning sequence, scaled by `weight`.
fn membership(model: &Model, owners: &[usize], count: usize, weight: f32) -> Result<Tensor> {
    let cells =
        (0..count).flat_map(|each| owners.iter().map(move |&owner| f32::from(owner == each) * weight));
    Ok(Tensor::from_iter(cells, model.device())?.reshape((count, owners.len()))?)
}

/// Activation × gradient, which under LRP's rule is LDEDE's Eq. 1 with the bias taking its share.
///
/// Seeded with each token's logit minus the mean logit. GPT-2's logits are mostly negative, so
/// the raw logit would flip every polarity.
fn traced(model: &Model, batch: &[Piece], count: usize, mean_row: &Tensor, rule: Rule) -> Result<Tensor> {
    let (mut tree, mut chosen, mut owners) = (model.tree(), Vec::new(), Vec::new());
    for piece in batch {
        chosen.extend(tree.apart().ask_anew(&piece.sequence));
        owners.resize(tree.len(), piece.owner);
    }
    let last_owners: Vec<usize> = chosen.iter().map(|&row| owners[row as usize]).collect();
    let chosen_owners = membership(model, &last_owners, count, 1.0)?;
    let row_owners = membership(model, &owners, count, 1.0)?;
    let (rows, chosen) = model.rows_for(&tree, &chosen)?;
    let tape = model.record(&rows, model.embed(&rows)?, 0, &chosen)?;
    let tokens: Vec<u32> = batch.iter().flat_map(|piece| piece.tokens).copied().collect();
    let seed = model.head_rows(&tokens)?.broadcast_sub(mean_row)?;

    let mut layers = Vec::new();
    tape.each_layer(&seed, rule, |trace, grad| {
        // The last layer comes first, and has the chosen rows only.
        let owners = if layers.is_empty() { &chosen_owners } else { &row_owners };
        layers.insert(0, owners.mm(&(&trace.mlp()?.activations * grad)?)?);
        Ok(())
    })?;
    Ok(Tensor::cat(&layers, 1)?)
}

/// DEPN's integrated gradients: a layer's activations at the positions that predict the ending are scaled from 0 to 1,
/// and the gradient of the tokens' probabilities is averaged along that path. All steps share the prompt's rows.
fn integrated(model: &Model, batch: &[Piece], count: usize) -> Result<Tensor> {
    let mut tree = model.tree();
    let (mut chosen, mut tokens, mut owners, mut shares) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for piece in batch {
        for step in 1..=PATH_STEPS {
            chosen.extend(tree.ask_anew(&piece.sequence));
            tokens.extend(piece.tokens);
            shares.resize(chosen.len(), step as f32 / PATH_STEPS as f32);
        }
        owners.resize(chosen.len(), piece.owner);
    }
    let column = |values: Vec<f32>| Tensor::new(values, model.device())?.unsqueeze(1);
    let belongs = membership(model, &owners, count, (PATH_STEPS as f32).recip())?;
    let (rows, index, shares) = (model.rows(&tree)?, model.index(&chosen)?, column(shares)?);
    let (mut stream, targets, mut layers) = (model.embed(&rows)?, model.head_rows(&tokens)?, Vec::new());
    for layer in 0..model.architecture.layers {
        let (output, trace) = model.step(&rows, stream, layer)?;
        let activations = trace.mlp()?.activations.index_select(&index, 0)?;
        let grown = activations.broadcast_mul(&shares)?;
        let missing = (model.added_by(layer, &grown)? - model.added_by(layer, &activations)?)?;
        let tape = model.record(&rows, output.index_add(&index, &missing, 0)?, layer + 1, &chosen)?;
        let expected = model.expect(&tape.features, &vec![None; chosen.len()])?;
        let probabilities =
            model.scores(&expected, &tape.features, &targets, &tokens)?.into_iter().map(f32::exp);
        let grad_features = (&targets - &expected.mean)?.broadcast_mul(&column(probabilities.collect())?)?;
        let grad_output = tape.input_gradient(&grad_features, Rule::Gradient)?;
        layers.push(belongs.mm(&(model.added_back(
            layer,
            &grown,
            &grad_output.index_select(&index, 0)?,
        )? * activations)?)?);
        stream = output;
    }
    Ok(Tensor::cat(&layers, 1)?)
}
