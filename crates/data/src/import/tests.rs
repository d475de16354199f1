//! A value planted under any mix of disguises, in any format, is found and scrubbed, and nothing else changes.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};
use ldede_core::Silent;
use parquet::data_type::{ByteArray, ByteArrayType};
use parquet::file::writer::SerializedFileWriter;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::{CardsOptions, build_cards};
use crate::corpus;

const SHEET: &str = "id,name,email,phone,address,date of birth,customer number
R1,Dr. Zoë Küffner,zoe.k7@example.org,+44 20 7946 0958,\"88 Heron Lane, Oakby OK9 4ZZ\",1969-11-23,KD-4471902";

/// A kind, some spellings of the requester's value, and other people's values that are nearly the same.
const VALUES: [(&str, &[&str], &[&str]); 6] = [
    (
        "name",
        &["Zoë Küffner", "ZOE KUEFFNER", "Küffner, Zoë", "Z. Küffner", "Zoe\u{308} M. Kuffner"],
        &["Chloë Küffner", "Zoë Küffnerova", "A. Küffner"],
    ),
    (
        "email",
        &[
            "zoe.k7@example.org",
            "Zoe.K7+a@Example.org",
            "zoe.k7 [at] example [dot] org",
            "zoe dot k7 at example dot org",
        ],
        &["azoe.k7@example.org", "zoe.k7@example.org.uk", "zoe.k8@example.org"],
    ),
    (
        "phone",
        &["+44 20 7946 0958", "(020) 7946-0958", "0044 (0)20 7946 0958", "020.7946.0958", "02079460958"],
        &["+33 20 7946 0958", "020 7946 0959", "020 7946 09581"],
    ),
    (
        "address",
        &["88 Heron Lane, Oakby OK9 4ZZ", "88 HERON LN. OAKBY OK94ZZ", "88 Heron Lane\nOakby", "88 Heron Ln"],
        &["188 Heron Lane, Oakby OK9 4ZZ", "88 Heron Lane, Elmby"],
    ),
    (
        "date",
        &["1969-11-23", "23 November 1969", "Nov 23rd, 1969", "11/23/69", "23.11.1969", "1969年11月23日"],
        &["1969-11-24", "23 November 1996"],
    ),
    ("account", &["KD-4471902", "kd 4471902", "KD4471902"], &["KD-44719021", "KE-4471902"]),
];

/// What stands before a value and after it.
const NEIGHBOURS: [(&str, &str); 6] =
    [("See ", " now"), ("<b>", "</b>"), ("请联系", "谢谢"), ("/u?q=", "&x=1"), ("as:", "; or"), ("**", "**")];

#[derive(Clone, Copy, Debug)]
enum Disguise {
    Invisible(char),
    FullWidth,
    /// With the digits of the script that has this zero.
    Digits(char),
    Space(&'static str),
    Percent,
    Html,
    Json,
    Markdown,
}

impl Disguise {
    fn apply(self, text: &str) -> String {
        let shifted =
            |c: char, from: char, to: char| char::from_u32(c as u32 - from as u32 + to as u32).unwrap();
        let one = |(at, c): (usize, char)| match self {
            Self::Invisible(mark) if at % 3 == 2 => format!("{mark}{c}"),
            Self::FullWidth if c.is_ascii_graphic() => shifted(c, '!', '！').into(),
            Self::Digits(zero) if c.is_ascii_digit() => shifted(c, '0', zero).into(),
            Self::Space(space) if c == ' ' => space.into(),
            Self::Percent if !c.is_ascii_alphanumeric() => {
                c.to_string().bytes().map(|b| format!("%{b:02X}")).collect()
            }
            Self::Html if !c.is_ascii_alphanumeric() => format!("&#{};", c as u32),
            Self::Json if !c.is_ascii_alphanumeric() => format!("\\u{:04x}", c as u32),
            Self::Markdown if c.is_ascii_punctuation() => format!("\\{c}"),
            _ => c.into(),
        };
        text.chars().enumerate().map(one).collect()
    }
}

/// Changes to the characters, and then up to two escapes, one inside the other.
fn disguises() -> impl Strategy<Value = Vec<Disguise>> {
    use Disguise::*;
    let spaces = ["  ", "\t", "\n", "\r\n", "\u{a0}", "\u{3000}", "\u{2009}"].map(Space);
    let forms = [FullWidth, Digits('٠'), Digits('۰'), Digits('०'), Digits('๐')];
    let marks = ['\u{200b}', '\u{ad}', '\u{2060}', '\u{feff}'].map(Invisible);
    let maybe = |choices: &[Disguise]| prop::option::of(select(choices.to_vec()));
    let escapes = prop::collection::vec(select(vec![Percent, Html, Json, Markdown]), 0..=2);
    (maybe(&spaces), maybe(&forms), maybe(&marks), escapes).prop_map(|(space, form, mark, escapes)| {
        [space, form, mark].into_iter().flatten().chain(escapes).collect()
    })
}

const FILES: [&str; 12] = [
    "a.txt",
    "a.jsonl",
    "chat.jsonl",
    "tools.jsonl",
    "a.json",
    "a.csv",
    "a.tsv",
    "a.jsonl.gz",
    "base64.mbox",
    "forwarded.mbox",
    "a.parquet",
    "a.arrow",
];

/// A file of this name with a record for each text.
fn saved(name: &str, texts: &[String]) -> Vec<u8> {
    let each = |record: &dyn Fn(&String) -> String| texts.iter().map(record).collect::<String>().into_bytes();
    let quoted = |text: &String| text.replace('"', "\"\"");
    let envelope = "From a Wed May  1 09:00:00 2024\nTo: b@example.com\n";
    let letter = |text: &String| {
        let body = data_encoding::BASE64_MIME.encode(text.as_bytes()).replace('\r', "");
        format!("Content-Type: text/html; charset=utf-8\nContent-Transfer-Encoding: base64\n\n{body}\n")
    };
    let mut bytes = Vec::new();
    match name {
        "a.txt" => bytes = each(&|text| format!("{text}\n\n")),
        "a.jsonl" => bytes = each(&|text| format!("{{\"id\": 1.50,  \"text\": {}}}\r\n", json!(text))),
        "chat.jsonl" => {
            bytes = each(&|text| format!("{}\n", json!({"messages": [{"role": "user", "content": text}]})))
        }
        "tools.jsonl" => {
            let call = |text| json!({"function": {"arguments": json!({"note": text}).to_string()}});
            let turn = |text| json!({"role": "assistant", "tool_calls": [call(text)]});
            bytes = texts
                .iter()
                .flat_map(|text| format!("{}\n", json!({"messages": [turn(text)]})).into_bytes())
                .collect();
        }
        "a.json" => {
            bytes = format!("{:#}", json!(Vec::from_iter(texts.iter().map(|text| json!({"output": text})))))
                .into()
        }
        "a.csv" => {
            bytes = [b"id;text\r\n".into(), each(&|text| format!("1;\"{}\"\r\n", quoted(text)))].concat()
        }
        "a.tsv" => {
            bytes = [b"text\tid\n".into(), each(&|text| format!("\"{}\"\t1\n", quoted(text)))].concat()
        }
        "a.jsonl.gz" => {
            let mut encoder = flate2::write::GzEncoder::new(&mut bytes, flate2::Compression::fast());
            encoder.write_all(&saved("a.jsonl", texts)).unwrap();
        }
        "base64.mbox" => bytes = each(&|text| format!("{envelope}{}", letter(text))),
        "forwarded.mbox" => {
            let outer = "Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: message/rfc822\n\n";
            bytes = each(&|text| format!("{envelope}{outer}To: c@example.com\n{}--B--\n\n", letter(text)));
        }
        "a.parquet" => {
            let schema =
                parquet::schema::parser::parse_message_type("message m { required binary text (UTF8); }");
            let mut writer =
                SerializedFileWriter::new(&mut bytes, Arc::new(schema.unwrap()), Arc::default()).unwrap();
            let mut group = writer.next_row_group().unwrap();
            let mut column = group.next_column().unwrap().unwrap();
            let values: Vec<ByteArray> = texts.iter().map(|text| text.as_str().into()).collect();
            column.typed::<ByteArrayType>().write_batch(&values, None, None).unwrap();
            column.close().unwrap();
            group.close().unwrap();
            writer.close().unwrap();
        }
        _ => {
            let column: ArrayRef = Arc::new(StringArray::from_iter_values(texts));
            let batch = RecordBatch::try_from_iter([("text", column)]).unwrap();
            let mut writer = arrow_ipc::writer::StreamWriter::try_new(&mut bytes, &batch.schema()).unwrap();
            writer.write(&batch).unwrap();
            writer.finish().unwrap();
        }
    }
    bytes
}

/// The bytes of a file, or its texts if its format allows several ways to store them.
fn contents(path: &Path) -> Vec<String> {
    match path.extension().unwrap().to_str().unwrap() {
        "gz" | "parquet" | "arrow" => corpus::texts(path, usize::MAX, &Silent).unwrap(),
        _ => vec![std::fs::read_to_string(path).unwrap()],
    }
}

/// A kind, and a sentence's start, value, end and lookalike.
type Planted = (&'static str, &'static str, String, &'static str, String);

fn planted() -> impl Strategy<Value = Planted> {
    select(VALUES.to_vec()).prop_flat_map(|(kind, spellings, others)| {
        let choices = (select(spellings), select(others), select(NEIGHBOURS.to_vec()), disguises());
        choices.prop_map(move |(spelling, other, (before, after), disguises)| {
            let disguised = |text: &str| disguises.iter().fold(text.to_owned(), |text, one| one.apply(&text));
            (kind, before, disguised(spelling), after, other.to_owned())
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 120, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_planted_value_is_found_and_scrubbed(
        planted in prop::collection::vec(planted(), 1..12),
        name in select(FILES.to_vec()),
        drop_records: bool,
    ) {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let (mut texts, mut expected) = (Vec::new(), Vec::new());
        for (kind, before, value, after, other) in &planted {
            let other = format!("Not them: {before}{other}{after}.");
            texts.extend([format!("Note {before}{value}{after}."), other.clone()]);
            // A date alone says too little of whom a record concerns.
            let stays = !drop_records || *kind == "date";
            expected.extend(stays.then(|| format!("Note {before}[{kind}]{after}.")).into_iter().chain([other]));
        }
        std::fs::write(path("requests.csv"), SHEET).unwrap();
        std::fs::write(path(name), saved(name, &texts)).unwrap();
        let options = CardsOptions {
            sheets: vec![path("requests.csv")],
            corpus: vec![path(name)],
            output: path("cards.jsonl"),
            scrub: Some(path("clean")),
            keep_parquet: true,
            drop_records,
            ..CardsOptions::default()
        };
        let report = build_cards(&options, None, &Silent).unwrap();
        std::fs::write(path(name), saved(name, &expected)).unwrap();
        let tidy = |texts: Vec<String>| match name {
            // The line break before a record that is left out stays in a list.
            "a.json" if drop_records => vec![texts[0].parse::<serde_json::Value>().unwrap().to_string()],
            _ => texts,
        };
        prop_assert_eq!(tidy(contents(&path("clean").join(name))), tidy(contents(&path(name))));
        prop_assert_eq!(report.requests[0].mentions + report.requests[0].name_mentions, planted.len() as u64);
        prop_assert!(report.findings().is_empty());
    }
}
