//! Folding adapters in, against PEFT's own merges in tests/fixtures/lora.

use std::fs;

use safetensors::SafeTensors;
use serde_json::json;

use super::fixture::{Model, Tensor};
use super::scene::Scene;
use crate::run::source;

/// With the fixture's base model in `base/` and its adapter in `adapter/`.
fn scene(name: &str) -> Scene {
    let (scene, read) =
        (Scene::new(), |file| fs::read(source(&format!("tests/fixtures/lora/{name}/{file}"))).unwrap());
    scene.write("base/model.safetensors", read("base.safetensors"));
    scene.write("expected", read("merged.safetensors"));
    scene.write("adapter/adapter_config.json", read("adapter_config.json"));
    scene.write("adapter/adapter_model.safetensors", read("adapter_model.safetensors"));
    scene
}

fn largest_difference(scene: &Scene, file: &str) -> f32 {
    let (ours, theirs) = (scene.read(file), scene.read("expected"));
    let [ours, theirs] = [&ours, &theirs].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    let values = |file: &SafeTensors, name| -> Vec<f32> {
        file.tensor(name)
            .unwrap()
            .data()
            .as_chunks()
            .0
            .iter()
            .map(|&bytes| f32::from_le_bytes(bytes))
            .collect()
    };
    let pairs = theirs
        .names()
        .into_iter()
        .flat_map(|name| values(&ours, name).into_iter().zip(values(&theirs, name)));
    pairs.map(|(ours, theirs)| (ours - theirs).abs()).fold(0.0, f32::max)
}

#[test]
fn merging_agrees_with_peft() {
    for name in ["gpt2", "llama"] {
        let scene = scene(name);
        let merged = scene.ok("merge base adapter --out merged --json").json();
        assert!(largest_difference(&scene, "base/model.safetensors") > 0.05);
        assert!(largest_difference(&scene, "merged/model.safetensors") < 1e-7, "{name}");
        assert_eq!(scene.ok("status merged --json").json()["digest"], merged["digest"]);
        scene.ok("audit merged").says("a merged adapter").says("the base model of a merge");
        scene.leaves_alone("merge base adapter --out merged", 2).says("--force");
        scene.leaves_alone("merge base adapter --out adapter --force", 2).says("in use");
    }
}

#[test]
fn a_wrong_layout_flag_is_overridden_as_peft_does() {
    let scene = scene("gpt2");
    scene.amend("adapter/adapter_config.json", |config| config["fan_in_fan_out"] = json!(false));
    scene.ok("merge base adapter --out merged");
    assert!(largest_difference(&scene, "merged/model.safetensors") < 1e-7);
}

#[test]
fn what_cannot_be_folded_is_refused_by_name() {
    for (setting, value, words) in [
        ("use_dora", json!(true), "use_dora"),
        ("peft_type", json!("IA3"), "IA3"),
        ("bias", json!("all"), "bias"),
        ("modules_to_save", json!(["score"]), "modules_to_save"),
        ("init_lora_weights", json!("pissa"), "pissa"),
        ("use_something_new", json!(true), "use_something_new"),
        ("r", json!(8), "rank 8"),
    ] {
        let scene = scene("gpt2");
        scene.amend("adapter/adapter_config.json", |config| config[setting] = value);
        scene.leaves_alone("merge base adapter --out merged", 2).says(words);
    }
    let scene = scene("gpt2");
    scene.leaves_alone("merge model adapter --out merged", 4).says("wrong base model");
    for (names, words) in [
        (&["h.0.attn.c_attn.lora_magnitude_vector"][..], "lora_magnitude_vector cannot be folded"),
        (&["h.0.attn.c_attn.lora_B.weight"], "lacks its other half"),
        (&["lm_head.lora_A.weight", "lm_head.lora_B.weight"], "the embedding shares"),
        (&["wte.lora_embedding_A", "wte.lora_embedding_B"], "the output layer shares"),
    ] {
        let adapter = Model::of(names.iter().map(|&name| (name, Tensor::noisy("F32", &[2, 2], 1))));
        scene.write("adapter/adapter_model.safetensors", adapter.file());
        scene.leaves_alone("merge base adapter --out merged", 2).says(words);
    }
}
