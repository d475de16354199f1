//! The text of a file of cards, in each format that `cards` writes.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use ldede_core::personal::Personal;
use ldede_core::{Error, Result, conversation, yaml};
use regex::Regex;
use serde::Serialize;
use serde_json::json;

use super::definition::Card;
use super::source::delimited::guarded;

const YAML_START: &str = "# These cards hold personal data.\ncards:\n";
const COLUMNS: [&str; 9] =
    ["id", "key", "kind", "subject", "secret", "context", "prompt", "target", "request"];

#[derive(Clone, Copy)]
pub enum Layout {
    Yaml,
    Json,
    JsonLines,
    /// `columns` is how many of [`COLUMNS`] it has, from the first.
    Table {
        separator: u8,
        columns: usize,
    },
}

#[derive(Serialize)]
struct Written<'a> {
    id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    request: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    key: &'a str,
    kind: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    subject: &'a str,
    secret: &'a str,
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "contexts")]
    context: Vec<&'a str>,
    #[serde(skip_serializing_if = "str::is_empty")]
    prompt: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    target: &'a str,
}

/// A conversation is written as its messages, and not as the text that holds them.
fn contexts<S: serde::Serializer>(contexts: &[&str], serializer: S) -> Result<S::Ok, S::Error> {
    let written = |&text: &&str| conversation::parse(text).map_or(json!(text), |chat| chat.to_value());
    serializer.collect_seq(contexts.iter().map(written))
}

impl<'a> Written<'a> {
    fn of(card: &'a Card) -> Self {
        let text = |value: &'a Option<Personal<String>>| value.as_ref().map_or("", |value| value.reveal());
        Self {
            id: &card.id,
            request: card.request().unwrap_or_default(),
            key: text(&card.key),
            kind: &card.kind,
            subject: text(&card.subject),
            secret: card.secret.reveal(),
            context: card.context_texts().collect(),
            prompt: text(&card.prompt),
            target: text(&card.target),
        }
    }
}

impl Layout {
    /// By the file's extension.
    pub fn of(path: &Path) -> Result<Self> {
        let table = |separator| Self::Table { separator, columns: COLUMNS.len() };
        Ok(match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "yaml" | "yml" | "" => Self::Yaml,
            "json" => Self::Json,
            "jsonl" | "ndjson" => Self::JsonLines,
            "csv" => table(b','),
            "tsv" => table(b'\t'),
            _ => {
                return Err(Error::input("cards are written as .yaml, .json, .jsonl, .csv or .tsv")
                    .at(path.display()));
            }
        })
    }

    /// The layout in which cards are added to the file: a table that has no `request` column gets none.
    pub fn for_adding_to(self, path: &Path) -> Self {
        let has_request = || beginning(path).lines().next().is_some_and(|header| header.contains("request"));
        match self {
            Self::Table { separator, .. } if !has_request() => {
                Self::Table { separator, columns: COLUMNS.len() - 1 }
            }
            layout => layout,
        }
    }

    /// A `whole` file, or else text that can follow one.
    pub fn text(self, cards: &[Card], whole: bool) -> Result<String> {
        let cards = cards.iter().map(Written::of);
        Ok(match self {
            Self::Json => format!("{:#}\n", json!({"cards": cards.collect::<Vec<_>>()})),
            Self::JsonLines => cards.map(|card| format!("{}\n", json!(card))).collect(),
            Self::Yaml => {
                let mut text = String::from(if whole { YAML_START } else { "" });
                for card in cards {
                    let fields = yaml::to_string(&card)?;
                    text.extend(["  - ", &fields.trim_end().replace('\n', "\n    "), "\n"]);
                }
                text
            }
            Self::Table { separator, columns } => {
                // Without a byte order mark, Excel reads UTF-8 as the system's code page.
                let start = if whole { "\u{feff}" } else { "" };
                let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::from(start));
                let mut write = |cells: [&str; 9]| {
                    writer.write_record(&cells.map(guarded)[..columns]).expect("writing rows to memory");
                };
                if whole {
                    write(COLUMNS);
                }
                for Written { id, request, key, kind, subject, secret, context, prompt, target } in cards {
                    // A row for each context.
                    for context in context.first().or(Some(&"")).into_iter().chain(context.iter().skip(1)) {
                        write([id, key, kind, subject, secret, context, prompt, target, request]);
                    }
                }
                String::from_utf8_lossy(&writer.into_inner().expect("writing rows to memory")).into_owned()
            }
        })
    }
}

/// Whether the file starts like one that `cards` writes. Only its beginning is read, so it may be a large corpus.
pub(crate) fn is_own_output(path: &Path) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let json = r#"(\{\s*"cards":\s*\[\s*)?\{\s*"id":[^{}]*"key":[^{}]*"kind":[^{}]*"secret":"#;
        pattern(&format!("^(?:{YAML_START}|\u{feff}?id[,\t]key[,\t]kind[,\t]subject[,\t]secret|{json})"))
    });
    path.is_file() && START.is_match(&beginning(path))
}

/// Empty if the file cannot be read.
fn beginning(path: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = File::open(path).and_then(|file| file.take(16 << 10).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}
