//! A model's chat template, rendered as transformers renders it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ldede_apply::checkpoint::Companions;
use ldede_core::conversation::{Conversation, Message};
use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::jinja::{self, TEMPLATE};
use crate::config::Config;

/// The special tokens that a template may refer to.
const TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

pub struct ChatTemplate {
    default: Source,
    /// Replaces the default in a conversation that has tools.
    tool_use: Option<Source>,
    variables: Value,
    modes: OnceLock<Vec<Thinking>>,
}

/// `enable_thinking`, or none for the template's default.
pub type Thinking = Option<bool>;

pub struct Source {
    environment: Environment<'static>,
    path: PathBuf,
}

impl ChatTemplate {
    /// From the folder's `.jinja` files, or else from `tokenizer_config.json`, or a processor's `chat_template.json`.
    pub fn load(folder: &Companions, config: &Config) -> Result<Option<Self>> {
        let own_file = folder.path("chat_template.jinja");
        let (default, tool_use) = if own_file.exists() {
            let for_tools = folder.path("additional_chat_templates/tool_use.jinja");
            (Some(Source::read(own_file)?), for_tools.exists().then(|| Source::read(for_tools)).transpose()?)
        } else {
            let processor = Config::read_if_present(&folder.path("chat_template.json"))?;
            let (config, file) = match config.get("chat_template") {
                Some(_) => (config, "tokenizer_config.json"),
                None => (&processor, "chat_template.json"),
            };
            let named = |name| {
                let text = config.get("chat_template").and_then(|setting| named_template(setting, name));
                text.map(|text| Source::new(text, folder.path(file))).transpose()
            };
            (named("default")?, named("tool_use")?)
        };
        let mut variables = json!({"documents": null});
        let older = Config::read_if_present(&folder.path("special_tokens_map.json"))?;
        for name in TOKENS {
            if let Some(token) = config.get(name).or(older.get(name)) {
                variables[name] = token.get("content").unwrap_or(token).clone();
            }
        }
        Ok(default.map(|default| Self { default, tool_use, variables, modes: OnceLock::new() }))
    }

    /// Compiles a template's `source`, given the texts of the special `tokens` that it may use. Errors name `place`.
    pub fn of(
        source: &str,
        for_tools: Option<&str>,
        tokens: impl IntoIterator<Item = (&'static str, Value)>,
        place: &Path,
    ) -> Result<Self> {
        let mut variables = json!({"documents": null});
        tokens.into_iter().for_each(|(name, text)| variables[name] = text);
        let tool_use = for_tools.map(|source| Source::new(source, place.into())).transpose()?;
        Ok(Self { default: Source::new(source, place.into())?, tool_use, variables, modes: OnceLock::new() })
    }

    /// The settings of `enable_thinking` under which it renders differently, with its default first.
    pub fn thinking_modes(&self) -> &[Thinking] {
        self.modes.get_or_init(|| {
            let (question, mut seen) = ([Message::new("user", "Hello")], HashSet::new());
            let is_new = |&mode: &Thinking| seen.insert(self.render(&question, None, true, mode).ok());
            [None, Some(false), Some(true)].into_iter().filter(is_new).collect()
        })
    }

    /// transformers' `apply_chat_template(messages, tools, add_generation_prompt, enable_thinking, tokenize=False)`,
    /// with the tools and the template arguments `of` a conversation.
    pub fn render(
        &self,
        messages: &[Message],
        of: Option<&Conversation>,
        add_generation_prompt: bool,
        thinking: Thinking,
    ) -> Result<String> {
        let tools = of.and_then(|conversation| conversation.tools.as_ref());
        let Source { environment, path } = tools.and(self.tool_use.as_ref()).unwrap_or(&self.default);
        let mut variables = self.variables.clone();
        for (name, value) in of.iter().flat_map(|conversation| &conversation.chat_template_kwargs).flatten() {
            variables[name] = value.clone();
        }
        variables["add_generation_prompt"] = add_generation_prompt.into();
        thinking.inspect(|&thinks| variables["enable_thinking"] = thinks.into());
        variables["messages"] = json!(messages);
        variables["tools"] = json!(tools);
        let rendered = environment.get_template(TEMPLATE).and_then(|chat| chat.render(Serde(&variables)));
        rendered.map_err(|cause| failure(&cause, path))
    }
}

impl Source {
    fn new(text: &str, path: PathBuf) -> Result<Self> {
        Ok(Self { environment: jinja::environment(text).map_err(|cause| failure(&cause, &path))?, path })
    }

    fn read(path: PathBuf) -> Result<Self> {
        Self::new(files::without_bom(&files::read_text(&path, "a chat template", MIB)?), path)
    }
}

/// The setting is one template, which is the default, or a list of named ones.
fn named_template<'a>(setting: &'a Value, name: &str) -> Option<&'a str> {
    match setting.as_array() {
        Some(list) => list.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
        None => setting.as_str().filter(|_| name == "default"),
    }
}

/// Reports only the error's kind and line, because minijinja's own message can quote the user's text.
fn failure(cause: &minijinja::Error, path: &Path) -> Error {
    let line = cause.line().unwrap_or(1);
    Error::input(format!("the chat template fails at its line {line}: {}", cause.kind())).at(path.display())
}
