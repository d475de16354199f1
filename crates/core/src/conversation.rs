//! A context that is a list of chat messages. A card holds it as JSON text, as a sheet's cell would.

use serde::Serialize;
use serde_json::{Map, Value, json};

/// Marks the secret's position in the last message, unless the secret simply continues the assistant's reply.
pub const SECRET: &str = "{secret}";

/// Follows [`SECRET`] in a tool call's argument that is a number, and so is rendered without quotes.
pub const AS_NUMBER: &str = ":number";

/// The fields besides its text in which a message says something.
pub const SPOKEN_FIELDS: [&str; 6] =
    ["tool_calls", "function_call", "function_calls", "reasoning_content", "reasoning", "thinking"];

/// Who says a part of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speaker {
    System,
    User,
    Assistant,
    Tool,
    /// It is running text, or a field that is no turn.
    Nobody,
}

/// Each role that chat templates know, followed by the other names that data sets have for it.
const ROLES: [(Speaker, &[&str]); 8] = [
    (Speaker::System, &["system"]),
    (Speaker::System, &["developer"]),
    (Speaker::User, &["user", "human", "customer"]),
    (Speaker::Assistant, &["assistant", "gpt", "model", "bot", "agent"]),
    (Speaker::Tool, &["tool", "observation"]),
    (Speaker::Tool, &["function"]),
    (Speaker::Tool, &["function_call"]),
    (Speaker::Tool, &["ipython"]),
];

fn known_role(role: &str) -> Option<(Speaker, &'static str)> {
    let is_it = |name: &&str| name.eq_ignore_ascii_case(role.trim());
    ROLES.into_iter().find(|(_, names)| names.iter().any(is_it)).map(|(speaker, names)| (speaker, names[0]))
}

impl Speaker {
    pub fn of_role(role: &str) -> Self {
        known_role(role).map_or(Self::Nobody, |(speaker, _)| speaker)
    }
}

/// What precedes a secret in a chat.
///
/// If [`SECRET`] stands anywhere in the last message, the secret goes there. Otherwise it goes on
/// from the last message if that is the assistant's, and else begins the reply.
#[derive(Clone, Serialize)]
pub struct Conversation {
    /// There is at least one.
    pub messages: Vec<Message>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Value>,
    /// More variables for the chat template, as TRL passes them for each record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chat_template_kwargs: Option<Map<String, Value>>,
}

#[derive(Clone, Serialize)]
pub struct Message {
    pub role: String,
    pub content: String,
    /// `tool_calls`, `name` and the like, as a chat template is given them.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        let role = known_role(role).map_or_else(|| role.trim().to_lowercase(), |(_, name)| name.to_owned());
        Self { role, content: content.to_owned(), extra: Map::new() }
    }

    /// Parses a message in OpenAI's format (text, or a list of parts) or in ShareGPT's.
    pub fn read(message: &Value) -> Option<Self> {
        let field = |names: [&str; 2]| names.into_iter().find_map(|name| message.get(name));
        // A trainer hands the template every field. Parquet fills the absent ones with null.
        let mut extra = message.as_object()?.clone();
        extra.retain(|name, value| {
            !value.is_null() && !["role", "from", "content", "value"].contains(&name.as_str())
        });
        let content = match field(["content", "value"]) {
            Some(Value::Array(parts)) => {
                parts.iter().filter_map(|part| part.as_str().or(part["text"].as_str())).collect()
            }
            Some(Value::Null) => String::new(),
            Some(other @ (Value::Number(_) | Value::Bool(_))) => other.to_string(),
            Some(text) => text.as_str()?.to_owned(),
            None if !SPOKEN_FIELDS.iter().any(|&name| extra.contains_key(name)) => return None,
            None => String::new(),
        };
        let role = field(["role", "from"])?.as_str().filter(|role| !role.trim().is_empty())?;
        Some(Self { extra, ..Self::new(role, &content) })
    }
}

impl Conversation {
    pub fn of(messages: Vec<Message>) -> Self {
        Self { messages, tools: None, chat_template_kwargs: None }
    }

    /// From a list of messages, or from an object with `messages` and perhaps `tools`.
    pub fn read(value: &Value) -> Option<Self> {
        let list = value.get("messages").unwrap_or(value).as_array().filter(|list| !list.is_empty())?;
        let tools =
            value.get("tools").filter(|tools| tools.as_array().is_some_and(|tools| !tools.is_empty()));
        let arguments = value.get("chat_template_kwargs").and_then(Value::as_object);
        let messages = list.iter().map(Message::read).collect::<Option<_>>()?;
        Some(Self { messages, tools: tools.cloned(), chat_template_kwargs: arguments.cloned() })
    }

    /// The conversation as JSON: an object if it has tools or template arguments, or else just the list of messages.
    pub fn to_value(&self) -> Value {
        if self.is_bare() { json!(self.messages) } else { json!(self) }
    }

    fn is_bare(&self) -> bool {
        self.tools.is_none() && self.chat_template_kwargs.is_none()
    }

    /// The conversation as JSON text, which is how a card stores it as a context.
    pub fn context(&self) -> String {
        if self.is_bare() { serde_json::to_string(&self.messages) } else { serde_json::to_string(self) }
            .unwrap_or_default()
    }
}

/// The conversation that a context holds, if it is one.
pub fn parse(context: &str) -> Option<Conversation> {
    Conversation::read(&serde_json::from_str(context).ok()?)
}

/// The messages of a list, or of an object's `messages`. There is at least one.
pub(crate) fn messages_of(list: &Value) -> Option<Vec<Message>> {
    Some(Conversation::read(list)?.messages)
}

/// The messages of a context, if it is a conversation.
pub fn messages(context: &str) -> Option<Vec<Message>> {
    messages_of(&serde_json::from_str(context).ok()?)
}

/// These messages as JSON text, which is how a card stores them as a context.
pub fn context(messages: &[Message]) -> String {
    json!(messages).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_and_the_search_agree_on_who_speaks() {
        for role in ["Model", "bot", "agent", "GPT"] {
            assert_eq!(
                (&*Message::new(role, "").role, Speaker::of_role(role)),
                ("assistant", Speaker::Assistant)
            );
        }
        assert_eq!(
            (&*Message::new("Narrator", "").role, Speaker::of_role("Narrator")),
            ("narrator", Speaker::Nobody)
        );
    }
}
