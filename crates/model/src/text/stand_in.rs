//! A tokenizer for a server whose own is not known. Attacks count in tokens, and the server is sent text.
//!
//! A token is one byte, with any space before it. No real token is shorter, so a server that is asked for a token
//! for each byte has room for the whole value.

use std::path::Path;

use ldede_core::Result;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::chat::ChatTemplate;
use super::tokenizer::{Limits, SpecialTokens, Tokenizer, added_tokens, byte_level};

/// The byte-level spellings of a space and of a line break.
const SPACE: char = 'Ġ';
const LINE_BREAK: char = 'Ċ';

/// Separates the turns of a conversation whose real template is not known. It is token 0.
const TURN: &str = "<|turn|>";
const TEMPLATE: &str = "{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content }}\
    {% if message.tool_calls %}{{ message.tool_calls|tojson }}{% endif %}{% endfor %}\
    {% if add_generation_prompt %}<|turn|>assistant\n{% endif %}";

impl Tokenizer {
    pub fn stand_in(limits: Limits) -> Result<Self> {
        let mut bytes = Vec::from_iter(ByteLevel::alphabet());
        bytes.sort_unstable();
        let spaced = || bytes.iter().filter(|&&byte| byte != SPACE && byte != LINE_BREAK);
        let singles = bytes.iter().map(char::to_string);
        let tokens =
            [TURN.to_owned()].into_iter().chain(singles).chain(spaced().map(|byte| format!("{SPACE}{byte}")));
        let vocabulary: Map<String, Value> = tokens.zip(0..).map(|(token, id)| (token, id.into())).collect();
        let boundary = vocabulary[&LINE_BREAK.to_string()].as_u64().unwrap_or_default() as u32;
        let merges: Vec<[char; 2]> = spaced().map(|&byte| [SPACE, byte]).collect();
        let mut description = byte_level(json!({"type": "BPE", "vocab": vocabulary, "merges": merges}), &[]);
        description["added_tokens"] = added_tokens([(0, TURN, true)].into_iter());
        let special = SpecialTokens { opening: Vec::new(), boundary, stops: Vec::new() };
        let mut tokenizer = Self::described(&description, special, limits)?;
        tokenizer.is_stand_in = true;
        Ok(tokenizer)
    }

    /// Whether these tokens hold a turn of [`ChatTemplate::stand_in`], which no model was trained on.
    pub fn holds_stand_in_turn(&self, tokens: &[u32]) -> bool {
        self.is_stand_in && tokens.contains(&0)
    }
}

impl ChatTemplate {
    /// A placeholder for a chat server that does not expose its template. The rendered text is never sent.
    pub fn stand_in() -> Result<Self> {
        Self::of(TEMPLATE, None, [], Path::new("the stand-in template"))
    }
}
