//! A context that is a list of chat messages. A card holds it as JSON text, as a sheet's cell would.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;

use crate::pattern::pattern;

#[derive(Clone, Serialize)]
pub(crate) struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        let role = match role.trim().to_lowercase().as_str() {
            "human" => "user".to_owned(),
            "gpt" => "assistant".to_owned(),
            other => other.to_owned(),
        };
        Self { role, content: content.to_owned() }
    }

    /// In OpenAI's form, with text or with a list of parts, or in ShareGPT's.
    fn read(message: &Value) -> Option<Self> {
        let field = |names: [&str; 2]| names.into_iter().find_map(|name| message.get(name));
        let content = match field(["content", "value"])? {
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            Value::Null => String::new(),
            text => text.as_str()?.to_owned(),
        };
        Some(Self::new(field(["role", "from"])?.as_str().filter(|role| !role.trim().is_empty())?, &content))
    }
}

/// The messages of a list, or of an object's `messages`. There is at least one.
pub(crate) fn messages_of(list: &Value) -> Option<Vec<Message>> {
    let list = list.get("messages").unwrap_or(list).as_array().filter(|list| !list.is_empty())?;
    list.iter().map(Message::read).collect()
}

/// The messages of a context, if it is a conversation.
pub(crate) fn messages(context: &str) -> Option<Vec<Message>> {
    messages_of(&serde_json::from_str(context).ok()?)
}

/// Whether a context seems meant as a conversation and is none, as when a data frame has written
/// a list in Python's own notation.
pub(super) fn is_garbled(context: &str) -> bool {
    static START: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\s*\[\s*\{\s*\W(role|from|content)\W\s*:"));
    START.is_match(context) && messages(context).is_none()
}

/// The context that holds these messages.
pub(crate) fn context(messages: &[Message]) -> String {
    serde_json::json!(messages).to_string()
}
