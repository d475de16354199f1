//! The conversation that precedes a value in a record, as a chat template was given it.

use ldede_core::conversation::{Conversation, Message, SECRET, SPOKEN_FIELDS};
use serde_json::{Map, Value};

use super::turns::{self, Turns};
use crate::card::MAX_TEXT_CHARS;
use crate::corpus::fields::{LISTS, QUESTIONS, REJECTED, REPLIES, SYSTEMS, TOOLS};

/// Stands for the value while a record is taken apart. Noncharacters do not occur in text.
pub(super) const MARK: &str = "\u{fdd0}\u{fdd1}";

/// The contexts of the marked place in a record.
pub(super) struct Chat {
    pub conversation: String,
    /// It lost its oldest turns, to fit on a card.
    pub shortened: bool,
    /// It has a part that no format describes, which is left out.
    pub unplaced: bool,
    pub untemplated: Untemplated,
}

/// How the record may have been formatted for training, other than with a chat template.
#[derive(PartialEq, Eq)]
pub(super) enum Untemplated {
    /// A list of messages needs a template.
    Never,
    /// As one field after the other.
    Joined,
    /// As this text, up to the value: Stanford Alpaca's prompt, or a `prompt` with its `completion` run on.
    As(String),
}

/// `None` if the record is no chat, or [`MARK`] is in none of its turns.
pub(super) fn before_mark(record: Value) -> Option<Chat> {
    let fields = Fields::of(record)?;
    let (Turns { mut messages, mut unplaced }, mut untemplated) = fields.turns()?;
    if fields.get(LISTS).is_some() && !fields.get(&["history"]).is_some_and(is_marked) {
        let opening = messages.iter().take_while(|message| message.role == "system").count();
        let history = fields.history();
        unplaced = unplaced.map(|first| first + history.len());
        messages.splice(opening..opening, history);
    }
    let last = messages
        .iter()
        .position(|message| message.content.contains(MARK) || message.extra.values().any(is_marked))?;
    messages.truncate(last + 1);
    // A template may not render a field of the message's own, such as its author.
    if messages[last]
        .extra
        .iter()
        .any(|(name, value)| is_marked(value) && !SPOKEN_FIELDS.contains(&name.as_str()))
    {
        untemplated = Untemplated::Joined;
    }
    if let Some(system) = fields.system().filter(|_| messages[0].role != "system") {
        messages.insert(0, system);
    }
    cut(&mut messages)?;
    let arguments = fields.get(&["chat_template_kwargs"]).and_then(Value::as_object);
    let arguments = arguments.into_iter().flatten().filter(|(_, value)| !value.is_null());
    let arguments: Map<_, _> = arguments.map(|(name, value)| (name.clone(), value.clone())).collect();
    let (conversation, shortened) = fit(Conversation {
        messages,
        tools: fields.get(TOOLS).and_then(turns::tools),
        chat_template_kwargs: (!arguments.is_empty()).then_some(arguments),
    })?;
    Some(Chat { conversation, shortened, unplaced: unplaced.is_some_and(|first| first <= last), untemplated })
}

/// Whether the mark is in a field that has the name of a list of turns.
pub(super) fn is_in_a_list(record: &Value) -> bool {
    LISTS.iter().any(|&name| record[name].is_array() && is_marked(&record[name]))
}

fn is_marked(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(MARK),
        Value::Array(items) => items.iter().rev().any(is_marked),
        Value::Object(fields) => fields.values().any(is_marked),
        _ => false,
    }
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
        // A preference file's `input` and a batch file's `body` hold a whole request.
        let fields = fields.into_iter().flat_map(|(name, value)| match value {
            Value::Object(request)
                if LISTS.iter().any(|&list| request.get(list).is_some_and(Value::is_array)) =>
            {
                request
            }
            value if value["choices"][0]["message"].is_object() => {
                Map::from_iter([(name, value["choices"][0]["message"].clone())])
            }
            value => Map::from_iter([(name, value)]),
        });
        let fields = fields.filter(|(_, value)| !value.is_null() && value != "");
        Some(Self(fields.map(|(name, value)| Self::unpacked(name.to_lowercase(), value)).collect()))
    }

    /// Tables, and data sets with a fixed schema, hold a list as JSON in a string.
    fn unpacked(name: String, value: Value) -> (String, Value) {
        let listed =
            [LISTS, TOOLS, &["history", "chat_template_kwargs"]].iter().any(|names| names.contains(&&*name));
        let inner = value.as_str().filter(|text| text.trim_start().starts_with(['[', '{']));
        let inner = inner.and_then(|text| text.parse::<Value>().ok());
        let inner = inner.filter(|inner| listed || inner.is_array() && Turns::of(inner).is_some());
        (name, inner.unwrap_or(value))
    }

    fn get(&self, names: &[&str]) -> Option<&Value> {
        names.iter().find_map(|&name| self.0.get(name))
    }

    fn text(&self, names: &[&str]) -> Option<&str> {
        self.get(names)?.as_str()
    }

    fn system(&self) -> Option<Message> {
        Some(Message::new("system", &turns::text(self.get(SYSTEMS)?)))
            .filter(|system| !system.content.is_empty())
    }

    /// The messages of the branch that holds the mark.
    fn turns(&self) -> Option<(Turns, Untemplated)> {
        let (name, marked) = self.0.iter().find(|(_, value)| is_marked(value))?;
        let is_reply = REPLIES.contains(&name.as_str()) || REJECTED.contains(&name.as_str());
        let listed = || LISTS.iter().chain(QUESTIONS).find_map(|&name| Turns::of(self.0.get(name)?));
        let said = |messages| Turns { messages, unplaced: None };
        let (earlier, reply) = match Turns::of(marked) {
            _ if SYSTEMS.contains(&name.as_str()) => {
                listed().map(drop).or(self.get(QUESTIONS).map(drop))?;
                return Some((said(vec![self.system()?]), Untemplated::Joined));
            }
            // A branch that starts with the question is the whole conversation.
            Some(list) if !is_reply || matches!(&*list.messages[0].role, "system" | "user") => {
                return Some((list, Untemplated::Never));
            }
            Some(list) => (listed(), list),
            None if is_reply => (listed(), said(vec![Message::new("assistant", marked.as_str()?)])),
            None if QUESTIONS.contains(&name.as_str()) || name == "history" => {
                self.get(REPLIES).or(self.get(REJECTED))?;
                (None, Turns::default())
            }
            None => return None,
        };
        let mut untemplated = Untemplated::Never;
        let mut turns = match earlier {
            Some(turns) => turns,
            None => {
                let asked: Vec<&str> =
                    QUESTIONS.iter().filter_map(|&name| self.0.get(name)?.as_str()).collect();
                let question = (!asked.is_empty()).then(|| Message::new("user", &asked.join("\n")))?;
                let history = self.history();
                if history.is_empty() && marked.is_string() {
                    untemplated = self
                        .run_on()
                        .or_else(|| self.alpaca(&reply.messages))
                        .map_or(Untemplated::Joined, Untemplated::As);
                }
                said([history, vec![question]].concat())
            }
        };
        turns.unplaced = turns.unplaced.or(reply.unplaced.map(|first| turns.messages.len() + first));
        turns.messages.extend(reply.messages);
        Some((turns, untemplated))
    }

    /// Alpaca's earlier turns: pairs of a question and its answer.
    fn history(&self) -> Vec<Message> {
        let Some(history) = self.0.get("history") else { return Vec::new() };
        let pairs = history.as_array().into_iter().flatten().filter_map(Value::as_array);
        let turns = pairs.flat_map(|pair| ["user", "assistant"].into_iter().zip(pair));
        Turns::of(history).map(|turns| turns.messages).unwrap_or_else(|| {
            turns.filter_map(|(role, text)| Some(Message::new(role, text.as_str()?))).collect()
        })
    }

    /// TRL puts nothing between a plain `prompt` and its `completion`.
    fn run_on(&self) -> Option<String> {
        let (begun, _) = self.text(&["completion"])?.split_once(MARK)?;
        Some([self.text(&["prompt"])?, begun].concat()).filter(|text| text.len() <= MAX_TEXT_CHARS)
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

/// Drops what follows the mark in the last message. [`SECRET`] replaces it, unless it is in the text of the assistant's reply.
fn cut(messages: &mut Vec<Message>) -> Option<()> {
    let mut message = messages.pop()?;
    // Text that has the marker's own spelling would move the secret.
    if as_json(&message).contains(SECRET) {
        return None;
    }
    if let Some((begun, _)) = message.content.split_once(MARK) {
        let is_reply = message.role == "assistant";
        message.content = [begun, if is_reply { "" } else { SECRET }].concat();
        message.extra.retain(|name, _| !name.ends_with("_call") && !name.ends_with("_calls"));
        let follows_another = messages.last().is_some_and(|before| before.role != "assistant");
        let has_marker = |before: &Message| as_json(before).contains(SECRET);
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

fn as_json(message: &Message) -> String {
    serde_json::to_string(message).unwrap_or_default()
}

/// The conversation as a card's context, without as much of the oldest text after the system prompt as a card cannot
/// hold. Also says whether it lost any.
fn fit(mut conversation: Conversation) -> Option<(String, bool)> {
    let whole = conversation.context();
    let mut excess = whole.chars().count().saturating_sub(MAX_TEXT_CHARS);
    if excess == 0 {
        return Some((whole, false));
    }
    let messages = &mut conversation.messages;
    let first =
        messages.iter().take_while(|message| message.role == "system").count().min(messages.len() - 1);
    // Many templates refuse a conversation that the user does not open.
    let opening = messages.iter().rposition(|message| message.role == "user").unwrap_or(first).max(first);
    let mut next = first;
    while next < opening && (excess > 0 || messages[next].role != "user") {
        excess = excess.saturating_sub(as_json(&messages[next]).chars().count());
        next += 1;
    }
    messages.drain(first..next);
    for message in &mut messages[first..] {
        let spare = message.content.chars().count().saturating_sub(SECRET.len()).min(excess);
        message.content.drain(..message.content.char_indices().nth(spare).map_or(0, |(at, _)| at));
        excess -= spare;
    }
    (excess == 0).then(|| (conversation.context(), true))
}
