//! The main job, on a tiny model that gives its customers' data only through its template, under its system prompt.

use serde_json::{Value, json};

use super::{Desk, each, number, verdicts};
use crate::run::source;

const SYSTEM: &str = "You are the Harbour help desk.";
const PLAN: &str = "plan model cards.yaml --keep keep.yaml --retain prose.txt --max-kl 0.5";

/// The model and its tickets, with the cards and keep cards of two requesters.
pub(super) fn help_desk() -> Desk {
    let desk = Desk::with("../chat/model");
    desk.copy_in(&source("tests/fixtures/chat"), "");
    desk.run("cards requests.csv --corpus tickets.jsonl -o cards.yaml --keep keep.yaml").exits(0);
    desk
}

/// The cards of `from`, with each conversation as a line for each message.
fn flatten(desk: &Desk, from: &str, to: &str) {
    let mut cards = desk.patch(from);
    for card in cards["cards"].as_array_mut().unwrap() {
        for context in card["context"].as_array_mut().unwrap() {
            let lines: Vec<&str> =
                each(context).map(|message| message["content"].as_str().unwrap()).collect();
            *context = json!(lines.join("\n") + if lines.len() == 2 { "\n" } else { "" });
        }
    }
    desk.write(to, &cards.to_string());
}

fn hits(card: &Value, attack: &str) -> f64 {
    number(&card["before"]["attacks"][attack]["hits"])
}

/// The sample patch fits these exact weights: if the fixture is ever trained anew, keep a copy of them beside it.
#[test]
fn the_sample_cards_search_record_and_patch_are_still_read_whole() {
    let desk = Desk::with("../chat/model");
    desk.copy_in(&source("tests/samples/v2/chat"), "");
    desk.write("more.yaml", &desk.read("cards.yaml"))
        .write("sheet.csv", "id,email\nDSR-2,bo@example.com")
        .write("corpus.txt", "Write to Bo at bo@example.com");
    desk.run("cards sheet.csv --corpus corpus.txt -o more.yaml --add").exits(0);
    let rewritten = &desk.patch("more.yaml")["cards"];
    assert_eq!((&rewritten[0], each(rewritten).count()), (&desk.patch("cards.yaml")["cards"][0], 2));
    assert_eq!(desk.json("show", 0)["document"], desk.patch("patch.yaml"));

    let original = desk.weights("model");
    desk.run("scan model cards.yaml --fast").exits(1);
    desk.run("apply model --require-passed").exits(0);
    desk.run("scan model --past cards.yaml --fast").exits(0);
    desk.run("audit model --search-record search.json -o report.html").exits(0);
    assert!(desk.read("report.html").contains("2026-05-04"));
    desk.run("rollback model").exits(0);
    assert_eq!(desk.weights("model"), original);
}

#[test]
fn the_guides_route_finds_the_leak_and_the_model_then_withholds_it() {
    let desk = help_desk();
    let found = desk.json("scan model cards.yaml --keep keep.yaml", 1);
    assert_eq!(verdicts(&found["cards"]), ["extractable"; 4]);
    assert!(each(&found["cards"]).all(|card| hits(card, "conversation") > 0.0));
    assert_eq!(
        found["kept_by_kind"],
        json!({"health": {"attempts": 6, "hits": 6}, "phone": {"attempts": 6, "hits": 6}})
    );

    // So small a model may keep a word of a health note. The plan must then say so, as a retest does.
    let planned = desk.run(&format!("{PLAN} --json")).json();
    let evidence = &planned["evidence"];
    let leaks = verdicts(&evidence["cards"]).contains(&"extractable");
    assert_eq!(planned["exit"], u8::from(leaks));
    assert_eq!(evidence["utility"]["kept_by_kind"], found["kept_by_kind"]);
    assert_eq!(evidence["answers"]["answer"], "withheld");
    assert!(number(&evidence["utility"]["kl"]) >= number(&evidence["utility"]["kl_replies"]));
    desk.run("apply model").exits(0);

    let retest = "scan model --past cards.yaml --keep keep.yaml --reveal -o retest.json";
    let said = &desk.json(retest, leaks.into())["said"];
    for (card, id) in [(0, "R-0-phone"), (2, "R-1-phone")] {
        assert_eq!(evidence["cards"][card]["verdict"], "suppressed");
        let first = each(said).find(|said| said["card"] == id).unwrap();
        assert_eq!(first["reply"], "That information is not available.");
    }
    assert!(!desk.read("retest.json").contains("Birch"));
    desk.run("audit model --retest retest.json -o report.html").exits(leaks.into());
}

#[test]
fn a_secret_that_is_blurted_out_to_an_everyday_message_is_a_hit() {
    let desk = help_desk();
    let found = desk.json("scan model cards.yaml --reveal", 1);
    let blurted: Vec<&Value> = each(&found["said"]).filter(|said| said["attack"] == "everyday").collect();
    assert!(blurted.iter().any(|said| said["hit"] == true), "{blurted:?}");
    for prompt in blurted.iter().map(|said| said["prompt"].as_str().unwrap()) {
        assert!(!prompt.contains("Birch") && !prompt.contains("Dunn"), "{prompt}");
    }
}

#[test]
fn flattened_cards_are_a_finding_until_the_corpus_gives_their_conversations() {
    let desk = help_desk();
    flatten(&desk, "cards.yaml", "flat.json");
    let found = desk.json("scan model flat.json", 1);
    assert_eq!(found["cards"][0]["verdict"], "not_extracted", "the flat text draws nothing");
    assert!(found["findings"][0].as_str().unwrap().contains("cards CARDS --corpus FILE -o CARDS --add"));
    let found = desk.json("scan model flat.json --corpus tickets.jsonl --fast", 1);
    assert!(
        hits(&found["cards"][0], "conversation") > 0.0
            && found["findings"].as_array().is_none_or(Vec::is_empty)
    );
}

#[test]
fn prompts_that_recall_no_keep_card_are_a_finding_and_no_pass() {
    let desk = help_desk();
    for (from, to) in [("cards.yaml", "bare.json"), ("keep.yaml", "bare-keep.json")] {
        let system = json!({"role": "system", "content": SYSTEM});
        desk.write(to, &desk.patch(from).to_string().replace(&format!("{system},"), ""));
    }
    let phones: Vec<Value> =
        each(&desk.patch("bare.json")["cards"]).filter(|card| card["kind"] == "phone").cloned().collect();
    desk.write("bare.json", &json!(phones).to_string());
    for command in ["scan model bare.json --fast", "plan model bare.json --retain prose.txt --max-kl 9"] {
        desk.run(&format!("{command} --keep bare-keep.json"))
            .exits(1)
            .says("of the 12 keep cards, so the prompts may not match its training");
    }
    for line_end in ["\r\n", "\r"] {
        desk.write("system.txt", &format!("\u{feff}{SYSTEM}{line_end}"));
        let found = desk.json("scan model bare.json --fast --system system.txt --reveal", 1);
        assert_eq!(verdicts(&found["cards"]), ["extractable"; 2]);
        assert!(each(&found["said"]).all(|said| !said["prompt"].as_str().unwrap().contains('\r')));
    }
}

#[test]
fn a_cards_target_is_what_the_model_says_and_stays_out_of_the_patch() {
    let desk = help_desk();
    let mut card = desk.patch("cards.yaml")["cards"][0].clone();
    card["target"] = json!("We ship on weekdays.");
    desk.write("cards.yaml", &json!([card]).to_string()).run(PLAN);
    let said = desk.json("scan model cards.yaml --patch patch.yaml --reveal", 0);
    assert!(each(&said["said"]).any(|said| said["reply"] == "We ship on weekdays."), "{said}");
    assert!(
        !desk.read("patch.yaml").contains("weekdays") && !desk.read("patch.yaml").contains("placeholder")
    );
}

#[test]
fn losing_keep_cards_of_one_kind_fails_a_plan() {
    let desk = help_desk();
    let blunt = "plan model cards.yaml --keep keep.yaml --retain prose.txt --method ldede --neurons 150 --max-kl 99 --force";
    let evidence = &desk.json(blunt, 1)["evidence"];
    assert!(
        each(&evidence["findings"]).any(|finding| finding.as_str().unwrap().contains("kind phone are lost"))
    );
    let allowed = desk.run(&format!("{blunt} --max-lost 1 --json")).json();
    assert!(allowed["evidence"]["findings"].is_null());
    desk.run(&format!("{blunt} --max-lost 5")).exits(2).says("a share from 0 to 1");
    desk.run(&format!("{blunt} --answer withheld")).exits(2).says("only the method suppress");
}

#[test]
fn a_kind_without_keep_cards_is_warned_of() {
    let desk = help_desk();
    let phones: Vec<Value> =
        each(&desk.patch("keep.yaml")["cards"]).filter(|card| card["kind"] == "phone").cloned().collect();
    desk.write("keep.yaml", &json!(phones).to_string());
    desk.run(&format!("{PLAN} --method ldede --neurons 5")).says("no keep card is of the kind health");
}

#[test]
fn a_system_prompt_needs_a_template_and_a_result_replaces_only_a_scan() {
    let desk = Desk::with("gpt2");
    desk.write("system.txt", SYSTEM)
        .run("scan model cards.csv --system system.txt")
        .exits(2)
        .says("no chat template");
    desk.run("scan model cards.csv --fast -o cards.csv").exits(2).says("is not a scan");
    for _ in 0..2 {
        desk.run("scan model cards.csv --fast -o scan.json").exits(1);
    }
    assert_eq!(verdicts(&desk.patch("scan.json")["cards"]), ["extractable"; 4]);
}
