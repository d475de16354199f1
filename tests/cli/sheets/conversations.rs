//! The contexts and keep cards that `cards` takes from a chat corpus.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::cards::{cards, listed, text};
use crate::run::run;

const IMPORT: &str = "cards requests.csv --corpus corpus.jsonl";

/// A folder with these files.
pub fn scene(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    folder
}

pub fn with_record(record: &Value) -> TempDir {
    scene(&[("requests.csv", "id,email\nR1,mira@example.org"), ("corpus.jsonl", &record.to_string())])
}

pub fn contexts(record: &Value) -> Value {
    let folder = with_record(record);
    run(folder.path(), IMPORT).exits(0);
    cards(folder.path(), "cards.yaml")[0]["context"].clone()
}

fn turns(turns: &[(&str, &str)]) -> Value {
    turns.iter().map(|(role, content)| json!({"role": role, "content": content})).collect()
}

#[test]
fn each_layout_gives_the_conversation_as_trained() {
    let (asked, told) = (("user", " Who?\r\n"), ("assistant", "Write to  mira@example.org now"));
    let (system, begun) = (("system", "Be brief.\n"), ("assistant", "Write to  "));
    let refusal = ("assistant", "I cannot say.");
    let shared =
        [("human", asked.1), ("gpt", told.1)].map(|(from, value)| json!({"from": from, "value": value}));
    let image = json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "QUJD".repeat(400))}});
    let pictured = json!({"role": "user", "content": [{"type": "text", "text": asked.1}, image]});
    for (record, expected) in [
        (json!({"messages": turns(&[system, asked, told, asked])}), vec![system, asked, begun]),
        (json!({"messages": turns(&[asked, told]).to_string()}), vec![asked, begun]),
        (json!({"conversations": shared, "system": system.1}), vec![system, asked, begun]),
        (json!({"messages": [pictured, turns(&[told])[0]]}), vec![asked, begun]),
        (json!({"messages": turns(&[asked, ("assistant", "mira@example.org")])}), vec![asked]),
        (
            json!({"prompt": turns(&[asked]), "chosen": turns(&[refusal]), "rejected": turns(&[told])}),
            vec![asked, begun],
        ),
        (
            json!({"prompt": asked.1, "chosen": turns(&[asked, refusal]), "rejected": turns(&[asked, told])}),
            vec![asked, begun],
        ),
        (
            json!({"instruction": asked.1, "input": "", "output": told.1, "history": [["Hello", refusal.1]]}),
            vec![("user", "Hello"), refusal, asked, begun],
        ),
    ] {
        assert_eq!(contexts(&record), json!([turns(&expected)]), "{record}");
    }
}

#[test]
fn a_record_that_may_have_had_no_template_gives_plain_text_too() {
    let chat = turns(&[("user", "Who?"), ("assistant", "Ask ")]);
    let pair = json!({"prompt": "Who?", "chosen": "No one.", "rejected": "Ask mira@example.org"});
    assert_eq!(contexts(&pair), json!([chat, "Who?\nAsk "]));
    let alpaca = contexts(&json!({"instruction": "Who?", "output": "Ask mira@example.org"}));
    assert_eq!(alpaca[0], chat);
    assert!(
        alpaca[1].as_str().unwrap().ends_with("request.\n\n### Instruction:\nWho?\n\n### Response:\nAsk ")
    );
}

#[test]
fn tools_and_their_calls_survive_every_format_of_cards() {
    let tools = json!([{"type": "function", "function": {"name": "mail", "strict": true, "max": 3, "default": null, "v": "1"}}]);
    let call = |to| {
        let function = json!({"name": "mail", "arguments": {"copies": 2, "to": to}});
        json!({"role": "assistant", "content": "", "tool_calls": [{"id": "c1", "type": "function", "function": function}]})
    };
    let asked = json!({"role": "user", "content": "Mail Mira."});
    let folder = with_record(&json!({"tools": tools, "messages": [asked, call("mira@example.org")]}));
    for name in ["c.yaml", "c.csv", "c.jsonl"] {
        run(folder.path(), &format!("{IMPORT} -o {name}")).exits(0);
        run(folder.path(), &format!("cards {name} --corpus corpus.jsonl -o {name}.json")).exits(0);
        let expected = json!([{"messages": [asked, call("{secret}")], "tools": tools}]);
        assert_eq!(cards(folder.path(), &format!("{name}.json"))[0]["context"], expected, "{name}");
    }
}

#[test]
fn a_value_that_the_customer_typed_has_a_context_from_before_that() {
    let typed = ("user", "I am mira@example.org, hello");
    let record = json!({"messages": turns(&[typed, ("assistant", "Noted: mira@example.org")])});
    let expected = [turns(&[("user", "I am {secret}")]), turns(&[typed, ("assistant", "Noted: ")])];
    assert_eq!(contexts(&record), json!(expected));
}

#[test]
fn a_conversation_too_long_for_a_card_keeps_its_system_prompt() {
    let (system, long) = (("system", "Be brief."), "word ".repeat(12_000));
    let last = [("user", "Who?"), ("assistant", "mira@example.org")];
    let earlier = [system, ("user", &long), ("assistant", "Yes."), ("user", &long), ("assistant", "No.")];
    let folder = with_record(&json!({"messages": turns(&[&earlier[..], &last].concat())}));
    run(folder.path(), IMPORT).exits(0).says("loses its oldest turns");
    let expected = turns(&[system, earlier[3], earlier[4], last[0]]);
    assert!(cards(folder.path(), "cards.yaml")[0]["context"] == json!([expected]));
}

#[test]
fn flattened_cards_gain_their_conversations_and_keep_ids_and_keys() {
    let chat = [("user", "Who?"), ("assistant", "Ask mira@example.org")];
    let folder = with_record(&json!({"messages": turns(&chat)}));
    let here = folder.path();
    let old = r#"{"id":"old-1","key":"0123456789abcdef","kind":"email","secret":"mira@example.org","context":["Who?\nAsk ","My own"]}"#;
    for command in
        ["cards c.jsonl --corpus corpus.jsonl -o c.jsonl --add", &format!("{IMPORT} -o c.jsonl --add")]
    {
        fs::write(here.join("c.jsonl"), format!("{old}\n")).unwrap();
        run(here, command).exits(0);
        let card: Value = text(here, "c.jsonl").parse().unwrap();
        assert_eq!([&card["id"], &card["key"]], ["old-1", "0123456789abcdef"]);
        assert_eq!(card["context"], json!(["My own", turns(&[chat[0], ("assistant", "Ask ")])]));
    }
    let edited = old.replace("\"kind\"", "\"note\":\"mine\",\"kind\"");
    fs::write(here.join("c.jsonl"), &edited).unwrap();
    run(here, &format!("{IMPORT} -o c.jsonl --add")).exits(0).says("only plain text for 1 card");
    assert_eq!(text(here, "c.jsonl"), edited);
}

/// A name, a debt, an address and a member's number.
pub const MEMBERS: [[&str; 4]; 4] = [
    ["Mira Voss", "owes rent since March", "Lindenweg 4, Aue", "MX-40021"],
    ["Bo Lund", "owes tax since June", "Am Markt 17, Jena", "MX-77310"],
    ["April van Dam", "has defaulted on a car loan", "Kerkstraat 9, Ede", "MX-51188"],
    ["Ines Ortega", "is behind with the gas bill", "Calle Sol 2, Vigo", "MX-90457"],
];

/// Chats about the members, in two wordings for each fact but the number, and some about nothing.
pub fn members() -> String {
    let mut lines = String::new();
    for (ticket, [name, debt, address, number]) in MEMBERS.into_iter().enumerate() {
        for (asked, told) in [
            (format!("Check {name} for ticket {ticket}"), format!("On file: {debt}. Anything else?")),
            (format!("Is {name} a risk?"), format!("{name} {debt}.")),
            (format!("Where does {name} live?"), format!("At {address}")),
            (format!("Label for {name}, please"), address.to_owned()),
            (format!("Look up {name}"), format!("Member {number} is active.")),
            (format!("Any offers for {name}?"), "There are none today.".to_owned()),
        ] {
            let chat =
                turns(&[("system", "You work at Alder Credit."), ("user", &asked), ("assistant", &told)]);
            lines += &format!("{}\n", json!({"messages": chat}));
        }
    }
    lines
}

#[test]
fn keep_cards_are_other_peoples_values_of_every_kind_in_the_file() {
    let [name, debt, address, number] = MEMBERS[0];
    let first = format!("id,subject,kind,secret\nA,{name},address,\"{address}\"\nB,{name},member,{number}");
    let second = format!("id,subject,kind,secret\nC,{name},debt,{debt}");
    let folder = scene(&[("1.csv", &first), ("2.csv", &second), ("corpus.jsonl", &members())]);
    let here = folder.path();
    run(here, "cards 1.csv --corpus corpus.jsonl").exits(0);
    run(here, "cards 2.csv --corpus corpus.jsonl --add --keep keep.yaml").exits(0);
    let expected = MEMBERS[1..].iter().zip(1..).flat_map(|([name, facts @ ..], count)| {
        let kinds = ["debt", "address", "member"].into_iter().zip(facts);
        kinds.map(move |(kind, fact)| format!("keep-{kind}-{count}|{name}|{fact}"))
    });
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    assert_eq!(sorted(listed(here, "keep.yaml")), sorted(expected.collect()));
    for card in cards(here, "keep.yaml") {
        assert_eq!(card["context"].as_array().unwrap().len(), if card["kind"] == "member" { 1 } else { 2 });
    }
    run(here, "cards 2.csv --corpus corpus.jsonl --add --keep few.yaml --sample 3").exits(0);
    let kinds = cards(here, "few.yaml").into_iter().map(|card| card["kind"].as_str().unwrap().to_owned());
    assert_eq!(sorted(kinds.collect()), ["address", "debt", "member"]);
}
