//! Reading and writing YAML, both by way of one tree.
//!
//! `yaml-rust2` parses. No error quotes a value, since cards and templates hold personal data.

mod build;
mod read;
mod tree;
mod write;

use serde::de::DeserializeOwned;
pub use tree::{Node, parse};
pub use write::to_string;

use crate::{Error, Result};

/// Bounds the memory that the tree takes, however short the text of each node.
const MAX_NODES: usize = 2_000_000;

/// Reads one document. An error gives the line and the cause.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T> {
    let empty = Node::Scalar { text: String::new(), plain: true, line: 1 };
    let root = tree::parse_within(text, MAX_NODES)?.unwrap_or(empty);
    T::deserialize(&root).map_err(|mismatch| Error::input(mismatch.within(&root, "").to_string()))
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

    #[test]
    fn scalars_get_the_types_that_another_reader_gives_them() {
        let text = "[0, -0, 7, -7, +7, 007, 0x1f, -0o17, 0b11, 0x, 1e5, -1.5E-3, .5, 1., 1e999, inf, nan, --1, +, \
                    18446744073709551615, -9223372036854775808, true, False, yes, ~, null, '', '1', \"true\", é1]";
        let theirs: serde_json::Value = serde_yaml::from_str(text).unwrap();
        assert_eq!(from_str::<serde_json::Value>(text).unwrap(), theirs);
    }

    #[test]
    fn floats_that_json_lacks_survive() {
        let text = to_string(&[f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e300]).unwrap();
        assert_eq!(text, "- .inf\n- -.inf\n- .nan\n- 1.0e+300\n");
        assert_eq!(format!("{:?}", from_str::<Vec<f64>>(&text).unwrap()), "[inf, -inf, NaN, 1e300]");
    }

    #[test]
    fn a_mismatch_gives_its_line_and_path() {
        let expected = "line 4: factors[1]: wrong type of value, expected f32";
        assert_eq!(refusal("id: a\nfactors:\n- 1\n- '2'"), expected);
        assert_eq!(refusal(""), "line 1: missing field `id`");
        assert!(refusal("[a, [1]]").contains("wrong type of value"));
        assert!(from_str::<Sample>("id: a\nfactors:").unwrap().factors.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_is_read_back(text in "[ -~\n\t\r\u{85}\u{2028}\u{feff}é]{0,9}|\\PC{0,5}", x: i32) {
            let value = serde_json::json!({
                "a": [{&text: text, "n": x}, [text, [text]], {"b": {"c": [{}]}}, []],
                "b": {"x": f64::from(x) * 1e-30, "y": null},
            });
            let written = to_string(&value).unwrap();
            prop_assert_eq!(&serde_yaml::from_str::<serde_json::Value>(&written).unwrap(), &value);
            prop_assert_eq!(from_str::<serde_json::Value>(&written).unwrap(), value);
        }
    }
}
