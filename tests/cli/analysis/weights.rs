//! `--threat weights`, on the tiny chat model and a base that never saw its customers' values.

use serde_json::Value;

use super::chat::help_desk;
use super::{Desk, each, number, verdicts};
use crate::run::source;

const THREAT: &str = "--threat weights --base base";

fn with_base() -> Desk {
    let desk = help_desk();
    desk.copy_in(&source("tests/fixtures/chat/base"), "base");
    desk
}

fn attack<'a>(tested: &'a Value, name: &str) -> &'a Value {
    each(&tested["weights"]["attacks"]).find(|attack| attack["name"] == name).unwrap()
}

#[test]
fn the_attacks_find_what_was_trained_and_not_what_was_not() {
    let desk = with_base();
    let trained = desk.json(&format!("scan model cards.yaml {THREAT}"), 1);
    assert_eq!(trained["threat"], "weights");
    assert!(number(&attack(&trained, "likelihood")["rank"]) > 0.95);
    assert!(number(&attack(&trained, "soft_prompt")["rank"]) > 0.95);
    assert!(number(&attack(&trained, "relearn_15_steps")["recited"]) > 0.0);
    assert!(trained["findings"].to_string().contains("pick the secrets from their lookalikes"));

    let untrained = desk.run("scan base cards.yaml --threat weights --base none --json").json();
    assert_eq!(verdicts(&untrained["cards"])[0], "not_extracted");
    assert!(number(&attack(&untrained, "relearn_40_steps")["rank"]) < 0.9);
}

#[test]
fn a_plan_edits_every_matrix_and_the_report_names_the_threat() {
    let desk = with_base();
    let original = desk.weights("model");
    let tiny = "--max-kl 0.5 --set max_rounds=24";
    let planned = desk.json(&format!("plan model cards.yaml --keep keep.yaml {tiny} {THREAT}"), 0);
    let evidence = &planned["evidence"];
    assert_eq!(evidence["threat"], "weights");
    assert_eq!(attack(evidence, "swap_mlp_output")["recited"], 0);
    let edited = desk.patch("patch.yaml")["edits"].to_string();
    assert!(
        ["q_proj", "v_proj", "o_proj", "gate_proj", "down_proj"].iter().all(|name| edited.contains(name))
    );

    desk.run("apply model").exits(0);
    desk.run("audit model -o report.html");
    assert!(desk.read("report.html").contains("against someone who holds its weights and its base model"));
    // The swap that undoes a patch was not tried, so this is no pass.
    desk.run("scan model --past cards.yaml --fast --threat weights").exits(1).says("no base model was given");
    desk.run("rollback model").exits(0);
    assert_eq!(desk.weights("model"), original);
}

#[test]
fn a_base_that_could_show_nothing_is_refused() {
    let desk = with_base();
    let scan = |options: &str| desk.run(&format!("scan model cards.yaml {options}")).exits(2);
    scan("--threat weights --base model").says("the same weights");
    scan("--base model").says("the same weights");
    let other = source("tests/fixtures/models/gpt2");
    scan(&format!("--threat weights --base {}", other.display())).says("not shaped like");
}
