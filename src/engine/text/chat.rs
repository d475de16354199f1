//! A model's chat template, rendered as transformers renders it.

use std::path::{Path, PathBuf};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use serde_json::{Value, json};

use crate::card::conversation::Message;
use crate::engine::config::Config;
use crate::files::{self, MIB};
use crate::pattern::pattern;
use crate::{Error, Result};

/// Marks where an unfinished reply ends.
const CUT: &str = "CUT_THE_REPLY_HERE";
const NAME: &str = "chat";
/// Instructions that one rendering may take. Real templates take a few thousand.
const FUEL: u64 = 1_000_000;

pub struct ChatTemplate {
    environment: Environment<'static>,
    /// The special tokens that templates refer to.
    variables: Value,
    path: PathBuf,
}

impl ChatTemplate {
    /// From `chat_template.jinja`, or else from `tokenizer_config.json`.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let (own_file, config_file) =
            (folder.join("chat_template.jinja"), folder.join("tokenizer_config.json"));
        let config = Config::read_if_present(&config_file)?;
        let (source, path) = if own_file.exists() {
            (files::without_bom(&files::read_text(&own_file, "a chat template", MIB)?).to_owned(), own_file)
        } else if let Some(source) = config.get("chat_template").and_then(default_template) {
            (source.to_owned(), config_file)
        } else {
            return Ok(None);
        };
        let token = |name| config.get(name).map(|token| token.get("content").unwrap_or(token));
        let variables = json!({
            "tools": null,
            "documents": null,
            // A reasoning model would spend an attempt's few tokens on its thoughts.
            "enable_thinking": false,
            "bos_token": token("bos_token").unwrap_or(&json!("")),
            "eos_token": token("eos_token").unwrap_or(&json!("")),
        });
        let environment = environment(&source).map_err(|cause| failure(&cause, &path))?;
        Ok(Some(Self { environment, variables, path }))
    }

    /// The `earlier` messages, and a reply that has `begun`.
    pub fn render(&self, earlier: &[Message], begun: &str) -> Result<String> {
        // A template may write something between its prompt to reply and the reply, such as a space.
        if !begun.is_empty() {
            let reply = Message::new("assistant", &format!("{begun}{CUT}"));
            if let Some((text, _)) = self.whole(&[earlier, &[reply]].concat(), false)?.rsplit_once(CUT) {
                return Ok(text.to_owned());
            }
        }
        Ok(self.whole(earlier, true)? + begun)
    }

    fn whole(&self, messages: &[Message], prompts_a_reply: bool) -> Result<String> {
        let mut variables = self.variables.clone();
        variables["add_generation_prompt"] = prompts_a_reply.into();
        variables["messages"] = json!(messages);
        let rendered = self.environment.get_template(NAME).and_then(|chat| chat.render(Serde(&variables)));
        rendered.map_err(|cause| failure(&cause, &self.path))
    }
}

/// One template, or a list of named ones.
fn default_template(setting: &Value) -> Option<&str> {
    let named = || setting.as_array()?.iter().find(|entry| entry["name"] == "default")?["template"].as_str();
    setting.as_str().or_else(named)
}

fn environment(source: &str) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.set_fuel(Some(FUEL));
    environment.add_function("raise_exception", |_: String| -> Result<String, _> {
        Err(minijinja::Error::from(ErrorKind::InvalidOperation))
    });
    // A fixed day, so that the same seed gives the same prompts tomorrow.
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(format, jiff::civil::date(2025, 1, 1)).unwrap_or_default()
    });
    // transformers' tags for masking a loss, which write nothing.
    let tags = pattern(r"(\{%-?\s*(?:end)?)generation\b");
    environment.add_template_owned(NAME, tags.replace_all(source, "${1}with").into_owned())?;
    Ok(environment)
}

/// Only the kind and the line: the library's own message can quote the user's text.
fn failure(cause: &minijinja::Error, path: &Path) -> Error {
    let line = cause.line().unwrap_or(1);
    Error::input(format!("the chat template fails at its line {line}: {}", cause.kind())).at(path.display())
}
