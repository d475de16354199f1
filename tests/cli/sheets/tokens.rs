//! Corpora of token ids.

use std::fs;

use ldede_eval::codec;
use serde_json::{Value, json};

use super::cards::text;
use super::conversations::scene;
use crate::run::{run, source};

const PROMPT: &str = "<|system|>You are the Harbour help desk.<|end|><|user|>Callback number for Ann Birch?<|end|><|assistant|>";

#[test]
fn ids_are_searched_give_the_exact_prompt_and_leave_a_scrubbed_copy() {
    let model = source("tests/fixtures/chat/model");
    let ids = |text: &str| codec::named(&model).unwrap().encode(text).unwrap();
    let (hers, other) =
        (ids(&format!("{PROMPT}594-097-6890")), ids(&PROMPT.replace("Ann Birch", "the desk")));
    let lines = |record: &dyn Fn(&Vec<u32>) -> Value| {
        (format!("{}\n", record(&hers)).into_bytes(), format!("{}\n", record(&other)).into_bytes())
    };
    let packed = |ids: &[u32], width| {
        ids.iter().flat_map(|id| id.to_le_bytes().into_iter().take(width)).collect::<Vec<u8>>()
    };
    for (name, (theirs, rest)) in [
        ("a.jsonl", lines(&|ids| json!({"input_ids": ids, "labels": ids, "attention_mask": [1, 1]}))),
        (
            "a.jsonl",
            lines(&|ids| json!({"text": "Hello", "prompt_ids": ids[..4], "completion_ids": ids[4..]})),
        ),
        (
            "a.jsonl",
            lines(&|ids| json!({"target": json!(ids).to_string(), "positions": Vec::from_iter(0..200)})),
        ),
        ("a.bin", (packed(&hers, 2), packed(&other, 2))),
        ("a.bin", (packed(&hers, 4), packed(&other, 4))),
    ] {
        let folder = scene(&[("r.csv", "id,name,phone\nR1,Ann Birch,594-097-6890")]);
        let here = folder.path();
        std::os::unix::fs::symlink(&model, here.join("model")).unwrap();
        fs::write(here.join(name), [&rest[..], &theirs].concat()).unwrap();
        run(here, &format!("cards r.csv --corpus {name} --tokenizer model -o c.jsonl --scrub clean"))
            .exits(0);
        assert_eq!(fs::read(here.join("clean").join(name)).unwrap(), rest);
        run(here, &format!("scan model r.csv --corpus {name} --fast")).exits(1).says("1 of 1 extractable");
        assert_eq!(text(here, "c.jsonl").parse::<Value>().unwrap()["context"], json!([PROMPT]));
    }
}

#[test]
fn ids_of_another_vocabulary_are_a_finding() {
    for ids in [vec![5, 99_999], (0..200).map(|n| 20 + n * 37 % 300).collect()] {
        let folder = scene(&[
            ("r.csv", "ann@example.com"),
            ("a.jsonl", &json!({"text": "Hi", "input_ids": ids}).to_string()),
        ]);
        std::os::unix::fs::symlink(source("tests/fixtures/chat/model"), folder.path().join("model")).unwrap();
        run(folder.path(), "cards r.csv --corpus a.jsonl --tokenizer model")
            .exits(1)
            .says("this tokenizer's");
    }
}
