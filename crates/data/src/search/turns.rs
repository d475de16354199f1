//! Maps each format's messages and tools onto those that a chat template takes.

use ldede_core::conversation::Message;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
enum Block {
    Thought,
    Call,
    Output,
}

/// What a message's part is, by its `type` or by the key that wraps it.
const BLOCKS: [(&str, Block); 12] = [
    // Anthropic
    ("thinking", Block::Thought),
    ("tool_use", Block::Call),
    ("tool_result", Block::Output),
    // Bedrock
    ("reasoningContent", Block::Thought),
    ("toolUse", Block::Call),
    ("toolResult", Block::Output),
    // Gemini
    ("functionCall", Block::Call),
    ("functionResponse", Block::Output),
    ("function_response", Block::Output),
    // OpenAI's Responses, where these stand among the messages
    ("reasoning", Block::Thought),
    ("function_call", Block::Call),
    ("function_call_output", Block::Output),
];

/// The keys that those formats have for one thing.
const IDS: &[&str] = &["call_id", "tool_use_id", "toolUseId", "id"];
const ARGUMENTS: &[&str] = &["arguments", "input", "args"];
const TEXTS: &[&str] =
    &["text", "thinking", "reasoningText", "content", "summary", "output", "response", "parts", "json"];
const SCHEMAS: &[&str] = &["parameters", "input_schema", "inputSchema"];

fn first<'a>(value: &'a Value, keys: &[&str]) -> Option<&'a Value> {
    let is_filled = |field: &&Value| !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty());
    keys.iter().find_map(|key| value.get(key).filter(is_filled))
}

/// The text of a string, of a list of parts, or of an object that wraps either. Other data is given as JSON.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect(),
        other => first(other, TEXTS).map_or_else(|| other.to_string(), text),
    }
}

fn block(part: &Value) -> Option<(Block, &Value)> {
    let body =
        |name| if part["type"] == name { Some(part) } else { part.get(name).filter(|body| body.is_object()) };
    let named = BLOCKS.iter().find_map(|&(name, block)| Some((block, body(name)?)));
    named.or((part["thought"] == true).then_some((Block::Thought, part)))
}

#[derive(Default)]
pub(super) struct Turns {
    pub messages: Vec<Message>,
    /// The position of the first message with a part that no format describes, such as an image.
    pub unplaced: Option<usize>,
}

impl Turns {
    /// From a list of messages, or a single one.
    pub fn of(value: &Value) -> Option<Self> {
        let (mut turns, mut goes_on) = (Self::default(), false);
        for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
            let has_role = first(item, &["role", "from"]).is_some();
            // XTuner has an item for each exchange.
            let exchange = [("system", "system"), ("input", "user"), ("output", "assistant")];
            if !has_role && block(item).is_none() && item["input"].is_string() && item["output"].is_string() {
                let said = exchange
                    .into_iter()
                    .filter_map(|(key, role)| Some(Message::new(role, item[key].as_str()?)));
                turns.messages.extend(said.filter(|message| !message.content.is_empty()));
                continue;
            }
            let (mut message, parts) = match first(item, &["content", "parts"]).and_then(Value::as_array) {
                _ if !has_role && block(item).is_some() => {
                    (Message::new("assistant", ""), std::slice::from_ref(item))
                }
                // Gemini lets the user's role be left out.
                Some(parts) if has_role || item["parts"].is_array() => {
                    let mut bare = item.as_object()?.clone();
                    bare.shift_remove("parts");
                    bare.insert("content".into(), "".into());
                    bare.extend((!has_role).then(|| ("role".into(), "user".into())));
                    (Message::read(&bare.into())?, &parts[..])
                }
                _ => (with_tool_calls(Message::read(item)?), &[][..]),
            };
            let is_reply = message.role == "assistant";
            if let Some(begun) = turns.messages.pop_if(|last| goes_on && is_reply && last.role == "assistant")
            {
                message.content.insert_str(0, &begun.content);
                message.extra.extend(begun.extra);
            }
            turns.add(message, parts);
            goes_on = !has_role;
        }
        (!turns.messages.is_empty()).then_some(turns)
    }

    /// A tool's output becomes a message of its own, after any call in the `message` and before any other text.
    fn add(&mut self, mut message: Message, parts: &[Value]) {
        let mut outputs = Vec::new();
        for part in parts {
            match block(part) {
                Some((Block::Thought, body)) => {
                    let earlier = message.extra.get("reasoning_content").map(text).unwrap_or_default();
                    let thought = first(body, TEXTS).map(text).unwrap_or_default();
                    message.extra.insert("reasoning_content".into(), (earlier + &thought).into());
                }
                Some((Block::Call, body)) => {
                    let function = json!({"name": body["name"], "arguments": first(body, ARGUMENTS)});
                    let call = json!({"id": first(body, IDS), "type": "function", "function": function});
                    let calls = message.extra.entry("tool_calls").or_insert(json!([]));
                    calls.as_array_mut().into_iter().for_each(|calls| calls.push(call.clone()));
                }
                Some((Block::Output, body)) => {
                    let mut output = Message::new("tool", &text(body));
                    output.extra.extend(first(body, IDS).map(|id| ("tool_call_id".into(), id.clone())));
                    outputs.push(output);
                }
                None => match part.as_str().or(part["text"].as_str()) {
                    Some(text) => message.content.push_str(text),
                    None => self.unplaced = self.unplaced.or(Some(self.messages.len())),
                },
            }
        }
        let calls = message.extra.contains_key("tool_calls");
        let stays = outputs.is_empty() || calls || !message.content.is_empty();
        outputs.splice(if calls { 0..0 } else { outputs.len()..outputs.len() }, stays.then_some(message));
        self.messages.extend(outputs);
    }
}

/// ShareGPT gives a tool call a role of its own, where a template expects the assistant's.
fn with_tool_calls(message: Message) -> Message {
    if message.role != "function_call" {
        return message;
    }
    let calls = match message.content.parse() {
        Ok(Value::Array(calls)) => calls,
        Ok(call) => vec![call],
        Err(_) => return Message::new("assistant", &message.content),
    };
    let calls = calls.into_iter().map(|call| json!({"type": "function", "function": call}));
    let mut message = Message::new("assistant", "");
    message.extra.insert("tool_calls".to_owned(), calls.collect());
    message
}

/// A record's tools. Those of Anthropic, Bedrock, Gemini and Responses are put in OpenAI's chat form. Others stay as
/// they are, since a trainer hands them to the template so.
pub(super) fn tools(value: &Value) -> Option<Value> {
    let standard = |spec: &Value| {
        let schema = first(spec, SCHEMAS).map(|schema| schema.get("json").unwrap_or(schema));
        let function =
            json!({"name": spec["name"], "description": spec["description"], "parameters": schema});
        json!({"type": "function", "function": function})
    };
    let each =
        |tool: &Value| match first(tool, &["functionDeclarations", "function_declarations", "toolSpec"]) {
            Some(Value::Array(specs)) => specs.iter().map(standard).collect(),
            Some(spec) => vec![standard(spec)],
            None if tool["input_schema"].is_object()
                || tool["type"] == "function" && tool["name"].is_string() =>
            {
                vec![standard(tool)]
            }
            None => vec![tool.clone()],
        };
    let list = value
        .get("tools")
        .unwrap_or(value)
        .as_array()
        .filter(|list| list.first().is_some_and(Value::is_object))?;
    Some(list.iter().flat_map(each).collect())
}
