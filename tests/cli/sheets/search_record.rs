//! `cards --search-record`, over the two runs of one batch; and runs that meet.

use std::path::Path;
use std::process::Stdio;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use super::cards::{cards, text};
use super::conversations::scene;
use crate::run::{column, command, run};

const CORPUS: &str = "Zoë Quill <zq@example.com>, tel. 202-555-0143\n\nIs Bo Lund in?\n";
const FILES: &str = "--corpus a.txt --search-record s.json";

fn batch() -> TempDir {
    let sheet = "id,name,email,received\nR1,,zq@example.com,13/05/2026\nR2,Bo Lund,,02/05/2026\nR3,,no@example.com,soon";
    scene(&[("requests.csv", sheet), ("a.txt", CORPUS), ("b.txt", "Call 202-555-0143")])
}

fn record(folder: &Path) -> Value {
    text(folder, "s.json").parse().unwrap()
}

#[test]
fn the_record_has_each_request_and_nothing_personal() {
    let folder = batch();
    let here = folder.path();
    run(here, &format!("cards requests.csv {FILES}")).exits(0).says("row 4: the date of receipt is unclear");
    let (first, written) = (record(here), text(here, "s.json"));
    assert_eq!(first["corpus"][0]["sha256"], format!("sha256:{}", hex::encode(Sha256::digest(CORPUS))));
    let [found, named, absent] = &first["requests"].as_array().unwrap()[..] else { panic!("{first}") };
    assert_eq!([&found["received"], &named["received"]], ["2026-05-13", "2026-05-02"]);
    assert_eq!(
        [&found["mentions"], &found["to_review"], &named["name_mentions"], &absent["mentions"]],
        [1, 1, 1, 0]
    );
    assert_eq!(found["searched"], json!(["email", "name"]));
    let card = &ldede_patch::Card::read_all(here.join("cards.yaml"), &ldede_patch::Silent).unwrap()[0];
    assert_eq!(found["cards"], json!([{"id": "R1-email", "kind": "email", "hmac": card.hmac()}]));
    assert_eq!(card.request(), Some("R1"));
    assert!(["Quill", "zq@", "Lund", "555-"].iter().all(|value| !written.contains(value)));

    run(here, &format!("cards requests.csv {FILES}")).exits(0);
    assert_eq!(text(here, "s.json"), written);
    run(here, "cards requests.csv --corpus b.txt --search-record s.json")
        .exits(2)
        .says("records another search");
    run(here, "cards requests.csv --corpus a.txt --search-record b.txt --force")
        .exits(2)
        .says("not a search record");
}

#[test]
fn the_run_after_review_adds_to_the_record_and_forgets_no_request() {
    for sheets in ["review.yaml", "requests.csv review.yaml"] {
        let folder = batch();
        let here = folder.path();
        run(here, &format!("cards requests.csv {FILES} --review review.yaml --scrub clean")).exits(0);
        run(here, "cards review.yaml --corpus b.txt --search-record s.json --add")
            .exits(2)
            .says("another corpus");
        let second = run(here, &format!("cards {sheets} {FILES} --add --scrub again"));
        let requests = &record(here)["requests"];
        assert_eq!(column(requests, "id"), ["R1", "R2", "R3"]);
        assert_eq!(column(&requests[0]["cards"], "id"), ["R1-email", "R1-phone"]);
        assert_eq!([&requests[0]["to_review"], &requests[0]["received"]], [&json!(0), &json!("2026-05-13")]);
        assert_eq!(column(&json!(cards(here, "cards.yaml")), "request"), ["R1", "R1"]);
        if sheets == "review.yaml" {
            second.exits(1).says("still names requesters who have no card (R2)");
        } else {
            second.exits(0);
            assert_eq!(text(here, "again/a.txt"), "[name] <[email]>, tel. [phone]\n\nIs [name] in?\n");
        }
    }
}

#[test]
fn runs_that_add_at_once_all_take_effect() {
    let corpus: String = (0..4).map(|n| format!("Write to p{n}@example.com\n")).collect();
    let folder = scene(&[("a.txt", &corpus)]);
    let here = folder.path();
    let runs = [0, 1, 2, 3].map(|n| {
        std::fs::write(here.join(format!("{n}.csv")), format!("id,email\nR{n},p{n}@example.com")).unwrap();
        let line = format!("cards {n}.csv {FILES} --add");
        command(here).args(line.split(' ')).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    });
    assert!(runs.into_iter().all(|mut run| run.wait().unwrap().success()));
    assert_eq!([cards(here, "cards.yaml").len(), column(&record(here)["requests"], "id").len()], [4, 4]);
}
