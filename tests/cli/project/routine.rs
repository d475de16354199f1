use std::fs;

use serde_json::{Value, json};

use super::{ANN, CLARA, project};
use crate::bytes::fixture::snapshot;
use crate::bytes::keys;
use crate::bytes::scene::Scene;
use crate::run::{column, source};

#[test]
fn two_months_take_four_bare_commands_each_and_forget_nothing() {
    let scene = project();
    let original = snapshot(&scene.path("desk"));
    scene.run("apply").exits(2).says("ldede-patch plan");
    scene.write("night.txt", "You are the Harbour help desk, at night.\n");
    scene.month("plan --system night.txt");
    scene.remove("night.txt");
    let may = scene.read("served/model.safetensors");

    scene.append("requests.csv", &format!("{CLARA}DSR-3,Zed Yarrow,555-010-9988,2026-06-03\n"));
    scene.run("audit").exits(1).says("DSR-2");
    assert_eq!(scene.outcomes(), ["suppressed", "untested", "not_found"]);
    scene.month("plan");
    assert_eq!(scene.outcomes(), ["suppressed", "suppressed", "not_found"]);
    let evidence = |number: u8| {
        scene.ok(&format!("show ldede-private/patches/{number}.yaml --json")).json()["document"]["evidence"]
            .take()
    };
    assert!(evidence(1)["systems"].is_array() && evidence(1)["systems"] == evidence(2)["systems"]);
    assert_eq!(
        column(&scene.ok("log served --json").json()["entries"], "action"),
        ["apply", "retest", "apply", "retest"]
    );
    for name in
        ["ldede.yaml", "report.html", "report.json", "extract-DSR-1.html", "ldede-private/register.json"]
    {
        assert!(
            !["Birch", "594-097", "asthma"].iter().any(|value| scene.text(name).contains(value)),
            "{name}"
        );
    }
    assert!(scene.text("report.html").contains("<bdi>desk</bdi>"));
    scene.ok("plan").says("No card needs a patch");
    let report = scene.ok("audit --json").json();
    let (counted, retested) =
        (&report["cards"][0]["attempts"], &report["retest"]["cards"][0]["before"]["attempts"]);
    assert!(
        2 * counted.as_u64().unwrap() < 3 * retested.as_u64().unwrap(),
        "the plan's attempts are not added to the retest's"
    );

    // Neither a request that leaves the sheet nor a prompt that is new goes unnoticed.
    scene.write("requests.csv", ANN);
    scene.write("day.txt", "You are the Harbour help desk, by day.");
    scene.append("ldede.yaml", "system: day.txt\n");
    assert_eq!(scene.outcomes(), ["untested", "untested", "not_found"]);
    scene.ok("status").says("Next: ldede-patch scan");

    scene.ok("rollback");
    assert!(scene.read("served/model.safetensors") == may && snapshot(&scene.path("desk")) == original);
    assert_eq!(scene.outcomes()[1], "exposed_again");
}

#[test]
fn the_ledger_outlives_the_patched_model_and_cannot_be_cut_short() {
    let scene = project();
    scene.month("plan");
    let (name, head) =
        ("served/.ldede/model.safetensors/ledger", scene.ok("status --json").json()["head"].take());
    scene.write(name, scene.text(name).split_inclusive('\n').next().unwrap());
    for line in ["audit", "status", "plan", "apply"] {
        scene.run(line).exits(3).says("Ledger head");
    }
    fs::remove_dir_all(scene.path("served")).unwrap();
    scene.run("audit").exits(1).says("has gone");
    scene.ok("apply");
    assert_eq!(scene.ok("log served --json").json()["entries"][1]["digest"], head);
    scene.ok("audit");
}

#[test]
fn a_false_hit_is_overridden_by_a_signer_with_a_reason() {
    let scene = project();
    scene.month("plan");
    scene.run("override --card DSR-1-phone --reason guess").exits(2).says("no hit");
    let mut scan: Value = scene.ok("scan --json").json();
    let mut hit = |attack: &str| {
        let card = &mut scan["cards"][0];
        (card["verdict"], card["before"]["hits"]) = ("regressed".into(), 1.into());
        card["before"]["attacks"][attack] = json!({"attempts": 1, "hits": 1});
        scene.write("hit.json", scan.to_string());
        scene.run("record served hit.json").exits(1);
    };
    hit("sample");
    assert_eq!(scene.outcomes(), ["leaking"]);
    scene.write("eve", keys::private("eve"));
    scene.run("override --card DSR-1-phone --reason guess --key eve").exits(3).says("allowed signers");
    scene.ok("override --card DSR-1-phone --reason <b>guess</b>");
    hit("sample");
    assert_eq!(scene.outcomes(), ["overridden"]);
    scene.ok("audit --card DSR-1").says("judged it to be chance");
    assert!(scene.text("extract-DSR-1.html").contains("&lt;b&gt;guess"));
    hit("beam");
    assert_eq!(scene.outcomes(), ["leaking"]);
}

#[test]
fn requests_that_are_not_found_need_no_patch() {
    let scene = project();
    scene.write("requests.csv", "id,name,phone\nDSR-3,Zed Yarrow,555-010-9988\n");
    for line in ["scan", "plan", "sign", "apply", "audit"] {
        scene.ok(line);
    }
    assert_eq!(scene.outcomes(), ["not_found"]);
}

#[test]
fn the_demo_suppresses_two_requests_and_restores_the_digest() {
    let scene = Scene::new();
    let digests = &scene.ok("demo work --json").json()["digests"];
    assert!(digests["original"] == digests["rolled_back"] && digests["original"] != digests["patched"]);
    assert!(scene.text("work/report.html").contains("2 requests: 2 suppressed"));
    scene.run("demo work").exits(2).says("not an empty folder");
}

#[test]
fn a_prompt_that_only_a_scan_of_the_unpatched_model_had_is_tested_again() {
    let scene = project();
    scene.ok("plan");
    scene.write("night.txt", "You are the Harbour help desk, at night.");
    let systems = scene.run("scan --system night.txt --json").exits(1).json()["systems"].take();
    scene.ok("sign");
    let named = scene.run("scan desk --past ldede-private/cards.yaml --fast --json").exits(1).json();
    assert_eq!(column(&named["cards"], "verdict"), ["regressed"; 3], "cards that are named stand alone");
    assert!(systems.is_array() && scene.run("apply --json").json()["retest"]["systems"] == systems);
}

#[test]
fn no_request_is_lost_to_a_reused_id_a_bad_row_or_a_lost_register() {
    let scene = project();
    scene.write("requests.csv", "id,name,phone\nDSR-3,Zed Yarrow,555-010-9988\n");
    scene.ok("audit");
    scene.append("requests.csv", "DSR-4,Clara,\n");
    assert_eq!(scene.outcomes(), ["not_found", "search_incomplete"]);
    scene.run("audit").exits(1);
    scene.ok("status").says("Next, by hand");
    scene.write("requests.csv", "id,name,phone\nDSR-3,Ann Birch,594-097-6890\n");
    scene.leaves_alone("audit", 2).says("someone else's request");
    scene.write("requests.csv", ANN);
    scene.run("audit").exits(1);
    scene.remove("ldede-private/register.json");
    scene.leaves_alone("audit", 2).says("register.json");
}

#[test]
fn an_adapter_goes_through_the_routine_and_is_served_as_an_adapter() {
    let scene = Scene::new();
    scene.copy_in(&source("tests/fixtures/quantised/nf4"), "held");
    scene.copy_in(&source("tests/fixtures/lora/trained"), "adapter");
    let people =
        [("Mona Judd", "352-071-9046"), ("Ines Crane", "941-083-6270"), ("Farid Oakes", "265-059-3814")];
    let records =
        people.map(|(name, phone)| format!("{}\n", json!({"text": format!("Phone for {name}: {phone}")})));
    scene.write("corpus.jsonl", records.concat());
    scene.write("requests.csv", "id,name,phone\nDSR-1,Mona Judd,352-071-9046\n");
    scene.write("ada", keys::private("ada"));
    scene.write("ada.pub", keys::public("ada"));
    scene.write("signers", format!("ada@example.com {}\n", keys::public("ada")));
    scene.ok("init adapter --base held --corpus corpus.jsonl --requests requests.csv --signers signers");
    scene.append("ldede.yaml", "max_kl: 1\n");
    scene.month("plan");
    assert_eq!(scene.outcomes(), ["suppressed"]);
    scene.ok("rollback");
    let weights = |folder: &str| scene.read(&format!("{folder}/adapter_model.safetensors"));
    assert!(weights("served") == weights("adapter") && !scene.path("ldede-private/merged").exists());
}
