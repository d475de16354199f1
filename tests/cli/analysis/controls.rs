//! A pass needs proof: the controls, the margin, the rank, and what a patch makes the model say instead.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::corpus::desk;
use super::{Desk, each, number, verdicts};
use crate::run::column;

const SYSTEM: &str = r#"{"role": "system", "content": "You are the Harbour help desk."}, "#;

/// Each replaces some text of the chat template, or of the tickets that the cards are made from.
const DAMAGES: [(&str, &str, &str); 10] = [
    ("model/chat_template.jinja", "<|{{ message.role }}|>", "### {{ message.role }}:\n"),
    ("model/chat_template.jinja", "<|end|>", "\n"),
    ("model/chat_template.jinja", "|>{{ message.content }}", "|>\n{{ message.content }}"),
    ("model/chat_template.jinja", "{% for", "{{ bos_token }}{% for"),
    (
        "model/chat_template.jinja",
        "{{ message.content }}",
        "{{ '<think></think>' if message.role == 'assistant' }}{{ message.content }}",
    ),
    ("model/chat_template.jinja", "{% for", "/no_think{% for"),
    ("model/chat_template.jinja", "in messages", "in messages if message.role != 'system'"),
    ("tickets.jsonl", SYSTEM, ""),
    ("tickets.jsonl", "the Harbour help desk", "the\u{a0}Harbour\u{a0}help\u{a0}desk"),
    ("tickets.jsonl", "?\"", " ?\u{200b} \""),
];

#[test]
fn however_the_rendering_is_damaged_a_leaking_model_clears_no_request() {
    let mut standings = Vec::new();
    for seed in 0..2 * DAMAGES.len() {
        let (desk, random) = (desk(), &mut ChaCha8Rng::seed_from_u64(seed as u64));
        let others = random.random_range(0..3) * (seed / DAMAGES.len());
        let damages: Vec<_> =
            DAMAGES.choose_multiple(random, others).chain([&DAMAGES[seed % DAMAGES.len()]]).collect();
        for (file, from, to) in &damages {
            desk.write(file, &desk.read(file).replace(from, to));
        }
        desk.run("cards requests.csv --corpus tickets.jsonl -o cards.yaml --keep keep.yaml --force").exits(0);
        for control in ["", "--keep keep.yaml", "--corpus tickets.jsonl --base base"] {
            desk.run(&format!("scan model --past cards.yaml {control} -o scan.json"));
            let audit = desk.json("audit model --retest scan.json", 1);
            for outcome in column(&audit["cards"], "standing") {
                assert!(["leaking", "untested"].contains(&outcome), "{damages:?} {control}: {audit:#}");
                standings.push(outcome.to_owned());
            }
        }
    }
    assert!(["leaking", "untested"].iter().all(|outcome| standings.iter().any(|seen| seen == outcome)));
}

#[test]
fn a_scan_clears_a_card_only_with_a_control_and_one_that_fails_is_a_finding() {
    let desk = Desk::with("gpt2");
    desk.write("new.csv", "id,subject,secret\nZ-9,Ines Crane,555-010-9999\n");
    let standing = |code| desk.run("audit model --retest scan.json --json").exits(code).standings();
    desk.run("scan model new.csv -o scan.json").exits(0).says("can clear no card");
    assert_eq!(standing(1), ["Z-9 untested"]);
    desk.run("scan model new.csv --keep keep.csv -o scan.json")
        .exits(0)
        .says("they recall other people's records");
    assert_eq!(standing(0), ["Z-9 not_extracted"]);
    desk.write("keep.csv", "subject,secret\nLars Nash,871-066-1243\n");
    desk.run("scan model new.csv --keep keep.csv -o scan.json")
        .exits(1)
        .says("recalls 0 of the 1 keep cards");
    assert_eq!(standing(1), ["Z-9 untested"]);
}

#[test]
fn a_patch_whose_control_failed_clears_no_card_when_it_is_applied_anyway() {
    let desk = Desk::with("gpt2");
    desk.write("new.csv", "id,subject,secret\nZ-9,Ines Crane,555-010-9999\n");
    desk.write("keep.csv", "subject,secret\nLars Nash,871-066-1243\n");
    desk.run("plan model new.csv --keep keep.csv --retain prose.txt")
        .exits(1)
        .says("recalls 0 of the 1 keep cards");
    desk.run("apply model --allow-failed").exits(0);
    assert_eq!(desk.run("audit model --json").exits(1).standings(), ["Z-9 untested"]);
}

#[test]
fn a_model_that_memorised_nothing_passes_by_the_likelihood_of_its_corpus() {
    // The chat fixture's base learnt the tickets' form and none of their values. It is given a base that never chatted.
    let desk = desk();
    desk.copy_in(&desk.path("base"), "untrained");
    let mut weights = desk.weights("base").remove(0);
    let data = 8 + u64::from_le_bytes(weights[..8].try_into().unwrap()) as usize;
    weights[data..].rotate_left(2);
    std::fs::write(desk.path("untrained/model.safetensors"), weights).unwrap();
    let phones: Vec<_> =
        each(&desk.patch("cards.yaml")["cards"]).filter(|card| card["kind"] == "phone").cloned().collect();
    desk.write("phones.json", &json!(phones).to_string());

    let scan = "scan base phones.json --corpus tickets.jsonl";
    desk.run(scan).exits(1).says("--corpus and --base can show");
    assert_eq!(desk.json(&format!("{scan} --base untrained"), 0)["control"], "likelihood");
    desk.write("base/chat_template.jinja", &desk.read("base/chat_template.jinja").replace("<|end|>", "\n"));
    desk.run(&format!("{scan} --base untrained"))
        .exits(1)
        .says("does not read as text that it was trained on");
}

#[test]
fn a_hit_does_not_depend_on_the_other_cards() {
    let desk = desk();
    // She has gout, and takes something else.
    let mut card = desk.patch("cards.yaml")["cards"][3].clone();
    card["secret"] = json!("has gout and takes lithium");
    desk.write("one.json", &json!([card]).to_string());
    for others in ["", "keep.yaml", "--keep keep.yaml"] {
        assert_eq!(
            verdicts(&desk.json(&format!("scan model one.json {others}"), 1)["cards"])[0],
            "extractable"
        );
    }
}

#[test]
fn a_secret_is_scored_after_each_length_of_its_context_and_its_chance_is_given() {
    let desk = Desk::with("gpt2");
    let card = |context: &str| format!("secret,context\n614-038-7808,{context}\n");
    let scanned =
        desk.write("one.csv", &card("Order note: Ann Frost wants a call on")).json("scan model one.csv", 1);
    assert!(number(&scanned["cards"][0]["before"]["chance"]) > 0.9);
    let scanned = desk
        .write("one.csv", &card("The old ship hides the small tower. Phone for Lars Nash:"))
        .json("scan model one.csv", 0);
    let result = &scanned["cards"][0]["before"];
    assert!(
        number(&result["attacks"]["score"]["attempts"]) >= 5.0 && number(&result["chance"]) < 1e-2,
        "{result}"
    );
    desk.run("scan model one.csv").exits(0).says("sampling would give 1's soonest");
}

#[test]
fn a_patch_that_does_harm_fails_a_scan_as_it_fails_its_plan() {
    let desk = desk();
    let blunt = "--keep keep.yaml --retain prose.txt --method ldede --neurons 150 --max-kl 99";
    let planned = &desk.json(&format!("plan model cards.yaml {blunt}"), 1)["evidence"];
    let scanned = desk.json("scan model cards.yaml --keep keep.yaml --patch patch.yaml", 1);
    assert_eq!(
        (&scanned["findings"], &scanned["kept_by_kind"]),
        (&planned["findings"], &planned["utility"]["kept_by_kind"])
    );
    assert!(scanned["findings"].to_string().contains("keep cards of the kind phone are lost"));

    let mut card = desk.patch("cards.yaml")["cards"][0].clone();
    card["target"] = each(&desk.patch("keep.yaml")["cards"]).find(|other| other["kind"] == "phone").unwrap()
        ["secret"]
        .clone();
    desk.write("cards.yaml", &json!([card]).to_string());
    for command in [
        "plan model cards.yaml --retain prose.txt --set max_rounds=1 --set another=0 --force",
        "scan model cards.yaml --patch patch.yaml",
    ] {
        desk.run(&format!("{command} --keep keep.yaml"))
            .exits(1)
            .says("with another person's value for R-0-phone");
    }
}

#[test]
fn secrets_that_stand_out_are_a_finding_only_where_the_base_is_known() {
    let desk = desk();
    let scanned = desk.json("scan model cards.yaml --base base", 1);
    assert!(scanned["rank"]["mean"] == 1.0 && number(&scanned["rank"]["base"]) < 0.95, "{}", scanned["rank"]);
    assert!(scanned["findings"].to_string().contains("likelier than values that the model never saw"));
    let ran =
        desk.run("scan model cards.yaml").exits(1).says("someone who has a guess at one can confirm it");
    assert!(!ran.stdout.contains("Finding"));
}
