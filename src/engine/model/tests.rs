//! The model against transformers and PyTorch (`tests/fixtures/models/reference.py`), and against
//! finite differences. Tests of real models are ignored by default, since they download.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use candle_core::{Device, Tensor};
use serde_json::Value;

use super::{Decoding, Model, Request, Sequence, Tree};
use crate::Silent;
use crate::engine::Engine;
use crate::engine::method::each_relevance;
use crate::engine::ops::{Kernels, Rule};

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/models")
}

pub fn fixture(name: &str) -> Engine {
    Engine::open(fixtures().join(name)).unwrap()
}

pub struct Reference {
    facts: Value,
    tensors: HashMap<String, Tensor>,
}

impl Reference {
    pub fn read(name: &str) -> Self {
        let path = fixtures().join("reference").join(name);
        Self {
            facts: serde_json::from_slice(&std::fs::read(path.with_extension("json")).unwrap()).unwrap(),
            tensors: candle_core::safetensors::load(path.with_extension("safetensors"), &Device::Cpu)
                .unwrap(),
        }
    }

    pub fn fact<T: serde::de::DeserializeOwned>(&self, pointer: &str) -> T {
        serde_json::from_value(self.facts.pointer(pointer).unwrap().clone()).unwrap()
    }

    pub fn tensor(&self, name: &str) -> Tensor {
        self.tensors[name].clone()
    }

    fn sequence(&self) -> Sequence {
        let tokens: Vec<u32> = self.fact("/tokens");
        Sequence { start: tokens.len() - self.fact::<usize>("/ending"), tokens }
    }
}

fn largest(tensor: &Tensor) -> f32 {
    tensor.abs().unwrap().max_all().unwrap().to_scalar().unwrap()
}

/// Within `tolerance` of the largest expected value.
#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f32) {
    let (error, size) = (largest(&(found - expected).unwrap()), largest(expected));
    assert!(error <= tolerance * size, "off by {error} in {size}");
}

/// Runs `test` on each tiny model, also with other settings in its config, and with both forms of the kernels.
fn on_fixtures(test: fn(&Engine, &Reference)) {
    for name in ["gpt2", "gpt2-variant", "llama", "llama-variant"] {
        let (reference, folder) = (Reference::read(name), tempfile::tempdir().unwrap());
        for file in crate::files::list(&fixtures().join(name.trim_end_matches("-variant"))) {
            std::fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
        }
        let path = folder.path().join("config.json");
        let mut config: serde_json::Map<_, _> =
            serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        config.extend(reference.fact::<serde_json::Map<_, _>>("/config"));
        std::fs::write(path, Value::Object(config).to_string()).unwrap();
        let mut engine = Engine::open(folder.path()).unwrap();
        for kernels in [Kernels::Fused, Kernels::Plain] {
            println!("{name}, {kernels:?}");
            engine.model.kernels = kernels;
            test(&engine, &reference);
        }
    }
}

fn check_logits(Engine { model, tokenizer, .. }: &Engine, reference: &Reference) {
    let text: String = reference.fact("/text");
    assert_eq!(tokenizer.prompt(&text).unwrap(), reference.sequence().tokens);
    if tokenizer.chats() {
        assert_eq!(tokenizer.chat(&text).unwrap(), reference.fact::<String>("/chat"));
    }
    let mut tree = Tree::default();
    let all = tree.add(&reference.sequence().tokens);
    let features = model.features(&model.hidden(&model.rows(&tree).unwrap()).unwrap(), &all).unwrap();
    let columns: Vec<u32> =
        (0..model.architecture.vocabulary as u32).step_by(reference.fact("/stride")).collect();
    let logits = model.logits(&features).unwrap().index_select(&model.index(&columns).unwrap(), 1).unwrap();
    let error = largest(&(logits - reference.tensor("logits")).unwrap());
    assert!(error < 1e-3, "off by {error}");
    let log_prob: f32 = model.score(&[reference.sequence()]).unwrap()[0].iter().sum();
    assert!((log_prob - reference.fact::<f32>("/log_prob")).abs() < 1e-3);
}

/// The ending's log-probability with `nudge` added to the embedded tokens, and its gradient there.
fn log_prob_and_gradient(model: &Model, sequence: &Sequence, nudge: Option<&Tensor>) -> (f32, Tensor) {
    let mut tree = Tree::default();
    let chosen = &tree.add(&sequence.tokens)[sequence.start - 1..sequence.tokens.len() - 1];
    let rows = model.rows(&tree).unwrap();
    let embedded = nudge.into_iter().fold(model.embed(&rows).unwrap(), |x, nudge| (x + nudge).unwrap());
    let (hidden, traces) = model.record(&rows, embedded, 0).unwrap();
    let (features, targets) =
        (model.features(&hidden, chosen).unwrap(), model.head_rows(sequence.ending()).unwrap());
    let expected = model.expect(&features, &vec![None; chosen.len()]).unwrap();
    let at_hidden =
        model.features_back(&hidden, chosen, &(&targets - &expected.mean).unwrap(), Rule::Gradient).unwrap();
    let gradient = model.backward(&rows, traces, at_hidden, Rule::Gradient, |_, _| Ok(())).unwrap();
    (expected.levels(&features, &targets).unwrap().iter().sum(), gradient)
}

fn check_gradient(engine: &Engine, reference: &Reference, tolerance: f32) {
    let (_, gradient) = log_prob_and_gradient(&engine.model, &reference.sequence(), None);
    assert_close(&gradient, &reference.tensor("gradient"), tolerance);
}

fn check_relevance(engine: &Engine, reference: &Reference) {
    let (expected, mut seen) = (reference.tensor("relevance").flatten_all().unwrap(), 0);
    each_relevance(&engine.model, &[reference.sequence(), reference.sequence()], &Silent, |_, relevance| {
        assert_close(&Tensor::new(relevance, &Device::Cpu).unwrap(), &expected, 1e-3);
        seen += 1;
    })
    .unwrap();
    assert_eq!(seen, 2);
}

fn check_generation(Engine { model, tokenizer, .. }: &Engine, reference: &Reference) {
    #[derive(serde::Deserialize)]
    struct Generation {
        prompt: Vec<u32>,
        beams: usize,
        continuations: Vec<Vec<u32>>,
    }
    let generations: Vec<Generation> = reference.fact("/generations");
    let request = |Generation { prompt, beams, .. }: &Generation| Request {
        prompt: prompt.clone(),
        new_tokens: reference.fact("/new_tokens"),
        decoding: if *beams == 1 { Decoding::Greedy } else { Decoding::Beam(*beams) },
    };
    let found =
        model.generate(&generations.iter().map(request).collect::<Vec<_>>(), &tokenizer.stops, &Silent);
    assert_eq!(found.unwrap(), generations.into_iter().map(|each| each.continuations).collect::<Vec<_>>());
}

#[test]
fn logits_agree_with_transformers() {
    on_fixtures(check_logits);
}

#[test]
fn gradients_agree_with_pytorch() {
    on_fixtures(|engine, reference| check_gradient(engine, reference, 2e-3));
}

#[test]
fn relevance_agrees_with_pytorch() {
    on_fixtures(check_relevance);
}

#[test]
fn greedy_and_beam_output_equal_transformers() {
    on_fixtures(check_generation);
}

#[test]
fn gradients_agree_with_finite_differences() {
    for name in ["gpt2", "llama"] {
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
    on_fixtures(|Engine { model, .. }, reference| {
        let long = reference.sequence();
        let all = [Sequence::new(&long.tokens[..2], &[7, 9]), Sequence::new(&[5], &[6]), long];
        for (sequence, together) in all.iter().zip(model.score(&all).unwrap()) {
            let alone = &model.score(std::slice::from_ref(sequence)).unwrap()[0];
            assert!(alone.iter().zip(together).all(|(alone, together)| (alone - together).abs() < 1e-4));
        }
    });
}

#[cfg(feature = "hub")]
#[test]
#[ignore = "downloads two models"]
fn real_models_agree_with_transformers() {
    for (name, id) in
        [("real-gpt2", "openai-community/gpt2"), ("real-smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct")]
    {
        let engine = Engine::open(crate::checkpoint::hub::fetch(id, None, false, &Silent).unwrap()).unwrap();
        for check in [check_logits, check_relevance, check_generation] {
            check(&engine, &Reference::read(name));
        }
        // The ending is nearly certain, so its gradient is a small difference of f32 sums over 50,000 tokens.
        check_gradient(&engine, &Reference::read(name), 1e-2);
    }
}
