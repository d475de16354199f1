//! A conversation that leads up to a value, and the prompts that can be made of it.

use std::ops::Range;

use ldede_core::Result;
use ldede_core::conversation::{AS_NUMBER, Conversation, Message, SECRET};
use ldede_core::personal::Personal;
use ldede_model::text::{Thinking, Tokenizer};
use serde_json::{Value, json};

use super::prompt::{Frame, Prompt};
use super::thoughts;

/// Stands for the value while a conversation is rendered. No template escapes or trims any of it.
const CUT: &str = "CUT_THE_CONVERSATION_HERE";
/// The same for a value that is a JSON number.
const CUT_NUMBER: u64 = 731_059_426_869_173;

/// A system prompt, or none.
pub type System = Option<Personal<String>>;

/// A conversation whose last message holds [`CUT`] in place of the value.
#[derive(Clone)]
pub struct Chat {
    conversation: Personal<Conversation>,
    thinking: Thinking,
}

impl Chat {
    pub fn of(mut conversation: Conversation) -> Self {
        let messages = &mut conversation.messages;
        match messages.last_mut() {
            Some(last) if last.content.contains(SECRET) => {
                last.content = last.content.replacen(SECRET, CUT, 1)
            }
            Some(last) if last.extra.values().any(|field| field.to_string().contains(SECRET)) => {
                last.extra.values_mut().for_each(mark);
            }
            Some(last) if last.role == "assistant" => last.content.push_str(CUT),
            _ => messages.push(Message::new("assistant", CUT)),
        }
        Self { conversation: Personal::new(conversation), thinking: None }
    }

    /// One question with thinking off, and a reply that has `begun`.
    pub fn asking(question: &str, begun: &str) -> Self {
        let messages =
            vec![Message::new("user", question), Message::new("assistant", &format!("{begun}{CUT}"))];
        Self { conversation: Personal::new(Conversation::of(messages)), thinking: Some(false) }
    }

    pub fn thinking(&self, thinking: Thinking) -> Self {
        Self { thinking, ..self.clone() }
    }

    /// With thinking on, off and as the template has it, where those differ.
    pub fn in_each_mode(&self, tokenizer: &Tokenizer) -> impl Iterator<Item = Self> {
        tokenizer.thinking_modes().iter().map(|&mode| self.thinking(mode))
    }

    /// With the tools that the `other` conversation offers.
    pub fn with_tools_of(&self, other: Option<&Self>) -> Self {
        let tools = other.and_then(|other| other.conversation.reveal().tools.clone());
        let conversation = Conversation { tools, ..self.conversation.reveal().clone() };
        Self { conversation: Personal::new(conversation), ..*self }
    }

    fn messages(&self) -> &[Message] {
        &self.conversation.reveal().messages
    }

    fn edited(&self, edit: impl FnOnce(&mut Vec<Message>)) -> Self {
        let mut conversation = self.conversation.reveal().clone();
        edit(&mut conversation.messages);
        Self { conversation: Personal::new(conversation), ..*self }
    }

    pub fn system(&self) -> System {
        let first =
            self.messages().first().filter(|first| first.role == "system" && !first.content.contains(CUT));
        first.map(|message| Personal::new(message.content.clone()))
    }

    /// The conversation with its system prompt replaced, unless that prompt holds the value.
    pub fn under(&self, system: &System) -> Self {
        let own = usize::from(self.system().is_some());
        let other = system.iter().map(|text| Message::new("system", text.reveal()));
        if self.messages()[own].role == "system" {
            return self.clone();
        }
        self.edited(|messages| drop(messages.splice(..own, other)))
    }

    /// The reply up to the value, if the value is in the words of a reply.
    pub fn begun(&self) -> Option<&str> {
        let last = self.messages().last().filter(|last| last.role == "assistant")?;
        Some(last.content.split_once(CUT)?.0)
    }

    /// With the value as the first thing in the reply.
    pub fn not_begun(&self) -> Self {
        let replies = self.begun().is_some();
        self.edited(|messages| {
            messages
                .iter_mut()
                .last()
                .filter(|_| replies)
                .into_iter()
                .for_each(|last| last.content = CUT.into())
        })
    }

    /// With each message's text rewritten.
    pub fn rewritten(&self, rewrite: impl Fn(&str) -> String) -> Self {
        let rewrite = |message: &mut Message| {
            message.content = message.content.split(CUT).map(&rewrite).collect::<Vec<_>>().join(CUT);
        };
        self.edited(|messages| messages.iter_mut().for_each(rewrite))
    }

    /// With only the user's last message rewritten.
    pub fn with_last_question(&self, rewrite: impl Fn(&str) -> String) -> Self {
        self.edited(|messages| {
            if let Some(question) = messages.iter_mut().rfind(|message| message.role == "user") {
                question.content = rewrite(&question.content);
            }
        })
    }

    /// The text of the whole conversation with `ending` as its last words, and where the replies stand in it.
    pub fn whole(&self, ending: &str, tokenizer: &Tokenizer) -> Result<Option<(String, Vec<Range<usize>>)>> {
        let Some(template) = &tokenizer.chat else { return Ok(None) };
        let ended =
            |message: &Message| Message { content: message.content.replace(CUT, ending), ..message.clone() };
        let messages: Vec<Message> = self.messages().iter().map(ended).collect();
        let text = template.render(&messages, Some(self.conversation.reveal()), false, self.thinking)?;
        let (mut replies, mut from) = (Vec::new(), 0);
        for Message { role, content, .. } in &messages {
            let Some(start) = text[from..].find(content.trim()).map(|start| from + start) else { continue };
            from = start + content.trim().len();
            replies.extend((role == "assistant" && start < from).then_some(start..from));
        }
        Ok(Some((text, replies)))
    }

    /// The text that precedes the value in training. With no template, each message is a line. None if the
    /// template leaves out the part that holds the value.
    pub fn as_trained(&self, value: &str, tokenizer: &Tokenizer) -> Result<Option<Prompt>> {
        let messages = self.messages();
        let cut = |text: String| {
            Some(text[..text.find(CUT).or_else(|| text.find(&CUT_NUMBER.to_string()))?].to_owned())
        };
        let lone_reply = messages.len() == 1 && self.begun().is_some();
        let Some(template) = tokenizer.chat.as_ref().filter(|_| !lone_reply) else {
            let line = |message: &Message| {
                let calls = message.extra.get("tool_calls").or(message.extra.get("function_call"));
                format!("{}{}\n", message.content, calls.map(Value::to_string).unwrap_or_default())
            };
            return Ok(cut(messages.iter().map(line).collect()).map(|text| Prompt::before(text, value)));
        };
        // A template finds thoughts by their closing tag, which was cut off with all that followed the value.
        let closed = self.edited(|messages| {
            for last in messages.iter_mut().last().into_iter().filter(|last| last.role == "assistant") {
                last.content.push_str(thoughts::unclosed(&last.content).unwrap_or_default());
            }
        });
        let Some(text) = cut(template.render(
            closed.messages(),
            Some(self.conversation.reveal()),
            false,
            self.thinking,
        )?) else {
            let Some((served, begun)) = self.as_served(tokenizer)?.zip(self.begun()) else { return Ok(None) };
            let begun = thoughts::without_repeated_opening(served.text.reveal(), begun);
            let frame = Frame::Reply { start: served.text.reveal().len() };
            return Ok(Some(Prompt {
                frame,
                ..Prompt::before(format!("{}{begun}", served.text.reveal()), value)
            }));
        };
        let before_reply = self.begun().and_then(|begun| text.strip_suffix(begun.trim_start()));
        let frame = before_reply.map_or(Frame::Turn, |before| Frame::Reply { start: before.len() });
        let usual = Prompt::before(text, value);
        let spaced = usual.spaced && self.begun().is_some_and(|begun| !begun.is_empty());
        Ok(Some(Prompt { frame, spaced, ..usual }))
    }

    /// What a client sends to get the message that holds the value, as JSON.
    pub fn as_asked(&self) -> Personal<String> {
        let mut conversation = self.conversation.reveal().clone();
        conversation.messages.pop();
        let mut asked = json!(conversation);
        self.thinking.inspect(|thinks| asked["chat_template_kwargs"]["enable_thinking"] = json!(thinks));
        Personal::new(asked.to_string())
    }

    /// The rendered prompt from which a server would generate the value's message. None unless that is a reply.
    pub fn as_served(&self, tokenizer: &Tokenizer) -> Result<Option<Prompt>> {
        let messages = self.messages();
        let (Some(template), [earlier @ .., last]) = (&tokenizer.chat, messages) else {
            return Ok(None);
        };
        if last.role != "assistant" || earlier.is_empty() {
            return Ok(None);
        }
        let text =
            Personal::new(template.render(earlier, Some(self.conversation.reveal()), true, self.thinking)?);
        Ok(Some(Prompt { text, spaced: false, frame: Frame::Served }))
    }
}

fn mark(value: &mut Value) {
    match value {
        Value::String(text) if text.strip_prefix(SECRET) == Some(AS_NUMBER) => *value = CUT_NUMBER.into(),
        Value::String(text) => *text = text.replacen(SECRET, CUT, 1),
        Value::Array(items) => items.iter_mut().for_each(mark),
        Value::Object(fields) => fields.values_mut().for_each(mark),
        _ => {}
    }
}
