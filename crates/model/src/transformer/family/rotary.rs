//! Rotary positions, from `rope_parameters` (transformers 5) or from the settings that it replaced.

use std::f64::consts::TAU;

use ldede_core::{Error, Result};

use crate::config::{Config, unsupported};
use crate::transformer::architecture::Rotary;

const LARGEST_HEAD: usize = 4096;

pub fn section(config: &Config) -> Config {
    let filled = config.get("rope_scaling").is_some_and(|scaling| *scaling != serde_json::json!({}));
    config
        .section("rope_scaling")
        .filter(|_| filled)
        .or(config.section("rope_parameters"))
        .unwrap_or_default()
}

/// Looks for a number in `rope_scaling`, then `rope_parameters`, then at the top level.
fn anywhere(config: &Config, name: &str) -> Result<Option<f64>> {
    let parameters = config.section("rope_parameters").unwrap_or_default();
    Ok(section(config).number(name)?.or(parameters.number(name)?).or(config.number(name)?))
}

/// The fraction of each head's dimensions that RoPE rotates, if the config gives it.
pub fn share(config: &Config) -> Result<Option<f64>> {
    anywhere(config, "partial_rotary_factor")
}

/// RoPE settings for heads of `size` dimensions, of which the first `turning` are rotated.
pub fn read(config: &Config, turning: usize, size: usize, max_positions: usize) -> Result<Rotary> {
    if turning == 0 || !turning.is_multiple_of(2) || turning > size.min(LARGEST_HEAD) {
        return Err(Error::input(format!(
            "rotary positions turn an even number of a head's {size} elements, up to {LARGEST_HEAD}, and not {turning}"
        )));
    }
    let rope = section(config);
    let theta = anywhere(config, "rope_theta")?.or(config.number("rotary_emb_base")?).unwrap_or(10_000.0);
    let trained = anywhere(config, "original_max_position_embeddings")?.unwrap_or(max_positions as f64);
    let plain: Vec<f64> =
        (0..turning / 2).map(|pair| theta.powf(-2.0 * pair as f64 / turning as f64)).collect();
    // Each scaling divides some frequencies by `factor`, and interpolates at the boundary by `share`.
    let slowed = |factor: f64, share: &dyn Fn(usize) -> f64| {
        let wave = |(pair, frequency): (usize, &f64)| {
            let share = share(pair).clamp(0.0, 1.0);
            (frequency * (1.0 - share + share / factor)) as f32
        };
        Rotary {
            frequencies: plain.iter().enumerate().map(wave).collect(),
            gain: 1.0,
            reach: usize::MAX,
            query_growth: None,
        }
    };
    match rope.word("rope_type")?.or(rope.word("type")?).unwrap_or("default") {
        // Phi-3 configs have used all three names for LongRoPE.
        "longrope" | "su" | "yarn" if rope.get("short_factor").is_some() => {
            let factors: Vec<f64> = rope.parsed("short_factor", "a list of numbers")?.unwrap_or_default();
            if factors.len() != plain.len() || factors.iter().any(|&factor| factor <= 0.0) {
                return Err(Error::input(format!(
                    "`short_factor` must list {} positive numbers",
                    plain.len()
                )));
            }
            let trained = config.number("original_max_position_embeddings")?.unwrap_or(trained).max(2.0);
            let factor = rope.number("factor")?.unwrap_or(max_positions as f64 / trained).max(1.0);
            Ok(Rotary {
                frequencies: plain
                    .iter()
                    .zip(factors)
                    .map(|(frequency, factor)| (frequency / factor) as f32)
                    .collect(),
                gain: rope.number("attention_factor")?.unwrap_or((1.0 + factor.ln() / trained.ln()).sqrt()),
                reach: trained as usize,
                query_growth: None,
            })
        }
        // Dynamic scaling begins beyond the window, where no sequence of ours goes.
        "default" | "dynamic" => Ok(slowed(1.0, &|_| 0.0)),
        "linear" => Ok(slowed(rope.required_number("factor")?, &|_| 1.0)),
        // The pairs beyond the share stay as they are.
        "proportional" => {
            let turned = (rope.number("partial_rotary_factor")?.unwrap_or(1.0) * plain.len() as f64) as usize;
            let mut rotary = slowed(rope.number("factor")?.unwrap_or(1.0), &|_| 1.0);
            rotary.frequencies.iter_mut().skip(turned).for_each(|frequency| *frequency = 0.0);
            Ok(rotary)
        }
        "llama3" => {
            let (low, high) =
                (rope.required_number("low_freq_factor")?, rope.required_number("high_freq_factor")?);
            Ok(slowed(rope.required_number("factor")?, &|pair| {
                (high - trained * plain[pair] / TAU) / (high - low)
            }))
        }
        "yarn" => {
            let factor = rope.number("factor")?.unwrap_or(max_positions as f64 / trained);
            let pair_with = |turns: f64| turning as f64 * (trained / (turns * TAU)).ln() / (2.0 * theta.ln());
            let mut low = pair_with(rope.number("beta_fast")?.unwrap_or(32.0));
            let mut high = pair_with(rope.number("beta_slow")?.unwrap_or(1.0));
            if rope.flag("truncate", true)? {
                (low, high) = (low.floor(), high.ceil());
            }
            let (low, high) = (low.max(0.0), high.min(turning as f64 - 1.0));
            let ramp = if high == low { 0.001 } else { high - low };
            let growth = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
            let weight =
                |name| rope.get(name).and_then(serde_json::Value::as_f64).filter(|&weight| weight != 0.0);
            let usual = weight("mscale")
                .zip(weight("mscale_all_dim"))
                .map_or(growth(1.0), |(own, all)| growth(own) / growth(all));
            let gain = rope.number("attention_factor")?.unwrap_or(usual);
            Ok(Rotary { gain, ..slowed(factor, &|pair| (pair as f64 - low) / ramp) })
        }
        other => Err(unsupported(&format!("rope_type: {other}"))),
    }
}
