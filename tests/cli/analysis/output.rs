//! The fields of `--json`, which other programs are written against.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Desk;
use crate::bytes::keys;
use crate::run::source;

/// A whole job, with each command's exit code.
const JOB: [(&str, i32); 19] = [
    ("cards cards.csv --corpus corpus.txt -o found.yaml --scrub clean", 0),
    ("cards sheet.csv --corpus corpus.txt -o asked.yaml --review review.yaml --keep kept.yaml", 0),
    ("scan model cards.csv --shard 1/1", 0),
    ("scan model cards.csv", 1),
    ("plan model cards.csv --keep keep.csv --retain prose.txt --max-kl 1", 0),
    ("scan model cards.csv --past keep.csv --patch patch.yaml --quantize int8 --fast", 1),
    ("compare model --patch patch.yaml --text prose.txt --prompts 2", 0),
    ("show", 0),
    ("sign --key key", 0),
    ("verify --signers signers --model model", 0),
    ("apply model --signers signers --key key --who ada --reason May", 0),
    ("status model", 0),
    ("audit model --signers signers -o report.html", 0),
    ("rollback model", 0),
    ("apply model --out copy", 0),
    ("finalize copy --yes", 0),
    ("log copy", 0),
    ("recover model", 0),
    ("show missing.yaml", 2),
];

/// Adds a line such as `scan .cards[].verdict string` for each value that is not null.
fn add_fields(value: &Value, path: String, fields: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) => {
            return items.iter().for_each(|item| add_fields(item, format!("{path}[]"), fields));
        }
        Value::Object(entries) => {
            return entries.iter().for_each(|(key, item)| add_fields(item, format!("{path}.{key}"), fields));
        }
    };
    fields.insert(format!("{path} {kind}"));
}

/// `RECORD_FIELDS=1` adds new fields to the list. None is ever taken out.
#[test]
fn every_released_field_is_still_there_with_its_type() {
    let desk = Desk::with("gpt2");
    desk.write("corpus.txt", &desk.read("cards.csv"))
        .write("sheet.csv", "594-097-6890,a@example.com\nb@example.com");
    desk.write("key", &keys::private("dpo")).write("signers", &format!("dpo {}", keys::public("dpo")));
    let mut fields = BTreeSet::new();
    for (line, code) in JOB {
        let command = line.split(' ').next().unwrap();
        add_fields(&desk.json(line, code), format!("{command} "), &mut fields);
    }
    // This attack is listed only for a card that failed a check on the way.
    fields.retain(|field| !field.contains(".attacks.wording."));
    let path = source("tests/samples/v1/output-fields.txt");
    let released: BTreeSet<String> =
        std::fs::read_to_string(&path).unwrap().lines().map(Into::into).collect();
    // A plan that needed a second round lists the same prompts as having steered it.
    let has_moved = |field: &&String| fields.contains(&field.replace("held_apart[]", "steered_by[]"));
    // CHANGELOG.md names these.
    let is_gone =
        |field: &&String| [".method.detector ", ".method.strangers "].iter().any(|gone| field.contains(gone));
    let missing: Vec<_> =
        released.difference(&fields).filter(|field| !has_moved(field) && !is_gone(field)).collect();
    assert!(missing.is_empty(), "{missing:#?}");
    if std::env::var_os("RECORD_FIELDS").is_some() {
        std::fs::write(path, fields.into_iter().map(|field| field + "\n").collect::<String>()).unwrap();
    }
}
