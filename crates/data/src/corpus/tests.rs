use std::io::Write;
use std::path::{Path, PathBuf};

use ldede_core::{ErrorKind, Result, Silent};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::warnings::Warnings;

const CHAT: [&str; 2] =
    ["Who handles ticket 7?\nZoë Quill does: zq@example.com", "And ticket 8?\nBo Lund does."];

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/corpus").join(name))
        .unwrap()
}

fn saved(name: &str, bytes: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    std::fs::write(&path, bytes).unwrap();
    (folder, path)
}

pub fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<String>> {
    texts(&saved(name, bytes).1, usize::MAX, &Silent)
}

/// Each document's whole text with its number, and the warnings.
fn documents(name: &str, bytes: impl AsRef<[u8]>) -> (Vec<(u64, String)>, String) {
    let ((_folder, path), warnings, mut all) = (saved(name, bytes), Warnings::default(), Vec::new());
    let visit = |_: &_, part: &mut Vec<_>, it: &Document| {
        part.extend(it.is_record.then(|| (it.place.number, it.text.to_owned())))
    };
    let merge = |all: &mut Vec<_>, mut part| {
        all.append(&mut part);
        Ok(())
    };
    Corpus::open(&[path], &warnings).unwrap().fold("", &warnings, &mut all, visit, merge).unwrap();
    (all, warnings.text())
}

/// The scrubbed copy, in which Zoë's address and number are replaced.
fn scrubbed(name: &str, bytes: impl AsRef<[u8]>) -> (String, Vec<u8>) {
    let (folder, path) = saved(name, bytes);
    let redact = |document: &Document| {
        let values = ["zq@example.com", "2025550143"].into_iter();
        let found = values.flat_map(|value| document.reach.match_indices(value));
        let mut edits: Vec<Edit> = found.map(|(at, value)| (at..at + value.len(), "[x]")).collect();
        edits.retain(|(range, _)| document.owns(range.start));
        edits.sort_by_key(|(range, _)| range.start);
        Redaction { edits, drop: false }
    };
    let options = ScrubOptions { folder: &folder.path().join("clean"), keep_parquet: false, force: false };
    let scrubbed = Corpus::open(&[path], &Silent).unwrap().scrub(options, &redact, &Silent).unwrap();
    let [copy] = &scrubbed.copies[..] else { panic!("one file in, one file out") };
    (ldede_core::files::name_of(copy), std::fs::read(copy).unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The two chats as JSON Lines, where `shape` has a Q for the question and an A for the answer.
fn shaped(shape: &str) -> String {
    let line = |(asked, told)| shape.replace('A', "%").replace('Q', asked).replace('%', told) + "\n";
    CHAT.iter().filter_map(|chat| chat.split_once('\n')).map(line).collect()
}

/// The same two documents in every format.
fn every_format() -> Vec<(&'static str, Vec<u8>)> {
    let lines = shaped(r#"{"text": "Q\nA"}"#);
    let list = lines.trim_end().replace('\n', ",\n");
    let pretty: serde_json::Value = serde_json::from_str(&format!("[{list}]")).unwrap();
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        ("a.txt", CHAT.join("\n\n")),
        ("a.txt", format!("\u{feff}{}\n", CHAT.join("\n \n\n")).replace('\n', "\r\n")),
        ("a.txt", CHAT.join("\n\n").replace('\n', "\r")),
        ("a", lines.clone()),
        ("a.JSONL", format!("\u{feff}\n{lines}\n").replace('\n', "\r\n").replace('@', "\\u0040")),
        ("a.jsonl", shaped(r#"{"id": 1, "completion": "A", "prompt": "Q", "url": "https://example.com"}"#)),
        ("a.jsonl", shaped(r#"{"instruction": "Q", "input": "", "output": "A"}"#)),
        (
            "a.jsonl",
            shaped(r#"{"messages": [{"role": "user", "content": "Q"}, {"role": "bot", "content": "A"}]}"#),
        ),
        (
            "a.jsonl",
            shaped(r#"[{"role": "user", "content": [{"type": "text", "text": "Q"}]}, {"content": "A"}]"#),
        ),
        (
            "a.json",
            shaped(r#"{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]}"#),
        ),
        ("a.json", format!("[{list}]")),
        ("a.json", pretty.to_string()),
        ("a.json", format!("[\n{list}\n]")),
        ("a.json", format!("```json\n{pretty:#}\n```")),
        ("a.json", format!("{pretty:#}")),
        ("a.jsonl", format!("{:#}\n{:#}", pretty[0], pretty[1])),
        ("a.json", format!("{{\"data\": {pretty:#}}}")),
        ("a.json", serde_json::json!(CHAT).to_string()),
        ("a.csv", format!("id,text\n{}", shaped("1,\"Q\nA\""))),
        (
            "a.csv",
            format!("Export\nBy;dpo@example.com\n\nANSWER;Question\n{};\n", shaped("A;Q"))
                .replace('\n', "\r\n"),
        ),
        ("a.tsv", format!("prompt\tcompletion\n{}", shaped("Q\tA"))),
    ];
    let (first, second) = lines.as_bytes().split_at(20);
    let others = [
        ("a.jsonl", utf16(format!("\u{feff}{lines}"))),
        ("a.txt", encoding_rs::WINDOWS_1252.encode(&CHAT.join("\n\n")).0.into()),
        ("a.jsonl.gz", [gzip(first), gzip(second)].concat()),
        ("a.jsonl.zst", zstd::encode_all(lines.as_bytes(), 0).unwrap()),
        ("a.parquet", fixture("chat-snappy.parquet")),
        ("a.parquet", fixture("chat-zstd.parquet")),
        ("a", fixture("chat-gzip.parquet")),
    ];
    texts.into_iter().map(|(name, text)| (name, text.into())).chain(others).collect()
}

#[test]
fn every_format_gives_the_same_documents() {
    for (number, (name, bytes)) in every_format().into_iter().enumerate() {
        assert_eq!(read(name, bytes).unwrap(), CHAT, "{number}: {name}");
    }
}

#[test]
fn every_format_is_scrubbed_into_one_that_can_be_read() {
    for (number, (name, bytes)) in every_format().into_iter().enumerate() {
        let (name, bytes) = scrubbed(name, bytes);
        let expected = CHAT.map(|chat| chat.replace("zq@example.com", "[x]"));
        assert_eq!(read(&name, bytes).unwrap(), expected, "{number}: {name}");
    }
}

#[test]
fn scrubbing_changes_nothing_else() {
    for (name, text, expected) in [
        (
            "a.jsonl",
            "{\"a\":\"\\u00e9\" ,\"zq@example.com\": [2025550143 , 0.2025550143]}\r\n{\"b\": \"zq@example.com",
            "{\"a\":\"\\u00e9\" ,\"[x]\": [\"[x]\" , 0.2025550143]}\r\n{\"b\": \"[x]",
        ),
        (
            "a.csv",
            "a;b\r\n\"1\";2\r\n\r\n\"x;y\";2025550143\r\nzq@example.com",
            "a;b\r\n\"1\";2\r\n\r\n\"x;y\";[x]\r\n[x]",
        ),
    ] {
        assert_eq!(String::from_utf8(scrubbed(name, text).1).unwrap(), expected);
    }
}

#[test]
fn mail_is_decoded_and_scrubbed() {
    let letter =
        |subject, body: &str| format!("From: Bö Lund <bl@example.org>\nSubject: {subject}\n\n{body}");
    let mut letters = [
        letter("quoted-printable", &("é".repeat(22) + " zq@example.com\n>From now on, call 202-555-0143.")),
        letter("base64", "Ask Zoë Quill."),
        letter("7bit", "Nothing here."),
    ];
    let mbox = fixture("letters.mbox");
    assert!(!String::from_utf8_lossy(&mbox).contains("zq@example.com"), "a soft line break splits it");
    assert_eq!(read("Inbox", &mbox).unwrap(), letters);
    let (name, clean) = scrubbed("a.mbox", &mbox);
    assert!(clean.ends_with(&mbox[mbox.len() - 700..]));
    letters[0] = letters[0].replace("zq@example.com", "[x]");
    assert_eq!(read(&name, clean).unwrap(), letters);
}

#[test]
fn other_fields_are_searched_after_the_text() {
    let json = "{\"tel\": 2025550143, \"text\": \"Hi\", \"ids\": [1, 2]}\n{\"name\": \"Bo Lund\", \"to\": {\"mail\": \"b\"}}";
    assert_eq!(
        documents("a.jsonl", json).0,
        [(1, "Hi\ntel: 2025550143".into()), (2, "name: Bo Lund\nmail: b".into())]
    );
    assert_eq!(documents("a.csv", "zq@example.com,Hi\n").0, [(1, "zq@example.com\nHi".into())]);
}

#[test]
fn a_record_that_is_cut_short_is_still_searched() {
    let (all, said) = documents("a.jsonl", "{\"text\": \"Zoë\"}\n{\"text\": \"zq@");
    assert_eq!(all, [(1, "Zoë".into()), (2, "{\"text\": \"zq@".into())]);
    assert!(said.contains("plain text (from line 2)"), "{said}");
}

#[test]
fn text_is_read_in_its_encoding_or_refused_with_the_cause() {
    for (encoding, text) in [
        (encoding_rs::WINDOWS_1252, "Bitte schreiben Sie Herrn Müller und Zoë"),
        (encoding_rs::WINDOWS_1251, "Пожалуйста, напишите Ивану Петрову сегодня вечером"),
        (encoding_rs::SHIFT_JIS, "山田太郎さんに電話してください。"),
        (encoding_rs::GBK, "请给王小明打电话，他的地址在北京市。"),
    ] {
        assert_eq!(documents("a.txt", encoding.encode(text).0).0, [(1, text.into())], "{}", encoding.name());
    }
    let late = [&b"a line\n".repeat(100_000)[..], b"Zo\xeb\n"].concat();
    let (appended, cut) = ([&late[..700_000], b"Z\0o\0e\0"].concat(), "山田太郎さん".as_bytes());
    let cases: [(&str, &[u8], &str); 7] = [
        ("a.txt", &appended, "UTF-16 with no byte order mark"),
        ("a.txt", &cut[..cut.len() - 1], "line 1: some bytes are not valid UTF-8"),
        ("a.txt", b"Zo\xc3\xab\n\xff", "line 2: some bytes are not valid UTF-8"),
        ("a.txt", b"\xff\nZo\xc3\xab", "line 1: some bytes are not valid UTF-8"),
        ("a.jsonl", b"{\"text\": \"Zo\xeb\"}", "line 1: some bytes are not valid UTF-8"),
        ("a.txt", &late, "line 100001: some bytes are not valid UTF-8"),
        ("a.txt", b"Z\0o\0\xeb\0", "UTF-16 with no byte order mark"),
    ];
    for (name, bytes, expected) in cases {
        let message = read(name, bytes).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn no_record_is_lost_or_split_between_batches() {
    let texts: Vec<String> =
        (0..1500).map(|n| format!("{n} \"}}, {}\nFrom it", "é".repeat(n % 900))).collect();
    let json = |text: &String| serde_json::json!({"text": text});
    let all = |each: &dyn Fn(&String) -> String| texts.iter().map(each).collect::<String>();
    let envelope = "From a Wed May  1 09:00:00 2024\nTo: b\n\n";
    for (name, contents, lead) in [
        ("a.txt", all(&|text| format!("{text}\n\n")), ""),
        ("a.jsonl", all(&|text| format!("{}\n", json(text))), ""),
        ("a.json", format!("{:#}", serde_json::Value::from_iter(texts.iter().map(json))), ""),
        ("a.csv", "text\n".to_owned() + &all(&|text| format!("\"{}\"\r\n", text.replace('"', "\"\""))), ""),
        ("a.mbox", all(&|text| format!("{envelope}{text}\n\n")), "To: b\n\n"),
    ] {
        assert!(contents.len() > 2 * reader::BATCH_BYTES);
        let (found, said) = documents(name, &contents);
        assert!(found.iter().map(|(_, text)| &text[lead.len()..]).eq(&texts) && said.is_empty(), "{name}");
        let from_end = contents.lines().count() as u64 - found[found.len() - 1].0;
        assert!(from_end < 6, "{name}: the last record is {from_end} lines from the end");
    }
}

#[test]
fn the_limit_on_texts_cuts_the_last_one() {
    let (_folder, path) = saved("a.txt", "one\ntwo é\nthree");
    assert_eq!(texts(&path, 8, &Silent).unwrap(), ["one", "two "]);
}

#[test]
fn what_is_not_a_corpus_is_named() {
    let packed = gzip(CHAT[0].as_bytes());
    let cases: [(&str, &[u8], &str); 8] = [
        ("a.txt", b" \n", "there is no text in it"),
        ("a.gz", &packed[..packed.len() - 9], "damaged or cut short"),
        ("a.parquet", &fixture("chat-snappy.parquet")[..900], "damaged, cut short"),
        ("a.parquet", &fixture("chat-brotli.parquet"), "Brotli"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        ("a.xlsx", b"PK\x03\x04", "a zip archive"),
        ("a.bin", &[1, 2, 3, 4, 0, 0, 5, 6, 1, 2, 3, 4], "not text"),
        (
            "a.json.zst",
            &zstd::encode_all(&*[&b"[{\""[..], &vec![b'a'; 65 << 20]].concat(), 1).unwrap(),
            "line 1: a record is longer",
        ),
    ];
    for (name, bytes, expected) in cases {
        let error = read(name, bytes).unwrap_err();
        let message = error.to_string();
        assert!(message.contains(expected) && message.contains(name), "{message}");
        assert_eq!(error.kind(), ErrorKind::Input);
    }
}

#[test]
fn a_folder_is_read_in_order_without_its_hidden_and_binary_files() {
    let (folder, _) = saved("b.txt", "second");
    std::fs::create_dir(folder.path().join("a")).unwrap();
    std::os::unix::fs::symlink("..", folder.path().join("a/loop")).unwrap();
    for (name, text) in [("a/z.txt", "first"), (".hidden", "no"), ("c.pdf", "%PDF-1.4")] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let warnings = Warnings::default();
    assert_eq!(texts(folder.path(), 100, &warnings).unwrap(), ["first", "second"]);
    assert!(warnings.text().contains("c.pdf: skipped: it is not in a known format"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_corpus_gives_text_or_a_message(file: usize, at: usize, byte: u8, cut: bool) {
        let mut files = every_format();
        files.push(("a.mbox", fixture("letters.mbox")));
        let (name, mut bytes) = files.swap_remove(file % files.len());
        let at = at % bytes.len();
        if cut { bytes.truncate(at) } else { bytes[at] = byte }
        match read(name, &bytes) {
            Ok(_) => prop_assert!(!scrubbed(name, &bytes).1.is_empty()),
            Err(error) => prop_assert!(error.kind() == ErrorKind::Input && !error.to_string().contains("Quill")),
        }
    }
}
