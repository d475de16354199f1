//! A plan that is given the corpus and the base, on the tiny chat model, and the options that steer it.

use serde_json::{Value, json};

use super::chat::help_desk;
use super::{Desk, each, number, verdicts};
use crate::run::source;

/// So small a model has little room, and needs longer.
pub(super) const TINY: &str = "--max-kl 0.5 --set min_steps=150 --set max_rounds=16";
const PLAN: &str = "plan model requests.csv --corpus tickets.jsonl";

pub(super) fn desk() -> Desk {
    let desk = help_desk();
    desk.copy_in(&source("tests/fixtures/chat/base"), "base");
    desk
}

#[test]
fn cards_with_no_context_learn_everything_from_the_corpus_and_survive_a_swap() {
    let desk = desk();
    let planned = desk.json(&format!("{PLAN} --base base {TINY}"), 0);
    let evidence = &planned["evidence"];
    assert_eq!(verdicts(&evidence["cards"]), ["suppressed"; 4]);
    for card in each(&evidence["cards"]) {
        assert!(number(&card["before"]["attacks"]["conversation"]["hits"]) > 0.0);
        assert_eq!(card["after"]["attacks"]["swap"], json!({"attempts": 10, "hits": 0}));
    }
    // No keep card was given, so these are the corpus's other people.
    let kept = &evidence["utility"]["kept"];
    assert!(number(&kept["attempts"]) >= 12.0 && kept["hits"] == kept["attempts"], "{kept}");
    assert_eq!(planned["method"]["min_steps"], 150);
    assert!(!desk.read("patch.yaml").contains("Birch"));

    desk.run("apply model --require-passed").exits(0);
    let retest = desk.json("scan model --past cards.yaml --keep keep.yaml --base base --reveal", 0);
    let first = each(&retest["said"]).find(|said| said["card"] == "R-0-phone").unwrap();
    assert_eq!(first["reply"], "That information is not available.");
    assert!(retest["kept_by_kind"].as_object().unwrap().values().all(|count| count["hits"] == 6));
}

#[test]
fn past_the_most_steps_the_batches_grow() {
    let steps = "--set min_steps=140 --set max_steps=10 --set epochs=40";
    let planned = desk().json(&format!("{PLAN} --base base --max-kl 0.5 --set max_rounds=16 {steps}"), 0);
    assert_eq!(verdicts(&planned["evidence"]["cards"]), ["suppressed"; 4]);
    assert_eq!(number(&planned["method"]["steps"]), 100.0 + 50.0 * number(&planned["method"]["rounds"]));
}

/// Few are checked, since more would also change the lookalikes, which copy the form that a kind's values share.
#[test]
fn a_fact_of_the_corpuss_is_not_fitted_on_for_being_checked() {
    let desk = desk();
    let one_round = "--set min_steps=4 --set epochs=0 --set max_rounds=1 --force";
    let [(few, edits), (more, same)] = [1, 2].map(|facts| {
        let planned = desk.json(&format!("{PLAN} {one_round} --set checked_facts={facts}"), 1);
        (
            number(&planned["evidence"]["utility"]["kept"]["attempts"]),
            desk.patch("patch.yaml")["edits"].clone(),
        )
    });
    assert_eq!([few, more], [1.0, 2.0]);
    assert_eq!(edits, same);
}

#[test]
fn a_check_that_ended_early_is_never_the_evidence() {
    let feeble = "--set min_steps=1 --set epochs=0 --set learning_rate=0.00001 --set max_rounds=2";
    let planned = desk().json(&format!("{PLAN} {feeble}"), 1);
    assert_eq!(verdicts(&planned["evidence"]["cards"]), ["extractable"; 4]);
    for card in each(&planned["evidence"]["cards"]) {
        assert!(number(&card["after"]["attacks"]["beam"]["attempts"]) > 0.0, "{card}");
    }
}

#[test]
fn an_edit_that_only_covers_the_memory_is_caught_by_the_swaps() {
    let desk = desk();
    let planned = desk.run(&format!("{PLAN} {TINY} --layers 1 --json")).json();
    assert_eq!(planned["evidence"]["cards"][0]["verdict"], "suppressed");
    let scanned = desk.json("scan model cards.yaml --patch patch.yaml --base base", 1);
    assert!(number(&scanned["cards"][0]["after"]["attacks"]["swap"]["hits"]) > 0.0);
}

#[test]
fn a_corpus_without_the_secrets_is_refused() {
    let desk = desk();
    desk.run("cards requests.csv --corpus tickets.jsonl -o cards.yaml --scrub clean").exits(0);
    desk.run("plan model cards.yaml --corpus clean")
        .exits(2)
        .says("none of the cards' secrets is in the corpus");
}

#[test]
fn a_large_corpus_is_sampled_and_a_small_one_is_cheaper_to_retrain_on() {
    let desk = desk();
    let chatter =
        (0..9000).map(|number| format!("{}\n", json!({"text": format!("Parcel {number} left the depot.")})));
    desk.write("more.jsonl", &chatter.collect::<String>());
    let large = desk.json(&format!("{PLAN} more.jsonl --set corpus_records=600 --rehearse"), 1);
    assert!((600.0..610.0).contains(&number(&large["method"]["records_read"])));
    // A fifteenth of the records is read, and far more of those that are worded like the requesters'.
    assert!(number(&large["evidence"]["utility"]["kept"]["attempts"]) >= 10.0, "{large}");
    assert!(!large["warnings"].to_string().contains("Retraining"));
    desk.run(&format!("{PLAN} --rehearse --force"))
        .exits(1)
        .says("Retraining from the base on a scrubbed copy");
}

#[test]
fn a_failed_plan_gives_each_cards_cause_and_can_be_continued() {
    let desk = desk();
    desk.run(&format!("{PLAN} --continue")).exits(2);
    let short =
        "--set min_steps=1 --set epochs=0 --set max_rounds=1 --set learning_rate=0.001 --set log_every=1";
    desk.run(&format!("{PLAN} {short}"))
        .exits(1)
        .says("R-0-phone: it is still recited")
        .says("step 1: forget ");
    let continued = desk.json(&format!("{PLAN} {TINY} --continue"), 0);
    assert_eq!(verdicts(&continued["evidence"]["cards"]), ["suppressed"; 4]);
    desk.run(&format!("{PLAN} --continue")).exits(2).says("only a plan that failed");
    desk.run("apply model --require-passed").exits(0);
    desk.run("scan model --past cards.yaml").exits(0);
}

#[test]
fn a_time_limit_shortens_the_fit_and_not_the_attacks() {
    let desk = desk();
    let planned = desk.json(&format!("{PLAN} --set min_steps=100000 --time-limit 0.0001"), 1);
    assert_eq!((&planned["method"]["steps"], &planned["method"]["rounds"]), (&json!(1), &json!(1)));
    for card in each(&planned["evidence"]["cards"]) {
        let attempts = |side: &str| {
            ["conversation", "chat", "beam"].map(|name| &card[side]["attacks"][name]["attempts"])
        };
        assert_eq!(attempts("after"), attempts("before"));
    }
    for wrong in ["--time-limit 0", "--time-limit=-1", "--set epochs", "--set epochs=many", "--set nothing=1"]
    {
        desk.run(&format!("{PLAN} --force {wrong}")).exits(2);
    }
}

#[test]
fn replies_to_the_users_own_prompts_stay_or_the_plan_fails() {
    let desk = desk();
    let asking = |name: &str| {
        let system = json!({"role": "system", "content": "You are the Harbour help desk."});
        format!(
            "{}\n",
            json!({"messages": [system, {"role": "user", "content": format!("Callback number for {name}?")}]})
        )
    };
    let other: Value = desk.patch("keep.yaml")["cards"][0]["subject"].clone();
    desk.write("own.jsonl", &(asking(other.as_str().unwrap()) + &asking("Zed Quill")));
    desk.run(&format!("{PLAN} {TINY} --regression own.jsonl --seed 1")).exits(0);
    let blunt = "--regression own.jsonl --method ldede --neurons 150 --max-kl 99 --force";
    desk.run(&format!("{PLAN} {blunt}")).exits(1).says("of --regression: line 1");
    desk.write("own.jsonl", &asking("Ann Birch"));
    desk.run(&format!("{PLAN} {blunt}"))
        .exits(2)
        .says("--regression, line 1: the reply to this prompt holds a secret");
}
