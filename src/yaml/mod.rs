//! The only user of the YAML libraries.
//!
//! `serde_yaml` quotes values in its errors, lets a repeated key win and expands aliases without
//! bound, so every document first goes through the stricter pass in [`tree`].

mod tree;
mod write;

use serde::de::DeserializeOwned;

use crate::files::without_bom;
use crate::{Error, Result};
pub(crate) use tree::{Node, parse};
pub(crate) use write::to_string;

/// `serde_yaml` holds about 140 bytes for each, however short its text.
const MAX_NODES: usize = 2_000_000;

/// Reads one document. An error gives the line, the column and the cause, and never a value.
pub(crate) fn from_str<T: DeserializeOwned>(text: &str) -> Result<T> {
    tree::parse_within(text, MAX_NODES)?;
    serde_yaml::from_str(without_bom(text)).map_err(|cause| {
        let error = Error::input(without_values(&cause.to_string()));
        match cause.location() {
            Some(place) => error.at(format_args!("line {}, column {}", place.line(), place.column())),
            None => error,
        }
    })
}

/// Rewrites one of serde's messages, `path: cause at line 1 column 2`, so that it quotes no value.
fn without_values(message: &str) -> String {
    const QUOTING: [(&str, &str); 4] = [
        ("invalid type: ", "wrong type of value"),
        ("invalid value: ", "invalid value"),
        ("unknown variant `", "unknown value"),
        ("unknown field `", "unknown field"),
    ];
    let message = message.rsplit_once(" at line ").map_or(message, |(start, _)| start);
    let first = QUOTING.iter().filter_map(|&(mark, cause)| Some((message.find(mark)?, mark, cause))).min();
    let Some((start, mark, cause)) = first else {
        return message.to_owned();
    };
    let (path, rest) = (&message[..start], &message[start + mark.len()..]);
    let mut text = format!("{path}{cause}");
    // A field's name is worth showing, unless it could be data that slipped into a key.
    let name = rest.split('`').next().unwrap_or_default();
    if cause == "unknown field" && is_field_name(name) {
        text.push_str(&format!(" `{name}`"));
    }
    if let Some((_, expected)) = rest.rsplit_once(", expected ") {
        text.push_str(&format!(", expected {expected}"));
    }
    text
}

fn is_field_name(key: &str) -> bool {
    (1..=32).contains(&key.len())
        && key.starts_with(|c: char| c.is_ascii_lowercase())
        && key.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'_')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde::{Deserialize, Serialize};

    use super::*;

    #[derive(Debug, PartialEq, Deserialize, Serialize)]
    #[serde(deny_unknown_fields)]
    struct Sample {
        id: String,
        #[serde(default)]
        factors: Vec<f32>,
    }

    fn refusal(text: &str) -> String {
        from_str::<Sample>(text).unwrap_err().to_string()
    }

    #[test]
    fn unquoted_text_stays_text() {
        for id in ["0123", "1e5", "+15551234", "no", "1_000", "0x1f"] {
            let sample: Sample = from_str(&format!("\u{feff}id: {id}\r\nfactors: [1]\r\n")).unwrap();
            assert_eq!(sample, Sample { id: id.into(), factors: vec![1.0] });
        }
    }

    #[test]
    fn unsafe_documents_are_refused_with_their_place() {
        assert_eq!(refusal("id: &a x\nfactors: *a"), "line 2, column 10: aliases are not allowed");
        assert_eq!(refusal("id: a\n'id': b"), "line 2, column 1: duplicate key `id`");
        assert!(refusal("id: a\n---\nid: b").contains("more than one document"));
        assert!(refusal(&"- ".repeat(10_000)).contains("nested more than"));
        assert!(tree::parse_within("[1, 2]", 3).is_ok() && tree::parse_within("[1, 2, 3]", 3).is_err());
        assert!(refusal(&"[".repeat(10_000)).starts_with("line 1"));
    }

    #[test]
    fn errors_quote_no_value() {
        for text in [
            "id: a\nfactors: [zq@example.com]",
            "id: a\nfactors: 'x, expected zq@example.com at line 3'",
            "id: a\nzq@example.com: 1",
            "zq@example.com: 1\nzq@example.com: 2",
            "id: a\nfactors: \"zq@example.com",
        ] {
            let message = refusal(text);
            assert!(message.starts_with("line 2") && !message.contains("zq"), "{message}");
        }
        assert!(refusal("id: a\nfactor: []").contains("unknown field `factor`, expected `id` or `factors`"));
    }

    #[test]
    fn other_readers_see_the_same_types() {
        for id in ["no", "On", "y", "1_000", "12:30", "2026-01-31", "1e5", "0o17", "~", "null", ".inf", "<<"]
        {
            let text = to_string(&Sample { id: id.into(), factors: vec![1e-7, 0.1] }).unwrap();
            assert_eq!(text, format!("id: \"{id}\"\nfactors: [1.0e-7, 0.1]\n"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_is_read_back(text in "[ -~\n\t\r\u{85}\u{2028}\u{feff}é]{0,9}|\\PC{0,5}", x: i32) {
            let value = serde_json::json!({
                "a": [{&text: text, "n": x}, [text, [text]], {"b": {"c": [{}]}}, []],
                "b": {"x": f64::from(x) * 1e-30, "y": null},
            });
            prop_assert_eq!(from_str::<serde_json::Value>(&to_string(&value).unwrap()).unwrap(), value);
        }
    }
}
