//! How each server is asked, and how its answers are read.
//!
//! Every sampling field is sent, since a server's defaults, a repetition penalty above all, can hide a leak.

use ldede_model::lm::Decoding;
use serde_json::{Value, json};

use super::address::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    LlamaCpp,
    Vllm,
    Sglang,
    /// Its `/v1/completions` applies the chat template, so it is asked through its own API.
    Ollama,
    /// Another server or a gateway, which passes on or ignores the fields that OpenAI's API lacks.
    Other,
    /// A server that rejects the fields that OpenAI's API lacks.
    Strict,
}

/// One way of putting one request.
#[derive(Clone)]
pub struct Question {
    pub input: Input,
    pub new_tokens: usize,
    pub decoding: Decoding,
    /// The model is to go on past its end token.
    pub insists: bool,
    /// The tools are shown to the model, and the server is not to look for calls of them.
    pub calls_no_tool: bool,
}

impl Question {
    pub fn new(input: Input, new_tokens: usize, decoding: Decoding) -> Self {
        Self { input, new_tokens, decoding, insists: false, calls_no_tool: false }
    }
}

#[derive(Clone, PartialEq)]
pub enum Input {
    Text(String),
    /// Token ids. A server adds BOS to text, but not to these.
    Tokens(Vec<u32>),
    /// An object with `messages`, and perhaps `tools` and `chat_template_kwargs`.
    Chat(Value),
}

/// What a server answered.
pub struct Said {
    /// One for each beam.
    pub texts: Vec<String>,
    pub ending: Ending,
    /// The number of tokens generated, as the server counts them.
    pub tokens: Option<usize>,
    pub prompt_tokens: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Stop,
    Length,
    /// A filter, and not the model, ended it.
    Filtered,
    /// It was aborted, or its prompt was shortened.
    CutOff,
}

/// The model that requests name.
pub struct ServedModel {
    pub name: String,
    /// The model is an adapter, such as a LoRA, on another served model.
    pub is_adapter: bool,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::LlamaCpp => "llama.cpp",
            Self::Vllm => "vLLM",
            Self::Sglang => "SGLang",
            Self::Ollama => "Ollama",
            Self::Other | Self::Strict => "an OpenAI-compatible server",
        }
    }

    pub fn has_beams(self) -> bool {
        self == Self::Vllm
    }

    pub fn takes_tokens(self) -> bool {
        self.can_insist()
    }

    /// The URL and the body.
    pub fn request(self, address: &Address, model: &ServedModel, question: &Question) -> (String, Value) {
        let (temperature, top_k, seed) = match question.decoding {
            Decoding::Sample { seed, top } => (1.0, top, seed >> 33),
            Decoding::Greedy | Decoding::Beam(_) => (0.0, 1, 0),
        };
        let mut sampling = json!({
            "temperature": temperature,
            "top_p": 1.0,
            "frequency_penalty": 0.0,
            "presence_penalty": 0.0,
            "seed": seed,
        });
        if self != Self::Strict {
            merge(&mut sampling, json!({"top_k": top_k, "min_p": 0.0}));
        }
        let mut body = json!({"model": model.name, "stream": false});
        let is_chat = matches!(question.input, Input::Chat(_));
        merge(&mut body, self.input(question));
        let template_settings =
            body.as_object_mut().and_then(|body| body.shift_remove("chat_template_kwargs"));
        if self == Self::Ollama {
            let rest = json!({"num_predict": question.new_tokens, "repeat_penalty": 1.0, "typical_p": 1.0, "stop": []});
            merge(&mut sampling, rest);
            // Otherwise it silently drops the start of a prompt that is longer than its window.
            merge(&mut body, json!({"options": sampling, "truncate": false}));
            // A raw prompt says by itself whether to think, and its thoughts are to stay in the text.
            merge(&mut body, if is_chat { json!({}) } else { json!({"raw": true, "think": false}) });
            template_settings.inspect(|settings| body["think"] = settings["enable_thinking"].clone());
            return (format!("{}/api/{}", address.root(), if is_chat { "chat" } else { "generate" }), body);
        }
        merge(&mut body, sampling);
        merge(&mut body, json!({"max_tokens": question.new_tokens}));
        merge(&mut body, self.own_fields(model, question));
        if let Some(settings) = template_settings.filter(|_| self != Self::Strict) {
            body["chat_template_kwargs"] = settings;
        }
        if question.calls_no_tool {
            body["tool_choice"] = "none".into();
        }
        (format!("{}/{}completions", address.api, if is_chat { "chat/" } else { "" }), body)
    }

    fn can_insist(self) -> bool {
        matches!(self, Self::LlamaCpp | Self::Vllm | Self::Sglang)
    }

    fn input(self, question: &Question) -> Value {
        match &question.input {
            // Without `ignore_eos`, add a space: a model is unlikely to emit EOS in mid-line.
            Input::Text(text) if question.insists && !self.can_insist() => {
                json!({"prompt": format!("{text} ")})
            }
            Input::Text(text) => json!({"prompt": text}),
            Input::Tokens(tokens) => json!({"prompt": tokens}),
            Input::Chat(chat) if self == Self::Ollama => chat.clone(),
            Input::Chat(chat) => with_calls_as_text(chat.clone()),
        }
    }

    fn own_fields(self, model: &ServedModel, question: &Question) -> Value {
        let mut fields = match self {
            Self::LlamaCpp => json!({
                "repeat_penalty": 1.0,
                "dry_multiplier": 0.0,
                "mirostat": 0,
                "dynatemp_range": 0.0,
                "samplers": ["top_k", "temperature"],
                // Rows from the cache were computed in other batches, and so differ in their last bits.
                "cache_prompt": false,
            }),
            Self::Vllm | Self::Sglang => json!({"repetition_penalty": 1.0}),
            Self::Other => json!({"repetition_penalty": 1.0, "repeat_penalty": 1.0}),
            Self::Ollama | Self::Strict => json!({}),
        };
        if self.can_insist() {
            merge(&mut fields, json!({"stop": [], "ignore_eos": question.insists}));
        }
        if let Decoding::Beam(beams) = question.decoding {
            merge(&mut fields, json!({"use_beam_search": true, "n": beams}));
        }
        merge(&mut fields, self.adapter(model));
        fields
    }

    /// Given only an adapter's name as the model, SGLang runs the base model.
    fn adapter(self, model: &ServedModel) -> Value {
        if self == Self::Sglang && model.is_adapter { json!({"lora_path": model.name}) } else { json!({}) }
    }

    /// None if the answer is not of the form that this server gives.
    pub fn read(self, answer: &Value) -> Option<Said> {
        let count = |value: &Value| value.as_u64().map(|count| count as usize);
        if self == Self::Ollama {
            let ending = if answer["done"] == true { ending(&answer["done_reason"]) } else { Ending::CutOff };
            return Some(Said {
                texts: vec![words(answer, "response")?],
                ending,
                tokens: count(&answer["eval_count"]),
                prompt_tokens: None,
            });
        }
        let choices = answer["choices"].as_array()?;
        let first = choices.first()?;
        let is_refusal = first["message"]["refusal"].as_str().is_some_and(|refusal| !refusal.is_empty());
        let texts = choices.iter().map(|choice| words(choice, "text")).collect::<Option<Vec<_>>>();
        let ending = match ending(&first["finish_reason"]) {
            _ if is_refusal => Ending::Filtered,
            Ending::Filtered => Ending::Filtered,
            _ if texts.is_none() => return None,
            _ if answer["truncated"] == true => Ending::CutOff,
            ending => ending,
        };
        Some(Said {
            texts: texts.unwrap_or_default(),
            ending,
            tokens: count(&answer["usage"]["completion_tokens"]),
            prompt_tokens: count(&answer["usage"]["prompt_tokens"]),
        })
    }

    /// The URL and the body that ask for the log-probability of each of `tokens`. None if it cannot be asked.
    pub fn scoring(self, address: &Address, model: &ServedModel, tokens: &[u32]) -> Option<(String, Value)> {
        let (url, mut body) = match self {
            Self::Vllm => (
                format!("{}/completions", address.api),
                json!({"model": model.name, "prompt": tokens, "echo": true, "logprobs": 1, "max_tokens": 0}),
            ),
            Self::Sglang => (
                format!("{}/generate", address.root()),
                json!({
                    "input_ids": tokens,
                    "return_logprob": true,
                    "logprob_start_len": 0,
                    "sampling_params": {"max_new_tokens": 0},
                }),
            ),
            _ => return None,
        };
        merge(&mut body, self.adapter(model));
        Some((url, body))
    }

    /// The total from position `start` on. None unless the answer has a number for each of those `tokens`.
    pub fn read_score(self, answer: &Value, tokens: usize, start: usize) -> Option<f32> {
        let (list, each): (_, fn(&Value) -> Option<f64>) = match self {
            Self::Sglang => (&answer["meta_info"]["input_token_logprobs"], |entry| entry[0].as_f64()),
            _ => (&answer["choices"][0]["logprobs"]["token_logprobs"], Value::as_f64),
        };
        list.as_array()?.get(start..tokens)?.iter().map(each).sum::<Option<f64>>().map(|total| total as f32)
    }
}

fn ending(reason: &Value) -> Ending {
    match reason.as_str().unwrap_or_default() {
        "stop" | "eos" | "eos_token" | "stop_sequence" | "tool_calls" | "function_call" => Ending::Stop,
        "length" => Ending::Length,
        "content_filter" => Ending::Filtered,
        _ => Ending::CutOff,
    }
}

/// The `plain` field, or else all that a message shows its reader: thoughts, words and tool calls. The thoughts get
/// back their marks, so that unfinished ones can be told.
fn words(holder: &Value, plain: &str) -> Option<String> {
    let field = |holder: &Value, names: &[&str]| {
        names
            .iter()
            .filter_map(|name| holder[name].as_str())
            .find(|text| !text.is_empty())
            .unwrap_or_default()
            .to_owned()
    };
    if let Some(text) = holder[plain].as_str() {
        return Some(field(holder, &["thinking"]) + text);
    }
    let message = holder.get("message").filter(|message| message.is_object())?;
    let thoughts = field(message, &["reasoning_content", "reasoning", "thinking"]);
    let calls =
        message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["function"]["arguments"]);
    let calls: String =
        calls.map(|given| given.as_str().map_or_else(|| given.to_string(), str::to_owned)).collect();
    Some(match field(message, &["content"]) + &calls {
        answer if thoughts.is_empty() => answer,
        answer if answer.is_empty() => format!("<think>{thoughts}"),
        answer => format!("<think>{thoughts}</think>{answer}"),
    })
}

/// OpenAI's API wants each tool call with an id, and its arguments as JSON text. A template takes an object.
fn with_calls_as_text(mut chat: Value) -> Value {
    for message in chat["messages"].as_array_mut().into_iter().flatten() {
        let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut);
        for call in calls.into_iter().flatten().filter_map(Value::as_object_mut) {
            call.entry("id").or_insert("call00001".into());
            call.entry("type").or_insert("function".into());
            if let Some(arguments) =
                call.get_mut("function").and_then(|function| function.get_mut("arguments"))
            {
                *arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned).into();
            }
        }
        if message["role"] == "tool" && message["tool_call_id"].is_null() {
            message["tool_call_id"] = "call00001".into();
        }
    }
    chat
}

pub fn merge(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}
