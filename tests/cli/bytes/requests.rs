//! The table of requests, search records, and extracts with their draft replies.

use serde_json::{Value, json};

use super::fixture::sha256;
use super::scene::Scene;
use crate::run::column;

/// Of four requests: one with two cards, one with one, one not found, and one found by name only.
fn search_record() -> Value {
    let request = |id: &str, received: Value, mentions: u64, name_mentions: u64, cards: &[&str]| {
        let cards: Value = cards.iter().map(|id| json!({"id": id, "kind": "email"})).collect();
        json!({
            "id": id, "received": received, "searched": ["name", "email"],
            "mentions": mentions, "name_mentions": name_mentions, "cards": cards,
        })
    };
    json!({
        "format": "ldede-search/1", "created": "2024-02-05T09:00:00Z", "tool": "a test", "documents": 1200,
        "corpus": [{"name": "tickets.jsonl", "files": 1, "bytes": 9, "sha256": sha256(b"tickets")}],
        "requests": [
            request("DSR-1", json!("2024-01-31"), 3, 2, &["a", "b"]),
            request("DSR-2", Value::Null, 1, 0, &["c"]),
            request("DSR-3", json!("2024-01-15"), 0, 0, &[]),
            request("DSR-4", json!("2023-12-31"), 0, 4, &[]),
        ],
    })
}

fn searched_and_patched(ids: &[&str]) -> Scene {
    let scene = Scene::new();
    scene.write("search.json", search_record().to_string());
    scene.add_evidence("patch.yaml", ids, 0.01);
    scene.ok("apply model");
    scene
}

fn reply(audit: &Value) -> String {
    audit["reply"].as_array().unwrap().iter().map(|paragraph| paragraph.as_str().unwrap()).collect()
}

#[test]
fn the_report_opens_with_every_request() {
    let scene = searched_and_patched(&["a", "b", "c"]);
    let audit = scene.ok("audit model --search-record search.json -o report.html --json").json();
    let today = &audit["history"][0]["time"].as_str().unwrap()[..10];
    let fields = ["id", "due", "found", "extractable_before", "outcome", "acted", "late"];
    let rows: Value = audit["requests"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!(fields.map(|field| &row[field])))
        .collect();
    let expected = json!([
        ["DSR-1", "2024-02-29", "yes", 2, "suppressed", today, true],
        ["DSR-2", null, "yes", 1, "suppressed", today, false],
        ["DSR-3", "2024-02-15", "no", null, "not_found", "2024-02-05", false],
        ["DSR-4", "2024-01-31", "name_only", null, "name_only", "2024-02-05", true],
    ]);
    assert_eq!(rows, expected);
    assert_eq!(
        audit["headline"],
        "4 requests: 2 suppressed, 1 found by name only, 1 not found in the training text."
    );
    let page = scene.text("report.html");
    assert_eq!(page.find("<table"), page.find("<table class=\"requests\""));
    assert!(page.contains("tickets.jsonl") && page.contains(&sha256(b"tickets")[7..]));
}

#[test]
fn a_card_that_was_found_and_never_tested_is_a_finding() {
    let scene = searched_and_patched(&["a", "c"]);
    scene.ok("audit model");
    assert_eq!(
        scene.standings("model --search-record search.json", 1),
        ["a suppressed", "c suppressed", "b untested"]
    );
    let extract = scene.run("audit model --search-record search.json --card DSR-1 --json").exits(1).json();
    assert!(extract["requests"][0]["acted"].is_null());
    assert!(reply(&extract).contains("has not been fully tested for 1 of them"));
}

#[test]
fn what_could_not_be_searched_or_carded_is_a_finding() {
    let scene = searched_and_patched(&["a", "b", "c"]);
    let audit = "audit model --search-record search.json --card DSR-3";
    for (may_hold_text, code) in [(false, 0), (true, 1)] {
        scene.amend("search.json", |record| {
            record["skipped"] =
                json!([{"what": "damaged files", "count": 2, "may_hold_text": may_hold_text}]);
        });
        assert_eq!(scene.run(audit).exits(code).stdout.contains("could not be searched"), may_hold_text);
    }
    scene.write("search.json", search_record().to_string());
    scene.amend("search.json", |record| record["requests"][2]["mentions"] = json!(1));
    scene.run(audit).exits(1).says("found but without a card");
}

#[test]
fn an_extract_has_a_reply_that_claims_only_what_was_done() {
    let scene = searched_and_patched(&["a", "b", "c"]);
    let extract = |id: &str| {
        let line = format!("audit model --search-record search.json --card {id} -o one.html --force --json");
        let audit = scene.ok(&line).json();
        let everything = scene.text("one.html") + &scene.text("one.json");
        assert_eq!(everything.matches("DSR-").count(), everything.matches(id).count());
        assert!(
            !["erased", "deleted", "compliant", "tickets.jsonl"].iter().any(|word| everything.contains(word))
        );
        reply(&audit)
    };
    let found = extract("DSR-1");
    for words in
        ["received on 2024-01-31", "email address and name", "2 items", "96 attempts", "might recover it"]
    {
        assert!(found.contains(words), "{words}: {found}");
    }
    let absent = extract("DSR-3");
    assert!(absent.contains("We found no match") && absent.contains("did not test the model"), "{absent}");
    assert!(extract("DSR-4").contains("We found your name"));

    scene.write("model/config.json", "[]");
    let failed = scene.run("audit model --search-record search.json --card DSR-3 --json").exits(3).json();
    assert_eq!((&failed["reply"], &failed["requests"][0]["outcome"]), (&Value::Null, &json!("unverified")));
}

#[test]
fn a_retrained_model_is_answered_for_by_its_retest() {
    let scene = Scene::new();
    scene.write("search.json", search_record().to_string());
    scene.retest("scan.json", &scene.old, &["a", "b", "X-1-email"], |_| {});
    scene.ok("audit model --retest scan.json").says("3 of 3 cards could not be extracted");
    let audit = "audit model --retest scan.json --search-record search.json";
    for id in ["DSR-1", "X-1"] {
        let extract = scene.ok(&format!("{audit} --card {id} --json")).json();
        assert_eq!(extract["requests"][0]["acted"], "2026-06-09");
        assert!(!reply(&extract).contains("changed the model") && reply(&extract).contains("none succeeded"));
    }
    scene.run(&format!("{audit} --card DSR-2")).exits(1).says("untested");
    scene.ok("audit model --search-record search.json --card DSR-3");
    scene.run("audit model --search-record search.json").exits(1);
}

#[test]
fn a_card_belongs_to_its_recorded_request_or_else_to_the_one_in_its_id() {
    let scene = Scene::new();
    let ids = [
        "R-1-email",
        "R-1-email-2-2",
        "R-1-phone-3",
        "R-1-email-9",
        "odd",
        "A",
        "A-2",
        "A-2-2",
        "1042-email",
    ];
    scene.add_evidence("patch.yaml", &ids, 0.01);
    scene.amend("patch.yaml", |patch| {
        patch["evidence"]["cards"][3]["request"] = json!("R-2");
        patch["evidence"]["cards"][4]["request"] = json!("R-1");
    });
    scene.ok("apply model");
    assert_eq!(column(&scene.ok("audit model --json").json()["requests"], "id"), ["R-1", "R-2", "A", "1042"]);
    let extract = |id: &str| {
        column(&scene.ok(&format!("audit model --card {id} --json")).json()["cards"], "id").join(" ")
    };
    assert_eq!(extract("R-1"), "R-1-email R-1-email-2-2 R-1-phone-3 odd");
    assert_eq!(extract("A"), "A A-2 A-2-2");
    scene.ok("audit model --card odd").says("one item in your request");
}

#[test]
fn a_wrong_file_is_named_and_never_quoted() {
    let scene = searched_and_patched(&["a", "b", "c"]);
    let record = search_record().to_string();
    for (text, words) in [
        (r#"{"format": "ldede-search/1", "documents": "zq@example.com"}"#.to_owned(), "not a search record"),
        ("id,secret\n1,zq@example.com\n".into(), "not a search record"),
        (record.replace("search/1", "search/2"), "later format"),
        (record.replace("2024-01-15", "zq@example.com"), "request 3: `received` is not a date"),
    ] {
        scene.write("wrong.json", text);
        let ran =
            scene.leaves_alone("audit model --search-record wrong.json", 2).says("wrong.json").says(words);
        assert!(!ran.stderr.contains("zq@"));
    }
    scene.write("status.json", scene.ok("status model --json").stdout);
    scene.leaves_alone("audit model --retest status.json", 2).says("not the output of");
    scene
        .leaves_alone("audit model --search-record search.json -o search.html --force", 2)
        .says("two things");
}
