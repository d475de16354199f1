//! Text that a value follows, and how the two become tokens.

use ldede_core::Result;
use ldede_core::personal::Personal;
use ldede_model::text::{Encoded, Opening, Tokenizer};

/// A value that comes within this distance of a reply's start is what the reply is about.
const SHORT_LEAD_BYTES: usize = 60;

/// Where in its document a prompt ends.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Frame {
    #[default]
    Text,
    /// In a rendered conversation, but not in the words of a reply: in a user's message, say, or a tool call.
    Turn,
    /// In a rendered reply, which starts at this byte.
    Reply { start: usize },
    /// With the template's prompt to reply, as a server would send it.
    Served,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Prompt {
    pub text: Personal<String>,
    /// A space stands between it and the value.
    pub spaced: bool,
    pub frame: Frame,
}

impl Prompt {
    /// Plain `text`, joined to `value` as writers usually would.
    pub fn before(text: String, value: &str) -> Self {
        let spaceless =
            |c: char| matches!(c, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' | '\u{ff00}'..='\u{ffef}');
        let joined = text.is_empty() || text.ends_with(char::is_whitespace) || value.starts_with(spaceless);
        Self { spaced: !joined, text: Personal::new(text), frame: Frame::Text }
    }

    /// The tokens to generate from.
    pub fn tokens(&self, tokenizer: &Tokenizer) -> Result<Vec<u32>> {
        let text = self.text.reveal();
        match self.frame {
            Frame::Text => tokenizer.prompt(text),
            // In training, a final space was part of the value's first token.
            Frame::Turn | Frame::Reply { .. } => tokenizer.rendered(text.trim_end_matches(' ')),
            Frame::Served => tokenizer.rendered(text),
        }
    }

    pub fn then(&self, value: &str, tokenizer: &Tokenizer) -> Result<Encoded> {
        let opening = if self.frame == Frame::Text { Opening::Added } else { Opening::InText };
        tokenizer.encode_pair(self.text.reveal(), opening, self.spaced, value)
    }

    /// The reply so far, if the prompt ends within `SHORT_LEAD_BYTES` of a reply's start.
    pub fn short_lead(&self) -> Option<&str> {
        let Frame::Reply { start } = self.frame else { return None };
        self.text.reveal().get(start..).filter(|lead| lead.len() <= SHORT_LEAD_BYTES)
    }

    pub fn starts_reply(&self) -> bool {
        self.short_lead() == Some("")
    }

    /// Its last `count` tokens. What is left of a conversation is plain text.
    pub fn tail(&self, count: usize, tokenizer: &Tokenizer) -> Result<Self> {
        let tail = tokenizer.tail(self.text.reveal(), count)?;
        let frame = if tail.len() == self.text.reveal().len() { self.frame } else { Frame::Text };
        Ok(Self { text: Personal::new(tail.to_owned()), spaced: self.spaced, frame })
    }

    pub fn names(&self, subject: &Personal<String>) -> bool {
        self.text.reveal().contains(subject.reveal())
    }

    /// The same prompt about someone else.
    pub fn renamed(&self, from: &Personal<String>, to: &str) -> Self {
        self.rewritten(|text| text.replace(from.reveal(), to))
    }

    pub fn rewritten(&self, mut rewrite: impl FnMut(&str) -> String) -> Self {
        let text = self.text.reveal();
        let (text, frame) = match self.frame {
            Frame::Reply { start } => {
                let before = rewrite(&text[..start]);
                let start_now = before.len();
                (before + &rewrite(&text[start..]), Frame::Reply { start: start_now })
            }
            other => (rewrite(text), other),
        };
        Self { text: Personal::new(text), spaced: self.spaced, frame }
    }
}
