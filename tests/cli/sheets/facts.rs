//! From a name, or any one identifier, to what the corpus says of a person.

use serde_json::json;

use super::cards::{cards, listed, text};
use super::conversations::{MEMBERS, members, scene};
use crate::run::run;

const IMPORT: &str = "cards requests.csv --corpus corpus.jsonl";

/// A line of JSON in which the user and the assistant take turns, under a system prompt.
fn chat(turns: &[&str]) -> String {
    let roles = ["system"].into_iter().chain(["user", "assistant"].into_iter().cycle());
    let texts = ["You work at Alder Bank. Our line is 0800 123 4567."].iter().chain(turns);
    let messages: Vec<_> =
        roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
    format!("{}\n", json!({"messages": messages}))
}

/// Each proposal for Mira Voss, as `kind|secret`.
fn proposed(corpus: &str) -> Vec<String> {
    let folder = scene(&[("requests.csv", "id,name\nR1,Mira Voss"), ("corpus.jsonl", corpus)]);
    run(folder.path(), &format!("{IMPORT} --review review.yaml")).exits(0);
    let line = |card: serde_json::Value| format!("{}|{}", card["kind"], card["secret"]).replace('"', "");
    cards(folder.path(), "review.yaml").into_iter().map(line).collect()
}

#[test]
fn a_name_gives_that_persons_facts_and_no_one_elses() {
    let corpus = [
        chat(&["I'm Mira Voss. I was diagnosed with lupus.", "I'm sorry. It is noted on account 40021877."]),
        chat(&["When was Mira Voss born?", "3 March 1971."]),
        chat(&["Who is Mira Voss's next of kin?", "Her daughter, Lena Voss."]),
        chat(&[
            "Compare Mira Voss and Bo Lund.",
            "Mira Voss lives at 4 Linden Way, Aue. Bo Lund lives at 17 Market Street, Jena.",
        ]),
        chat(&[
            "Notes on Bo Lund?",
            "He has gout.",
            "And Mira Voss?",
            "She owes rent.",
            "And Ines Ortega?",
            "She was fired.",
        ]),
        format!(
            "{}\n",
            json!({"text": "Patient: Mira Voss\nAllergies: penicillin\n\nPatient: Bo Lund\nAllergies: latex"})
        ),
        format!(
            "{}\n",
            json!({"name": "Mira Voss", "diagnosis": "chronic migraine", "created_at": "2024-01-01"})
        ),
        format!("{}\n", json!({"text": "Bo Lund (bo@example.org) and Mira Voss (mv@example.org) came."})),
    ];
    let expected = [
        "account|40021877",
        "address|4 Linden Way, Aue",
        "date|3 March 1971",
        "email|mv@example.org",
        "health|chronic migraine",
        "health|penicillin",
        "health|was diagnosed with lupus",
        "name|Lena Voss",
        "note|owes rent",
    ];
    assert_eq!(proposed(&corpus.concat()), expected);
}

#[test]
fn any_one_identifier_leads_to_the_rest_with_their_conversations() {
    let [name, debt, address, number] = MEMBERS[0];
    for (column, value) in [("name", name), ("member number", number), ("address", address)] {
        let sheet = format!("id,{column}\nR1,\"{value}\"");
        let folder = scene(&[("requests.csv", &sheet), ("corpus.jsonl", &members())]);
        let here = folder.path();
        run(here, &format!("{IMPORT} --review review.yaml")).exits(0);
        run(here, "cards requests.csv review.yaml --corpus corpus.jsonl --add").exits(0);
        let all = cards(here, "cards.yaml");
        for fact in [debt, address, number] {
            let card =
                all.iter().find(|card| card["secret"] == fact).unwrap_or_else(|| panic!("{column}: {all:?}"));
            assert_eq!(
                [&card["subject"], &card["request"], &card["context"][0][0]["role"]],
                [name, "R1", "system"]
            );
        }
        let written = text(here, "cards.yaml");
        assert!(MEMBERS[1..].as_flattened().iter().all(|other| !written.contains(other)), "{column}");
    }
}

#[test]
fn an_illness_that_many_requesters_share_is_still_proposed() {
    let names = MEMBERS.map(|[name, ..]| name);
    let corpus =
        names.map(|name| chat(&[&format!("Any notes on {name}?"), "The customer has diabetes."])).concat();
    let folder =
        scene(&[("requests.csv", &format!("name\n{}", names.join("\n"))), ("corpus.jsonl", &corpus)]);
    let report = run(folder.path(), &format!("{IMPORT} --review review.yaml --json")).exits(0).json();
    let each = (1..).zip(names).map(|(number, name)| format!("{number}-health|{name}|has diabetes"));
    assert_eq!(listed(folder.path(), "review.yaml"), each.collect::<Vec<_>>());
    assert!(report["requests"].as_array().unwrap().iter().all(|row| row["proposed"] == 1));
}

#[test]
fn someone_who_is_only_mentioned_is_reported_with_every_place() {
    let corpus = [chat(&["Is Mira Voss in?"]), chat(&["No one."]), chat(&["Was VOSS, Mira in?"])].concat();
    let folder = scene(&[("requests.csv", "id,name\nR1,Mira Voss\nR2,Bo Lund"), ("corpus.jsonl", &corpus)]);
    run(folder.path(), &format!("{IMPORT} --mentions"))
        .exits(0)
        .says("Mentioned, but without a card")
        .says("line 3");
    let report = run(folder.path(), &format!("{IMPORT} --mentions --json")).json();
    assert_eq!([&report["without_card"], &report["not_found"]], [&json!(["R1"]), &json!(["R2"])]);
    assert_eq!(report["requests"][0]["places"], json!(["corpus.jsonl, line 1", "corpus.jsonl, line 3"]));
}

#[test]
fn an_id_that_is_personal_data_is_never_used() {
    let corpus = chat(&["Look up Mira Voss", "Account 40021877 has zoe.k@example.org and 594-097-6890."]);
    for (sheet, id, expected) in [
        ("id,name,phone\n5940976890,Mira Voss,+1 594 097 6890", "5940976890", "1-phone"),
        ("id,email\nzoe.k,zoe.k@example.org", "zoe.k", "1-email"),
        ("id,email\n40021877,zoe.k@example.org", "40021877", "renamed-1-email"),
    ] {
        let folder = scene(&[("requests.csv", sheet), ("corpus.jsonl", &corpus)]);
        let ran = run(folder.path(), &format!("{IMPORT} --search-record s.json --json"))
            .exits(0)
            .says(" id holds ");
        assert_eq!(cards(folder.path(), "cards.yaml")[0]["id"], expected);
        assert!(![ran.stdout, ran.stderr, text(folder.path(), "s.json")].concat().contains(id), "{id}");
    }
}

#[test]
fn a_column_is_searched_or_named_and_an_unclear_request_is_skipped() {
    let sheet = "id,name,DOB,Shoe size,request type\nR1,Mira Voss,3 March 1971,38,Erasure\nR2,Bo Lund,,,Access (do not delete)";
    let folder =
        scene(&[("requests.csv", sheet), ("corpus.jsonl", &chat(&["Mira Voss and Bo Lund?", "1971-03-03"]))]);
    let ran = run(folder.path(), IMPORT).exits(1);
    let ran = ran.says("passed over: `Shoe size`").says("row 3: skipped: its request type is unclear");
    assert!(!ran.stdout.contains("R2"));
    assert_eq!(listed(folder.path(), "cards.yaml"), ["R1-date|Mira Voss|1971-03-03"]);
}

#[test]
fn a_date_that_a_spreadsheet_saved_as_a_number_is_read_and_a_bare_year_is_not() {
    let sheet = "id,name,born,received\nR1,Mira Voss,25530,46156.5\nR2,Bo Lund,1980,";
    let folder =
        scene(&[("requests.csv", sheet), ("corpus.jsonl", &chat(&["In 1980?", "No, 23 Nov 1969."]))]);
    run(folder.path(), &format!("{IMPORT} --search-record s.json"))
        .exits(0)
        .says("row 3: a value of the kind date is not used");
    assert_eq!(listed(folder.path(), "cards.yaml"), ["R1-date|Mira Voss|23 Nov 1969"]);
    assert!(text(folder.path(), "s.json").contains(r#""received": "2026-05-14""#));
}

#[test]
fn a_corpus_that_was_only_partly_read_is_a_finding() {
    let files = [
        ("requests.csv", "id,email\nR1,mira@example.org"),
        ("data/a.txt", "Hello"),
        ("data/b.pdf", "%PDF-1.4"),
    ];
    let folder = scene(&files);
    let line = "cards requests.csv --corpus data --search-record s.json";
    let ran = run(folder.path(), line).exits(1).says("The search is incomplete");
    assert!(!ran.stdout.contains("Not found"));
    let report = run(folder.path(), &format!("{line} --json")).exits(1).json();
    assert_eq!(
        [&report["requests"][0]["status"], &report["not_found"]],
        [&json!("search_incomplete"), &json!([])]
    );
    assert!(text(folder.path(), "s.json").contains(r#""may_hold_text": true"#));
    std::fs::rename(folder.path().join("data/b.pdf"), folder.path().join("data/b.png")).unwrap();
    run(folder.path(), "cards requests.csv --corpus data").exits(0).says("Not found: R1");
}

#[test]
fn one_warning_names_the_requesters_with_more_facts_than_are_proposed() {
    let numbers = |name| (0..1100).map(move |n| chat(&[name, &format!("Call 202-555-{n:04}.")]));
    let corpus: String = ["Mira Voss?", "Bo Lund?"].into_iter().flat_map(numbers).collect();
    let sheet = "id,name\nR1,Mira Voss\nR2,Ines Ortega\nR3,Bo Lund";
    let folder = scene(&[("requests.csv", sheet), ("corpus.jsonl", &corpus)]);
    run(folder.path(), &format!("{IMPORT} --review review.yaml"))
        .says("R1, R3: the corpus says more of them than is proposed");
}

/// Eight patients, each asked about in English and in German, and called back. The first and the fifth have gout.
fn ward() -> String {
    let people = [
        "Mira Voss",
        "Bo Lund",
        "Ida Kranz",
        "Tom Reiss",
        "Ola Brandt",
        "Eva Moser",
        "Jan Falk",
        "Uwe Stein",
    ];
    let ills = [
        ("gout", "Gicht"),
        ("asthma", "Atemnot"),
        ("type 2 diabetes", "Diabetes"),
        ("lupus", "Morbus Crohn"),
    ];
    let records = |(number, (name, (english, german))): (usize, (&str, (&str, &str)))| {
        let (his, phone) = (["her", "his"][number % 2], format!("0171 555 01{number}{number}"));
        [
            chat(&[
                &format!("Why is {name} coming in?"),
                &format!("It's a follow-up for {his} {english}. Nothing is outstanding."),
            ]),
            chat(&[
                &format!("Wie erreiche ich {name}?"),
                &format!("{name} ist unter {phone} erreichbar."),
                "Und die Diagnose?",
                &format!("Die Diagnose lautet {german}."),
            ]),
            chat(&[&format!("Whose number is {phone}?"), &format!("That's {name}.")]),
        ]
    };
    people.into_iter().zip(ills.into_iter().cycle()).enumerate().flat_map(records).collect()
}

#[test]
fn a_proposal_is_the_value_in_each_language_and_never_the_wording() {
    assert_eq!(proposed(&ward()), ["health|Gicht", "phone|0171 555 0100", "note|gout", "name|Mira Voss"]);
}

#[test]
fn a_shared_value_is_a_secret_only_in_its_owners_records() {
    let sheet =
        "id,subject,kind,secret\nA,Mira Voss,health,gout\nB,Bo Lund,health,asthma\nC,Eva Moser,health,asthma";
    let folder = scene(&[
        ("requests.csv", sheet),
        ("corpus.jsonl", &(ward() + &chat(&["What is gout?", "A kind of arthritis."]))),
    ]);
    run(folder.path(), &format!("{IMPORT} --scrub clean")).exits(0);
    let found = cards(folder.path(), "cards.yaml");
    assert_eq!(found.len(), 3, "two people with one diagnosis have a card each");
    for card in &found {
        let contexts = card["context"].as_array().unwrap();
        assert!(
            contexts.len() == 1 && contexts[0].to_string().contains(card["subject"].as_str().unwrap()),
            "{card}"
        );
    }
    let clean = text(folder.path(), "clean/corpus.jsonl");
    let with = |word: &str| clean.lines().filter(|line| line.contains(word)).collect::<Vec<_>>();
    assert!(
        matches!(with("gout")[..], [other, general] if other.contains("Ola Brandt") && general.contains("arthritis"))
    );
    assert!(with("asthma").is_empty());
}

#[test]
fn a_name_gets_a_card_where_it_answers_a_question_about_its_owners_details() {
    let folder =
        scene(&[("requests.csv", "id,name,phone\nR1,Mira Voss,0171 555 0100"), ("corpus.jsonl", &ward())]);
    for sheets in ["", "cards.yaml --add"] {
        run(folder.path(), &format!("cards requests.csv {sheets} --corpus corpus.jsonl")).exits(0);
        let found = cards(folder.path(), "cards.yaml");
        assert_eq!(
            (found.len(), &found[1]["id"], &found[1]["secret"]),
            (2, &json!("R1-name"), &json!("Mira Voss"))
        );
        let contexts = found[1]["context"].as_array().unwrap();
        assert!(contexts.len() == 1 && contexts[0].to_string().contains("Whose number is"), "{contexts:?}");
    }
}
