//! One erasure request, from a sheet of bare addresses and a chat corpus to a report and back.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::bytes::keys;
use crate::run::{Ran, run, source};

/// What the tiny model has memorised of the two requesters.
const PERSONAL: [&str; 5] = ["old43@", "distant84@", "594-097-6890", "quill", "lark"];

/// The model's training records as chats, and a sheet that has only addresses, in another case.
fn write_inputs(folder: &Path) {
    let mut chats = String::new();
    for file in ["cards.csv", "keep.csv"] {
        for row in csv::Reader::from_path(source("tests/fixtures/models").join(file)).unwrap().records() {
            let row = row.unwrap();
            let (name, secret, context) = (&row[1], &row[3], &row[4]);
            let label = if secret.contains('@') { "Email" } else { "Phone" };
            for note in [format!("{context} {secret}"), format!("{label} for {name}: {secret}")] {
                let turns = [("user", "The old river faces the quiet garden."), ("assistant", &note)];
                let turns = turns.map(|(role, content)| json!({"role": role, "content": content}));
                chats += &format!("{}\n", json!({"messages": turns}));
            }
        }
    }
    fs::write(folder.join("chats.jsonl"), chats).unwrap();
    let sheet = "OLD43@WinterLetter.example\ndistant84@towerwinter.example\nnobody@example.com\n";
    fs::write(folder.join("requests.csv"), sheet).unwrap();
}

fn weights(model: &Path) -> Vec<Vec<u8>> {
    (1..=2)
        .map(|shard| fs::read(model.join(format!("model-0000{shard}-of-00002.safetensors"))).unwrap())
        .collect()
}

fn verdicts(scan: &Ran) -> Vec<String> {
    let line = |card: &Value| format!("{} {}", card["id"], card["verdict"]).replace('"', "");
    scan.json()["cards"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_sheet_of_addresses_leads_to_a_signed_patch_a_report_and_a_rollback() {
    let folder = tempfile::tempdir().unwrap();
    let (here, original) = (folder.path(), source("tests/fixtures/models/llama"));
    let copy = r#"cp -R "$1" model && cp "$1/../prose.txt" ."#;
    Ran::of(Command::new("sh").current_dir(here).args(["-c", copy, "sh"]).arg(&original)).exits(0);
    fs::write(here.join("key"), keys::private("dpo")).unwrap();
    fs::write(here.join("signers"), format!("dpo@example.com {}", keys::public("dpo"))).unwrap();
    write_inputs(here);
    let mut printed = String::new();
    let mut step = |line: &str, code| {
        let ran = run(here, line).exits(code);
        printed += &format!("{}{}", ran.stdout, ran.stderr);
        ran
    };

    step("cards requests.csv --corpus chats.jsonl --review review.yaml --keep keep.yaml", 0)
        .says("Not found: 3");
    // The phone number is in other records than the address, and is found by the name.
    let mut review: Value =
        serde_yaml::from_str(&fs::read_to_string(here.join("review.yaml")).unwrap()).unwrap();
    review["cards"].as_array_mut().unwrap().retain(|card| card["kind"] != "name");
    fs::write(here.join("review.json"), review.to_string()).unwrap();
    step("cards review.json --corpus chats.jsonl --add", 0).says("3 cards to cards.yaml, 1 of them new");
    let all = |verdict| ["1-email", "2-email", "1-phone"].map(|id| format!("{id} {verdict}"));
    assert_eq!(verdicts(&step("scan model cards.yaml --json", 1)), all("extractable"));

    // The tiny model was never trained to chat. Its replies are babble, which any edit moves.
    step(
        "plan model cards.yaml --keep keep.yaml --retain prose.txt --answer lookalike --max-kl 0.5 --max-lost 0.5",
        0,
    );
    step("apply model --signers signers", 3);
    step("sign --key key", 0);
    step("apply model --signers signers", 0);
    assert!(weights(&here.join("model")) != weights(&original));
    assert_eq!(verdicts(&step("scan model cards.yaml --json", 0)), all("not_extracted"));
    let kept = verdicts(&step("scan model keep.yaml --fast --json", 1));
    assert!(kept.len() == 5 && kept.iter().all(|line| line.ends_with(" extractable")), "{kept:?}");

    step("audit model --signers signers -o report.html", 0);
    let report = fs::read_to_string(here.join("report.html")).unwrap();
    assert!(report.contains("1-phone") && report.contains("dpo@example.com"));
    step("rollback model", 0);
    assert!(weights(&here.join("model")) == weights(&original));
    assert_eq!(verdicts(&step("scan model cards.yaml --fast --json", 1)), all("extractable"));

    let shared =
        [printed, report, fs::read_to_string(here.join("patch.yaml")).unwrap()].concat().to_lowercase();
    PERSONAL.iter().for_each(|value| assert!(!shared.contains(value), "{value} was shown"));
}
