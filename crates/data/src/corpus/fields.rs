//! The names that training formats give to the parts of a record, in lower case.
//!
//! They are those of TRL, ShareGPT and Alpaca, of OpenAI's chat, preference and Responses files, and of Anthropic,
//! Bedrock and Gemini. `search/turns.rs` has the parts of their messages.

pub const SYSTEMS: &[&str] =
    &["system", "system_prompt", "system_message", "systeminstruction", "system_instruction", "instructions"];
pub const LISTS: &[&str] =
    &["messages", "conversations", "conversation", "contents", "dialog", "dialogue", "chat", "turns"];
pub const QUESTIONS: &[&str] = &["instruction", "prompt", "question", "query", "input", "inputs", "context"];
pub const REPLIES: &[&str] = &[
    "completion",
    "response",
    "answer",
    "reply",
    "output",
    "target",
    "targets",
    "chosen",
    "preferred_output",
];
pub const REJECTED: &[&str] = &["rejected", "rejected_response", "non_preferred_output"];
pub const TOOLS: &[&str] = &["tools", "functions", "toolconfig"];

/// Holds the text of a record's token ids, once `tokens.rs` has decoded them.
pub(super) const DECODED: &str = "decodedtokenids";
