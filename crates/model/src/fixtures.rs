//! The tiny models of `tests/fixtures/models`, and what transformers computes for them. The tests of `ldede-unlearn`
//! include this file too.

use std::collections::HashMap;
use std::path::PathBuf;

use candle_core::{Device, Tensor};
use ldede_model::Loaded;
use ldede_model::hardware::{Device as Choice, Hardware, Machine};
use serde_json::Value;

/// Searches up from the working directory, since `benches/large/bundle.sh` runs the tests on another machine.
pub fn fixtures() -> PathBuf {
    let here = std::env::current_dir().unwrap();
    here.ancestors().map(|folder| folder.join("tests/fixtures/models")).find(|path| path.is_dir()).unwrap()
}

pub fn cpu() -> Machine {
    Hardware::on(Choice::Cpu, None).find().unwrap()
}

pub fn fixture(name: &str) -> Loaded {
    Loaded::open(&fixtures().join(name), &cpu()).unwrap()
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
}

pub fn largest(tensor: &Tensor) -> f32 {
    tensor.abs().unwrap().max_all().unwrap().to_scalar().unwrap()
}

/// Asserts that the largest error is at most `tolerance` times the largest expected magnitude.
#[track_caller]
pub fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f32) {
    let (error, size) =
        (largest(&(found.to_device(expected.device()).unwrap() - expected).unwrap()), largest(expected));
    assert!(error <= tolerance * size, "off by {error} in {size}");
}
