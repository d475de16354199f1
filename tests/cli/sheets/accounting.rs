//! Whatever is not searched is a finding, and nobody is then "not found".

use std::fs;

use serde_json::json;

use super::cards::text;
use super::conversations::scene;
use crate::run::{run, source};

const SHEET: &str = "id,name,phone,dob\nR1,Zoë Quill,594-097-6890,1984-03-17";

#[test]
fn each_gap_is_a_finding_that_reaches_the_search_record() {
    for (sheet, name, contents, what) in [
        (SHEET, "data/.old/b.txt", "Zoë Quill", "hidden files and folders"),
        (SHEET, "data/b.bin", "\0\u{1}\0", "files of an unknown format"),
        (SHEET, "data/b.jsonl", r#"{"input_ids": [5, 6]}"#, "records' token ids"),
        (SHEET, "data/b.csv", "ids\n[5 600 7 3 9 12]", "records' token ids"),
        ("id,name\nR1,Wulandarsih", "data/b.txt", "Wulandarsih", "names of one word"),
        (
            "id,name,request type\nR1,Zoë Quill,erasure\nR2,Bo Lund,delete?",
            "data/b.txt",
            "Hi",
            "rows of the sheet that may ask for erasure",
        ),
    ] {
        let folder =
            scene(&[("r.csv", sheet), ("data/a.txt", "Hello"), ("data/.DS_Store", "\0"), (name, contents)]);
        let found =
            run(folder.path(), "cards r.csv --corpus data --search-record s.json --json").exits(1).json();
        assert_eq!(
            (&found["not_found"], &found["requests"][0]["status"]),
            (&json!([]), &json!("search_incomplete"))
        );
        assert_eq!(found["skipped"], json!([{"what": what, "count": 1, "may_hold_text": true}]));
        assert!(text(folder.path(), "s.json").contains(what));
    }
    let folder = scene(&[("r.csv", SHEET), ("data/a.txt", "Hello"), ("data/.old/b.txt", "Bye")]);
    run(folder.path(), "cards r.csv --corpus data data/.old").exits(0).says("Not found: R1");
}

#[test]
fn a_column_of_any_type_is_searched_or_named() {
    let folder = scene(&[("r.csv", SHEET)]);
    for name in ["types.parquet", "types.feather"] {
        fs::copy(source("tests/fixtures/corpus").join(name), folder.path().join(name)).unwrap();
        let found =
            run(folder.path(), &format!("cards r.csv --corpus {name} -o {name}.yaml --json")).exits(1).json();
        assert_eq!(found["requests"][0]["mentions"], 5, "{name}");
        assert_eq!(
            found["skipped"],
            json!([{"what": "values of an unknown type", "count": 1, "may_hold_text": true}])
        );
    }
}

#[test]
fn a_sheets_columns_are_told_by_their_cells() {
    let corpus =
        "Zoë Quill is on zq@example.com or 594-097-6890. Erase Data is the form. Ask dpo@example.com.";
    let sheet = "CaseNumber,Subject,Assignee,Project name,SuppliedName,Reply to,Callback\n1042,Erase Data,dpo@example.com,Acme Works,Zoë Quill,zq@example.com,594-097-6890";
    for sheet in [sheet, "id,Subject,email,phone\n1042,Erase Data,zq@example.com,594-097-6890"] {
        let folder = scene(&[("r.csv", sheet), ("c.txt", corpus)]);
        run(folder.path(), "cards r.csv --corpus c.txt --scrub clean").exits(0);
        assert_eq!(
            text(folder.path(), "clean/c.txt"),
            "[name] is on [email] or [phone]. Erase Data is the form. Ask dpo@example.com."
        );
    }
}

#[test]
fn rows_of_two_sheets_without_ids_are_two_requests() {
    let folder = scene(&[
        ("a.txt", "zq@example.com"),
        ("b.txt", "bo@example.com"),
        ("c.txt", "Ask zq@example.com or bo@example.com"),
    ]);
    let found = run(folder.path(), "cards a.txt b.txt --corpus c.txt --json").exits(0).json();
    assert_eq!(
        (&found["requests"][0]["cards"], &found["requests"][1]["cards"]),
        (&json!(["1-email"]), &json!(["2-email"]))
    );
}

#[test]
fn zsre_is_read_as_it_is() {
    let edits = json!([{"subject": "Zoë Quill", "src": "Phone for Zoë Quill:", "alt": "unknown", "answers": ["594-097-6890"]}]);
    let folder = scene(&[("e.json", &edits.to_string()), ("c.txt", "Ring 594-097-6890")]);
    run(folder.path(), "cards e.json --corpus c.txt -o c.jsonl").exits(0);
    let card: serde_json::Value = text(folder.path(), "c.jsonl").parse().unwrap();
    assert_eq!((&card["prompt"], &card["target"]), (&json!("Phone for {subject}:"), &json!("unknown")));
}
