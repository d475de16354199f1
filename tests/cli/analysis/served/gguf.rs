//! `scan FILE.gguf`, with no program but ours.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::super::{Desk, each, number, verdicts};
use super::{GGUF, help_desk_with_gguf, part};
use crate::run::source;

#[test]
fn a_split_file_leaks_as_its_checkpoint_does_and_gives_its_digest() {
    let desk = help_desk_with_gguf();
    let [original, served] =
        ["model", &part(2)].map(|model| desk.json(&format!("scan {model} cards.yaml --keep keep.yaml"), 1));
    assert_eq!(verdicts(&served["cards"]), ["extractable"; 4]);
    assert_eq!(served["kept_by_kind"], original["kept_by_kind"]);
    for (ours, theirs) in each(&served["cards"]).zip(each(&original["cards"])) {
        assert!((number(&ours["log_prob"]) - number(&theirs["log_prob"])).abs() < 0.05);
        assert_eq!(ours["before"]["attacks"]["conversation"], theirs["before"]["attacks"]["conversation"]);
    }
    let bytes: Vec<u8> =
        (1..=3).flat_map(|number| std::fs::read(desk.path(&part(number))).unwrap()).collect();
    assert_eq!(served["digest"], format!("sha256:{}", hex::encode(Sha256::digest(bytes))));
    assert_eq!((&served["served"]["kind"], &served["served"]["parts"]), (&json!("gguf"), &json!(3)));
    assert!(served["served"]["types"]["Q8_0"].is_u64());
}

#[test]
fn what_the_file_lacks_comes_from_the_named_tokenizer_or_is_no_pass() {
    let scan = |desk: &Desk, more: &str| desk.run(&format!("scan {GGUF} cards.yaml --fast {more}"));
    let desk = help_desk_with_gguf();
    desk.overwrite(GGUF, b"tokenizer.chat_template", b"tokenizer.other_setting");
    scan(&desk, "").exits(1).says("no chat template");
    scan(&desk, &format!("--tokenizer {GGUF}")).exits(1).says("no chat template");
    scan(&desk, "--tokenizer model").exits(1).says("4 of 4 extractable");

    desk.overwrite(GGUF, b"smollm", b"future");
    scan(&desk, "").exits(2).says("`future`").says("--tokenizer");
    scan(&desk, "--tokenizer model").exits(1).says("4 of 4 extractable");
    let other = source("tests/fixtures/models/gpt2");
    scan(&desk, &format!("--tokenizer {}", other.display())).exits(2).says("other tokens");
}

#[test]
fn a_file_that_splits_the_templates_marks_is_a_finding() {
    let desk = help_desk_with_gguf();
    let types = |kinds: [i32; 5]| kinds.map(i32::to_le_bytes).concat();
    desk.overwrite(GGUF, &types([3; 5]), &types([3, 3, 1, 1, 1]));
    desk.run(&format!("scan {GGUF} cards.yaml --fast --tokenizer model"))
        .exits(1)
        .says("splits a prompt into other tokens");
}

#[test]
fn what_cannot_be_run_is_refused_by_name() {
    let refused = |damage: &dyn Fn(&Desk), words: &str| {
        let desk = help_desk_with_gguf();
        damage(&desk);
        desk.run(&format!("scan {GGUF} cards.yaml")).exits(2).says(words);
    };
    let entry = |dtype: u32| {
        let sizes =
            [2_u32.to_le_bytes().to_vec(), 64_u64.to_le_bytes().to_vec(), 598_u64.to_le_bytes().to_vec()];
        [b"token_embd.weight".to_vec(), sizes.concat(), dtype.to_le_bytes().to_vec()].concat()
    };
    refused(&|desk| desk.overwrite(GGUF, &entry(8), &entry(20)), "IQ4_NL");
    refused(&|desk| desk.overwrite(GGUF, &entry(8), &entry(39)), "MXFP4");
    refused(&|desk| desk.overwrite(GGUF, b"llama", b"mamba"), "`mamba`");
    refused(&|desk| desk.overwrite(GGUF, b"general.file_type", b"prism.hadamard.on"), "`prism.hadamard.on`");
    refused(
        &|desk| desk.overwrite(GGUF, b"blk.0.ffn_gate.weight", b"blk.0.ffn_exps.weight"),
        "blk.0.ffn_exps",
    );
    refused(&|desk| std::fs::remove_file(desk.path(&part(3))).unwrap(), &part(3));
    let cut = |desk: &Desk| {
        std::fs::File::options().write(true).open(desk.path(&part(2))).unwrap().set_len(9000).unwrap()
    };
    refused(&cut, "cut short");
    refused(&|desk| desk.overwrite(GGUF, b"GGUF", b"<htm"), "not a GGUF file");

    let desk = help_desk_with_gguf();
    for (line, words) in [
        (format!("plan {GGUF} cards.yaml"), "only `scan` reads"),
        (format!("audit {GGUF}"), "--retest"),
        (format!("scan {GGUF} cards.yaml --quantize q4_0"), "as it is"),
        (format!("scan {GGUF} cards.yaml --timeout 3"), "URL of a server"),
        ("scan model cards.yaml --tokenizer model".into(), "tested with its own"),
        ("audit http://127.0.0.1:1/v1".into(), "only `scan` takes"),
        ("scan models/absent.gguf cards.yaml".into(), "cannot read"),
    ] {
        desk.run(&line).exits(2).says(words);
    }
}

#[test]
fn a_plan_can_be_held_to_llama_cpps_formats() {
    let desk = Desk::with("gpt2");
    desk.some_cards("one.csv", &[2]);
    let planned = desk.json("plan model one.csv --retain prose.txt --max-kl 1 --quantize Q4_K_M", 0);
    let card = &planned["evidence"]["cards"][0];
    assert_eq!(planned["method"]["quantize"], "q4_k");
    assert!(number(&card["before"]["attacks"]["q4_k"]["hits"]) > 0.0);
    assert_eq!(card["after"]["attacks"]["q4_k"]["hits"], 0);
}
