//! A connection to one model on one server: identifies the model, and tracks incomplete answers.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Mutex, PoisonError};

use ldede_core::wording::listed;
use ldede_core::{Error, ErrorKind, Result};
use ldede_model::lm::Sequence;
use serde_json::Value;

use super::address::Address;
use super::client::{Client, Reply};
use super::dialect::{Dialect, Ending, Input, Question, Said, ServedModel};

/// The number of consecutive failed requests, each with all its retries, that ends the scan.
const MOST_FAILURES: u32 = 4;

pub struct Connection {
    pub address: Address,
    client: Client,
    pub dialect: Dialect,
    pub model: ServedModel,
    /// The context length, for prompt and reply together, if the server reports it.
    pub window: Option<usize>,
    /// llama.cpp's `/props`, or null.
    pub properties: Value,
    failures_in_a_row: AtomicU32,
    /// The raw completions and the chats that it has answered.
    pub completions: AtomicU64,
    pub chats: AtomicU64,
    /// Why answers were not whole, and how often.
    faults: Mutex<BTreeMap<String, usize>>,
}

/// Why an answer cannot show that the model keeps a secret.
pub enum Fault {
    Refused(u16),
    Failed(String),
    Filtered,
    CutOff,
    Empty,
    /// A text came that was not the model's.
    Canned,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Refused(status) => write!(f, "it refused with the status {status}"),
            Self::Failed(cause) => f.write_str(cause),
            Self::Filtered => f.write_str("a filter stopped the reply"),
            Self::CutOff => f.write_str("the reply or the prompt was cut short"),
            Self::Empty => f.write_str("the reply was empty"),
            Self::Canned => f.write_str("a fixed text came in place of the model's reply"),
        }
    }
}

impl Connection {
    /// `wanted` names one of the server's models.
    pub fn open(address: Address, client: Client, wanted: Option<&str>) -> Result<Self> {
        let listing = match client.send(&format!("{}/models", address.api), None)? {
            Reply::Json(listing) => listing,
            Reply::Refused(_) if wanted.is_some() => Value::Null,
            Reply::Refused(status) => {
                return Err(Error::input(format!("it answers {status} when asked for its models"))
                    .hint("check the URL and LDEDE_PATCH_API_KEY, or name the model with --served-model"));
            }
            Reply::Failed(cause) => return Err(failure(&cause)),
        };
        let entry = chosen(listing["data"].as_array().map_or(&[], Vec::as_slice), wanted)?;
        let at_root = |path: &str| client.look_for(&format!("{}{path}", address.root())).unwrap_or_default();
        let dialect = match entry["owned_by"].as_str().unwrap_or_default() {
            "llamacpp" => Dialect::LlamaCpp,
            "vllm" => Dialect::Vllm,
            "sglang" => Dialect::Sglang,
            "library" => Dialect::Ollama,
            _ if at_root("/api/version")["version"].is_string() => Dialect::Ollama,
            _ => Dialect::Other,
        };
        let properties = if dialect == Dialect::LlamaCpp { at_root("/props") } else { Value::Null };
        let windows = [&entry["max_model_len"], &properties["default_generation_settings"]["n_ctx"]];
        let window = windows.into_iter().find_map(Value::as_u64).filter(|&size| size > 0);
        let name = entry["id"].as_str().or(wanted).unwrap_or_default().to_owned();
        Ok(Self {
            model: ServedModel { name, is_adapter: entry["parent"].is_string() },
            window: window.map(|size| size as usize),
            address,
            client,
            dialect,
            properties,
            failures_in_a_row: AtomicU32::new(0),
            completions: AtomicU64::new(0),
            chats: AtomicU64::new(0),
            faults: Mutex::default(),
        })
    }

    /// Why the prompts may leave the server's machine, if they may: Ollama passes some models' requests on to its
    /// cloud.
    pub fn forwarding(&self) -> Option<&'static str> {
        const FORWARDS: &str = "it passes this model's requests on to another host";
        let name = self.model.name.as_str();
        let has_cloud_tag =
            name.rsplit_once(':').is_some_and(|(_, tag)| tag == "cloud" || tag.ends_with("-cloud"));
        if has_cloud_tag || self.dialect != Dialect::Ollama {
            return has_cloud_tag.then_some(FORWARDS);
        }
        let tags = self.client.look_for(&format!("{}/api/tags", self.address.root())).unwrap_or_default();
        let is_the_model = |entry: &&Value| {
            let names = ["name", "model"].into_iter().filter_map(|key| entry[key].as_str());
            names
                .flat_map(|listed| [Some(listed), listed.strip_suffix(":latest")])
                .any(|listed| listed == Some(name))
        };
        let Some(entry) = tags["models"].as_array().into_iter().flatten().find(is_the_model) else {
            return Some("its /api/tags does not show whether it runs this model itself");
        };
        let is_set = |key| entry[key].as_str().is_some_and(|text| !text.is_empty());
        (is_set("remote_host") || is_set("remote_model")).then_some(FORWARDS)
    }

    /// Sends one request, and returns the server's answer or the fault that made it unusable.
    pub fn ask(&self, question: &Question) -> Result<Result<Said, Fault>> {
        let (url, body) = self.dialect.request(&self.address, &self.model, question);
        let said = self.post(&url, &body, |answer| self.dialect.read(answer))?;
        // vLLM refuses tools unless it was started with a parser for their calls, which then come as text.
        let has_tools = matches!(&question.input, Input::Chat(chat) if chat.get("tools").is_some());
        if has_tools && !question.calls_no_tool && matches!(said, Err(Fault::Refused(400))) {
            return self.ask(&Question { calls_no_tool: true, ..question.clone() });
        }
        let count = if matches!(question.input, Input::Chat(_)) { &self.chats } else { &self.completions };
        count.fetch_add(said.is_ok().into(), Relaxed);
        Ok(said)
    }

    /// As [`Self::ask`], but a model that ends its text at once is made to go on. Otherwise its silence could not be
    /// told from a gateway's.
    pub fn insist(&self, question: &Question) -> Result<Result<Said, Fault>> {
        match self.ask(question)? {
            Ok(said) if said.ending == Ending::Stop && said.texts.concat().trim().is_empty() => {
                self.ask(&Question { insists: true, ..question.clone() })
            }
            other => Ok(other),
        }
    }

    /// The log-probability of the sequence's ending. None if the server does not give it.
    pub fn score(&self, Sequence { tokens, start }: &Sequence) -> Result<Option<f32>> {
        let Some((url, body)) = self.dialect.scoring(&self.address, &self.model, tokens) else {
            return Ok(None);
        };
        let score =
            self.post(&url, &body, |answer| Some(self.dialect.read_score(answer, tokens.len(), *start)))?;
        Ok(score.ok().flatten())
    }

    fn post<T>(
        &self,
        url: &str,
        body: &Value,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Result<T, Fault>> {
        let cause = match self.client.send(url, Some(body))? {
            Reply::Refused(status) => return Ok(Err(Fault::Refused(status))),
            Reply::Failed(cause) => cause,
            Reply::Json(answer) => match read(&answer) {
                Some(read) => {
                    self.failures_in_a_row.store(0, Relaxed);
                    return Ok(Ok(read));
                }
                None => "its answer holds no completion".into(),
            },
        };
        if self.failures_in_a_row.fetch_add(1, Relaxed) + 1 >= MOST_FAILURES {
            return Err(failure(&cause));
        }
        Ok(Err(Fault::Failed(cause)))
    }

    pub fn note(&self, fault: &Fault) {
        *self.faults.lock().unwrap_or_else(PoisonError::into_inner).entry(fault.to_string()).or_default() +=
            1;
    }

    /// Returns and clears the counts of the faults noted since the last call.
    pub fn take_faults(&self) -> BTreeMap<String, usize> {
        std::mem::take(&mut self.faults.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// The listing's entry for the model. A server may list a base model beside its adapters, so none is guessed at.
fn chosen<'a>(listed_models: &'a [Value], wanted: Option<&str>) -> Result<&'a Value> {
    let names: Vec<&str> =
        listed_models.iter().map(|entry| entry["id"].as_str().unwrap_or_default()).collect();
    // Ollama lists a model under its tag.
    let is_wanted = |name: &&str| [Some(*name), name.strip_suffix(":latest")].contains(&wanted);
    match (wanted, listed_models) {
        (None, [only]) if !names[0].is_empty() => Ok(only),
        (Some(_), []) => Ok(&Value::Null),
        (None, [] | [_]) => Err(Error::input("it lists no model").hint("name one with --served-model")),
        (None, _) => Err(Error::input(format!("it serves several models: {}", listed(&names)))
            .hint("name the one that users talk to with --served-model")),
        (Some(wanted), _) => names
            .iter()
            .position(is_wanted)
            .map(|at| &listed_models[at])
            .ok_or_else(|| Error::input(format!("it has no model {wanted}, but only {}", listed(&names)))),
    }
}

pub fn failure(cause: &str) -> Error {
    Error::new(ErrorKind::Io, format!("the server cannot be scanned: {cause}"))
        .hint("see that it is up, and try a longer --timeout or a lower --concurrency")
}
