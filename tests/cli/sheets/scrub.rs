//! `cards --scrub`: every spelling goes, and everything else stays.

use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use super::cards::text;
use super::conversations::scene;
use crate::run::{run, source};

const SHEET: &str = "id,name,email,phone,address,dob\nR1,Zoë Quill,zq@example.com,+1 202 555 0143,\"12 Heron Lane, Oakby\",1969-11-23";

#[test]
fn every_spelling_is_scrubbed_and_no_lookalike() {
    #[derive(Deserialize)]
    struct Case {
        column: String,
        value: String,
        texts: Vec<String>,
    }
    let cases: Vec<Case> =
        serde_yaml::from_str(&text(&source("tests/fixtures/search"), "spellings.yaml")).unwrap();
    let (placeholder, marked) =
        (regex::Regex::new(r"\[[a-z]{4,}\]").unwrap(), regex::Regex::new("(?s)«.*»").unwrap());
    for Case { column, value, texts } in cases {
        let line = |text: &String| {
            format!("{}\n", json!({"text": format!("see {} now", text.replace(['«', '»'], ""))}))
        };
        let corpus: String = texts.iter().map(line).collect();
        let folder = scene(&[("r.json", &json!([{&column: value}]).to_string()), ("c.jsonl", &corpus)]);
        run(folder.path(), "cards r.json --corpus c.jsonl --scrub clean").exits(0);
        let scrubbed = |line: &str| {
            placeholder
                .replace_all(line.parse::<Value>().unwrap()["text"].as_str().unwrap(), "§")
                .into_owned()
        };
        let scrubbed: Vec<String> = text(folder.path(), "clean/c.jsonl").lines().map(scrubbed).collect();
        let expected: Vec<String> =
            texts.iter().map(|text| format!("see {} now", marked.replace(text, "§"))).collect();
        assert_eq!(scrubbed, expected);
    }
}

/// A file's name, its contents, and those of its copy.
const FILES: [(&str, &str, &str); 9] = [
    (
        "wrapped.txt",
        "Ask Zoë\r\nQuill at 12 Heron Lane,\r\nOakby.\r\n\r\nBye.\r\n",
        "Ask [name] at [address].\r\n\r\nBye.\r\n",
    ),
    ("split.csv", "prompt,completion\nCall (202), 555-0143\n", "prompt,completion\nCall [phone],\n"),
    (
        "quotes.tsv",
        "id\ttext\n1\t\"Hi said Ann\n2\tmail zq@example.com\n",
        "id\ttext\n1\t\"Hi said Ann\n2\tmail [email]\n",
    ),
    (
        "keys.json",
        r#"[{"votes": {"zq@example.com": 1, "ZQ@example.com": 2, "a@example.org": 3}}]"#,
        r#"[{"votes": {"[email]": 1, "[email] 2": 2, "a@example.org": 3}}]"#,
    ),
    (
        "parts.jsonl",
        r#"{"messages": [{"role": "user", "content": [{"type": "text", "text": "I am Zo\u00eb"}, {"type": "text", "text": "Quill"}]}]}"#,
        r#"{"messages": [{"role": "user", "content": [{"type": "text", "text": "I am [name]"}, {"type": "text", "text": ""}]}]}"#,
    ),
    (
        "fields.jsonl",
        r#"{"first": "Zoë", "last": "Quill", "n": 1.50}"#,
        r#"{"first": "[name]", "last": "", "n": 1.50}"#,
    ),
    ("cut.jsonl", r#"{"text": "Zo\u00eb Quill \ud83d"}"#, r#"{"text": "[name] \ud83d"}"#),
    (
        "call.jsonl",
        r#"{"text": "{\"to\":\"\\u003czq@example.com\\u003e\", \"tel\": 2025550143}"}"#,
        r#"{"text": "{\"to\":\"\\u003c[email]\\u003e\", \"tel\": \"[phone]\"}"}"#,
    ),
    (
        "both.eml",
        "To: =?utf-8?q?Zo=C3=AB_Quill?= <a@example.org>\nDelivered-To: zq@example.com\nContent-Type: multipart/alternative; boundary=B\n\n\
         --B\nContent-Type: text/plain\n\nHi\n--B\nContent-Type: text/html\n\n<a href=\"tel:2025550143\">Zo&euml; Quill</a>\n--B--\n",
        "To: [name] <a@example.org>\nDelivered-To: [email]\nContent-Type: multipart/alternative; boundary=B\n\n\
         --B\nContent-Type: text/plain\n\nHi\n--B\nContent-Type: text/html\n\n<a href=\"tel:[phone]\">[name]</a>\n--B--\n",
    ),
];

#[test]
fn a_scrubbed_file_is_valid_and_otherwise_unchanged() {
    let folder = scene(&[("requests.csv", SHEET), ("data/empty.txt", "")]);
    let here = folder.path();
    FILES.iter().for_each(|(name, contents, _)| fs::write(here.join("data").join(name), contents).unwrap());
    run(here, "cards requests.csv --corpus data --scrub clean").exits(0);
    FILES.iter().for_each(|(name, _, expected)| assert_eq!(text(&here.join("clean"), name), *expected));
    fs::remove_file(here.join("clean/.ldede-scrubbed")).unwrap();
    run(here, "cards requests.csv --corpus clean -o again.yaml").exits(0).says("Not found: R1");
}

#[test]
fn parquet_and_arrow_keep_their_format_and_other_rows() {
    let folder = scene(&[
        ("requests.csv", SHEET),
        ("other.csv", "id,name,phone,dob\nR2,Bo Lund,2025550188,1980-01-31"),
    ]);
    let here = folder.path();
    std::os::unix::fs::symlink(source("tests/fixtures/corpus"), here.join("in")).unwrap();
    for (corpus, options, copy, magic) in [
        ("customers.parquet", "", "customers.jsonl", &b"{"[..]),
        ("customers.parquet", "--keep-parquet", "customers.parquet", b"PAR1"),
        ("customers.parquet", "--keep-parquet --drop-records", "customers.parquet", b"PAR1"),
        ("customers", "", "data-00000-of-00001.arrow", b"\xff\xff\xff\xff"),
        ("customers", "--drop-records", "data-00000-of-00001.arrow", b"\xff\xff\xff\xff"),
    ] {
        let report =
            run(here, &format!("cards requests.csv --corpus in/{corpus} --scrub clean --json {options}"))
                .exits(0)
                .json();
        assert_eq!([&report["documents"], &report["requests"][0]["mentions"]], [2, 3]);
        let bytes = fs::read(here.join("clean").join(copy)).unwrap();
        assert!(bytes.starts_with(magic) && !String::from_utf8_lossy(&bytes).contains("zq@"), "{copy}");
        assert_eq!(here.join("clean/state.json").exists(), corpus == "customers");
        fs::remove_file(here.join("clean/.ldede-scrubbed")).unwrap();
        let again = run(here, "cards requests.csv other.csv --corpus clean -o again.yaml --force --json")
            .exits(0)
            .json();
        assert_eq!(again["not_found"], json!(["R1"]));
        assert_eq!([&again["requests"][1]["mentions"], &again["requests"][1]["name_mentions"]], [2, 1]);
        assert_eq!(again["documents"], if options.contains("drop") { 1 } else { 2 });
        fs::remove_dir_all(here.join("clean")).unwrap();
    }
}

#[test]
fn what_the_copy_still_holds_is_a_finding() {
    // The secret is what the text becomes once the address has gone.
    let sheet = "id,kind,subject,secret\nA,email,Zoë Quill,zq@example.com\nB,note,Zoë Quill,wrote from [email] to the bank today";
    let folder = scene(&[
        ("requests.csv", sheet),
        ("a.txt", "Hello\nShe wrote from zq@example.com to the bank today"),
    ]);
    let ran = run(folder.path(), "cards requests.csv --corpus a.txt --scrub clean").exits(1);
    ran.says("still holds 1 value, the first in clean/a.txt, line 2");
}

#[test]
fn the_copy_never_replaces_cards_or_a_sheet() {
    let record = r#"{"text": "Write to zq@example.com"}"#;
    let sheet = r#"{"id": "R1", "email": "zq@example.com"}"#;
    let folder = scene(&[
        ("may.jsonl", record),
        ("requests.csv", SHEET),
        ("out/keep", ""),
        ("sheets/may.jsonl", sheet),
    ]);
    let here = folder.path();
    let refused = |line: &str| {
        run(here, &format!("cards {line} --corpus may.jsonl --force")).exits(2).says("would replace")
    };
    refused("requests.csv -o out/may.jsonl --scrub out");
    refused("requests.csv --search-record out/may.jsonl --scrub ./out");
    refused("sheets/may.jsonl --scrub sheets");
    assert_eq!(text(here, "sheets/may.jsonl"), sheet);
    run(here, "cards requests.csv --corpus may.jsonl -o out/may.jsonl").exits(0);
    refused("requests.csv --scrub out");
    assert!(text(here, "out/may.jsonl").contains("R1-email") && !here.join("cards.yaml").exists());
}
