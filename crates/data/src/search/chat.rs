//! The conversation that precedes a value in a record, as a chat template was given it.

use ldede_core::conversation::{Conversation, Message, SECRET};
use serde_json::{Map, Value, json};

use crate::card::MAX_TEXT_CHARS;

/// Stands for the value while a record is taken apart. Noncharacters do not occur in text.
pub(super) const MARK: &str = "\u{fdd0}\u{fdd1}";

const LISTS: [&str; 7] = ["messages", "conversations", "conversation", "dialog", "dialogue", "chat", "turns"];
const QUESTIONS: [&str; 7] = ["instruction", "prompt", "question", "query", "input", "inputs", "context"];
const REPLIES: [&str; 10] = [
    "completion",
    "response",
    "answer",
    "reply",
    "output",
    "target",
    "targets",
    "chosen",
    "rejected",
    "rejected_response",
];

/// The contexts of the marked place in a record.
pub(super) struct Chat {
    pub conversation: String,
    /// It lost its oldest turns, to fit on a card.
    pub shortened: bool,
    pub untemplated: Untemplated,
}

/// How the record may have been formatted for training, other than with a chat template.
#[derive(PartialEq, Eq)]
pub(super) enum Untemplated {
    /// A list of messages needs a template.
    Never,
    /// As one field after the other.
    Joined,
    /// In Stanford Alpaca's prompt format. Holds that prompt, up to the value.
    Alpaca(String),
}

/// `None` if the record is no chat, or [`MARK`] is in none of its turns.
pub(super) fn before_mark(record: Value) -> Option<Chat> {
    let fields = Fields::of(record)?;
    let (mut messages, untemplated) = fields.turns()?;
    let system = fields.text(&["system", "system_prompt"]);
    if let Some(system) = system.filter(|_| messages.first().is_none_or(|first| first.role != "system")) {
        messages.insert(0, Message::new("system", system));
    }
    cut(&mut messages)?;
    let tools = fields.get(&["tools", "functions"]).filter(|tools| tools.is_array() && tools[0].is_object());
    let mut conversation = Conversation { messages, tools: tools.cloned() };
    let shortened = fit(&mut conversation)?;
    Some(Chat { conversation: conversation.context(), shortened, untemplated })
}

/// A record's fields that are not empty, by their names in lower case.
struct Fields(Map<String, Value>);

impl Fields {
    fn of(record: Value) -> Option<Self> {
        let fields = match record {
            Value::Object(fields) => fields,
            list @ Value::Array(_) => Map::from_iter([("messages".to_owned(), list)]),
            _ => return None,
        };
        let fields = fields.into_iter().filter(|(_, value)| !value.is_null() && value != "");
        Some(Self(fields.map(|(name, value)| Self::unpacked(name.to_lowercase(), value)).collect()))
    }

    /// Tables, and data sets with a fixed schema, hold a list as JSON in a string.
    fn unpacked(name: String, value: Value) -> (String, Value) {
        let listed = LISTS.contains(&&*name) || ["tools", "functions", "history"].contains(&&*name);
        let inner = value.as_str().and_then(|text| text.parse::<Value>().ok());
        let inner = inner.filter(|inner| inner.is_array() && (listed || messages(inner).is_some()));
        (name, inner.unwrap_or(value))
    }

    fn get(&self, names: &[&str]) -> Option<&Value> {
        names.iter().find_map(|&name| self.0.get(name))
    }

    fn text(&self, names: &[&str]) -> Option<&str> {
        self.get(names)?.as_str()
    }

    /// The messages of the branch that holds the mark.
    fn turns(&self) -> Option<(Vec<Message>, Untemplated)> {
        let (name, marked) = self.0.iter().find(|(_, value)| value.to_string().contains(MARK))?;
        let is_reply = REPLIES.contains(&name.as_str());
        let listed = || LISTS.iter().chain(&QUESTIONS).find_map(|&name| messages(self.0.get(name)?));
        let (mut turns, reply) = match messages(marked) {
            // A branch that starts with the question is the whole conversation.
            Some(list) if !is_reply || matches!(&*list[0].role, "system" | "user") => {
                return Some((list, Untemplated::Never));
            }
            Some(list) => (listed(), list),
            None if is_reply => (listed(), vec![Message::new("assistant", marked.as_str()?)]),
            None if QUESTIONS.contains(&name.as_str()) || name == "history" => {
                self.get(&REPLIES)?;
                (None, Vec::new())
            }
            None => (listed(), Vec::new()),
        };
        let mut untemplated = Untemplated::Never;
        if turns.is_none() {
            let asked: Vec<&str> = QUESTIONS.iter().filter_map(|&name| self.0.get(name)?.as_str()).collect();
            let question = (!asked.is_empty()).then(|| Message::new("user", &asked.join("\n")))?;
            let history = self.history();
            if history.is_empty() && marked.is_string() {
                untemplated = self.alpaca(&reply).map_or(Untemplated::Joined, Untemplated::Alpaca);
            }
            turns = Some([history, vec![question]].concat());
        }
        Some(([turns?, reply].concat(), untemplated))
    }

    /// Alpaca's earlier turns: pairs of a question and its answer.
    fn history(&self) -> Vec<Message> {
        let Some(history) = self.0.get("history") else { return Vec::new() };
        let pairs = history.as_array().into_iter().flatten().filter_map(Value::as_array);
        let turns = pairs.flat_map(|pair| ["user", "assistant"].into_iter().zip(pair));
        messages(history).unwrap_or_else(|| {
            turns.filter_map(|(role, text)| Some(Message::new(role, text.as_str()?))).collect()
        })
    }

    /// The Alpaca prompt up to the mark. Its wording is what such models are trained on, and must not be changed.
    fn alpaca(&self, reply: &[Message]) -> Option<String> {
        let instruction = self.text(&["instruction"])?;
        let (paired, input) = match self.text(&["input", "context"]) {
            Some(input) => {
                (", paired with an input that provides further context", format!("### Input:\n{input}\n\n"))
            }
            None => ("", String::new()),
        };
        let prompt = format!(
            "Below is an instruction that describes a task{paired}. Write a response that appropriately \
             completes the request.\n\n### Instruction:\n{instruction}\n\n{input}### Response:\n{}",
            reply.first().map_or("", |reply| &reply.content)
        );
        Some(prompt.split_once(MARK)?.0.to_owned()).filter(|prompt| prompt.chars().count() <= MAX_TEXT_CHARS)
    }
}

/// A list of messages, or a single one.
fn messages(value: &Value) -> Option<Vec<Message>> {
    let list = Conversation::read(value).map(|chat| chat.messages);
    Some(list.or_else(|| Some(vec![Message::read(value)?]))?.into_iter().map(with_tool_calls).collect())
}

/// ShareGPT gives a tool call a role of its own, where a template expects the assistant's.
fn with_tool_calls(message: Message) -> Message {
    let calls = match message.content.parse() {
        _ if message.role != "function_call" => return message,
        Ok(Value::Array(calls)) => calls,
        Ok(call) => vec![call],
        Err(_) => return Message::new("assistant", &message.content),
    };
    let calls = calls.into_iter().map(|call| json!({"type": "function", "function": call}));
    let mut message = Message::new("assistant", "");
    message.extra.insert("tool_calls".to_owned(), calls.collect());
    message
}

/// Drops what follows the mark. [`SECRET`] replaces it, unless it is in the text of the assistant's reply.
fn cut(messages: &mut Vec<Message>) -> Option<()> {
    let last = messages.iter().position(|message| json!(message).to_string().contains(MARK))?;
    messages.truncate(last + 1);
    let mut message = messages.pop()?;
    // Text that has the marker's own spelling would move the secret.
    if json!(message).to_string().contains(SECRET) {
        return None;
    }
    if let Some((begun, _)) = message.content.split_once(MARK) {
        let is_reply = message.role == "assistant";
        message.content = [begun, if is_reply { "" } else { SECRET }].concat();
        message.extra.retain(|name, _| name != "tool_calls" && name != "function_call");
        let follows_another = messages.last().is_some_and(|before| before.role != "assistant");
        let has_marker = |before: &Message| json!(before).to_string().contains(SECRET);
        if message.content.is_empty()
            && message.extra.is_empty()
            && follows_another
            && !messages.last().is_some_and(has_marker)
        {
            return Some(());
        }
    } else {
        let extra = Value::Object(message.extra).to_string().replace(MARK, SECRET);
        message.extra = serde_json::from_str(&extra).ok()?;
    }
    messages.push(message);
    Some(())
}

/// Drops the oldest text after the system prompt until a card can hold it, and says if it did.
fn fit(conversation: &mut Conversation) -> Option<bool> {
    let length = |value: Value| value.to_string().chars().count();
    let mut excess = length(conversation.to_value()).saturating_sub(MAX_TEXT_CHARS);
    if excess == 0 {
        return Some(false);
    }
    let messages = &mut conversation.messages;
    let first =
        messages.iter().take_while(|message| message.role == "system").count().min(messages.len() - 1);
    // Many templates refuse a conversation that the user does not open.
    let opening = messages.iter().rposition(|message| message.role == "user").unwrap_or(first).max(first);
    let mut next = first;
    while next < opening && (excess > 0 || messages[next].role != "user") {
        excess = excess.saturating_sub(length(json!(messages[next])));
        next += 1;
    }
    messages.drain(first..next);
    for message in &mut messages[first..] {
        let spare = message.content.chars().count().saturating_sub(SECRET.len()).min(excess);
        message.content = message.content.chars().skip(spare).collect();
        excess -= spare;
    }
    (excess == 0).then_some(true)
}
