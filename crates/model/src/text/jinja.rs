//! A Jinja environment that behaves as the one that transformers renders chat templates in.

use ldede_core::pattern::pattern;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, Value};
use serde_json::Value as Json;

pub const TEMPLATE: &str = "chat";
/// Instructions that one rendering may take. Real templates take a few hundred a message.
const FUEL: u64 = 20_000_000;

/// An environment that holds `source` as [`TEMPLATE`].
pub fn environment(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    environment.add_function("raise_exception", |_: String| -> Result<String, _> {
        Err(Error::from(ErrorKind::InvalidOperation))
    });
    // A fixed day, so that the same seed gives the same prompts tomorrow.
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, jiff::civil::date(2025, 1, 1)).unwrap_or_default()
    });
    // Python cannot iterate over None.
    environment
        .add_test("iterable", |value: &Value| value.kind() != ValueKind::None && value.try_iter().is_ok());
    environment.add_filter("tojson", to_json);
    // transformers' `{% generation %}` tags only mark the assistant's tokens for loss masking, and render nothing.
    let tags = pattern(r"(\{%-?\s*(?:end)?)generation\b");
    environment.add_template_owned(TEMPLATE, tags.replace_all(source, "${1}with").into_owned())?;
    Ok(environment)
}

/// The options of Python's `json.dumps`, which transformers puts in place of Jinja's own `tojson`.
struct Dumps {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<usize>,
    comma: String,
    colon: String,
}

fn to_json(value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent: Option<usize> = options.get("indent")?;
    let (comma, colon) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([comma, colon]) => (comma.clone(), colon.clone()),
        _ => (if indent.is_some() { "," } else { ", " }.to_owned(), ": ".to_owned()),
    };
    let flag = |name| options.get::<Option<bool>>(name).map(Option::unwrap_or_default);
    let dumps =
        Dumps { ensure_ascii: flag("ensure_ascii")?, sort_keys: flag("sort_keys")?, indent, comma, colon };
    let json = serde_json::to_value(value).map_err(|_| Error::from(ErrorKind::BadSerialization))?;
    Ok(dumps.write(&json, 0))
}

impl Dumps {
    fn write(&self, value: &Json, depth: usize) -> String {
        match value {
            Json::Array(items) => {
                self.enclose('[', items.iter().map(|item| self.write(item, depth + 1)), ']', depth)
            }
            Json::Object(object) => {
                let mut entries: Vec<_> = object.iter().collect();
                if self.sort_keys {
                    entries.sort_by_key(|(key, _)| *key);
                }
                let entry = |(key, item): (&String, _)| {
                    [self.write(&key.as_str().into(), 0), self.write(item, depth + 1)].join(&self.colon)
                };
                self.enclose('{', entries.into_iter().map(entry), '}', depth)
            }
            scalar if self.ensure_ascii => {
                let escaped = |unit| match u8::try_from(unit) {
                    Ok(byte @ ..0x80) => char::from(byte).to_string(),
                    _ => format!("\\u{unit:04x}"),
                };
                scalar.to_string().encode_utf16().map(escaped).collect()
            }
            scalar => scalar.to_string(),
        }
    }

    fn enclose(&self, open: char, items: impl Iterator<Item = String>, close: char, depth: usize) -> String {
        let line = |depth| {
            self.indent.map(|width| format!("\n{}", " ".repeat(width.min(64) * depth))).unwrap_or_default()
        };
        let items: Vec<String> = items.map(|item| line(depth + 1) + &item).collect();
        let last_line = if items.is_empty() { String::new() } else { line(depth) };
        format!("{open}{}{last_line}{close}", items.join(&self.comma))
    }
}
