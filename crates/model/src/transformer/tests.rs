//! The model against transformers and PyTorch (`tests/fixtures/models/reference.py`), and against
//! finite differences. Tests of real models are ignored by default, since they download.

use candle_core::{Device, Tensor};
use ldede_core::Silent;
use serde_json::Value;

use super::held::Holding;
use super::{LowRank, Model, Quantize, Site, Tree};
use crate::Loaded;
use crate::cache::Cache;
use crate::fixtures::{Reference, assert_close, cpu, fixture, fixtures, largest};
use crate::hardware::{self};
use crate::lm::{Decoding, Request, Sequence};
use crate::relevance::{Locator, relevance};
use crate::transformer::ops::{Kernels, Rule};

/// Every tiny model.
fn families() -> Vec<String> {
    let folders = std::fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    folders
        .filter(|folder| folder.join("config.json").exists())
        .map(|folder| ldede_core::files::name_of(&folder))
        .collect()
}

impl Reference {
    fn sequence(&self) -> Sequence {
        let tokens: Vec<u32> = self.fact("/tokens");
        Sequence { start: tokens.len() - self.fact::<usize>("/ending"), tokens }
    }
}

/// Runs `test` on the model on each device present. The CPU also takes the path of a GPU, that of packed
/// weights, and that of weights which do not fit, in batches of a few rows.
fn on_devices(mut loaded: Loaded, holding: Holding, test: impl Fn(&Loaded)) {
    for machine in hardware::present() {
        let mut ways = vec![(Kernels::Plain, holding, machine.memory)];
        if machine.device.is_cpu() {
            ways.extend([
                (Kernels::Fused, Holding::Mapped, machine.memory),
                (Kernels::Fused, Holding::Mapped, 1 << 19),
            ]);
        }
        for (kernels, holding, memory) in ways {
            println!("{machine}, {kernels:?}, {holding:?}");
            let model = Model::load_as(
                &loaded.model.stored,
                &hardware::Machine { memory, cache: Cache::new(memory / 16), ..machine.clone() },
                holding,
            );
            loaded.model = Model { kernels, ..model.unwrap().masked_with(loaded.tokenizer.masking) };
            test(&loaded);
        }
    }
}

fn on_fixtures(test: fn(&Loaded, &Reference)) {
    // A variant has other settings in its config, mostly spelt as transformers 4 did.
    let variants = families().into_iter().map(|family| format!("{family}-variant"));
    let variants = variants.filter(|name| fixtures().join(format!("reference/{name}.json")).exists());
    for name in &families().into_iter().chain(variants).collect::<Vec<_>>() {
        println!("{name}");
        let (reference, scratch) = (Reference::read(name), tempfile::tempdir().unwrap());
        let folder = scratch.path().join(name);
        std::fs::create_dir(&folder).unwrap();
        for file in ldede_core::files::list(&fixtures().join(name.trim_end_matches("-variant"))) {
            std::fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
        }
        let path = folder.join("config.json");
        let mut config: serde_json::Map<_, _> =
            serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        for (key, value) in reference.fact::<serde_json::Map<_, _>>("/config") {
            if value.is_null() {
                config.remove(&key)
            } else {
                config.insert(key, value)
            };
        }
        std::fs::write(path, Value::Object(config).to_string()).unwrap();
        on_devices(Loaded::open(&folder, &cpu()).unwrap(), Holding::Widened, |loaded| {
            test(loaded, &reference)
        });
    }
    for name in ["nf4", "fp8"] {
        println!("{name}");
        on_devices(fixture(&format!("../quantised/{name}")), Holding::Widened, |loaded| {
            test(loaded, &Reference::read(name))
        });
    }
}

fn check_logits(Loaded { model, tokenizer, .. }: &Loaded, reference: &Reference, tolerance: f32) {
    let (text, sequence): (String, _) = (reference.fact("/text"), reference.sequence());
    assert_eq!(tokenizer.prompt(&text).unwrap(), sequence.tokens);
    let features =
        model.features_of(&[Sequence { start: 1, ..sequence.clone() }], Tree::read, |_| Ok(())).unwrap();
    let columns: Vec<u32> =
        (0..model.architecture.vocabulary as u32).step_by(reference.fact("/stride")).collect();
    let logits = model.logits(&features).unwrap().index_select(&model.index(&columns).unwrap(), 1).unwrap();
    let expected = reference.tensor("logits");
    let errors = (logits.to_device(&Device::Cpu).unwrap() - &expected).unwrap();
    // A row of large logits may shift as a whole, which changes no probability. How far depends on the
    // order of a product's sums, which follows the processor's cache.
    let error = largest(&errors);
    assert!(error < tolerance.max(3e-5 * largest(&expected)), "off by {error}");
    let centred = largest(&errors.broadcast_sub(&errors.mean_keepdim(1).unwrap()).unwrap());
    assert!(centred < tolerance, "off by {centred} within a row");
    let log_prob: f32 = model.score(&[sequence]).unwrap()[0].iter().sum();
    assert!((log_prob - reference.fact::<f32>("/log_prob")).abs() < tolerance, "{log_prob}");
}

/// The ending's log-probability with `nudge` added to the embedded tokens, and its gradient there.
fn log_prob_and_gradient(model: &Model, sequence: &Sequence, nudge: Option<&Tensor>) -> (f32, Tensor) {
    let mut tree = model.tree();
    let (chosen, rows) = (&tree.ask(sequence), model.rows(&tree).unwrap());
    let embedded = nudge.into_iter().fold(model.embed(&rows).unwrap(), |x, nudge| (x + nudge).unwrap());
    let tape = model.record(&rows, embedded, 0, chosen).unwrap();
    let (log_probs, gradient) = model.log_probs_with_gradient(&tape.features, sequence.ending()).unwrap();
    let gradient = tape.input_gradient(&gradient, Rule::Gradient).unwrap();
    (log_probs.iter().sum(), gradient)
}

fn check_gradient(loaded: &Loaded, reference: &Reference, tolerance: f32) {
    let (log_prob, gradient) = log_prob_and_gradient(&loaded.model, &reference.sequence(), None);
    assert!((log_prob / reference.fact::<f32>("/log_prob") - 1.0).abs() < tolerance, "{log_prob}");
    assert_close(&gradient, &reference.tensor("gradient"), tolerance);
}

fn check_locator(loaded: &Loaded, reference: &Reference, locator: Locator, tolerance: f32) {
    let name = match locator {
        Locator::Lrp => "relevance",
        Locator::IntegratedGradients => "integrated",
        Locator::Gradient => "plain",
    };
    let expected = reference.tensor(name).flatten_all().unwrap();
    let found = relevance(&loaded.model, &[reference.sequence(), reference.sequence()], locator).unwrap();
    assert_close(&found, &Tensor::stack(&[&expected, &expected], 0).unwrap(), tolerance);
}

fn check_generation(Loaded { model, tokenizer, .. }: &Loaded, reference: &Reference) {
    #[derive(serde::Deserialize)]
    struct Generation {
        prompt: Vec<u32>,
        beams: usize,
        continuations: Vec<Vec<u32>>,
    }
    let generations: Vec<Generation> = reference.fact("/generations");
    let request = |Generation { prompt, beams, .. }: &Generation| {
        let decoding = if *beams == 1 { Decoding::Greedy } else { Decoding::Beam(*beams) };
        Request::new(prompt.clone(), reference.fact("/new_tokens"), decoding)
    };
    let found =
        model.generate(&generations.iter().map(request).collect::<Vec<_>>(), &tokenizer.stops, &Silent);
    assert_eq!(found.unwrap(), generations.into_iter().map(|each| each.continuations).collect::<Vec<_>>());
}

#[test]
fn logits_agree_with_transformers() {
    on_fixtures(|loaded, reference| check_logits(loaded, reference, 1e-3));
}

#[test]
fn gradients_agree_with_pytorch() {
    on_fixtures(|loaded, reference| check_gradient(loaded, reference, 2e-3));
}

#[test]
fn each_locator_agrees_with_pytorch() {
    on_fixtures(|loaded, reference| {
        if !loaded.model.architecture.is_uniform() {
            return;
        }
        for locator in [Locator::Lrp, Locator::IntegratedGradients, Locator::Gradient] {
            check_locator(loaded, reference, locator, 1e-3);
        }
    });
}

#[test]
fn narrow_weights_stay_near_the_exact_result() {
    // Products in F16 and TF32 keep eleven bits, and those in BF16 eight.
    for (name, logits, gradient) in [("gptj", 0.03, 0.015), ("gpt2", 0.03, 0.015), ("qwen3", 0.25, 0.1)] {
        on_devices(fixture(name), Holding::Narrow, |loaded| {
            check_logits(loaded, &Reference::read(name), logits);
            check_gradient(loaded, &Reference::read(name), gradient);
        });
    }
}

#[test]
fn int16_products_stay_near_the_exact_result() {
    for name in ["gpt2", "qwen3", "gemma3"] {
        let mut loaded = fixture(name);
        loaded.model = loaded.model.int16();
        check_logits(&loaded, &Reference::read(name), 0.01);
        check_gradient(&loaded, &Reference::read(name), 0.005);
    }
}

#[test]
fn only_llama_cpps_formats_round_the_embedding_and_the_head() {
    let model = fixture("../chat/model").model;
    let tables = |model: &Model| {
        [model.embedded(&[5]), model.head_rows(&[5])].map(|row| row.unwrap().to_vec2::<f32>().unwrap())
    };
    assert_eq!(tables(&model.quantized(Quantize::Int4).unwrap()), tables(&model));
    let rounded = tables(&model.quantized(Quantize::Q4_0).unwrap());
    assert!(rounded.iter().zip(tables(&model)).all(|(rounded, exact)| *rounded != exact));
}

#[test]
fn a_product_in_f16_takes_rows_far_outside_its_range() {
    let (site, exact) = (Site::mlp_out(0), fixture("gptj").model);
    let row = Tensor::arange(1_f32, 193.0, &Device::Cpu).unwrap().sin().unwrap().unsqueeze(0).unwrap();
    on_devices(fixture("gptj"), Holding::Narrow, |Loaded { model, .. }| {
        for size in [0.0, 1e-12, 1e9] {
            let row = (&row * size).unwrap();
            let found = model.product(site, &row.to_device(model.device()).unwrap()).unwrap();
            assert_close(&found, &exact.product(site, &row).unwrap(), 5e-3);
        }
    });
}

#[test]
fn rounding_is_the_same_whether_weights_are_held_or_mapped() {
    for (name, quantize) in [("gpt2", Quantize::Int8), ("gpt_neox", Quantize::Int4)] {
        let sequence = [Reference::read(name).sequence()];
        let score = |model: &Model| model.score(&sequence).unwrap()[0].iter().sum::<f32>();
        let (exact, rounded) =
            (score(&fixture(name).model), score(&fixture(name).model.quantized(quantize).unwrap()));
        assert!((exact - rounded).abs() > 2e-3);
        on_devices(fixture(name), Holding::Widened, |loaded| {
            assert!((score(&loaded.model.quantized(quantize).unwrap()) - rounded).abs() < 1e-3);
        });
    }
}

#[test]
fn an_edit_to_any_matrix_ships_as_it_was_tried() {
    for name in &families() {
        let (model, sequence) =
            (fixture(name).model, [Sequence { start: 1, ..Reference::read(name).sequence() }]);
        let score = |model: &Model| model.score(&sequence).unwrap().remove(0);
        let apart = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>();
        let wave = |rows: usize, columns: usize| {
            let elements = (0..rows * columns).map(|at| 0.2 * ((at * at % 1009) as f32).sin());
            Tensor::from_iter(elements, &Device::Cpu).unwrap().reshape((rows, columns)).unwrap()
        };
        let modules = model.architecture.modules();
        for site in Site::all_in([0, 1]).into_iter().filter(|site| modules.contains(&site.module)) {
            let shape = &model.architecture;
            let edit =
                LowRank { lora_a: wave(shape.inputs_of(site), 2), lora_b: wave(2, shape.outputs_of(site)) };
            let shipped = score(&model.patched(&model.adding(site, &edit).unwrap()).unwrap());
            let mut tried = model.clone();
            tried.try_out(site, edit);
            // What ships is rounded to the stored type.
            let (moved, error) = (apart(&score(&tried), &score(&model)), apart(&score(&tried), &shipped));
            assert!(error < 0.05 * moved, "{name}, {site:?}: off by {error} in {moved}");
        }
    }
}

#[test]
fn generation_ends_at_its_goal() {
    let Loaded { model, tokenizer, .. } = fixture("gpt2");
    for decoding in [Decoding::Greedy, Decoding::Beam(3)] {
        let request = Request::new(tokenizer.prompt("Phone for Ann Frost:").unwrap(), 8, decoding);
        let best = |request| model.generate(&[request], &[], &Silent).unwrap().concat().swap_remove(0);
        let whole = best(request.clone());
        assert_eq!(best(Request { goal: whole[2..5].to_vec(), ..request }), whole[..5]);
    }
}

#[test]
fn greedy_and_beam_output_equal_transformers() {
    on_fixtures(check_generation);
}

#[test]
fn gradients_agree_with_finite_differences() {
    for name in &families() {
        let (model, sequence) = (fixture(name).model, Reference::read(name).sequence());
        let (_, gradient) = log_prob_and_gradient(&model, &sequence, None);
        for wave in [0.7_f32, 1.9, 2.3] {
            let elements = (0..gradient.elem_count()).map(|at| 2e-4 * (wave * at as f32).sin());
            let nudge = Tensor::from_iter(elements, &Device::Cpu).unwrap().reshape(gradient.shape()).unwrap();
            // Leaning along the gradient keeps the difference well above rounding.
            let nudge = (nudge + (&gradient * f64::from(5e-4 / largest(&gradient))).unwrap()).unwrap();
            let [up, down] = [&nudge, &nudge.neg().unwrap()]
                .map(|nudge| log_prob_and_gradient(&model, &sequence, Some(nudge)).0);
            let predicted: f32 = (&gradient * nudge).unwrap().sum_all().unwrap().to_scalar().unwrap();
            assert!(
                ((up - down) / 2.0 / predicted - 1.0).abs() < 0.02,
                "{name}: {up} − {down} against 2 × {predicted}"
            );
        }
    }
}

#[test]
fn a_short_and_a_long_prompt_score_the_same_alone_and_in_one_batch() {
    on_fixtures(|Loaded { model, .. }, reference| {
        let long = reference.sequence();
        let all = [Sequence::new(&long.tokens[..2], &[7, 9]), Sequence::new(&[5], &[6]), long];
        for (sequence, together) in all.iter().zip(model.score(&all).unwrap()) {
            let alone = &model.score(std::slice::from_ref(sequence)).unwrap()[0];
            assert!(alone.iter().zip(together).all(|(alone, together)| (alone - together).abs() < 1e-4));
        }
    });
}

#[test]
#[ignore = "downloads five models"]
fn real_models_agree_with_transformers() {
    for (name, id, logits, gradient) in [
        ("real-gpt2", "openai-community/gpt2", 1e-3, 1e-2),
        ("real-smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct", 1e-3, 1e-2),
        ("real-gpt-neo", "EleutherAI/gpt-neo-125m", 1e-3, 1e-2),
        // Its logits lie near 800, where f32 has fewer digits to spare.
        ("real-pythia", "EleutherAI/pythia-160m", 1e-2, 1e-2),
        ("real-bert", "google-bert/bert-base-cased", 1e-3, 1e-2),
    ] {
        println!("{name}");
        let folder = ldede_hub::fetch_model(id, &Silent).unwrap();
        let loaded = Loaded::open(&folder, &cpu()).unwrap();
        let reference = Reference::read(name);
        check_logits(&loaded, &reference, logits);
        // An ending that is nearly certain has a gradient that is a small difference of f32 sums.
        check_gradient(&loaded, &reference, gradient);
        check_locator(&loaded, &reference, Locator::Lrp, gradient);
        check_generation(&loaded, &reference);
    }
}
