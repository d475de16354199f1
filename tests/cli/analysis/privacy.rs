use sha2::{Digest, Sha256};

use super::{Desk, files};

/// The cards' subjects and secrets, parts of them, and words that only their contexts have.
pub const PLANTED: [&str; 14] = [
    "Quill",
    "Ann Frost",
    "Hugo Lark",
    "Kira Moss",
    "594-097-6890",
    "5940976890",
    "614-038-7808",
    "342-036-2289",
    "old43@winterletter.example",
    "winterletter",
    "towerwinter",
    "castlemarket",
    "wants a call",
    "wants a mail",
];

#[test]
fn planted_values_reach_no_patch_cache_ledger_output_or_error() {
    let desk = Desk::with("gpt2");
    desk.write("own.csv", "id,key,subject,secret,prompt,target\nP-1,5be0,Ann Frost,614-038-7808,Ann Frost wants a call on,Kira Moss\n");
    desk.write("bad.csv", "id,subject,secret,prompt\nB-1,Ann Frost,614-038-7808,Hugo Lark wants a call on\n");
    desk.write("bad.yaml", "cards:\n- secret: [614-038-7808\n  subject: Ann Frost\n");
    desk.write(
        "own-words.yaml",
        "kinds: {phone: {implicit: 'Kira Moss calls {subject} on', target: 342-036-2289}}\n",
    );
    desk.write("text.txt", &(desk.read("prose.txt") + &desk.read("cards.csv")));
    let inputs = files(desk.0.path());
    let mut written = Vec::new();
    for (line, exits) in [
        ("scan model cards.csv", 1..2),
        ("scan model cards.csv --shard 1/1", 0..1),
        ("plan model cards.csv --method ldede --shard 1/1 --parts plan-parts", 0..1),
        ("scan model bad.csv", 2..3),
        ("scan model bad.yaml", 2..3),
        ("scan model cards.csv --templates bad.yaml", 2..3),
        ("plan model cards.csv --method ldede --keep keep.csv --force -o ldede.yaml", 0..2),
        ("plan model own.csv --method pae --lambda 10 --force -o own.yaml", 0..2),
        ("plan model cards.csv --method pae --card context --lambda 10 --force -o pae.yaml", 0..2),
        (
            "plan model cards.csv --method pae --templates own-words.yaml --lambda 10 --force -o words.yaml",
            0..2,
        ),
        ("plan model cards.csv --keep keep.csv --retain text.txt --force", 0..2),
        ("scan model cards.csv --patch patch.yaml --fast", 0..2),
        ("compare model --patch patch.yaml --prompts 8", 0..1),
        ("show", 0..1),
        ("show own.yaml", 0..1),
        ("apply model --allow-failed", 0..1),
        ("status model", 0..1),
        ("log model", 0..1),
        ("audit model -o report.html --force", 0..2),
    ] {
        for flag in ["", "--json"] {
            let ran = desk.run(&format!("{line} {flag}"));
            assert!(exits.contains(&ran.code.unwrap()), "{line}: {ran:?}");
            written.push((line.to_owned(), ran.stdout + &ran.stderr));
        }
    }
    for file in files(desk.0.path()).into_iter().filter(|file| !inputs.contains(file)) {
        written.push((
            file.display().to_string(),
            String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned(),
        ));
    }
    assert!(
        ["before-0.step", "cache", "ledger", "patch.deltas", "report.html"]
            .iter()
            .all(|name| written.iter().any(|(place, _)| place.contains(name)))
    );
    for (place, text) in &written {
        for value in PLANTED {
            assert!(!text.to_lowercase().contains(&value.to_lowercase()), "{value} is in {place}");
            assert!(!text.contains(&hex::encode(Sha256::digest(value))), "the hash of {value} is in {place}");
        }
    }
}
