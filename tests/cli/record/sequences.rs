//! Sequences after which an audit must not be green.

use std::sync::LazyLock;

use super::{fine_tune, office, plan};
use crate::bytes::scene::Scene;
use crate::run::column;

/// An office with `may.yaml`, which is planned only once.
fn with_may() -> Scene {
    static PLANNED: LazyLock<[(&str, Vec<u8>); 2]> = LazyLock::new(|| {
        let scene = office();
        plan(&scene, "may", "m may.csv");
        ["may.yaml", "may.deltas"].map(|name| (name, scene.read(name)))
    });
    let scene = office();
    PLANNED.iter().for_each(|(name, bytes)| scene.write(name, bytes));
    scene
}

fn may_applied() -> Scene {
    let scene = with_may();
    scene.ok("apply m may.yaml --require-passed");
    assert_eq!(scene.standings("m", 0), ["R-0 suppressed", "R-1 suppressed"]);
    scene
}

/// Writes a scan of `m` to `scan.json`, and gives its exit code.
fn retest(scene: &Scene, cards: &str) -> Option<i32> {
    let ran = scene.run(&format!("scan m {cards} --keep keep.csv --json"));
    scene.write("scan.json", ran.stdout);
    ran.code
}

#[test]
fn a_fine_tune_over_the_folder_leaves_earlier_cards_untested() {
    let scene = may_applied();
    fine_tune(&scene, "m");
    assert_eq!(scene.standings("tuned", 1), ["R-0 untested", "R-1 untested"]);
    // One from the unpatched weights knows May's cards.
    fine_tune(&scene, "base");
    plan(&scene, "june", "m june.csv");
    scene.ok("apply m june.yaml");
    assert_eq!(scene.standings("m", 1)[..2], ["R-0 untested", "R-1 untested"]);
    assert_eq!(retest(&scene, "--past may.csv"), Some(1));
    scene.run("audit m --retest scan.json").exits(1).says("leaking in the retest");
}

#[test]
fn a_retest_of_other_cards_does_not_vouch_for_a_quick_apply() {
    let scene = office();
    scene.ok("plan m may.csv --retain prose.txt -o may.yaml --layers 1,2 --max-kl 99");
    // The weights then change behind the ledger's back, in a layer that the patch leaves alone.
    plan(&scene, "tuning", "base other.csv --layers 0 --rehearse");
    scene.ok("apply base tuning.yaml --out tuned --allow-failed");
    scene.write(super::WEIGHTS, scene.read("tuned/model.safetensors"));
    scene.ok("apply m may.yaml --quick");
    assert_eq!(retest(&scene, "other.csv"), Some(0));
    assert_eq!(
        scene.standings("m --retest scan.json", 1),
        ["R-0 untested", "R-1 untested", "Z-9 not_extracted"]
    );
}

#[test]
fn a_retest_clears_earlier_cards_and_a_rollback_exposes_later_ones() {
    let scene = may_applied();
    plan(&scene, "june", "m june.csv");
    scene.ok("apply m june.yaml");
    scene.run("audit m").exits(1).says("2 cards untested on these weights (R-0, R-1)");
    assert_eq!(retest(&scene, "--past may.csv"), Some(0));
    scene.ok("audit m --retest scan.json").says("4 of 4 cards are suppressed");
    scene.ok("rollback m");
    scene.run("audit m").exits(1).says("2 cards exposed again by a rollback (R-2, R-3)");
}

#[test]
fn an_adapter_or_a_template_added_to_the_folder_fails_the_audit() {
    let scene = may_applied();
    scene.write("m/chat_template.jinja", "{{ messages[0].content }}");
    scene.run("audit m").exits(3).says("added since the patch was tested: chat_template.jinja");
    scene.remove("m/chat_template.jinja");
    scene.copy_in(&scene.path("adapter"), "m");
    scene.run("audit m").exits(3).says("adapter_model.safetensors");
    assert_ne!(retest(&scene, "--past may.csv"), Some(0));
}

#[test]
fn an_extract_has_the_cards_that_came_from_a_review() {
    let scene = office();
    scene.ok("cards review-req.csv --corpus review-corpus.jsonl --review review.yaml");
    scene.ok("cards review.yaml --corpus review-corpus.jsonl --add");
    plan(&scene, "pae", "m cards.yaml --method pae");
    scene.ok("apply m pae.yaml --allow-failed");
    let extract = scene.run("audit m --card DSR-1 --json").exits(1).json();
    assert_eq!(column(&extract["cards"], "id").len(), 4);
    assert_eq!(column(&extract["requests"], "outcome"), ["leaking"]);
}

#[test]
fn a_finding_against_the_weights_must_be_tested_again_after_the_next_patch() {
    let scene = office();
    plan(&scene, "may", "m may.csv");
    scene.ok("apply m may.yaml");
    let mut scan = scene.ok("scan m --past may.csv --keep keep.csv --json").json();
    (scan["threat"], scan["findings"]) = ("weights".into(), ["relearning brings it back"].into());
    scene.write("scan.json", scan.to_string());
    scene.run("record m scan.json").exits(1);
    plan(&scene, "june", "m june.csv --past may.csv --max-kl 0.2");
    scene.ok("apply m june.yaml --require-passed");
    scene.run("audit m").exits(1).says("has had --threat weights");
}

#[test]
fn a_search_record_keeps_its_requests_and_claims_no_scrub_that_lacks_one() {
    let scene = office();
    let cards = "--corpus review-corpus.jsonl --search-record s.json";
    scene.write("second.csv", "id,email\nLATER,nobody@example.org\n");
    scene.ok(&format!("cards review-req.csv {cards} -o first.yaml --scrub clean"));
    let requests = || {
        serde_json::from_str::<serde_json::Value>(&scene.text("s.json")).unwrap()["requests"]
            .as_array()
            .unwrap()
            .len()
    };
    let first = requests();
    assert!(scene.text("s.json").contains("scrubbed"));
    scene.write(".ldede-draft-left", "cards that a killed run was writing");
    scene.ok(&format!("cards second.csv {cards} -o second.yaml --force"));
    assert!(requests() == first + 1 && !scene.text("s.json").contains("scrubbed"));
    assert!(!scene.path(".ldede-draft-left").exists());
}
