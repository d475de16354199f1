//! `cards`, from a privacy tool's export and a chat corpus.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::run::{Ran, command, run, source};

const IMPORT: &str = "cards requests.csv --corpus chats.jsonl";

fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (sample, name) in [("privacy-export.csv", "requests.csv"), ("support-chats.jsonl", "chats.jsonl")] {
        std::fs::copy(source("tests/samples/cards").join(sample), folder.path().join(name)).unwrap();
    }
    folder
}

pub fn text(folder: &Path, name: &str) -> String {
    std::fs::read_to_string(folder.join(name)).unwrap()
}

/// The cards of a YAML or JSON file, as read by a library that knows nothing of them.
pub fn cards(folder: &Path, name: &str) -> Vec<Value> {
    serde_yaml::from_str::<Value>(&text(folder, name)).unwrap()["cards"].as_array().unwrap().clone()
}

/// Each card as `id|subject|secret`.
pub fn listed(folder: &Path, name: &str) -> Vec<String> {
    let line =
        |card: &Value| ["id", "subject", "secret"].map(|field| card[field].as_str().unwrap_or("")).join("|");
    cards(folder, name).iter().map(line).collect()
}

#[test]
fn requesters_get_cards_with_the_true_spelling_name_and_context() {
    let folder = folder();
    let here = folder.path();
    let ran = run(here, &format!("{IMPORT} --review review.yaml --keep keep.json --json")).exits(0);
    let expected = [
        "DSR-1-email|Zoë Quill|zq@example.com",
        "DSR-1-email-2|Zoë Quill|ZQ@example.com",
        "DSR-1-phone|Zoë Quill|202.555.0143",
        "DSR-3-email||imani@example.net",
    ];
    assert_eq!(listed(here, "cards.yaml"), expected);
    let written = cards(here, "cards.yaml");
    let turns = [("user", "Who reported the leak in flat 4?"), ("assistant", "That was Zoë Quill, tel. ")];
    assert_eq!(
        written[2]["context"],
        json!([turns.map(|(role, content)| json!({"role": role, "content": content}))])
    );
    assert!(written[0]["key"].as_str().unwrap().len() == 64 && written[0]["key"] != written[1]["key"]);
    assert_eq!(here.join("cards.yaml").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    // The IBAN is in a record that has only the name, which the sheet did not give.
    let review = listed(here, "review.yaml");
    assert!(review.contains(&"DSR-1-iban|Zoë Quill|GB82 WEST 1234 5698 7654 32".into()), "{review:?}");
    assert!(review.contains(&"DSR-3-phone||202-555-0177".into()), "{review:?}");
    // A number that was once beside a requester is not kept, wherever else it stands.
    let kept = ["keep-email-1|Tobias Renwick|t.renwick@example.org", "keep-phone-1|Bo Lund|+44 20 7946 0958"];
    assert_eq!(listed(here, "keep.json"), kept);

    let report = ran.json();
    assert_eq!(report["not_found"], json!(["DSR-5"]));
    assert_eq!(report["requests"][1]["first"], "chats.jsonl, line 4");
    assert_eq!(report["requests"][1]["missing"], json!(["DSR-3-email-2"]));
    ran.says("row 3: skipped: it asks for access").says("row 5: skipped: its status is withdrawn");
}

#[test]
fn nothing_personal_is_printed() {
    for options in ["", "--json"] {
        let ran =
            run(folder().path(), &format!("{IMPORT} --review r.csv --keep k.csv --scrub clean {options}"));
        let Ran { stdout, stderr, .. } = ran.exits(0).says("DSR-5");
        for value in ["quill", "zq@", "imani", "555", "gb82", "renwick", "lund", "nobody", "invoice"] {
            assert!(
                !format!("{stdout}{stderr}").to_lowercase().contains(value),
                "{value} in {stdout}{stderr}"
            );
        }
    }
}

#[test]
fn importing_twice_changes_nothing_in_any_format() {
    let folder = folder();
    for name in ["c.yaml", "c.json", "c.jsonl", "c.csv", "c.tsv"] {
        run(folder.path(), &format!("{IMPORT} -o {name}")).exits(0).says("Wrote 4 cards");
        let first = text(folder.path(), name);
        run(folder.path(), &format!("{IMPORT} -o {name}")).exits(0).says("is up to date");
        run(folder.path(), &format!("{IMPORT} -o {name} --force")).exits(0).says("0 of them new");
        assert_eq!(text(folder.path(), name), first);
        // As a sheet, the file gives itself.
        run(folder.path(), &format!("cards {name} --corpus chats.jsonl -o again-{name}")).exits(0);
        assert_eq!(text(folder.path(), &format!("again-{name}")), first);
    }
}

#[test]
fn reviewed_cards_are_added_without_losing_edits_and_then_scrubbed() {
    let folder = folder();
    let here = folder.path();
    run(here, &format!("{IMPORT} --review review.jsonl")).exits(0);
    let edited = text(here, "cards.yaml") + "# Checked on Monday";
    std::fs::write(here.join("cards.yaml"), &edited).unwrap();
    let reviewed = text(here, "review.jsonl").lines().find(|line| line.contains("-iban")).unwrap().to_owned();
    std::fs::write(here.join("review.jsonl"), reviewed).unwrap();

    let accept = "cards review.jsonl --corpus chats.jsonl";
    run(here, accept).exits(2).says("lacks 1 of the cards").says("--add");
    assert_eq!(text(here, "cards.yaml"), edited);
    run(here, &format!("{accept} --add --scrub clean")).exits(0).says("5 cards to cards.yaml, 1 of them new");
    assert!(text(here, "cards.yaml").starts_with(&edited));
    run(here, &format!("{IMPORT} --review again.yaml")).exits(0).says("Wrote 3 cards to again.yaml");

    let expected = [
        ("Zoë Quill", "[name]"),
        ("zq@example.com", "[email]"),
        ("ZQ@example.com", "[email]"),
        ("imani@example.net", "[email]"),
        ("202.555.0143", "[phone]"),
        ("GB82 WEST 1234 5698 7654 32", "[iban]"),
    ];
    let expected = expected.iter().fold(text(here, "chats.jsonl"), |text, (from, to)| text.replace(from, to));
    assert_eq!(text(here, "clean/chats.jsonl"), expected);
    run(here, &format!("{IMPORT} --add --force --scrub clean")).exits(0).says("cards.yaml is up to date");
    assert_eq!(text(here, "clean/chats.jsonl"), expected);
    run(here, &format!("{IMPORT} --force")).exits(0).says("--add would have kept: DSR-1-iban");
}

#[test]
fn a_name_that_is_only_the_nearest_one_is_scrubbed_too() {
    let folder = folder();
    let here = folder.path();
    std::fs::write(here.join("requests.csv"), "old43@example.com").unwrap();
    std::fs::write(
        here.join("notes.txt"),
        "Ticket 4 for Zoë Quill was closed, so write to old43@example.com",
    )
    .unwrap();
    run(here, "cards requests.csv --corpus notes.txt --scrub clean").exits(0);
    assert_eq!(text(here, "clean/notes.txt"), "Ticket 4 for [name] was closed, so write to [email]");
    run(here, "cards --corpus notes.txt requests.csv -o all.yaml")
        .exits(0)
        .says("if requests.csv is the sheet");
}

#[test]
fn earlier_requesters_are_scrubbed_and_never_kept() {
    let folder = folder();
    let here = folder.path();
    std::fs::write(here.join("may.csv"), "zq@example.com").unwrap();
    std::fs::write(here.join("june.csv"), "imani@example.net").unwrap();
    run(here, "cards may.csv --corpus chats.jsonl -o may.yaml").exits(0);
    run(here, "cards june.csv --corpus chats.jsonl --past may.yaml --keep keep.yaml --scrub clean").exits(0);
    assert_eq!(listed(here, "cards.yaml"), ["1-email-3||imani@example.net"]);
    assert_eq!(listed(here, "keep.yaml").len(), 2);
    for value in ["Quill", "zq@", "imani"] {
        assert!(!(text(here, "keep.yaml") + &text(here, "clean/chats.jsonl")).contains(value), "{value}");
    }
}

#[test]
fn with_no_sheet_everyone_gets_cards() {
    let folder = folder();
    let here = folder.path();
    run(here, "cards --corpus chats.jsonl --scrub clean").exits(0).says("Cards: 4 email, 1 iban, 4 phone.");
    assert!(listed(here, "cards.yaml").contains(&"phone-4|Bo Lund|+44 20 7946 0958".into()));
    run(here, "cards --corpus clean -o none.yaml").exits(0).says("Nothing to write to none.yaml");
    run(here, "cards --corpus chats.jsonl --sample 1 -o one.yaml").exits(0).says("Wrote 1 card ");
}

#[test]
fn a_name_alone_gives_proposals_and_never_shows_in_an_id() {
    let folder = folder();
    let here = folder.path();
    std::fs::write(here.join("requests.csv"), "Ref,Name,Email\nA,\"LUND, BO\",\nquill-7,,zq@example.com")
        .unwrap();
    std::fs::rename(here.join("chats.jsonl"), here.join("quill-z.jsonl")).unwrap();
    let ran = run(here, "cards requests.csv --corpus quill-z.jsonl --review review.yaml")
        .exits(0)
        .says("name only");
    assert!(listed(here, "review.yaml").contains(&"A-phone-2|Bo Lund|+44 20 7946 0958".into()));
    assert!(ran.stdout.matches("quill").count() == 1, "only in the other person's row");
    assert!(listed(here, "cards.yaml")[0].starts_with("renamed-"));
}

#[test]
fn the_cards_do_not_depend_on_the_number_of_threads() {
    let folder = folder();
    let here = folder.path();
    let filler = "and so on ".repeat(150);
    let line =
        |n: usize| format!("{filler}Case {n}: write to p{}@example.com or {}@example.org\n", n % 70, n % 9);
    std::fs::write(here.join("big.txt"), (0..4000).map(line).collect::<String>()).unwrap();
    let written = ["1", "3"].map(|threads| {
        let arguments = "cards --corpus big.txt --sample 20 --force".split(' ');
        Ran::of(command(here).args(arguments).env("RAYON_NUM_THREADS", threads)).exits(0).says("20 cards");
        text(here, "cards.yaml")
    });
    assert!(written[0] == written[1]);
}

#[test]
fn inputs_and_other_files_are_never_overwritten() {
    let folder = folder();
    std::fs::write(folder.path().join("notes.yaml"), "mine").unwrap();
    std::fs::write(folder.path().join("typo.yaml"), "# These cards hold personal data.\ncards:\n  - [")
        .unwrap();
    for (options, expected) in [
        ("-o requests.csv --force", "requests.csv is also an input"),
        ("--keep ./chats.jsonl --force", "chats.jsonl is also an input"),
        ("--review cards.yaml", "another output"),
        ("--scrub . --force", "chats.jsonl is part of the corpus"),
        ("-o notes.yaml", "notes.yaml already exists"),
        ("-o typo.yaml --force", "mend the file"),
        ("-o cards.xlsx", "cards are written as .yaml"),
        ("-o missing/cards.yaml", "the folder missing does not exist"),
        ("absent.txt", "cannot read absent.txt"),
        ("--sample 5", "add --keep"),
    ] {
        run(folder.path(), &format!("{IMPORT} {options}")).exits(2).says(expected);
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 4);
}
