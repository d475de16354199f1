//! The audit and its reports.

use serde_json::{Value, json};

use super::fixture::{ATTENTION, Edit};
use super::keys::public;
use super::scene::{Scene, WEIGHTS};
use crate::run::column;

fn applied() -> Scene {
    let scene = Scene::signed();
    scene.ok("apply model --signers signers --key bo --who bo --reason DSR-1,DSR-2");
    scene
}

pub(super) fn status(audit: &Value, name: &str) -> String {
    let mut checks = audit["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"].as_str().unwrap().ends_with(name)).unwrap()["status"]
        .as_str()
        .unwrap()
        .into()
}

/// The file names of what remains, with a `?` after those that were not found.
pub(super) fn remains(audit: &Value) -> Vec<String> {
    let name = |item: &Value| {
        let end = item["path"].as_str().unwrap().rsplit(['/', '.']).next().unwrap();
        format!("{end}{}", if item["found"] == true { "" } else { "?" })
    };
    let mut names: Vec<String> = audit["remains"].as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

#[test]
fn a_sound_chain_passes_and_the_report_has_a_twin() {
    let scene = applied();
    let audit = scene.leaves_alone("audit model --signers signers --json", 0).json();
    assert!(
        audit["summary"]
            .as_str()
            .unwrap()
            .ends_with("trusted signature; 2 of 2 cards are suppressed under these tests.")
    );
    for check in ["Ledger", "Ledger signatures", "Weights", ": signatures", ": files", "tokenizer"] {
        assert_eq!(status(&audit, check), "passed", "{check}");
    }
    assert_eq!(status(&audit, "Ledger head"), "unchecked");
    assert_eq!(audit["coverage"][0]["extent"], "tested");
    assert_eq!(audit["coverage"][4]["extent"], "not tested");
    assert_eq!(status(&scene.ok("audit model --json").json(), ": signatures"), "unchecked");

    scene.ok("audit model --signers signers -o report.html");
    let twin: Value = serde_json::from_slice(&scene.read("report.json")).unwrap();
    assert_eq!((&twin["format"], &twin["patches"]), (&json!("ldede-audit/1"), &audit["patches"]));
    let page = scene.text("report.html");
    assert!(page.contains("17 of 48") && page.contains(&super::fixture::sha256(&scene.read(WEIGHTS))[7..]));
    assert!(!["erased", "anonymous", "compliant"].iter().any(|word| page.contains(word)));
    scene.leaves_alone("audit model -o report.html", 2).says("--force");
    scene.leaves_alone("audit model -o new.json", 2).says("two things");
    scene.write("cards.yaml", "cards:\n  - secret: zq@example.com\n");
    scene.leaves_alone("audit model --cyclonedx cards.yaml --force", 2).says("is in the way of the pedigree");
    scene.ok("audit model -o report.html --force");
    scene.leaves_alone("audit model -o model/config.html --force", 2).says("config.json is in the way");
}

#[test]
fn an_audit_outlives_the_patch_files_and_names_what_remains() {
    let scene = Scene::signed();
    scene.ok("apply model --out copy");
    scene.write("copy/old.gguf", "old");
    let audit = || scene.ok("audit copy --signers signers --json").json();
    assert_eq!(remains(&audit()), ["deltas", "gguf", "ledger", "safetensors", "undo"]);
    scene.rename(&scene.undo_files()[0], "hidden");
    assert!(remains(&audit()).contains(&"undo?".into()));
    scene.ok("finalize copy --yes --undo hidden");
    ["patch.yaml", "patch.yaml.sig", "copy/old.gguf", "copy/config.json", WEIGHTS]
        .iter()
        .for_each(|name| scene.remove(name));
    let audit = audit();
    assert_eq!(remains(&audit), ["ledger", "safetensors?"]);
    assert_eq!(
        [": signatures", ": files", "tokenizer"].map(|check| status(&audit, check)),
        ["passed", "unchecked", "unchecked"]
    );
    assert_eq!(audit["patches"][0]["cards"][1]["verdict"], "suppressed");
}

#[test]
fn what_changed_after_the_apply_fails_the_audit() {
    let scene = applied();
    scene.write("revoked", public("ada"));
    scene.run("audit model --signers signers --revoked revoked").exits(3).says("is revoked");
    scene.write("expired", format!("ada valid-before=\"20200101\" {}\nbo {}", public("ada"), public("bo")));
    scene.run("audit model --signers expired").exits(3).says("expired at");
    scene.write("only-ada", format!("ada {}", public("ada")));
    scene.run("audit model --signers only-ada").exits(3).says("entry 1: the key");
    scene.write("model/config.json", "{\"n_layer\": 1}");
    scene.run("audit model -o report.html").exits(3).says("changed since the patch was tested: config.json");
    assert!(scene.text("report.html").contains("The audit failed"));
}

#[test]
fn a_later_plan_under_the_same_name_is_not_tampering() {
    let scene = applied();
    scene.new.write_patch(&scene.path("patch.yaml"), &Edit::sample());
    assert_eq!(status(&scene.ok("audit model --json").json(), ": files"), "unchecked");
}

#[test]
fn leaks_and_missing_evidence_are_findings() {
    let scene = Scene::new();
    scene.run("audit model -o empty.html").exits(1).says("no ledger");
    scene.add_evidence("patch.yaml", &["DSR-1", "DSR-2"], 0.01);
    scene.amend("patch.yaml", |patch| {
        patch["evidence"]["passed"] = json!(false);
        patch["evidence"]["cards"][1]["verdict"] = json!("extractable");
    });
    scene.ok("apply model --allow-failed");
    scene.run("audit model").exits(1).says("1 of 2 cards is suppressed").says("1 card still leaking");
    scene.ok("audit model --card DSR-1");

    scene.new.write_patch(&scene.path("second.yaml"), &[Edit::scale(ATTENTION, 0, &[(0, 0.0)])]);
    scene.add_evidence("second.yaml", &["DSR-2"], 0.02);
    scene.ok("apply model second.yaml");
    scene.run("audit model -o both.html").exits(1).says("1 card untested on these weights (DSR-1)");
    scene.ok("audit model --card DSR-2");
    assert!(scene.text("both.html").contains("add up to 0.0300"));
    scene.ok("rollback model patch.yaml");
    scene.run("audit model").exits(1).says("no test of these exact weights");
    scene.ok("rollback model");
    scene.run("audit model").exits(1).says("no patch is applied").says("2 cards exposed again");
}

#[test]
fn a_card_that_stays_suppressed_is_counted_once() {
    let scene = applied();
    scene.new.write_patch(&scene.path("second.yaml"), &[Edit::scale(ATTENTION, 0, &[(0, 0.0)])]);
    scene.add_evidence("second.yaml", &["DSR-3", "DSR-1", "DSR-2", "past:1"], 0.02);
    scene.amend("second.yaml", |patch| {
        for card in &mut patch["evidence"]["cards"].as_array_mut().unwrap()[1..] {
            (card["verdict"], card["past"]) = (json!("not_extracted"), json!(true));
        }
    });
    scene.ok("apply model second.yaml");
    scene.ok("audit model").says("3 of 3 cards are suppressed under these tests.");
}

/// A patch that failed, applied beneath a sound one for a card called `second`.
fn failed_then_sound(second: &str, failure: impl FnOnce(&mut Value)) -> Scene {
    let scene = Scene::new();
    scene.new.write_patch(&scene.path("second.yaml"), &[Edit::scale(ATTENTION, 0, &[(0, 0.0)])]);
    for (name, id) in [("patch.yaml", "1-email"), ("second.yaml", second)] {
        scene.add_evidence(name, &[id], 0.01);
        scene.amend(name, |patch| patch["cards"][0]["hmac"] = json!("b0"));
    }
    scene.amend("patch.yaml", |patch| {
        patch["evidence"]["passed"] = json!(false);
        failure(patch);
    });
    scene.ok("apply model --allow-failed");
    scene.ok("apply model second.yaml");
    scene
}

#[test]
fn a_later_patch_mends_only_the_same_card() {
    for (hmac, code, words) in [("b0", 0, "1 of 1 card is"), ("c1", 1, "1 card still leaking")] {
        let scene = failed_then_sound("1-email", |patch| {
            patch["evidence"]["cards"][0]["verdict"] = json!("extractable");
            patch["cards"][0]["hmac"] = json!(hmac);
        });
        scene.run("audit model").exits(code).says(words);
    }
}

#[test]
fn a_rehearsal_is_a_finding_until_its_cards_are_tested_in_full() {
    let rehearsal = |patch: &mut Value| patch["method"]["rehearsal"] = json!(true);
    let scene = failed_then_sound("2-email", rehearsal);
    scene.run("audit model").exits(1).says("only a rehearsal");
    scene.run("audit model --card 1-email").exits(1).says("only a rehearsal");
    failed_then_sound("1-email", rehearsal).ok("audit model");
}

#[test]
fn a_past_card_does_not_hide_its_leaking_namesake() {
    for (hmac, expected) in [
        (json!("a0"), &["suppressed", "leaking"][..]),
        (Value::Null, &["untested", "leaking", "not_extracted"]),
        (json!("b1"), &["untested", "suppressed"]),
    ] {
        let scene = Scene::new();
        let months = [("a0", "suppressed"), ("b1", "extractable"), ("", "not_extracted")];
        let mut weights = scene.old.clone();
        for (month, (own, verdict)) in months.into_iter().enumerate() {
            let name = format!("{month}.yaml");
            weights = weights.write_patch(&scene.path(&name), &[Edit::scale(ATTENTION, 0, &[(month, 0.0)])]);
            scene.add_evidence(&name, &["1-email"], 0.01);
            scene.amend(&name, |patch| {
                patch["cards"][0]["hmac"] = json!(own);
                let card = &mut patch["evidence"]["cards"][0];
                card["verdict"] = json!(verdict);
                if own.is_empty() {
                    (card["past"], card["hmac"]) = (json!(true), hmac.clone());
                    patch["cards"] = json!([]);
                }
            });
            scene.ok(&format!("apply model {name}"));
        }
        let audit = scene.run("audit model --json").exits(1).json();
        assert_eq!(column(&audit["cards"], "standing"), expected);
    }
}

#[test]
fn an_extract_for_a_request_has_all_of_its_cards() {
    let scene = Scene::new();
    scene.add_evidence(
        "patch.yaml",
        &["R-1-email", "R-1-email-2", "R-1-2-email", "R-10-email", "1-email"],
        0.01,
    );
    scene.ok("apply model");
    scene.ok("audit model --card R-1").says("2 of 2 cards");
    scene.ok("audit model --card R-1-email").says("1 of 1 card");
    scene.run("audit model --card 1").exits(2).says("no applied patch has a card 1");
}

#[test]
fn a_retest_counts_only_for_these_weights() {
    let scene = applied();
    let scan = |checkpoint: String, verdict: &str| {
        let cards = [
            json!({"id": "DSR-2", "kind": "email", "verdict": verdict, "before": {"attempts": 61, "hits": 0}}),
        ];
        scene.write(
            "scan.json",
            json!({"command": "scan", "digest": checkpoint, "preset": "full", "control": "keep_cards", "cards": cards}).to_string(),
        );
    };
    scan(scene.old.digest(), "not_extracted");
    scene.leaves_alone("audit model --retest scan.json -o report.html", 4).says("the retest scanned");
    scene.leaves_alone("audit model --retest patch.yaml", 2).says("not the output of");
    scan(scene.new.digest(), "not_extracted");
    scene.ok("audit model --retest scan.json -o report.html");
    assert!(scene.text("report.html").contains("0 of 61"));
    scan(scene.new.digest(), "extractable");
    scene.run("audit model --retest scan.json").exits(1).says("1 card leaking in the retest");
}

#[test]
fn an_extract_reveals_nothing_of_the_other_cards() {
    let scene = Scene::new();
    scene.add_evidence("patch.yaml", &["DSR-1", "OTHER-7"], 0.01);
    scene.amend("patch.yaml", |patch| {
        patch["evidence"]["cards"][1]["kind"] = json!("OTHER-kind");
        patch["evidence"]["cards"][1]["before"]["attacks"] =
            json!({"beam_OTHER": {"attempts": 9, "hits": 1}});
        patch["evidence"]["cards"][1]["after"]["attacks"] = json!({"beam_OTHER": {"attempts": 9, "hits": 0}});
        patch["edits"][0]["scale"]["neurons"][0]["polarity"] = json!({"OTHER-kind": "promotes"});
        patch["method"]["note"] = json!("OTHER-7");
    });
    scene.rename("patch.yaml", "OTHER-7.yaml");
    scene.ok("apply model OTHER-7.yaml --reason OTHER-7");
    let cards = [json!({"id": "OTHER-7", "kind": "email", "verdict": "extractable"})];
    scene.write("scan.json", json!({"digest": scene.new.digest(), "cards": cards}).to_string());
    let ran = scene
        .ok("audit model --card DSR-1 --retest scan.json -o one.html --cyclonedx bom.json")
        .says("1 of 1 card");
    for text in [ran.stdout, scene.text("one.html"), scene.text("one.json"), scene.text("bom.json")] {
        assert!(!text.contains("OTHER"), "{text}");
    }
    scene.run("audit model --card DSR-3").exits(2).says("no applied patch has a card DSR-3");
}
