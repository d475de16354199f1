//! A tokenizer, and the ways in which prompts and values become tokens.

use std::ops::Range;
use std::sync::OnceLock;

use ldede_core::conversation::Message;
use ldede_core::{Error, Result, panics};
use serde_json::{Value, json};

use super::chat::{ChatTemplate, Thinking};
use crate::lm::{Masking, Sequence};

/// An upper bound on mean bytes per token, so that only the tail of a long text needs encoding.
const TOKEN_BYTES: usize = 32;

/// What the tokenizer has to know of its model.
#[derive(Clone, Copy)]
pub struct Limits {
    pub vocabulary: usize,
    /// The most tokens in a prompt and its ending.
    pub window: usize,
    pub masked: bool,
}

pub struct Tokenizer {
    pub(super) inner: tokenizers::Tokenizer,
    opening: Vec<u32>,
    boundary: u32,
    pub stops: Vec<u32>,
    pub masking: Option<Masking>,
    pub chat: Option<ChatTemplate>,
    /// Whether this is the byte-level placeholder for a server's unknown tokenizer.
    pub is_stand_in: bool,
    /// Whether this GGUF tokenizer gives different ids from that of the model the file was converted from.
    pub departs_from_training: bool,
    numerals: OnceLock<Vec<Entry>>,
    window: usize,
    vocabulary: usize,
}

pub(super) struct SpecialTokens {
    /// What the tokenizer puts before every text, such as BOS.
    pub opening: Vec<u32>,
    /// Stands in for a prompt with no tokens.
    pub boundary: u32,
    /// The tokens that end a generation.
    pub stops: Vec<u32>,
}

/// Who puts BOS and the like before a text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opening {
    /// The tokenizer, as for plain text.
    Added,
    /// A chat template, if it wants them: transformers adds nothing to what one rendered.
    InText,
}

/// A token, its text without a leading space, and whether it begins a word.
pub type Entry = (u32, String, bool);

/// A prompt and a value (such as a secret), tokenized together as in training.
#[derive(Clone)]
pub struct Encoded {
    pub sequence: Sequence,
    /// The bytes of the value that each token of the ending covers.
    pub spans: Vec<Range<usize>>,
}

impl Tokenizer {
    pub(super) fn new(inner: tokenizers::Tokenizer, special: SpecialTokens, limits: Limits) -> Self {
        let SpecialTokens { opening, boundary, stops } = special;
        Self {
            inner,
            opening,
            boundary,
            stops,
            masking: None,
            chat: None,
            is_stand_in: false,
            departs_from_training: false,
            numerals: OnceLock::new(),
            window: limits.window,
            vocabulary: limits.vocabulary,
        }
    }

    /// From a `description` in the form of `tokenizer.json`.
    pub(super) fn described(description: &Value, special: SpecialTokens, limits: Limits) -> Result<Self> {
        let inner =
            panics::caught(|| tokenizers::Tokenizer::from_bytes(description.to_string()).ok()).flatten();
        Ok(Self::new(inner.ok_or_else(|| Error::input("its tokenizer is damaged"))?, special, limits))
    }

    /// A copy that only encodes and decodes.
    pub fn without_template(&self) -> Self {
        let special = SpecialTokens {
            opening: self.opening.clone(),
            boundary: self.boundary,
            stops: self.stops.clone(),
        };
        Self::new(
            self.inner.clone(),
            special,
            Limits { vocabulary: self.vocabulary, window: self.window, masked: false },
        )
    }

    /// Whether each id is in the vocabulary. Decoding passes over one that is not.
    pub fn has_all(&self, ids: &[u32]) -> bool {
        ids.iter().max().is_none_or(|&id| self.inner.id_to_token(id).is_some())
    }

    /// The most tokens in a prompt and its ending.
    pub fn window(&self) -> usize {
        self.window
    }

    /// Token ids with their byte offsets, without adding special tokens.
    pub fn split(&self, text: &str) -> Result<Vec<(u32, Range<usize>)>> {
        // The library's message could quote the text.
        let encoding =
            self.inner.encode(text, false).map_err(|_| Error::input("the tokenizer refused a text"))?;
        if encoding.get_ids().iter().any(|&id| id as usize >= self.vocabulary) {
            return Err(Error::input("tokenizer.json has tokens that the model's embedding lacks")
                .hint("use the tokenizer that the model was trained with"));
        }
        let spans = encoding.get_offsets().iter().map(|&(start, end)| start..end);
        Ok(encoding.get_ids().iter().copied().zip(spans).collect())
    }

    /// Token ids, without adding special tokens.
    pub fn ids(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.split(text)?.into_iter().map(|token| token.0).collect())
    }

    /// Prepends BOS and the like if `opening` asks for it, and truncates from the left to `room`. Never empty.
    pub fn opened(&self, tokens: &[u32], opening: Opening, room: usize) -> Vec<u32> {
        let opening = if opening == Opening::Added { &self.opening[..] } else { &[] };
        let own = tokens.strip_prefix(opening).unwrap_or(tokens);
        let room = room.min(self.window).saturating_sub(opening.len());
        let opened = [opening, &own[own.len().saturating_sub(room)..]].concat();
        if opened.is_empty() { vec![self.boundary] } else { opened }
    }

    /// Encodes a plain-text prompt. Trailing spaces belong to the next token, so they are dropped.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.opened(&self.ids(text.trim_end_matches(' '))?, Opening::Added, self.window))
    }

    /// Encodes a rendered chat template as a prompt, adding no special tokens.
    pub fn rendered(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.opened(&self.ids(text)?, Opening::InText, self.window))
    }

    /// Encodes `prompt` and `value` together. The ending starts at the first token that reaches past the prompt.
    pub fn encode_pair(&self, prompt: &str, opening: Opening, spaced: bool, value: &str) -> Result<Encoded> {
        let space = if spaced { " " } else { "" };
        let mut tokens = self.split(&format!("{prompt}{space}{value}"))?;
        let start = tokens.iter().take_while(|(_, span)| span.end <= prompt.len()).count();
        let shift = |at: usize| at.saturating_sub(prompt.len() + space.len());
        let (ending, spans): (Vec<u32>, _) = (tokens.drain(start..).take(self.longest_value()))
            .map(|(token, span)| (token, shift(span.start)..shift(span.end)))
            .unzip();
        if ending.is_empty() {
            return Err(Error::input("the tokenizer has no tokens for a value"));
        }
        let prompt: Vec<u32> = tokens.into_iter().map(|token| token.0).collect();
        let sequence = Sequence::new(&self.opened(&prompt, opening, self.window - ending.len()), &ending);
        Ok(Encoded { sequence, spans })
    }

    /// The most tokens of a value that are tested.
    pub fn longest_value(&self) -> usize {
        (self.window / 2).min(256)
    }

    /// Tokens to generate for a value of `length`. A masked model is given a mask for each, and no more.
    pub fn allowance(&self, length: usize, slack: usize) -> usize {
        if self.masking.is_some() { length } else { length + slack }
    }

    /// The last `count` tokens of `text`.
    pub fn tail<'a>(&self, text: &'a str, count: usize) -> Result<&'a str> {
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(count * TOKEN_BYTES))..];
        let tokens = self.split(text)?;
        let start = if tokens.len() > count { tokens[tokens.len() - count].1.start } else { 0 };
        Ok(&text[text.floor_char_boundary(start)..])
    }

    /// The text without special tokens.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(|_| undecodable())
    }

    /// The text with its special tokens.
    pub fn decode_all(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, false).map_err(|_| undecodable())
    }

    /// Whether a prompt lacks the prefix, such as BOS, that the tokenizer adds to every text.
    pub fn lacks_opening(&self, tokens: &[u32]) -> bool {
        !tokens.starts_with(&self.opening)
    }

    /// Strips the prefix, such as BOS, that the tokenizer adds to every text.
    pub fn unopened<'a>(&self, tokens: &'a [u32]) -> &'a [u32] {
        tokens.strip_prefix(&self.opening[..]).unwrap_or(tokens)
    }

    /// Decodes a prompt with its special tokens, except the prefix (such as BOS) that the server will add itself.
    pub fn decode_for_a_server(&self, tokens: &[u32]) -> Result<String> {
        self.decode_all(
            tokens.strip_prefix(&self.opening[..]).filter(|own| !own.is_empty()).unwrap_or(tokens),
        )
    }

    /// Strips special tokens, such as a chat template's, from the text.
    pub fn bare(&self, text: &str) -> Result<String> {
        let tokens = self.ids(text)?;
        if tokens.iter().any(|&id| self.is_special(id)) { self.decode(&tokens) } else { Ok(text.to_owned()) }
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.inner
            .id_to_token(id)
            .is_some_and(|token| self.inner.get_added_vocabulary().is_special_token(&token))
    }

    /// Each token whose text is made of `wanted` characters.
    pub fn tokens_of(&self, wanted: fn(char) -> bool) -> Vec<Entry> {
        let word_pieces = matches!(self.inner.get_model(), tokenizers::ModelWrapper::WordPiece(_));
        let entry = |id: u32| {
            let (token, text) = (self.inner.id_to_token(id)?, self.decode(&[id]).ok()?);
            let (begins, text) = if word_pieces {
                (!token.starts_with("##"), text.trim_start_matches("##"))
            } else {
                (token.starts_with(['Ġ', '▁', ' ']), text.trim_start_matches(' '))
            };
            (!text.is_empty() && text.chars().all(wanted)).then(|| (id, text.to_owned(), begins))
        };
        (0..self.vocabulary as u32).filter_map(entry).collect()
    }

    /// The tokens that are all digits.
    pub fn numerals(&self) -> &[Entry] {
        self.numerals.get_or_init(|| self.tokens_of(|c| c.is_ascii_digit()))
    }

    pub fn chats(&self) -> bool {
        self.chat.is_some()
    }

    /// The settings of `enable_thinking` that a conversation is tried under.
    pub fn thinking_modes(&self) -> &[Thinking] {
        self.chat.as_ref().map_or(&[None], ChatTemplate::thinking_modes)
    }

    /// Renders a one-message conversation with the chat template, as a test text for comparing two tokenizers.
    pub fn rendered_greeting(&self, greeting: &str) -> Result<Option<String>> {
        let render =
            |template: &ChatTemplate| template.render(&[Message::new("user", greeting)], None, true, None);
        self.chat.as_ref().map(render).transpose()
    }

    /// The tokens with which the model ends a reply: those that the template writes after one, up to the first
    /// that ends a generation.
    pub fn end_of_reply(&self) -> Result<Vec<u32>> {
        const REPLY: &str = "THE_REPLY";
        let Some(template) = &self.chat else { return Ok(Vec::new()) };
        let messages = [Message::new("user", "Hello"), Message::new("assistant", REPLY)];
        let text = template.render(&messages, None, false, None)?;
        let reply_end = text.rfind(REPLY).map_or(text.len(), |start| start + REPLY.len());
        let after = self.split(&text)?.into_iter().filter(|(_, span)| span.start >= reply_end);
        let mut tokens: Vec<u32> = after.map(|token| token.0).collect();
        match tokens.iter().position(|token| self.stops.contains(token)) {
            Some(stop) => tokens.truncate(stop + 1),
            None if tokens.iter().any(|&token| self.is_special(token)) => {}
            None => tokens.extend(self.stops.first()),
        }
        Ok(tokens)
    }
}

/// Omits the tokenizers library's own message, which could quote the text.
fn undecodable() -> Error {
    Error::input("the tokenizer cannot decode what the model said")
}

/// The `tokenizer.json` of a byte-level `model` that pre-tokenizes with each regex in `splits`.
pub(super) fn byte_level(model: Value, splits: &[String]) -> Value {
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let split = |regex| json!({"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated", "invert": false});
    let steps: Vec<Value> = splits.iter().map(split).chain([bytes.clone()]).collect();
    json!({"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}, "decoder": bytes, "model": model})
}

/// The `added_tokens` of a `tokenizer.json`, from each token's id, its text, and whether it is special.
pub(super) fn added_tokens<'a>(tokens: impl Iterator<Item = (u32, &'a str, bool)>) -> Value {
    let added = |(id, content, special)| {
        json!({
            "id": id,
            "content": content,
            "special": special,
            "single_word": false,
            "lstrip": false,
            "rstrip": false,
            "normalized": false,
        })
    };
    tokens.map(added).collect()
}
