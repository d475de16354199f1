//! JSON over HTTP, with a time limit and retries. No message quotes a reply, which may repeat the prompt.

use std::io::Read;
use std::time::Duration;

use ldede_core::files::MIB;
use ldede_core::personal::Personal;
use ldede_core::{Error, ErrorKind, Result};
use ldede_hub::http;
use serde_json::Value;
use ureq::Agent;
use ureq::http::{Method, Request};

const ATTEMPTS: u32 = 4;
/// Doubled after each attempt, unless the server names a pause.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MOST_REPLY_BYTES: u64 = 16 * MIB;

pub struct Client {
    agent: Agent,
    key: Option<Personal<String>>,
}

pub enum Reply {
    Json(Value),
    /// Refused with this HTTP status, which a retry would not change.
    Refused(u16),
    /// Every attempt failed, the last for this cause.
    Failed(String),
}

/// One attempt's result.
pub enum Attempt {
    Done(Reply),
    /// A retryable failure, with its cause and the server's `Retry-After`.
    Busy(String, Option<Duration>),
    Stalled,
}

impl Client {
    pub fn new(timeout: Duration, key: Option<Personal<String>>) -> Self {
        Self { agent: http::direct_client(timeout), key }
    }

    /// A GET, or with a `body` a POST. A redirect or a 401 is an error, since no other request would fare better.
    pub fn send(&self, url: &str, body: Option<&Value>) -> Result<Reply> {
        let mut stalls = 0;
        let mut attempt = 1;
        loop {
            let (cause, pause) = match self.attempt(url, body)? {
                Attempt::Done(reply) => return Ok(reply),
                Attempt::Busy(cause, pause) => (cause, pause),
                Attempt::Stalled => {
                    stalls += 1;
                    ("it gave no answer in time".into(), None)
                }
            };
            let pause = pause.unwrap_or(FIRST_PAUSE * (1 << (attempt - 1)));
            if attempt == ATTEMPTS || stalls == 2 || pause > LONGEST_PAUSE {
                return Ok(Reply::Failed(cause));
            }
            std::thread::sleep(pause);
            attempt += 1;
        }
    }

    /// One GET of something that a server need not have.
    pub fn look_for(&self, url: &str) -> Option<Value> {
        match self.attempt(url, None) {
            Ok(Attempt::Done(Reply::Json(value))) => Some(value),
            _ => None,
        }
    }

    fn attempt(&self, url: &str, body: Option<&Value>) -> Result<Attempt> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = Request::builder().method(method).uri(url).header("accept", "application/json");
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {}", key.reveal()));
        }
        let stray = |_| Error::input("the API key holds a stray character");
        let sent = match body {
            Some(body) => self.agent.run(
                request.header("content-type", "application/json").body(body.to_string()).map_err(stray)?,
            ),
            None => self.agent.run(request.body(()).map_err(stray)?),
        };
        let response = match sent {
            Ok(response) => response,
            Err(cause) => return Ok(broken(&cause)),
        };
        let pause = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        Ok(match response.status().as_u16() {
            200 => read(response.into_body().into_reader()),
            300..=399 => {
                return Err(Error::new(ErrorKind::Io, "it answers with a redirect, and none is followed")
                    .hint("give the URL that it leads to, if the prompts may go there"));
            }
            401 => {
                return Err(Error::input("it wants a key, or does not take the one given")
                    .hint("put the key in LDEDE_PATCH_API_KEY"));
            }
            status @ (408 | 429 | 500 | 502..) => {
                Attempt::Busy(format!("it answered {status}"), pause.map(Duration::from_secs))
            }
            status => Attempt::Done(Reply::Refused(status)),
        })
    }
}

pub fn read(body: impl Read) -> Attempt {
    let mut bytes = Vec::new();
    if let Err(cause) = body.take(MOST_REPLY_BYTES).read_to_end(&mut bytes) {
        return broken(&cause.into());
    }
    match serde_json::from_slice::<Value>(&bytes) {
        Ok(value) if value.is_object() && value["error"].is_null() => Attempt::Done(Reply::Json(value)),
        Ok(value) if value.is_object() => Attempt::Busy("it answered with an error".into(), None),
        _ => Attempt::Busy("its answer is not the JSON of this API".into(), None),
    }
}

fn broken(cause: &ureq::Error) -> Attempt {
    match cause {
        ureq::Error::Timeout(_) => Attempt::Stalled,
        ureq::Error::Protocol(_) => Attempt::Busy("its answer is not HTTP".into(), None),
        cause => Attempt::Busy(format!("the connection failed ({cause})"), None),
    }
}
