//! The audit against real plans and scans, on the `gpt2` fixture and the inputs in `tests/fixtures/record`.

mod histories;
mod lapses;
mod sequences;

use std::fs;

use crate::bytes::scene::Scene;
use crate::run::source;

const WEIGHTS: &str = "m/model.safetensors";

/// A scratch folder with the inputs, and the unpatched model in both `base/` and `m/`.
fn office() -> Scene {
    let scene = Scene::new();
    let models = source("tests/fixtures/models");
    scene.copy_in(&source("tests/fixtures/record"), ".");
    scene.copy_in(&models.join("gpt2"), "base");
    scene.copy_in(&models.join("gpt2"), "m");
    for name in ["prose.txt", "keep.csv"] {
        scene.write(name, fs::read(models.join(name)).unwrap());
    }
    scene
}

/// Plans `NAME.yaml`, whether or not it passes. `arguments` begin with the model and the cards.
#[track_caller]
fn plan(scene: &Scene, name: &str, arguments: &str) {
    let ran = scene.run(&format!("plan {arguments} --retain prose.txt -o {name}.yaml"));
    assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
}

/// Saves the model in `from`, with the adapter folded in, over the weights of `m`, as a trainer would.
fn fine_tune(scene: &Scene, from: &str) {
    let _ = fs::remove_dir_all(scene.path("tuned"));
    scene.ok(&format!("merge {from} adapter --out tuned"));
    scene.write(WEIGHTS, scene.read("tuned/model.safetensors"));
}
