//! Estimates the compute and memory that `suppress` needs.

use ldede_core::Threat;
use ldede_eval::measure::weights::{Base, RELEARNING_BATCH};

use super::adversary::{PERIOD, RELEARNING_STEPS};
use super::dataset::CUT_TOKENS;
use super::kfac;
use super::settings::RETAIN_TOKENS;
use crate::cost::{Cost, Sizes};
use crate::{Answer, PlanOptions};

/// The cost of the first round of training and one later round.
pub fn cost(sizes: &Sizes, options: &PlanOptions) -> Cost {
    let (&Sizes { shape, cards, context, secret, .. }, settings) = (sizes, &options.settings);
    let sites = shape.sites_in(options.chosen_layers().unwrap_or((0..shape.layers).collect()));
    let sum = |size: &dyn Fn(usize, usize) -> usize| {
        sites.iter().map(|&site| size(shape.inputs_of(site), shape.outputs_of(site)) as f64).sum::<f64>()
    };
    let blocks =
        |power: u32| sum(&|inputs, _| kfac::blocks(inputs).map(|block| block.len().pow(power)).sum());
    let record = context.min(CUT_TOKENS as f64) + secret;
    let forget_set = (cards as f64 * record) as usize;
    let steps = settings.first_steps(forget_set) as f64 * 4.0 / 3.0;
    let extra = settings.extra_tokens(forget_set) as f64;

    let forget = settings.forget_tokens as f64;
    let withholds = options.answer.map_or(sizes.converses, |answer| answer == Answer::Withheld);
    let (lookalikes, placeholders) = (forget * secret / record, if withholds { forget } else { 0.0 });
    // To withhold, a wording is also asked about more kept people, whose rows end where the reply begins.
    let retained = (forget + placeholders) * (1.0 - sizes.unnamed)
        + settings.record_tokens as f64 * (1.0 + extra / forget)
        + settings.text_tokens as f64;
    let swapped = if matches!(options.base, Base::Model(_)) { forget + extra.min(forget) } else { 0.0 };
    let relearnt = match options.threat {
        Threat::Weights => forget / 2.0 + record * (RELEARNING_BATCH * RELEARNING_STEPS / PERIOD) as f64,
        _ => 0.0,
    };
    // A frozen model reads a row once, and the edited one takes it forward and back.
    let frozen = forget + extra + lookalikes + retained;
    let step = frozen + 2.0 * (frozen + placeholders + swapped + relearnt);
    let fisher = settings.fisher_tokens as f64;
    let sampled = RETAIN_TOKENS as f64 * if options.corpus.is_empty() { 2.0 } else { 1.0 };
    let rank = (settings.total_rank / sites.len()) as f64;
    Cost {
        layer_rows: steps * step + 2.0 * fisher + sampled,
        head_rows: steps * (2.0 * retained + 5.0 * lookalikes + extra) + 2.0 * fisher + sampled,
        operations: blocks(2) * (fisher + 2.0 * steps * rank)
            + steps * step * 3.0 * rank * sum(&|inputs, outputs| inputs + outputs),
        host_operations: 5.0 * blocks(3),
        bytes: 4.0 * blocks(2) + 32.0 * rank * sum(&|inputs, outputs| inputs + outputs),
        host_bytes: 16.0
            * kfac::blocks(shape.inputs_of(shape.last_site(0)))
                .map(|block| block.len().pow(2))
                .max()
                .unwrap_or(0) as f64,
        edited: sum(&|inputs, outputs| inputs * outputs)
            / (shape.inputs_of(shape.last_site(0)) * shape.hidden_size) as f64,
    }
}
