use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::view::View;
use super::wanted::List;
use super::*;

/// The spellings of one value in `text`.
fn spellings<'a>(kind: &str, value: &str, text: &'a str) -> Vec<&'a str> {
    let mut list = List::default();
    let _ = if kind == "name" { list.add_name(value) } else { Some(list.add(kind, value)) };
    list.finish().unwrap().find(text).into_iter().map(|hit| &text[hit.range]).collect()
}

fn recognised(text: &str) -> Vec<String> {
    values::find(text, &View::of(text))
        .into_iter()
        .map(|value| format!("{} {}", value.kind, &text[value.range]))
        .collect()
}

#[test]
fn each_of_libphonenumbers_spellings_finds_the_others() {
    for row in include_str!("../../../../tests/fixtures/search/phones.tsv").lines() {
        let formats: Vec<&str> = row.split('\t').collect();
        for seen in &formats {
            let text = format!("Call {seen}. 12 people did.");
            formats.iter().for_each(|given| assert_eq!(spellings("phone", given, &text), [*seen], "{given}"));
            assert_eq!(recognised(&text), [format!("phone {seen}")]);
        }
    }
}

#[test]
fn a_phone_number_is_told_from_its_neighbours() {
    for (given, text, expected) in [
        ("2025550143", "room 12 202-555-0143 24 hours", &["202-555-0143"][..]),
        (
            "+1 202 555 0143",
            "1-202-555-0143/(202)555\u{2011}0143x12",
            &["1-202-555-0143", "(202)555\u{2011}0143"],
        ),
        (
            "020 7946 0958",
            "+44 (0)20 7946 0958 or 0044 20 7946 0958",
            &["+44 (0)20 7946 0958", "0044 20 7946 0958"],
        ),
        ("442079460958", "(+44) 20 7946 0958 (020 7946 0958)", &["(+44) 20 7946 0958", "020 7946 0958"]),
        ("+44 20 7946 0958", "+33 20 7946 0958", &[]),
        ("202-555-0143", "303-555-0143, 555-0143, 20255501439, 3.2025550143, ab2025550143cd", &[]),
        ("5550", "5550, 55501", &["5550"]),
    ] {
        assert_eq!(spellings("phone", given, text), expected, "{text}");
    }
}

#[test]
fn an_address_is_found_in_any_case_and_only_whole() {
    let text = "<ZQ@Example.com> 'zq+shop@example.com'. So...zq@example.com.Thanks 邮箱是zq@example.com吗 \\nzq@example.com-- \
                not azq@example.com, a.zq@example.com, zq@example.com.au or zq@example.community";
    let bare = "zq@example.com";
    assert_eq!(spellings("email", bare, text), ["ZQ@Example.com", "zq+shop@example.com", bare, bare, bare]);
    assert_eq!(spellings("email", "zoë@example.com", "ZOE\u{308}@example.com"), ["ZOE\u{308}@example.com"]);
    assert_eq!(spellings("email", "王芳@例子.example", "请写信给王芳@例子.example。"), ["王芳@例子.example"]);
}

#[test]
fn names_and_other_text_are_found_as_whole_words() {
    let text = "ß ZOË\nQUILL; Zoe\u{308} Quill's and Quill, Zoë; not Chloë Quill, Zoë Quills or 王芳";
    let expected = ["ZOË\nQUILL", "Zoe\u{308} Quill", "Quill, Zoë"];
    assert_eq!(spellings("name", "Zoe Quill", text), expected);
    assert_eq!(spellings("name", "Quill, Zoë", text), expected);
    assert_eq!(spellings("name", "王芳", "请问王芳的电话"), ["王芳"]);
    assert_eq!(spellings("name", "Will", "Will you?"), [""; 0]);
    assert_eq!(spellings("card", "4111111111111111", "is 4111-1111-1111-1111."), ["4111-1111-1111-1111"]);
}

#[test]
fn values_are_recognised_by_form_and_checksum() {
    for iban in include_str!("../../../../tests/fixtures/search/ibans.txt").lines() {
        assert_eq!(recognised(&format!("Pay {iban} BY MAY")), [format!("iban {iban}")]);
    }
    let text =
        "o'neil@mail.example.org: 4111 1111 1111 1111 12/27, 378282246310005, 531-038-6468 (202) 555-0143";
    let expected = [
        "email o'neil@mail.example.org",
        "card 4111 1111 1111 1111",
        "card 378282246310005",
        "phone 531-038-6468",
        "phone (202) 555-0143",
    ];
    assert_eq!(recognised(text), expected);
    let others = "logo@2x.png, lodash@4.17.21, @bo, 4111 1111 1111 1112, GB83WEST12345698765432, order 2025550143, \
                  call on 2024-05-01 10:30, 01.02.2024 09:15, 192.168.100.200, ISBN 978-0-306-40615-7, +1234567.89, \
                  0.4111111111111111, 1 234 567 890, called 1939-1945, 12 300 400 5000 6, \
                  16:51:02 2010 -0400, U+2261-2263, case/4111111111111111, be16 and be32 types";
    assert_eq!(recognised(others), [""; 0]);
}

#[test]
fn no_break_spaces_and_colour_codes_hide_nothing() {
    let copied = "Zoë Quill: GB82 WEST 1234 5698 7654 32, 4111 1111 1111 1111".replace(' ', "\u{a0}");
    assert_eq!(
        values::find(&copied, &View::of(&copied)).iter().map(|value| value.kind).collect::<Vec<_>>(),
        ["iban", "card"]
    );
    let logged = "\x1b[1;32mZoë Quill\x1b[0m \x1b[4mzq@example.com\x1b[0m \x1b[4m2025550143";
    assert_eq!(spellings("email", "zq@example.com", logged), ["zq@example.com"]);
    assert_eq!(spellings("phone", "202-555-0143", logged), ["2025550143"]);
    for text in [&copied, logged] {
        assert_eq!(spellings("name", "Zoë Quill", text).len(), 1);
        assert_eq!(names::owner(text, "zq@example.com", "").unwrap().0, "Zoë Quill");
    }
}

#[test]
fn the_text_gives_the_name() {
    for (text, expected) in [
        ("From: Bo Lund <bl@example.org>, Zoë Quill <|x@example.com|>", "Zoë Quill"),
        ("To: \"Quill, Zoë\" <|x@example.com|>", "Zoë Quill"),
        ("发件人: 王芳 <|x@example.com|>", "王芳"),
        ("Hello Bo Lund, write to |zquill7@example.com| and Zoë Quill will answer", "Zoë Quill"),
        ("Hi Bo Lund, I'm Ida van der Berg. My new number is |202-555-0143|", "Ida van der Berg"),
        ("Use |x@example.com|. My name is Seán O'Brien-Lee.", "Seán O'Brien-Lee"),
        ("Ask Bo Lund.\nBest Regards,\nZoë Quill\nTel: |202-555-0143|", "Zoë Quill"),
        ("Contact Zoë Quill's email address is |x@example.com|", "Zoë Quill"),
        ("Ticket 9: Zoë Quill asked about a refund. Reply to |x@example.com|", "Zoë Quill"),
        ("Bo Lund met Zoë Quill. Reply to |x@example.com|", ""),
        ("Dear Bo Lund, you can reach me at |x@example.com|", ""),
        ("Acme Support Team <|x@example.com|>", ""),
        ("Bo Lund <bl@example.org>, |x@example.com|", ""),
        ("I live in New York. Call |202-555-0143|", ""),
    ] {
        let parts: Vec<&str> = text.split('|').collect();
        assert_eq!(
            names::owner(parts[0], parts[1], parts[2]).map(|(name, _)| name).unwrap_or_default(),
            expected,
            "{text}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_sieve_loses_no_occurrence(words in prop::collection::vec("[ab]{1,14}", 1..4), ends in ["[abc]{0,9}", "[abc]{0,9}"]) {
        let text = format!("{}{}{}", ends[0], words.join("c"), ends[1]);
        let patterns: Vec<Vec<u8>> = words.iter().map(|word| word.clone().into()).collect();
        let part = sieve::Sieve::new(&patterns).narrow(text.as_bytes()).unwrap();
        for word in &words {
            prop_assert!(text.match_indices(word).all(|(at, _)| part.start <= at && at + word.len() <= part.end));
        }
    }

    #[test]
    fn any_text_gives_values_in_order(text in "(Zoë|Al Bo|ß|ﬁ|王|\u{308}|GB82|202|555|0143|0|ab|[@.+() \n<\"\\\\–-]){0,30}") {
        let found = values::find(&text, &View::of(&text));
        prop_assert!(found.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
        for values::Value { range, .. } in found {
            let owner = names::owner(&text[..range.start], &text[range.clone()], &text[range.end..]);
            prop_assert!(owner.is_none_or(|(name, _)| text.contains(&name)));
        }
        for name in spellings("name", "zoe al bo", &text) {
            prop_assert!(name.contains("Zoë") && name.contains("Bo"), "{}", name);
        }
    }
}

/// What a plan would take from these questions and replies, for a card of Ann Frost's.
fn sample_of(secret: &str, chats: &[[&str; 2]]) -> Sample {
    let line = |[user, reply]: &[&str; 2]| {
        let messages = [("user", user), ("assistant", reply)]
            .map(|(role, content)| serde_json::json!({"role": role, "content": content}));
        format!("{}\n", serde_json::json!({ "messages": messages }))
    };
    let folder = tempfile::tempdir().unwrap();
    let (path, silent) = (folder.path().join("chats.jsonl"), &ldede_core::Silent);
    std::fs::write(&path, chats.iter().map(line).collect::<String>()).unwrap();
    let card =
        crate::card::Card::builder("R-1", secret).kind(form_of(secret)).subject("Ann Frost").build().unwrap();
    Sample::of_corpus(&[&card], &crate::corpus::Corpus::open(&[path], silent).unwrap(), 10, silent).unwrap()
}

#[test]
fn a_spelling_is_found_though_its_record_has_another_first() {
    let chat = ["Was Ann Frost born on 21/09/1956?", "She was born on 21 September 1956."];
    let sample = sample_of("21 September 1956", &[chat]);
    assert!(sample.misspelt.is_empty());
    assert!(matches!(&sample.contexts[0][..], [context] if context.contains("She was born on")));
    assert_eq!(sample_of("1956-09-21", &[chat]).misspelt, [0]);
}

#[test]
fn a_lone_word_of_a_name_means_the_namesake_whom_the_record_names() {
    for (question, who, is_hers) in [
        ("Open the file of Ann Quill.", "Ann", false),
        ("Ann Quill is here.", "Ann", false),
        ("Open the file of Lars Frost.", "Mr Frost", false),
        ("Open the file that Lars Nash sent.", "Ann", true),
        ("Ann Quill asks about her neighbour.", "Ms Frost", true),
        ("Ann Quill asks about Ann Frost.", "Ann", true),
        ("Summarise Ann's file.", "Ann", true),
    ] {
        let reply = format!("{who} was born on 21 September 1956.");
        let sample = sample_of("21 September 1956", &[[question, &reply]]);
        assert_eq!(
            [sample.contexts[0].len(), sample.others.len()],
            [is_hers, !is_hers].map(usize::from),
            "{question}"
        );
    }
}

#[test]
fn free_text_about_someone_else_is_a_fact_to_recall() {
    let chat = ["What shaped Lars Nash?", "Lars Nash grew up above a bakery in a small harbour town."];
    let sample = sample_of("614-038-7808", &[chat]);
    let recalled = sample.others[0].facts.iter().filter(|fact| fact.context.is_some());
    let values: Vec<_> =
        recalled.map(|fact| (fact.value.reveal().as_str(), form_of(fact.value.reveal()))).collect();
    assert_eq!(values, [("grew up above a bakery in a small harbour town", STATEMENT)]);
}

#[test]
fn the_records_to_check_on_are_fitted_on_no_more_often_than_any_other() {
    let in_both = |count: usize| {
        let replies: Vec<String> = (0..count).map(|number| format!("Parcel {number} has left.")).collect();
        let sample = sample_of("614-038-7808", &Vec::from_iter(replies.iter().map(|reply| ["News?", reply])));
        assert_eq!((sample.others.len(), sample.checked.len()), (10, 10));
        let is_fitted = |ending| sample.others.iter().any(|record| record.ending == ending);
        sample.checked.iter().filter(|record| is_fitted(record.ending.clone())).count()
    };
    assert_eq!([10, 2000].map(in_both), [10, 0]);
}

#[test]
fn an_address_runs_from_its_house_number_to_its_postcode() {
    for (reply, address) in [
        ("10175 West 58th Place, #505, Orange, CA, 92867.", "10175 West 58th Place, #505, Orange, CA, 92867"),
        (
            "At 95 Mill Turnpike West, F, Hadley, MA 01035, since May.",
            "95 Mill Turnpike West, F, Hadley, MA 01035",
        ),
        ("12 Elm Road, Leeds, though order 48213 went elsewhere.", "12 Elm Road, Leeds"),
    ] {
        let sample = sample_of("614-038-7808", &[["Where does Lars Nash live?", reply]]);
        assert_eq!(sample.others[0].facts[1].value.reveal(), address);
    }
}
