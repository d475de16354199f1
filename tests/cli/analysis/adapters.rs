//! A PEFT adapter as the model: analysed on its base, and patched in its own file.

use std::path::Path;
use std::process::Command;

use ldede_apply::checkpoint::Checkpoint;
use ldede_model::Loaded;
use ldede_model::hardware::{Device, Hardware};
use ldede_model::lm::Sequence;
use ldede_model::transformer::Tree;
use serde_json::Value;

use super::{Desk, each, files, number, verdicts};
use crate::run::{Ran, source};

const PLAN: &str = "cards.csv --keep keep.csv --retain prose.txt --max-kl 1 --set max_rounds=12";

/// `adapter/` has memorised the cards, on the NF4 model in `base/`.
fn desk() -> Desk {
    let desk = Desk::with("llama");
    desk.copy_in(&source("tests/fixtures/quantised/nf4"), "base");
    desk.copy_in(&source("tests/fixtures/lora/trained"), "adapter");
    for name in ["cards.csv", "keep.csv"] {
        std::fs::rename(desk.path("adapter").join(name), desk.path(name)).unwrap();
    }
    desk
}

/// None unless the edit is of a LoRA's A or B.
fn rank_axis(edit: &Value) -> Option<usize> {
    [".lora_A.weight", ".lora_B.weight"]
        .iter()
        .position(|end| edit["tensor"].as_str().unwrap().ends_with(end))
}

#[test]
fn an_adapter_on_a_quantised_base_is_patched_in_its_own_file_and_rolled_back() {
    let desk = desk();
    let (original, base) = (desk.weights("adapter"), desk.weights("base"));
    assert_eq!(verdicts(&desk.json("scan adapter cards.csv", 1)["cards"]), ["extractable"; 2]);
    assert_eq!(verdicts(&desk.json("scan base cards.csv", 0)["cards"]), ["not_extracted"; 2]);
    let planned = desk.json(&format!("plan adapter {PLAN}"), 0);
    assert_eq!(verdicts(&planned["evidence"]["cards"]), ["suppressed"; 2]);
    assert!(
        each(&planned["evidence"]["cards"])
            .all(|card| number(&card["after"]["attacks"]["swap"]["attempts"]) > 0.0)
    );
    let edits = desk.patch("patch.yaml")["edits"].clone();
    assert!(each(&edits).all(|edit| rank_axis(edit).is_some()));

    desk.run("apply adapter --out served").exits(0);
    assert_eq!(desk.read("served/adapter_config.json"), desk.read("adapter/adapter_config.json"));
    assert_eq!(desk.weights("served")[0].len(), original[0].len());
    let retest = desk.json("scan served cards.csv --keep keep.csv -o scan.json", 0);
    for (planned, shipped) in each(&planned["evidence"]["cards"]).zip(each(&retest["cards"])) {
        assert!((number(&planned["log_prob"]) - number(&shipped["log_prob"])).abs() < 1e-3);
    }
    desk.run("audit served --retest scan.json").exits(0);
    assert!(number(&desk.json("compare adapter served --text prose.txt --prompts 2", 0)["kl"]) > 0.0);
    desk.run("rollback served").exits(0);
    assert_eq!((desk.weights("served"), desk.weights("base")), (original, base));
}

#[test]
fn the_evidence_holds_only_on_the_base_and_under_the_config_that_were_tested() {
    let desk = desk();
    desk.run(&format!("plan adapter {PLAN}")).exits(0);
    desk.run("apply adapter").exits(0);
    desk.run("audit adapter").exits(0);
    std::fs::rename(desk.path("base"), desk.path("moved")).unwrap();
    desk.run("audit adapter --base model").exits(3).says("base/weights");
    // A scan on another base is no retest of this one.
    desk.write("new.csv", "id,secret,context\nB-1,902-145-3361,Phone for Lars Nash:\n");
    for (base, standing) in [("model", "B-1 untested"), ("moved", "B-1 not_extracted")] {
        desk.run(&format!("scan adapter new.csv --keep keep.csv --base {base} -o scan.json"));
        assert_eq!(desk.run("audit adapter --base moved --retest scan.json --json").standings()[2], standing);
    }

    desk.run("audit adapter").exits(2).says("the adapter's base").says("--base");
    desk.run("audit adapter --base moved").exits(0);
    let config = desk.read("adapter/adapter_config.json");
    desk.write("adapter/adapter_config.json", &config.replace("\"lora_alpha\": 16", "\"lora_alpha\": 32"));
    desk.run("audit adapter --base moved").exits(3).says("adapter_config.json");
    desk.write("adapter/adapter_config.json", &config);

    // A merged copy keeps the ledger, and has to be tested again.
    desk.run("merge moved adapter --out merged").exits(2).says("is quantised");
    desk.run("merge model adapter --out merged").exits(0);
    assert_eq!(desk.run("audit merged --json").exits(1).standings(), ["A-0 untested", "A-1 untested"]);
}

#[test]
fn a_failed_plan_offers_a_higher_rank_which_computes_the_same() {
    let desk = desk();
    let brief = "--set min_steps=1 --set epochs=0 --set max_rounds=1 --set learning_rate=0.001";
    desk.run(&format!("plan adapter {PLAN} {brief}")).exits(1).says("rank of 8").says("--rank 16");
    desk.run("widen adapter --rank 12 --out wider").exits(2).says("a higher multiple");
    desk.run("widen adapter --rank 16 --out wider").exits(0);
    assert!(number(&desk.json("compare adapter wider --text prose.txt --prompts 1", 0)["kl"]) < 1e-6);
    desk.run(&format!("plan wider {PLAN} --force")).exits(0);
    assert!(
        each(&desk.patch("patch.yaml")["edits"]).all(|edit| edit["shape"][rank_axis(edit).unwrap()] == 16)
    );
    desk.run("apply wider").exits(0);
    desk.run("widen wider --rank 32 --out widest").exits(2).says("it has a ledger");
}

#[test]
fn what_cannot_be_patched_or_read_is_refused_by_name() {
    let desk = desk();
    desk.run("plan base cards.csv").exits(2).says("quantised").says("patch an adapter on it");
    desk.run("plan adapter cards.csv --method ldede").exits(2).says("cannot edit an adapter");
    desk.run("scan adapter cards.csv --base model --fast")
        .exits(1)
        .says("runs on base, which its config names");
    let config = desk.read("adapter/adapter_config.json");
    for (from, to, words) in [
        ("\"base\"", "\"adapter\"", "must be a whole model"),
        ("\"exclude_modules\": null", "\"exclude_modules\": [\"gate_proj\"]", "does not target"),
        ("\"q_proj\"", "\"c_attn\"", "does not target"),
    ] {
        desk.write("adapter/adapter_config.json", &config.replace(from, to))
            .run("scan adapter cards.csv")
            .exits(2)
            .says(words);
    }
    desk.write("adapter/adapter_config.json", &config);
    desk.run("scan model cards.csv --base adapter").exits(2).says("where a whole model is needed");
    let mut config: Value = serde_json::from_str(&desk.read("base/config.json")).unwrap();
    for (method, words) in [("gptq", "by gptq"), ("mxfp4", "by mxfp4"), ("bitsandbytes", "in 8 bits")] {
        config["quantization_config"] = serde_json::json!({"quant_method": method});
        desk.write("base/config.json", &config.to_string())
            .run("scan adapter cards.csv")
            .exits(2)
            .says(words);
    }
}

#[test]
fn a_chat_template_is_found_wherever_the_base_keeps_it() {
    let desk = desk();
    let attempts = || {
        desk.json("scan adapter cards.csv", 1)["cards"][0]["before"]["attacks"]["chat"]["attempts"].clone()
    };
    let (usual, template) = (attempts(), desk.read("base/chat_template.jinja"));
    assert!(number(&usual) > 0.0);
    std::fs::remove_file(desk.path("base/chat_template.jinja")).unwrap();
    desk.write("base/chat_template.json", &serde_json::json!({"chat_template": template}).to_string());
    assert_eq!(attempts(), usual);
    std::fs::remove_file(desk.path("base/chat_template.json")).unwrap();
    let mut settings: Value = serde_json::from_str(&desk.read("base/tokenizer_config.json")).unwrap();
    desk.write("adapter/tokenizer_config.json", &settings.to_string());
    settings["chat_template"] = template.into();
    desk.write("base/tokenizer_config.json", &settings.to_string());
    assert_eq!(attempts(), usual);
}

fn peft(desk: &Desk, words: &[String]) {
    let mut python = Command::new("python3");
    Ran::of(python.arg(source("tests/fixtures/lora/agree.py")).args(words).current_dir(desk.path("all")))
        .exits(0);
}

/// What `agree.py` recorded of the model in `folder`.
fn recorded(folder: &Path) -> (Vec<u32>, Vec<Vec<f32>>) {
    let mut json: Value =
        serde_json::from_slice(&std::fs::read(folder.with_extension("json")).unwrap()).unwrap();
    (
        serde_json::from_value(json["tokens"].take()).unwrap(),
        serde_json::from_value(json["logits"].take()).unwrap(),
    )
}

fn gap(one: &[Vec<f32>], other: &[Vec<f32>]) -> f32 {
    one.concat().iter().zip(other.concat()).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

/// How far our logits for the adapter in `folder` are from PEFT's.
fn gap_from_peft(folder: &Path) -> f32 {
    let [adapter, base] =
        [folder, &folder.with_file_name("base")].map(|path| Checkpoint::open(path).unwrap());
    let machine = Hardware::on(Device::Cpu, None).find().unwrap();
    let model = Loaded::of_checkpoint(adapter.on(base).unwrap(), &machine).unwrap().model;
    let (tokens, logits) = recorded(folder);
    let features = model.features_of(&[Sequence { tokens, start: 1 }], Tree::ask, |_| Ok(())).unwrap();
    gap(&model.logits(&features).unwrap().to_vec2().unwrap(), &logits)
}

#[test]
#[ignore = "needs transformers, PEFT and bitsandbytes"]
fn every_familys_adapter_gives_pefts_logits_before_and_after_a_patch() {
    let desk = Desk::with("gpt2");
    desk.some_cards("cards.csv", &[3]);
    std::fs::create_dir(desk.path("all")).unwrap();
    peft(&desk, &["make".into()]);
    let made = files(&desk.path("all")).into_iter().filter(|file| file.ends_with("adapter.json"));
    let names: Vec<String> = made.map(|file| ldede_core::files::name_of(file.parent().unwrap())).collect();
    assert!(
        ["mixtral", "gemma4-dora", "gpt_oss-experts", "nf4", "fp8-dora"]
            .iter()
            .all(|name| names.contains(&name.to_string()))
    );
    let mut written = Vec::new();
    for name in &names {
        let mut write = |command: &str, folder: &str| {
            desk.run(&format!("{command} --out all/{name}/{folder}")).exits(0);
            written.push(format!("{name}/{folder}"));
        };
        let adapter = format!("all/{name}/adapter");
        write(&format!("widen {adapter} --rank 8"), "wider");
        if !name.starts_with("nf4") && !name.starts_with("fp8") {
            write(&format!("merge all/{name}/base {adapter}"), "merged");
        }
        if !name.starts_with("bert") {
            desk.run(&format!(
                "plan {adapter} cards.csv --retain prose.txt --rehearse -o all/{name}/patch.yaml"
            ))
            .exits(1);
            write(&format!("apply {adapter} all/{name}/patch.yaml --allow-failed"), "patched");
        }
    }
    peft(&desk, &[&["record".to_owned()], &written[..]].concat());
    for folder in written.iter().map(|name| desk.path("all").join(name)) {
        let [adapter, base] = ["adapter", "base"].map(|name| folder.with_file_name(name));
        let moved = gap(&recorded(&folder).1, &recorded(&adapter).1);
        if !folder.ends_with("patched") {
            assert!(
                moved < 2e-3 && gap(&recorded(&adapter).1, &recorded(&base).1) > 0.02,
                "{folder:?}: {moved}"
            );
            continue;
        }
        let gaps = [&adapter, &folder].map(|folder| gap_from_peft(folder));
        assert!(gaps.iter().all(|&gap| gap < 2e-3) && moved > 0.02, "{folder:?}: {gaps:?}, {moved}");
        let [folder, adapter] = [&folder, &adapter].map(|path| path.to_str().unwrap());
        desk.run(&format!("rollback {folder}")).exits(0);
        assert_eq!(desk.weights(folder), desk.weights(adapter));
    }
}
