//! The loss against the formula in `loss.rs`, worked out anew from whole distributions, and its gradient against finite
//! differences; and the refitting of an adapter against plain products.

use candle_core::Tensor;
use ldede_apply::checkpoint::Checkpoint;
use ldede_model::Loaded;
use ldede_model::lm::Sequence;
use ldede_model::matmul::Matmul;
use ldede_model::random::{Random, random};
use ldede_model::transformer::{Model, Tree};
use rand::Rng;

use super::adapter::Adapter;
use super::loss::Objective;
use super::refit::{Refit, usage};
use super::rows::{Goal, Row};
use super::settings::Settings;
use crate::fixtures::{cpu, fixture, fixtures};
use crate::linalg::columns_of;

const RANK: usize = 2;
const GAIN: f32 = 0.7;
const MULTIPLIER: f32 = 3.0;

fn noise(shape: (usize, usize), size: f32, random: &mut Random) -> Tensor {
    let elements = (0..shape.0 * shape.1).map(|_| random.random_range(-size..size));
    Tensor::from_iter(elements, &candle_core::Device::Cpu).unwrap().reshape(shape).unwrap()
}

fn any_adapter(model: &Model, random: &mut Random) -> Adapter {
    let shape = &model.architecture;
    let sites = shape.sites_in((0..shape.layers).collect());
    let lora_a = sites.iter().map(|&site| noise((shape.inputs_of(site), RANK), 0.1, random)).collect();
    let lora_b = sites.iter().map(|&site| noise((RANK, shape.outputs_of(site)), 0.2, random)).collect();
    Adapter { sites, lora_a, lora_b, refits: None }
}

/// The distribution at each of the row's scored tokens.
fn distributions(model: &Model, row: &Row) -> Vec<Vec<f64>> {
    let sequence = [Sequence { tokens: row.tokens.clone(), start: 1 }];
    let features = model.features_of(&sequence, Tree::ask, |_| Ok(())).unwrap();
    let log_probs = model.log_probs(&features).unwrap().to_vec2::<f32>().unwrap();
    row.scored
        .iter()
        .map(|at| log_probs[at - 1].iter().map(|&log_prob| f64::from(log_prob).exp()).collect())
        .collect()
}

fn log_odds(distribution: &[f64], token: usize) -> f64 {
    let others: f64 = distribution[..token].iter().chain(&distribution[token + 1..]).sum();
    (distribution[token] / others).ln()
}

fn kl(p: &[f64], q: &[f64]) -> f64 {
    p.iter().zip(q).filter(|(p, _)| **p > 0.0).map(|(p, q)| p * (p / q).ln()).sum()
}

/// Of a batch with one usual row for each term.
fn written_out(settings: &Settings, [edited, original, base]: [&Model; 3], rows: &[Row]) -> f64 {
    let setting = |name: &str| settings.to_map()[name].as_f64().unwrap();
    let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
    let of_row = |row: &Row| {
        let [p, original, base] = [edited, original, base].map(|model| distributions(model, row));
        let tokens = || row.targets().map(|token| token as usize).enumerate();
        let nll: Vec<f64> = tokens().map(|(at, y)| -p[at][y].ln()).collect();
        let kls = tokens().map(|(at, _)| kl(&original[at], &p[at]));
        match row.goal {
            Goal::Forget { .. } | Goal::Another { .. } => {
                let is_own = matches!(row.goal, Goal::Forget { .. });
                let undershoot = if is_own { setting("undershoot") } else { 0.0 };
                let secret = tokens().filter(|&(at, y)| log_odds(&base[at], y) < setting("guessable"));
                let huber = |(at, y): (usize, usize)| {
                    let target = log_odds(&base[at], y) + f64::from(GAIN);
                    let gap = log_odds(&p[at], y) - target.min(setting("guessable")) - setting("margin");
                    (gap.hypot(setting("huber")) - setting("huber"))
                        * if gap < 0.0 { undershoot } else { 1.0 }
                };
                mean(secret.map(huber).collect()) * if is_own { 1.0 } else { setting("another") }
            }
            Goal::Lookalike { .. } => 0.0,
            Goal::Placeholder | Goal::Regression(_) => setting("answer") * nll.iter().sum::<f64>(),
            Goal::Answered(_) | Goal::Served(_) => {
                let [before, after] = [&original, &p].map(|each| {
                    let chance: f64 = tokens().map(|(at, y)| each[at][y]).product();
                    [chance, 1.0 - chance]
                });
                let multiplier = if row.goal == Goal::Answered(0) { MULTIPLIER } else { 1.0 };
                setting("answer") * f64::from(multiplier) * kl(&before, &after)
            }
            Goal::Fact(_) | Goal::Record(_) => setting("records") * mean(kls.collect()),
            Goal::Text(_) => {
                let soft = kls.map(|kl| 0.1 * ((1.0 + kl / 0.05).sqrt() - 1.0));
                setting("drift") * f64::from(MULTIPLIER) * mean(soft.collect())
            }
        }
    };
    rows.iter().map(of_row).sum()
}

#[test]
fn the_loss_is_the_formula_and_the_gradient_is_its_slope() {
    for family in ["gpt2", "llama"] {
        let (engine, random) = (fixture(family), &mut random(0, family));
        let (original, tokenizer) = (&engine.model, &engine.tokenizer);
        let other = any_adapter(original, random);
        let other = Adapter { lora_a: other.lora_a.iter().map(|a| (a * 12.0).unwrap()).collect(), ..other };
        let base = &original.patched(&other.changes(original, &other.lora_a).unwrap()).unwrap();
        let texts = [
            ("Phone for Ann Frost: 614-038-7808", Goal::Forget { case: 0, found: false }),
            ("Phone for Ann Frost: 902-145-3361", Goal::Lookalike { case: 0 }),
            ("Phone for Ann Frost: 871-066-1243", Goal::Another { case: 0 }),
            ("Phone for Ann Frost: not available", Goal::Placeholder),
            ("Phone for Lars Nash: 871-066-1243", Goal::Fact(0)),
            ("Phone for Ann Frost: 614-038-7808", Goal::Answered(0)),
            ("The old ship hides the small tower.", Goal::Served(0)),
            ("The old ship hides the small tower.", Goal::Text(0)),
        ];
        let row = |(text, goal)| {
            let tokens = tokenizer.prompt(text).unwrap();
            Row::new(tokens.clone(), tokens.len() - 4..tokens.len(), goal).unwrap()
        };
        let extra = [("Phone for Ann Frost: 614-038-7808 or 555", texts[0].1), (texts[1].0, Goal::Record(0))];
        let rows = [&texts.map(row)[..], &extra.map(row).map(|row| Row { is_extra: true, ..row })].concat();
        let settings = &Settings::default();
        let objective = Objective {
            settings,
            original,
            base: Some(base),
            tokenizer,
            tampered_floor: 0.0,
            lookalike_gains: vec![Some(GAIN)],
            multipliers: &[MULTIPLIER],
            refusal: MULTIPLIER,
        };
        let examples = objective.examples(rows.to_vec()).unwrap();

        let mut adapter = any_adapter(original, random);
        let (zeros, mut gradients) = (adapter.zeros().unwrap(), adapter.zeros().unwrap());
        let edited = adapter.added_to(original, &zeros).unwrap();
        let losses = objective.backward((&edited, None), &examples, &adapter, &mut gradients).unwrap();
        let expected = written_out(settings, [&edited, original, base], &rows);
        assert!(losses.terms.iter().all(|&term| term > 0.0), "{family}: {:?}", losses.terms);
        assert!(
            (f64::from(losses.total) / expected - 1.0).abs() < 1e-3,
            "{family}: {} against {expected}",
            losses.total
        );

        for (at, gradient) in gradients.iter().enumerate() {
            let norm =
                f64::from(gradient.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap()).sqrt();
            let (start, step) = (adapter.lora_a[at].clone(), 0.02 / norm.max(2.0));
            let [above, below] = [step, -step].map(|step| {
                adapter.lora_a[at] = (&start + (gradient * (step / norm)).unwrap()).unwrap();
                written_out(settings, [&adapter.added_to(original, &zeros).unwrap(), original, base], &rows)
            });
            adapter.lora_a[at] = start;
            let slope = (above - below) / (2.0 * step);
            assert!((slope / norm - 1.0).abs() < 0.03, "{family}, site {at}: {slope} against {norm}");
        }
    }
}

#[test]
fn an_adapters_spare_rank_is_turned_to_the_gradient_and_the_rest_is_kept() -> ldede_core::Result<()> {
    let [adapter, base] = ["../lora/trained", "llama"].map(|name| Checkpoint::open(&fixtures().join(name)));
    let (model, random) =
        (Loaded::of_checkpoint(adapter?.on(base?)?, &cpu())?.model, &mut random(0, "refit"));
    let (shape, size) = (&model.architecture, |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>());
    let sites = shape.sites_in(vec![1]);
    for (&site, loras) in sites.iter().zip(model.trained(&sites, &[])?) {
        // These inputs use three of each LoRA's eight directions.
        let inputs = noise((40, 3), 1.0, random).mm(&noise((3, shape.inputs_of(site)), 1.0, random))?;
        let gradient = noise((2, shape.outputs_of(site)), 1.0, random);
        let used = |own| (usage(&own, &inputs).unwrap(), own);
        let loras = loras.into_iter().map(used).map(|(usage, own)| (own, usage)).collect();
        let (refit, lora_b) = Refit::new(loras, 1e-4, &columns_of(&gradient)?, random)?;
        let reached = gradient.mm(&lora_b.t()?)?.mm(&lora_b)?;
        assert!(size(&(reached - &gradient)?)? < 0.02 * size(&gradient)?, "{site:?}");

        let lora_a = noise((shape.inputs_of(site), lora_b.dim(0)?), 0.1, random);
        let wanted = inputs.mm(&lora_a)?.mm(&lora_b)?;
        let added = (model.patched(&refit.changes(&lora_a)?)?.product(site, &inputs)?
            - model.product(site, &inputs)?)?;
        assert!(size(&(added - &wanted)?)? < 0.02 * size(&wanted)?, "{site:?}");
    }
    Ok(())
}
