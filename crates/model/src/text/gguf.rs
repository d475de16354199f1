//! The tokenizer and the chat template that a GGUF file carries, rebuilt as llama.cpp runs them.

use std::collections::HashMap;
use std::path::Path;

use ldede_apply::checkpoint::Companions;
use ldede_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::chat::ChatTemplate;
use super::tokenizer::{Limits, SpecialTokens, Tokenizer, added_tokens, byte_level};
use crate::gguf::{Gguf, is_gguf};

/// How GPT-2 splits a text into words, and how Llama 3 does with `DIGITS` standing for a run of digits.
const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// llama.cpp ends a generation at these, whatever the file gives as its end token.
const ENDS: [&str; 7] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<end_of_turn>",
];

/// A text to compare two tokenizers on.
const GREETING: &str = "Call 020-7946-0123 on 17 March, or write to Zoë at z.quill71@example.org";

/// Values of `tokenizer.ggml.token_type`.
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;

impl Tokenizer {
    /// Loads the tokenizer of a GGUF file or a model folder. `path` may also be a file in that folder.
    pub fn named(path: &Path, limits: Limits) -> Result<Self> {
        if is_gguf(path) {
            return Self::of_gguf(&Gguf::open(path)?, None, limits);
        }
        Self::load(
            &Companions::of(if path.is_file() { ldede_core::files::folder_of(path) } else { path }),
            limits,
        )
    }

    /// The file's own vocabulary and template. `given` supplies whichever of the two it lacks.
    pub fn of_gguf(gguf: &Gguf, given: Option<Self>, limits: Limits) -> Result<Self> {
        let vocabulary = Vocabulary(gguf);
        given.iter().try_for_each(|given| vocabulary.check_is_that_of(given))?;
        let (mut tokenizer, given_template) = match (vocabulary.tokenizer(limits), given) {
            (Ok(own), None) => (own, None),
            (Ok(mut own), Some(given)) => {
                let text = given.rendered_greeting(GREETING).ok().flatten().unwrap_or(GREETING.into());
                own.departs_from_training = own.ids(&text)? != given.ids(&text)?;
                (own, given.chat)
            }
            (Err(_), Some(mut given)) => {
                let template = given.chat.take();
                (given, template)
            }
            (Err(error), None) => {
                let hint = "name the model that it was converted from: --tokenizer MODEL";
                return Err(error.at(gguf.path().display()).hint(hint));
            }
        };
        tokenizer.chat = vocabulary.template()?.or(given_template);
        Ok(tokenizer)
    }
}

struct Vocabulary<'a>(&'a Gguf);

impl Vocabulary<'_> {
    fn setting(&self, name: &str) -> &Value {
        self.0.metadata.get(&format!("tokenizer.{name}")).unwrap_or(&Value::Null)
    }

    fn list(&self, name: &str) -> &[Value] {
        self.setting(name).as_array().map_or(&[], Vec::as_slice)
    }

    fn tokens(&self) -> Vec<&str> {
        self.list("ggml.tokens").iter().map(|token| token.as_str().unwrap_or_default()).collect()
    }

    fn id(&self, role: &str) -> Option<u32> {
        let id = self.setting(&format!("ggml.{role}_token_id")).as_u64()?;
        (id < self.list("ggml.tokens").len() as u64).then_some(id as u32)
    }

    fn tokenizer(&self, limits: Limits) -> Result<Tokenizer> {
        let tokens = self.tokens();
        if tokens.is_empty() {
            return Err(Error::input("it holds no vocabulary"));
        }
        let vocabulary: Map<String, Value> =
            tokens.iter().enumerate().map(|(id, &token)| (token.to_owned(), id.into())).collect();
        let (mut description, adds_bos) = match self.setting("ggml.model").as_str().unwrap_or("none") {
            "gpt2" => self.byte_pairs(vocabulary)?,
            "llama" => (self.sentence_pieces(&tokens, vocabulary), true),
            other => {
                return Err(Error::input(format!(
                    "its tokenizer is of the kind `{other}`, which is not supported"
                )));
            }
        };
        let kinds = self.list("ggml.token_type").iter().map(Value::as_u64);
        let added = tokens.iter().zip(kinds).enumerate().filter_map(|(id, (&token, kind))| {
            let kind = kind.filter(|kind| (UNKNOWN..=USER_DEFINED).contains(kind))?;
            Some((id as u32, token, kind <= CONTROL))
        });
        let named = ["eos", "eot", "eom"].into_iter().filter_map(|role| self.id(role));
        let by_text = (0..).zip(&tokens).filter(|(_, token)| ENDS.contains(token)).map(|(id, _)| id);
        let mut stops: Vec<u32> = named.chain(by_text).collect();
        stops.dedup();
        let ends = stops.iter().map(|&id| (id, tokens[id as usize], true));
        description["added_tokens"] = added_tokens(added.filter(|(id, ..)| !stops.contains(id)).chain(ends));
        let adds_bos = self.setting("ggml.add_bos_token").as_bool().unwrap_or(adds_bos);
        let opening = Vec::from_iter(self.id("bos").filter(|_| adds_bos));
        let boundary = self.id("bos").or(stops.first().copied()).unwrap_or(0);
        Tokenizer::described(&description, SpecialTokens { opening, boundary, stops }, limits)
    }

    /// Builds a byte-level BPE `tokenizer.json`, and returns whether this kind of tokenizer adds BOS by default.
    fn byte_pairs(&self, vocabulary: Map<String, Value>) -> Result<(Value, bool)> {
        let llama3 = |digits| vec![LLAMA3_WORDS.replace("DIGITS", digits)];
        let (splits, is_llama3) = match self.setting("ggml.pre").as_str().unwrap_or("default") {
            "gpt-2" | "phi-2" | "mpt" | "olmo" => (vec![GPT2_WORDS.into()], false),
            "smollm" | "starcoder" | "refact" => (vec![r"\p{N}".into(), GPT2_WORDS.into()], false),
            "llama-bpe" | "llama3" | "llama-v3" | "falcon3" => (llama3(r"\p{N}{1,3}"), true),
            "smaug-bpe" | "dbrx" => (llama3(r"\p{N}{1,3}"), false),
            "qwen2" | "deepseek-r1-qwen" => (llama3(r"\p{N}"), false),
            other => {
                return Err(Error::input(format!(
                    "its tokenizer splits words as `{other}` does, which is not supported"
                )));
            }
        };
        let model = json!({
            "type": "BPE",
            "vocab": vocabulary,
            "merges": self.list("ggml.merges"),
            "ignore_merges": is_llama3,
        });
        Ok((byte_level(model, &splits), is_llama3))
    }

    /// SentencePiece joins whichever neighbours make the piece with the highest score, so the merges are every way
    /// of cutting each piece in two, in that order.
    fn sentence_pieces(&self, tokens: &[&str], vocabulary: Map<String, Value>) -> Value {
        let score = |id: usize| self.list("ggml.scores").get(id).and_then(Value::as_f64).unwrap_or(0.0);
        let scores: Vec<f64> = (0..tokens.len()).map(score).collect();
        let mut order: Vec<usize> = (0..tokens.len()).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let cuts = order
            .into_iter()
            .flat_map(|id| tokens[id].char_indices().skip(1).map(move |(at, _)| tokens[id].split_at(at)));
        let merges: Vec<(&str, &str)> = cuts
            .filter(|(left, right)| vocabulary.contains_key(*left) && vocabulary.contains_key(*right))
            .collect();
        let replace =
            |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let mut normalizers = vec![replace(" ", "▁")];
        let mut decoders = vec![replace("▁", " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
        if self.setting("ggml.add_space_prefix").as_bool().unwrap_or(true) {
            normalizers.insert(0, json!({"type": "Prepend", "prepend": "▁"}));
            decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
        }
        let unknown = tokens[self.id("unknown").unwrap_or(0) as usize];
        json!({
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": {"type": "BPE", "merges": merges, "vocab": vocabulary, "byte_fallback": true, "unk_token": unknown},
        })
    }

    /// Rejects another model's tokenizer: it would turn every prompt into nonsense, and no secret would come out.
    fn check_is_that_of(&self, given: &Tokenizer) -> Result<()> {
        let ids: HashMap<&str, u32> = self.tokens().into_iter().zip(0..).collect();
        let theirs = given.inner.get_vocab(false);
        let same = theirs.iter().filter(|(token, id)| ids.get(token.as_str()) == Some(id)).count();
        if !ids.is_empty() && 10 * same < 9 * theirs.len() {
            return Err(Error::input("--tokenizer names a model with other tokens than this file's")
                .at(self.0.path().display()));
        }
        Ok(())
    }

    fn template(&self) -> Result<Option<ChatTemplate>> {
        let text =
            |role| self.id(role).map_or(Value::from(""), |id| self.list("ggml.tokens")[id as usize].clone());
        let tokens = [("bos_token", text("bos")), ("eos_token", text("eos"))];
        let for_tools = self.setting("chat_template.tool_use").as_str();
        let template = |source| ChatTemplate::of(source, for_tools, tokens, self.0.path());
        self.setting("chat_template").as_str().map(template).transpose()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::gguf::tests::fixture;

    #[test]
    fn each_vocabulary_splits_text_as_llama_cpp_does() {
        let expected: BTreeMap<String, BTreeMap<String, Vec<u32>>> =
            serde_json::from_slice(&std::fs::read(fixture("tokens.json")).unwrap()).unwrap();
        assert_eq!(expected.len(), 5);
        for (kind, texts) in expected {
            let limits = Limits { vocabulary: 1000, window: 1000, masked: false };
            let tokenizer = Tokenizer::named(&fixture(&format!("vocabulary-{kind}.gguf")), limits).unwrap();
            for (text, tokens) in texts {
                // llama.cpp puts a second BOS before a text that has one.
                let (ours, own) = (tokenizer.prompt(&text).unwrap(), tokenizer.ids(&text).unwrap());
                assert_eq!(
                    if text.starts_with("<s>") { &tokens[tokens.len() - ours.len()..] } else { &tokens },
                    ours,
                    "{kind}"
                );
                assert!(tokens.ends_with(&own), "{kind}");
                assert!(
                    text.contains('<') || tokenizer.decode_for_a_server(&ours).unwrap() == text,
                    "{kind}"
                );
            }
        }
    }
}
