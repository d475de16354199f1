//! Folding adapters in, against PEFT's own merges in tests/fixtures/lora.

use std::collections::BTreeMap;
use std::fs;

use half::bf16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::json;

use super::fixture::{Model, Tensor};
use super::scene::Scene;
use crate::run::source;

const ADAPTER: &str = "adapter/adapter_model.safetensors";
const MERGED: &str = "merged/model.safetensors";

/// With the fixture's base model in `base/` and its adapter in `adapter/`.
fn scene(name: &str) -> Scene {
    let scene = Scene::new();
    for (file, place) in [
        ("base.safetensors", "base/model.safetensors"),
        ("config.json", "base/config.json"),
        ("merged.safetensors", "expected"),
        ("adapter_config.json", "adapter/adapter_config.json"),
        ("adapter_model.safetensors", ADAPTER),
    ] {
        if let Ok(bytes) = fs::read(source(&format!("tests/fixtures/lora/{name}/{file}"))) {
            scene.write(place, bytes);
        }
    }
    scene
}

/// The shape and values of each tensor in a file.
type Tensors = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

fn load(scene: &Scene, file: &str) -> Tensors {
    let values = |view: &TensorView| match view.dtype() {
        Dtype::BF16 => {
            view.data().as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).into()).collect()
        }
        _ => view.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
    };
    let bytes = scene.read(file);
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    tensors.into_iter().map(|(name, view)| (name, (view.shape().into(), values(&view)))).collect()
}

fn save(scene: &Scene, file: &str, tensors: &Tensors, dtype: Dtype) {
    let encode = |&value: &f32| match dtype {
        Dtype::BF16 => bf16::from_f32(value).to_le_bytes().to_vec(),
        _ => value.to_le_bytes().to_vec(),
    };
    let stored: Vec<Vec<u8>> =
        tensors.values().map(|(_, values)| values.iter().flat_map(encode).collect()).collect();
    let views = (tensors.iter().zip(&stored))
        .map(|((name, (shape, _)), bytes)| (name, TensorView::new(dtype, shape.clone(), bytes).unwrap()));
    scene.write(file, safetensors::serialize(views, None).unwrap());
}

/// From PEFT's merge, whose names and shapes `ours` must have.
#[track_caller]
fn largest_difference(scene: &Scene, ours: &Tensors) -> f32 {
    let theirs = load(scene, "expected");
    let shapes =
        |all: &Tensors| all.iter().map(|(name, (shape, _))| format!("{name} {shape:?}")).collect::<Vec<_>>();
    assert_eq!(shapes(ours), shapes(&theirs));
    let pairs = ours.values().zip(theirs.values()).flat_map(|(ours, theirs)| ours.1.iter().zip(&theirs.1));
    pairs.map(|(ours, theirs)| (ours - theirs).abs()).fold(0.0, f32::max)
}

fn json_in(scene: &Scene, file: &str) -> serde_json::Value {
    serde_json::from_slice(&scene.read(file)).unwrap()
}

#[test]
fn merging_agrees_with_peft() {
    for name in ["gpt2", "llama"] {
        let scene = scene(name);
        let merged = scene.ok("merge base adapter --out merged --json").json();
        assert!(largest_difference(&scene, &load(&scene, "base/model.safetensors")) > 0.05);
        assert!(largest_difference(&scene, &load(&scene, MERGED)) < 1e-7, "{name}");
        assert_eq!(scene.ok("status merged --json").json()["digest"], merged["digest"]);
        let audit = scene.ok("audit merged").says("a merged adapter").stdout;
        assert!(!audit.contains("base/"), "the base holds nothing that the adapter learnt: {audit}");
        scene.leaves_alone("merge base adapter --out merged", 2).says("--force");
        scene.leaves_alone("merge base adapter --out adapter --force", 2).says("in use");
    }
}

#[test]
fn saved_weights_new_tokens_and_tied_layers_agree_with_peft() {
    for (name, vocabulary, tied) in [
        ("saved", 10, false),
        ("shrunk", 6, false),
        ("tokens", 8, false),
        ("tied-grown", 10, true),
        ("tied-tokens", 10, true),
        ("tied-kept", 8, true),
        ("tied-saved", 10, false),
        ("tied-saved-one", 10, false),
        ("tied-lora", 10, false),
        ("tied-lora-head", 8, false),
        ("tied-lora-kept", 8, false),
    ] {
        let scene = scene(name);
        let merged = scene.ok("merge base adapter --out merged --json").json();
        assert!(largest_difference(&scene, &load(&scene, MERGED)) < 1e-7, "{name}");
        assert_eq!(scene.ok("status merged --json").json()["digest"], merged["digest"], "{name}");
        let config = json_in(&scene, "merged/config.json");
        assert_eq!(
            (&config["vocab_size"], &config["tie_word_embeddings"]),
            (&json!(vocabulary), &json!(tied))
        );
    }
}

#[test]
fn a_bf16_base_in_shards_takes_an_f32_adapter_and_a_new_head() {
    let scene = scene("tied-saved");
    let mut first = load(&scene, "base/model.safetensors");
    let second = first.split_off("model.layers.0.self_attn");
    let mut index = json!({"metadata": {"total_size": 0}});
    let size = |tensors: &Tensors| tensors.values().map(|(_, values)| 2 * values.len()).sum::<usize>();
    index["metadata"]["total_size"] = json!(size(&first) + size(&second));
    for (shard, tensors) in [("1.safetensors", &first), ("2.safetensors", &second)] {
        save(&scene, &format!("shards/{shard}"), tensors, Dtype::BF16);
        tensors.keys().for_each(|name| index["weight_map"][name] = json!(shard));
    }
    scene.write("shards/model.safetensors.index.json", index.to_string());
    scene.ok("merge shards adapter --out merged");
    scene.ok("audit merged");

    let mut merged = load(&scene, "merged/1.safetensors");
    merged.extend(load(&scene, "merged/2.safetensors"));
    assert!(largest_difference(&scene, &merged) < 2e-3);
    let index = json_in(&scene, "merged/model.safetensors.index.json");
    assert_eq!(index["weight_map"]["lm_head.weight"], "2.safetensors");
    assert_eq!(index["metadata"]["total_size"], size(&merged));
}

#[test]
fn a_wrappers_prefix_is_passed_over() {
    for (inner, wrapped) in [
        ("base_model.", "_orig_mod.base_model."),
        ("base_model.", "module.base_model."),
        ("base_model.model.", "base_model.model._orig_mod."),
        (".self_attn.", "._checkpoint_wrapped_module.self_attn."),
    ] {
        let scene = scene("llama");
        let renamed =
            load(&scene, ADAPTER).into_iter().map(|(name, saved)| (name.replace(inner, wrapped), saved));
        save(&scene, ADAPTER, &renamed.collect(), Dtype::F32);
        scene.ok("merge base adapter --out merged");
        assert!(largest_difference(&scene, &load(&scene, MERGED)) < 1e-7, "{wrapped}");
    }
}

#[test]
fn added_tokens_whose_rows_were_not_all_saved_are_refused() {
    for (name, dropped, code, words) in [
        ("saved", "lm_head", 2, "would have {8, 10} tokens"),
        ("tied-tokens", "base_layer", 4, "beyond the 8 that it has"),
    ] {
        let scene = scene(name);
        let mut adapter = load(&scene, ADAPTER);
        adapter.retain(|name, _| !name.contains(dropped));
        save(&scene, ADAPTER, &adapter, Dtype::F32);
        scene.leaves_alone("merge base adapter --out merged", code).says(words).says("save_embedding_layers");
    }
}

#[test]
fn the_adapters_tokenizer_and_template_replace_the_bases() {
    let scene = scene("tied-grown");
    for name in ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "special_tokens_map.json"]
    {
        scene.write(&format!("base/{name}"), "{}");
    }
    scene.write("adapter/tokenizer.json", "theirs");
    scene.write("adapter/tokenizer_config.json", r#"{"chat_template": "theirs"}"#);
    scene.ok("merge base adapter --out merged").says("taken from the adapter's folder");
    assert_eq!(scene.read("merged/tokenizer.json"), b"theirs");
    assert_eq!(json_in(&scene, "merged/tokenizer_config.json")["chat_template"], "theirs");
    // transformers would let either of these override that config.
    assert!(!scene.path("merged/chat_template.jinja").exists());
    assert!(!scene.path("merged/special_tokens_map.json").exists());
    assert_eq!(scene.read("base/tokenizer.json"), b"{}");
}

#[test]
fn a_wrong_layout_flag_is_overridden_as_peft_does() {
    let scene = scene("gpt2");
    scene.amend("adapter/adapter_config.json", |config| config["fan_in_fan_out"] = json!(false));
    scene.ok("merge base adapter --out merged");
    assert!(largest_difference(&scene, &load(&scene, MERGED)) < 1e-7);
}

#[test]
fn what_cannot_be_folded_is_refused_by_name() {
    for (setting, value, words) in [
        ("use_dora", json!(true), "use_dora"),
        ("peft_type", json!("IA3"), "IA3"),
        ("lora_bias", json!(true), "lora_bias"),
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
        (&["h.0.attn.c_attn.lora_magnitude_vector"][..], "lacks its other half"),
        (&["h.0.attn.c_attn.lora_B.weight"], "lacks its other half"),
        (&["h.0.attn.c_attn.lora_B.bias"], "lora_B.bias cannot be folded"),
        (&["h.0.ln_1.weight", "_orig_mod.h.0.ln_1.weight"], "under two names"),
        (&[], "no LoRA matrices"),
    ] {
        let adapter = Model::of(names.iter().map(|&name| (name, Tensor::noisy("F32", &[2, 2], 1))));
        scene.write("adapter/adapter_model.safetensors", adapter.file());
        scene.leaves_alone("merge base adapter --out merged", 2).says(words);
    }
}

#[test]
fn a_null_setting_is_unset_and_an_mlx_adapter_is_named() {
    let (scene, file) = (scene("llama"), "adapter/adapter_config.json");
    let mut config = json_in(&scene, file);
    (config["fan_in_fan_out"], config["use_dora"]) = (json!(null), json!(null));
    scene.write(file, config.to_string());
    scene.ok("merge base adapter --out merged");
    scene.write(file, json!({"fine_tune_type": "lora", "lora_parameters": {"rank": 4}}).to_string());
    scene.leaves_alone("merge base adapter --out other", 2).says("mlx_lm.fuse");
}
