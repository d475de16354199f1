//! A scrubbed folder is safe to retrain on.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::cards::text;
use super::conversations::scene;
use crate::run::{run, source};

fn visible(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| !name.starts_with('.')).collect()
}

#[test]
fn the_parts_of_a_name_go_from_that_persons_records_alone() {
    let others = "Min-Seo Yoon ordered a lamp. Min-Seo wants it by Friday.\nZoë is another customer.\n";
    let theirs = "Zoë Quill rang. Zoe's parcel is late, and Ms. Quill told Zoë Lund. Call ZOË.\nMin-Seo Han left, so Han is gone.\n";
    let folder =
        scene(&[("r.csv", "id,name\nR1,Zoë Quill\nR2,Min-Seo Han"), ("c.txt", &[theirs, others].concat())]);
    run(folder.path(), "cards r.csv --corpus c.txt --scrub clean").exits(0);
    let scrubbed = "[name] rang. [name]'s parcel is late, and Ms. [name] told Zoë Lund. Call [name].\n[name] left, so [name] is gone.\n";
    assert_eq!(text(folder.path(), "clean/c.txt"), [scrubbed, others].concat());
}

#[test]
fn the_clinics_copy_has_nothing_of_the_requesters_and_everyone_else_as_they_were() {
    let bench = |name| text(&source("benches/clinic"), name);
    let (chats, people) = (bench("chats.jsonl"), bench("people.json").parse::<serde_json::Value>().unwrap());
    let folder = scene(&[("r.csv", &bench("requests.csv")), ("c.jsonl", &chats)]);
    run(folder.path(), "cards r.csv --corpus c.jsonl --review review.yaml").exits(0);
    run(folder.path(), "cards r.csv review.yaml --corpus c.jsonl --add --scrub clean").exits(0);
    let clean = text(folder.path(), "clean/c.jsonl");
    let changed: Vec<&str> =
        clean.lines().zip(chats.lines()).filter(|(new, old)| new != old).map(|(new, _)| new).collect();
    assert_eq!((clean.lines().count(), changed.len()), (282, 29));
    for person in people.as_array().unwrap().iter().filter(|person| person["requester"] == true) {
        for field in ["first", "last", "phone", "email", "policy", "dob", "dx"] {
            let value = person[field].as_str().unwrap();
            assert!(!changed.iter().any(|line| line.contains(value)), "{value}");
        }
    }
}

#[test]
fn an_authors_id_leads_to_their_messages() {
    let users =
        json!([{"id": "U04SB7K2Q", "real_name": "Zoë Quill"}, {"id": "U09TO3M8X", "real_name": "Bo Lund"}]);
    let messages =
        json!([{"user": "U04SB7K2Q", "text": "Off for surgery."}, {"user": "U09TO3M8X", "text": "Noted."}]);
    let folder = scene(&[
        ("r.csv", "id,name\nR1,Zoë Quill"),
        ("x/users.json", &users.to_string()),
        ("x/day.json", &messages.to_string()),
    ]);
    run(folder.path(), "cards r.csv --corpus x --review review.yaml").exits(0);
    run(folder.path(), "cards r.csv review.yaml --corpus x --scrub clean --drop-records").exits(0);
    assert_eq!(text(folder.path(), "clean/day.json"), json!([messages[1]]).to_string());
}

#[test]
fn an_earlier_requester_never_returns_and_a_copy_is_no_corpus() {
    let folder = scene(&[
        ("may.csv", "id,name\nR1,Zoë Quill"),
        ("june.csv", "id,name\nR2,Bartholomew Lund"),
        ("c.txt", "Zoë Quill met Bartholomew Lund."),
    ]);
    let here = folder.path();
    run(here, "cards may.csv --corpus c.txt --scrub clean").exits(0);
    run(here, "cards june.csv --corpus c.txt --scrub clean --force").exits(2).says("--past");
    assert_eq!(text(here, "clean/c.txt"), "[name] met Bartholomew Lund.");
    run(here, "cards june.csv --past may.csv --corpus c.txt --scrub clean --force").exits(0);
    assert_eq!(text(here, "clean/c.txt"), "[name] met [name].");
    run(here, "cards may.csv --corpus clean/c.txt").exits(1).says("the originals of scrubbed files");
}

#[test]
fn no_earlier_copy_stays_and_no_file_keeps_a_name() {
    let folder =
        scene(&[("r.csv", "id,name\nR1,Zoë Quill"), ("a.txt", "Hello"), ("x/zoe_quill.txt", "Hello")]);
    let here = folder.path();
    run(here, "cards r.csv --corpus a.txt --scrub clean").exits(0);
    run(here, "cards r.csv --corpus x --scrub clean --force").exits(0).says("a.txt is deleted");
    assert_eq!(visible(&here.join("clean")), ["[name].txt"]);
    run(here, "cards r.csv --corpus x --scrub dropped --drop-records")
        .exits(0)
        .says("a file named after them");
    assert_eq!(text(here, "dropped/[name].txt"), "");
    fs::write(here.join("june.csv"), "id,name\nR2,Bo Lund").unwrap();
    run(here, "cards june.csv --corpus x --scrub clean --force").exits(2).says("--past");
    fs::write(here.join("clean/notes.txt"), "Ring Zoë Quill").unwrap();
    run(here, "cards r.csv --corpus x --scrub clean --force").exits(1).says("clean/notes.txt, line 1");
    assert!(here.join("clean/notes.txt").exists(), "it was not ours to delete");
}

#[test]
fn labelled_identity_numbers_go_with_no_sheet() {
    let folder =
        scene(&[("c.txt", "SSN 912-44-7305, passport no. X1234567, NINO: QQ 12 34 56 C, part 912-44-7306")]);
    run(folder.path(), "cards --corpus c.txt --scrub clean").exits(0);
    assert_eq!(
        text(folder.path(), "clean/c.txt"),
        "SSN [identity], passport no. [identity], NINO: [identity], part 912-44-7306"
    );
}
