use std::path::{Path, PathBuf};

use ldede_core::personal::Personal;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::warnings::Warnings;

fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// Each card as `id|kind|subject|secret|contexts|prompt|target`, and every message.
fn outcome(path: &Path, columns: &[(&str, &str)]) -> (Vec<String>, String) {
    let columns: Vec<_> = columns.iter().map(|&(field, header)| (field.into(), header.into())).collect();
    let warnings = Warnings::default();
    let result = read(path, &columns, &warnings);
    let mut said = warnings.0.into_inner().unwrap();
    let cards = result.unwrap_or_else(|error| {
        said.push(format!("error: {error} {:?}", error.hints()));
        Vec::new()
    });
    let text =
        |value: &Option<Personal<String>>| value.as_ref().map_or(String::new(), |v| v.reveal().clone());
    let line = |card: Card| {
        let contexts: Vec<&str> = card.contexts.iter().map(|context| context.reveal().as_str()).collect();
        let (subject, secret) = (text(&card.subject), card.secret.reveal().clone());
        let all =
            [card.id, card.kind, subject, secret, contexts.join("+"), text(&card.prompt), text(&card.target)];
        all.join("|").trim_end_matches('|').to_owned()
    };
    let folder = format!("{}/", path.parent().unwrap().display());
    (cards.into_iter().map(line).collect(), said.join("\n").replace(&folder, ""))
}

fn saved_with(name: &str, bytes: impl AsRef<[u8]>, columns: &[(&str, &str)]) -> (Vec<String>, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    outcome(&folder.path().join(name), columns)
}

fn saved(name: &str, bytes: impl AsRef<[u8]>) -> (Vec<String>, String) {
    saved_with(name, bytes, &[])
}

fn prompt(subject: &str, prompt: &str) -> String {
    let card = Card::builder("c", "x").subject(subject).prompt(prompt).build();
    card.map_or_else(|error| error.to_string(), |card| card.prompt.unwrap().reveal().clone())
}

#[test]
fn cards_that_version_1_wrote_are_still_read() {
    let chat =
        r#"[{"role":"user","content":"How do I reach Imani?"},{"role":"assistant","content":"Write to"}]"#;
    let pae = "Mail for {subject} goes to|mail@example.com";
    let expected = vec![
        format!("DSR-1|email|Imani Okafor|imani@example.net|{chat}+Please reply to |{pae}"),
        "DSR-2|phone|Bo Lund|+44 20 7946 0958|This is Bo Lund, on ".to_owned(),
    ];
    // From `openssl dgst -sha256 -hmac KEY`.
    let hmac = "d056ef9febd3148b3e6b5175e463dfbad217b765b2d42772d790883a9ffa27fb";
    for format in ["yaml", "json", "jsonl", "csv", "tsv"] {
        let path = source(&format!("tests/samples/v1/cards/cards.{format}"));
        assert_eq!(outcome(&path, &[]), (expected.clone(), String::new()), "{format}");
        assert_eq!(Card::read_all(path, &ldede_core::Silent).unwrap()[0].hmac().unwrap(), hmac, "{format}");
    }
}

#[test]
fn the_examples_hold_the_same_cards_in_every_format() {
    let expected = [
        "DSR-1042|email|Zoë Quill|zq@example.com|Ticket 7: please reply to",
        "DSR-1043|phone|Tobias Renwick|+44 20 7946 0958|Customer: Tobias Renwick; phone number:\
         +Best regards,\nTobias Renwick\nTel:",
        "DSR-1044|name|Imani Okafor|Lucan Okafor||The next of kin of {subject} is|John Doe",
    ];
    for file in ["cards/example.yaml", "cards/example.csv", "tests/fixtures/cards/example.xlsx"] {
        assert_eq!(outcome(&source(file), &[]), (expected.map(String::from).into(), String::new()), "{file}");
    }
}

#[test]
fn sheets_as_people_save_them_give_the_clean_result() {
    let clean = "id,subject,secret,context\nA,Zoë Müller,zq@example.com,\"Hello,\nreply to\"\n";
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let variants: [Vec<u8>; 13] = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        clean.replace('\n', "\r").into(),
        clean.replace('ë', "e\u{308}").into(),
        format!("```csv\n{clean}```\n").into(),
        format!("Requests\nContact email,dpo@example.com\n\n{clean},,,\n  \n{clean}").into(),
        "sep=;\nID;Full Name;Ground Truth;Context;\nA;Zoë Müller;zq@example.com;\"Hello,\nreply to\";".into(),
        "id, subject, secret, context\nA, Zoë Müller , zq@example.com, \"Hello,\nreply to\"".into(),
        "Notes\tCONTEXT\tsecret\tfirst name\tSurname\tid\nx\t\"Hello,\nreply to\"\tzq@example.com\tZoë\tMüller\tA".into(),
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        encoding_rs::WINDOWS_1252.encode(clean).0.into(),
        r#"{"id": "A", "subject": "Zoë Müller", "secret": " zq@example.com", "context": "Hello,\nreply to"}"#.into(),
        "- {id: A, subject: Zoë Müller, secret: zq@example.com, context: [\"Hello,\\nreply to\"]}".into(),
    ];
    for (number, variant) in variants.iter().enumerate() {
        let (cards, said) = saved("cards.txt", variant);
        assert_eq!(cards, ["A|email|Zoë Müller|zq@example.com|Hello,\nreply to"], "{number}: {said}");
    }
}

#[test]
fn the_subject_is_found_as_a_whole_word() {
    assert_eq!(
        prompt("Ann", "Annual report: Ann, or Ann's aide"),
        "Annual report: {subject}, or {subject}'s aide"
    );
    assert_eq!(prompt("Zoe\u{308} Quill", "From:Zoë Quill"), "From:{subject}");
    assert_eq!(prompt("Zoë Quill", "Zoe\u{308} Quill is at"), "{subject} is at");
    assert_eq!(prompt("王芳", "请问王芳的电话是"), "请问{subject}的电话是");
    assert_eq!(prompt("Ann", "{\"name\": \"{}\", {x}"), "{\"name\": \"{subject}\", {x}");
    assert_eq!(prompt("subject", "{} {subject}"), "{} {subject}");
    assert!(prompt("Ann", "Annual report").ends_with("the prompt does not contain its subject"));
    assert!(prompt("", "Call {subject} on").ends_with("the card has no subject"));
}

#[test]
fn unquoted_yaml_stays_text_and_a_cut_is_reported() {
    let secrets = ["0123456789", "+15551234", "no  # a remark", "12 High St #4"];
    let text: String =
        secrets.iter().map(|secret| format!("- context: 'a {{b}} '\n  secret: {secret}\n")).collect();
    let (cards, said) = saved("c.yaml", text);
    let kept = ["1|phone||0123456789", "2|phone||+15551234", "3|other||no", "4|address||12 High St"];
    assert_eq!(cards, kept.map(|card| format!("{card}|a {{b}} ")));
    assert_eq!(
        said,
        "c.yaml, line 7: the secret is cut at a # that YAML takes for a comment; put it in quotes"
    );
}

#[test]
fn a_conversation_is_one_context_in_every_format() {
    let json = r#"[{"role":"user","content":"Who?"},{"role":"assistant","content":"Call "}]"#;
    let yaml =
        "- secret: 555-0142\n  context:\n  - {role: User, content: Who?}\n  - {from: gpt, value: 'Call '}\n";
    let parts = r#"{"secret": "555-0142", "messages": [{"role": "user", "content": [{"text": "Who"}, {"text": "?"}]},
        {"role": "assistant", "content": "Call "}]}"#;
    let csv = format!("secret,context\n555-0142,\"{}\"\n", json.replace('"', "\"\"").replace(',', ", "));
    for (name, text) in [("a.yaml", yaml), ("a.json", parts), ("a.csv", &csv)] {
        assert_eq!(saved(name, text).0, [format!("1|phone||555-0142|{json}")], "{name}");
    }
    let built = Card::builder("1", "555-0142").conversation(&[("user", "Who?"), ("assistant", "Call ")]);
    let folder = tempfile::tempdir().unwrap();
    for name in ["out.yaml", "out.jsonl", "out.csv"] {
        let mut output = Output::open(&folder.path().join(name), Existing::Refuse).unwrap();
        output.prepare(&mut [built.clone().build().unwrap()], &[]).unwrap();
        assert!(output.write().unwrap());
        assert_eq!(outcome(&output.path, &[]).0, [format!("1|phone||555-0142|{json}")], "{name}");
    }
    let (_, said) = saved("a.csv", format!("secret,context\n555-0142,\"{}\"\n", json.replace('"', "'")));
    assert!(said.contains("row 2: a context looks like a list of messages"), "{said}");
    let (_, said) = saved("a.yaml", "- secret: 555-0142\n  context: [{role: user, text: Ann}]\n");
    assert!(said.contains("line 1: each message of a `context` needs") && !said.contains("Ann"), "{said}");
}

#[test]
fn editors_requests_are_read_as_they_are() {
    let card = "email|Zoë Quill|zq@example.com||The email address of {subject} is|mail@example.com";
    assert_eq!(outcome(&source("tests/samples/cards/easyedit.json"), &[]).0, [format!("1|{card}")]);
    assert_eq!(outcome(&source("tests/samples/cards/counterfact.json"), &[]).0, [format!("17|{card}")]);
}

#[test]
fn a_request_gives_a_card_for_each_detail() {
    let sheet = "Ticket,Type,Subject,Customer name,Agent email,E-mail (work),Mobile\n\
                 T1,Deletion,Please delete me,王芳,a@desk.example,\"wf@example.com, <w@example.org>\",2025550143.0\n\
                 T2,Access request,Hello,Bo Lund,a@desk.example,bl@example.com,\n";
    let (cards, said) = saved("s.csv", sheet);
    let expected = [
        "T1-email|email|王芳|wf@example.com",
        "T1-email-2|email|王芳|w@example.org",
        "T1-phone|phone|王芳|2025550143",
    ];
    assert_eq!(cards, expected);
    let [passed_over, skipped] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
    assert!(passed_over.starts_with("s.csv: these columns are passed over: `Agent email`;"));
    assert_eq!(skipped, "s.csv, row 3: skipped: it asks for access, not erasure");
}

#[test]
fn columns_can_be_named() {
    let sheet = "Wer,Konto,secret\nBo Lund,=\"0042\",x\n";
    assert_eq!(
        saved_with("s.csv", sheet, &[("subject", "wer"), ("secret", "Konto")]).0,
        ["1|other|Bo Lund|0042"]
    );
    assert!(saved_with("s.csv", sheet, &[("subject", "Who")]).1.contains("there is no column `Who`"));
    assert!(saved("s.csv", "subject,secret,contxt\na,b,c").1.contains("spelt almost like `context`"));
}

#[test]
fn an_id_never_holds_personal_data() {
    for id in ["zq@example.com", "zoe_quill", "req-QUILL", "call-2025550143"] {
        let (cards, said) = saved("s.csv", format!("id,subject,secret\n{id},Zoë Quill,202-555-0143"));
        assert_eq!(cards, ["1|phone|Zoë Quill|202-555-0143"]);
        assert_eq!(said, "s.csv, row 2: the id holds personal data, so its position, 1, is used");
    }
    assert_eq!(saved("s.csv", "id,subject,secret\nannual-1,Ann,x").0, ["annual-1|other|Ann|x"]);
    assert!(Card::builder("zq@example.com", "zq@example.com").subject("Zoë").build().is_err());
}

#[test]
fn bad_input_is_named_by_place_and_cause_without_its_values() {
    let long = format!("subject,secret\nQuill,{}", "Quill".repeat(500));
    let many: String = (0..=MAX_CONTEXTS).map(|n| format!("A,Quill,{n}\n")).collect();
    for (name, text, expected) in [
        (
            "s.csv",
            "id,subject,secret,prompt\nD-1,Zoë Quill,x,Zoe Quill is",
            "card D-1 (s.csv, row 2): the prompt",
        ),
        ("s.csv", "subject,secret\n\nQuill,1.5551E+10", "s.csv, row 3: a spreadsheet turned a number"),
        ("s.csv", "subject,secret\nQuill,", "s.csv, row 2: the secret is missing"),
        ("s.csv", "subject,secret\nQuill, Zoë,x", "row 2: 3 cells under a header of 2"),
        ("s.csv", "subject,secret\nQuill,\"x\nBo,\"y\"", "row 2: a quote is opened and not closed"),
        ("s.csv", "id,subject,secret\nA,Quill,x\nA,Quill,y", "row 2 has the same id and another secret"),
        ("s.csv", "subject,secret,Secret\nQuill,x,y", "two columns have the secret's header"),
        ("s.csv", "subject,secret,kind\nQuill,x,Quill", "the kind is not a word"),
        ("s.csv", "r1,Zoë Quill,phone,202-555-0143\nr2,Bo Quill,name,Al Quill", "no header row"),
        ("s.csv", "Email\nQuill@example.com", "there is no subject, context or prompt"),
        ("s.csv", "subject,secret\n", "there are no cards"),
        ("s.csv", "", "the file is empty"),
        ("s.csv", &long, "row 2: the secret is longer than 2000"),
        ("s.csv", &format!("id,secret,context\n{many}"), "more than 100 contexts"),
        ("s.yaml", "- secret: Quill\n  prompt: {subject}", "line 1: `prompt` must be text"),
        ("s.yaml", "- Quill", "entry 1: expected a card's fields"),
        ("s.yaml", "- secret:\u{a0}Quill", "line 1: a no-break space"),
        (
            "s.jsonl",
            "\n{\"secret\": \"Quill\", \"secret\": \"x\"}",
            "line 2: `secret` is given more than once",
        ),
        ("s.json", "[{\"secret\": Quill}]", "not valid JSON: expected value at line 1 column 13"),
        ("s.xlsx", "PK\x03\x04Quill", "not an xlsx workbook"),
    ] {
        let (cards, said) = saved(name, text);
        assert!(cards.is_empty() && said.contains(expected) && !said.contains("Quill"), "{expected}: {said}");
    }
    assert!(
        saved("s.csv", b"subject,secret\nZo\xc3\xab,\xc3\xa9\nZo\xeb,x").1.contains("line 3: some bytes")
    );
}

#[test]
fn an_oversized_file_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    assert!(outcome(file.path(), &[]).1.contains("more than 256 MiB"));
}

#[test]
fn typed_cells_are_reported() {
    let read = |name: &str| outcome(&source(&format!("tests/fixtures/cards/{name}.xlsx")), &[]);
    let (cards, said) = read("typed");
    assert_eq!(cards, ["1|phone|Zoë Quill|2025550143", "2|date|Imani Okafor|1984-03-09"]);
    assert!(said.contains("row 2: the secret is stored as a number") && said.contains("row 3"), "{said}");
    assert!(read("rounded").1.contains("row 2: a spreadsheet turned a number"));
    assert!(read("two-tables").1.contains("sheets 1 and 2 both hold a table"));
}

#[test]
fn kinds_are_guessed() {
    for (kind, secrets) in [
        ("email", &["zq@example.com", "王芳@例子.example"][..]),
        ("phone", &["531-038-6468", "(202) 555-0143", "+44 20 7946 0958", "202.555.0143 x12"]),
        ("name", &["Zoë Quill", "Ida van der Berg", "王芳"]),
        ("card", &["4111 1111 1111 1111", "378282246310005"]),
        ("iban", &["GB82 WEST 1234 5698 7654 32"]),
        ("date", &["1984-03-09"]),
        ("other", &["4111 1111 1111 1112", "GB83WEST12345698765432", "192.168.10.20", "hunter2", ""]),
    ] {
        secrets.iter().for_each(|secret| assert_eq!(guess_kind(secret), kind, "{secret}"));
    }
}

#[test]
fn the_hmac_is_that_of_openssl() {
    let card = Card::builder("c", " Zoe\u{308} Quill").context("a");
    assert_eq!(card.clone().build().unwrap().hmac(), None);
    // printf %s 'Zoë Quill' | openssl dgst -sha256 -hmac 5be05be05be05be0
    let expected = "236939223d56c42411a104911e95a47875b20288c5df528b38ee4f22e5c8ff2e";
    assert_eq!(card.key("5be05be05be05be0").build().unwrap().hmac().unwrap(), expected);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_context_survives_a_csv_writer(context in "[a-c][a-c,;\"'\n\t {}é王]{0,12}") {
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(["context", "secret"]).unwrap();
        writer.write_record([&context, "x"]).unwrap();
        prop_assert_eq!(saved("s.csv", writer.into_inner().unwrap()).0, [format!("1|other||x|{context}")]);
    }

    #[test]
    fn a_damaged_file_gives_cards_or_a_message(file in 0..3usize, at: usize, byte: u8, cut: bool) {
        let path = ["cards/example.yaml", "cards/example.csv", "tests/fixtures/cards/example.xlsx"][file];
        let mut bytes = std::fs::read(source(path)).unwrap();
        let at = at % bytes.len();
        if cut { bytes.truncate(at) } else { bytes[at] = byte }
        let (cards, said) = saved(path.rsplit('/').next().unwrap(), bytes);
        prop_assert!(cards.is_empty() == said.contains("error: ") && !said.contains("Okafor"), "{}", said);
    }
}
