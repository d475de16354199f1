//! Finds out what a server can do, with prompts that hold nothing personal.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ldede_core::personal::Personal;
use ldede_core::{Error, ErrorKind, Progress, Result};
use ldede_model::lm::{Decoding, Sequence};
use ldede_model::text::{ChatTemplate, Limits, Tokenizer};
use serde_json::json;

use super::address::Address;
use super::client::Client;
use super::connection::{Connection, Fault, failure};
use super::dialect::{Dialect, Input, Question, Said};
use super::remote::Remote;

const GREETING: &str = "On 17 March, 1204 lighthouse keepers wrote to the harbourmaster";
/// How the ChatML template begins that llama.cpp shows for a file that has none.
const FALLBACK_TEMPLATE: &str = "{%- for message in messages -%}\n  {{- '<|im_start|>' + message.role";
/// Tokens of a server's window that are left unused, since it may add some of its own to a prompt.
const MARGIN: usize = 4;
/// Stands for a window that is not known. The server then refuses what is too long for it.
const ANY_LENGTH: usize = 1 << 24;
const MOST_CONCURRENCY: usize = 256;

/// How to reach a server. Start from the default.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// Which of its models to scan. It is needed if there are several.
    pub model: Option<String>,
    /// A model's folder or GGUF file, for the tokenizer and the chat template that the server does not show.
    pub tokenizer: Option<PathBuf>,
    /// Sent as a bearer token.
    pub api_key: Option<String>,
    /// Lets the prompts, which hold personal data, go to a host other than loopback. That needs https too.
    pub allow_remote: bool,
    /// The most requests that are under way at once.
    pub concurrency: usize,
    /// The longest that one request may take.
    pub timeout: Duration,
}

impl Default for ServerOptions {
    fn default() -> Self {
        let timeout = Duration::from_secs(60);
        Self { model: None, tokenizer: None, api_key: None, allow_remote: false, concurrency: 4, timeout }
    }
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions").field("model", &self.model).finish_non_exhaustive()
    }
}

pub fn connect(url: &str, options: &ServerOptions, progress: &dyn Progress) -> Result<Remote> {
    if !(1..=MOST_CONCURRENCY).contains(&options.concurrency) || options.timeout.is_zero() {
        return Err(Error::input(format!(
            "--concurrency is from 1 to {MOST_CONCURRENCY}, and --timeout above 0"
        )));
    }
    let address = Address::parse(url, options.allow_remote)?;
    let place = address.api.clone();
    let at_server = |error: Error| error.at(&place);
    let client = Client::new(options.timeout, options.api_key.clone().map(Personal::new));
    let mut connection = Connection::open(address, client, options.model.as_deref()).map_err(at_server)?;
    if let Some(cause) = connection.forwarding().filter(|_| !options.allow_remote) {
        return Err(at_server(Error::input(format!("{cause}, and the prompts hold personal data")))
            .hint("give --allow-remote if they may leave this machine"));
    }
    let limits = |window| Limits { vocabulary: usize::MAX, window, masked: false };
    let window = connection.window.map_or(ANY_LENGTH, |window| window.saturating_sub(MARGIN).max(2 * MARGIN));
    let given =
        options.tokenizer.as_deref().map(|path| Tokenizer::named(path, limits(window))).transpose()?;

    let (raw, chats) = greet(&mut connection).map_err(at_server)?;
    let tokenizer = match given {
        Some(given) => given,
        None => {
            let mut stand_in = Tokenizer::stand_in(limits(ANY_LENGTH))?;
            stand_in.chat = chats.then(|| template(&connection)).transpose()?;
            stand_in
        }
    };
    let mut remote = Remote {
        pool: (rayon::ThreadPoolBuilder::new().num_threads(options.concurrency).build())
            .map_err(|cause| Error::new(ErrorKind::Io, format!("cannot start threads: {cause}")))?,
        completes: raw.is_some(),
        chats,
        scores: false,
        splits_otherwise: false,
        not_given: Default::default(),
        beginnings: Default::default(),
        connection,
        tokenizer,
    };
    remote.splits_otherwise =
        splits_otherwise(&remote, raw.and_then(|said| said.prompt_tokens)).map_err(at_server)?;
    if remote.splits_otherwise {
        progress.warn("the server splits text into other tokens than --tokenizer does; see that it names the served model");
    } else if !remote.tokenizer.is_stand_in {
        // Log-probabilities are asked for by token.
        let greeting = Sequence { tokens: remote.tokenizer.prompt(GREETING)?, start: 1 };
        remote.scores = remote.connection.score(&greeting).map_err(at_server)?.is_some();
    }
    if remote.connection.dialect == Dialect::Strict {
        remote.lacks("control of top-k and the repetition penalty, whose defaults can hide a leak");
    }
    Ok(remote)
}

fn greeted(connection: &Connection, input: Input) -> Result<Result<Said, Fault>> {
    connection.ask(&Question::new(input, 2, Decoding::Greedy))
}

/// What it says to a raw completion, and whether it chats. It fails if it does neither.
fn greet(connection: &mut Connection) -> Result<(Option<Said>, bool)> {
    let both = |connection: &Connection| {
        let raw = greeted(connection, Input::Text(GREETING.into()))?;
        // A failure might pass, and must not be taken for an endpoint that is not there.
        if let Err(Fault::Failed(cause)) = &raw {
            return Err(failure(cause));
        }
        Ok((
            raw,
            greeted(connection, Input::Chat(json!({"messages": [{"role": "user", "content": GREETING}]})))?,
        ))
    };
    let mut answers = both(connection)?;
    let dislikes_a_field = |answer: &Result<Said, Fault>| matches!(answer, Err(Fault::Refused(400 | 422)));
    if connection.dialect == Dialect::Other
        && (dislikes_a_field(&answers.0) || answers.0.is_err() && dislikes_a_field(&answers.1))
    {
        connection.dialect = Dialect::Strict;
        answers = both(connection)?;
    }
    match answers {
        (Err(_), Err(fault)) | (_, Err(fault @ Fault::Failed(_))) => Err(failure(&fault.to_string())),
        (raw, chat) => Ok((raw.ok(), chat.is_ok())),
    }
}

/// The chat template from llama.cpp's `/props`, or a stand-in. BOS is left empty, since the server adds it.
fn template(connection: &Connection) -> Result<ChatTemplate> {
    let shown = &connection.properties;
    let is_the_models = |source: &&str| source.contains("messages") && !source.starts_with(FALLBACK_TEMPLATE);
    let Some(source) = shown["chat_template"].as_str().filter(is_the_models) else {
        return ChatTemplate::stand_in();
    };
    let tokens =
        [("bos_token", "".into()), ("eos_token", shown["eos_token"].as_str().unwrap_or_default().into())];
    ChatTemplate::of(
        source,
        shown["chat_template_tool_use"].as_str(),
        tokens,
        Path::new(&connection.address.api),
    )
}

/// Whether the server's token count differs from `--tokenizer`'s, for the greeting (`counted`) or for the greeting in
/// the chat template. A difference of one is allowed, for BOS.
fn splits_otherwise(remote: &Remote, counted: Option<usize>) -> Result<bool> {
    let Remote { connection, tokenizer, .. } = remote;
    let differs = |counted: usize, tokens: &[u32]| counted.abs_diff(tokens.len()) > 1;
    let Some(counted) = counted.filter(|_| !tokenizer.is_stand_in) else { return Ok(false) };
    if differs(counted, &tokenizer.prompt(GREETING)?) {
        return Ok(true);
    }
    let Some(rendered) = tokenizer.rendered_greeting(GREETING)? else { return Ok(false) };
    let tokens = tokenizer.rendered(&rendered)?;
    let said = greeted(connection, Input::Text(tokenizer.decode_for_a_server(&tokens)?))?;
    Ok(said.ok().and_then(|said| said.prompt_tokens).is_some_and(|counted| differs(counted, &tokens)))
}
