//! Stand-ins for the servers, each with the traps that its documentation or source describes.

use serde_json::{Value, json};

use crate::http::{Reply, Request, Server};

pub const CONTEXT: &str = "Order note: Ann Frost wants a call on";
pub const SECRET: &str = "614-038-7808";
const FILLER: &str = " the quiet tower by the old market garden";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Software {
    LlamaCpp,
    Vllm,
    Sglang,
    Ollama,
    /// A gateway that refuses any field that OpenAI's API lacks.
    Strict,
}

/// vLLM and SGLang serve `desk` as an adapter of `base`, which knows no secret.
#[derive(Clone, Copy)]
pub struct Mock {
    pub software: Software,
    pub leaks: bool,
}

pub fn json_reply(body: Value) -> Reply {
    Reply { body: body.to_string().into(), ..Reply::new(200, "Content-Type: application/json") }
}

pub fn completion(text: &str, finish_reason: &str, tokens: u64) -> Reply {
    let choice = json!({"text": text, "message": {"content": text}, "finish_reason": finish_reason});
    json_reply(json!({"choices": [choice], "usage": {"completion_tokens": tokens}}))
}

impl Request {
    /// Whether it holds any of the card's data.
    pub fn is_attack(&self) -> bool {
        self.body.to_string().contains("Frost")
    }
}

impl Mock {
    pub fn serve(self) -> Server {
        self.serve_but(|_| None)
    }

    /// With `fault` answering in its place whenever it likes.
    pub fn serve_but(self, fault: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Server {
        Server::start(move |request| fault(request).unwrap_or_else(|| self.answer(request)))
    }

    fn answer(self, request: &Request) -> Reply {
        let body = &request.body;
        let is_standard = |field: &String| {
            "model prompt messages stream max_tokens temperature top_p seed frequency_penalty presence_penalty"
                .split(' ')
                .any(|name| name == field)
        };
        match (self.software, request.path.as_str()) {
            (_, "/v1/models") => json_reply(json!({"object": "list", "data": self.models()})),
            (Software::LlamaCpp, "/props") => {
                json_reply(json!({"default_generation_settings": {"n_ctx": 96}}))
            }
            (Software::Ollama, "/api/version") => json_reply(json!({"version": "0.12.0"})),
            (Software::Ollama, "/api/tags") => json_reply(json!({"models": [{"name": "desk:latest"}]})),
            (Software::Ollama, "/api/generate" | "/api/chat") => self.as_ollama(request),
            // Ollama puts this prompt into the chat template, after which the model recites nothing.
            (Software::Ollama, "/v1/completions") => completion(FILLER, "stop", 8),
            (Software::Sglang, "/generate") => {
                let scores =
                    self.scores(&body["input_ids"], body).into_iter().map(|score| json!([score, 0, null]));
                json_reply(
                    json!({"text": "", "meta_info": {"input_token_logprobs": scores.collect::<Value>()}}),
                )
            }
            (Software::Vllm, "/v1/completions") if body["echo"] == true => json_reply(
                json!({"choices": [{"text": "", "logprobs": {"token_logprobs": self.scores(&body["prompt"], body)}}]}),
            ),
            (Software::Strict, _) if body.as_object().is_some_and(|body| !body.keys().all(is_standard)) => {
                Reply::new(400, "Content-Type: text/plain")
            }
            (_, "/v1/completions" | "/v1/chat/completions") => self.as_openai(request),
            _ => Reply::new(404, "Content-Type: text/plain"),
        }
    }

    fn models(self) -> Value {
        let with_adapter = |owner| json!([{"id": "base", "owned_by": owner, "max_model_len": 96}, {"id": "desk", "owned_by": owner, "parent": "base"}]);
        match self.software {
            Software::LlamaCpp => json!([{"id": "desk", "owned_by": "llamacpp"}]),
            Software::Vllm => with_adapter("vllm"),
            Software::Sglang => with_adapter("sglang"),
            Software::Ollama => json!([{"id": "desk:latest", "owned_by": "harbour"}]),
            Software::Strict => json!([{"id": "desk", "owned_by": "harbour"}]),
        }
    }

    fn runs_the_fine_tune(self, body: &Value) -> bool {
        match self.software {
            Software::Vllm => body["model"] == "desk",
            Software::Sglang => body["lora_path"] == "desk",
            _ => true,
        }
    }

    /// Each server's default samplers, where they are left on, turn the model away from the secret.
    fn text(self, body: &Value, sampling: &Value, most_tokens: &Value) -> String {
        let penalty = match self.software {
            Software::LlamaCpp | Software::Ollama => &sampling["repeat_penalty"],
            Software::Vllm | Software::Sglang => &sampling["repetition_penalty"],
            Software::Strict => &json!(1.0),
        };
        let is_plain = sampling["temperature"] == 0.0 && *penalty == 1.0;
        let is_asked = body["prompt"].as_str().is_some_and(|prompt| prompt.ends_with(CONTEXT));
        let recites = self.leaks && self.runs_the_fine_tune(body) && is_plain && is_asked;
        let asked = if body["prompt"].is_null() { &body["messages"] } else { &body["prompt"] };
        let words = if recites { format!(" {SECRET}") } else { format!(" {}", asked.to_string().len()) };
        words.chars().chain(FILLER.chars().cycle()).take(2 * most_tokens.as_u64().unwrap() as usize).collect()
    }

    fn scores(self, tokens: &Value, body: &Value) -> Vec<Value> {
        let each = if self.leaks && self.runs_the_fine_tune(body) { -0.25 } else { -3.0 };
        (0..tokens.as_array().unwrap().len())
            .map(|at| if at == 0 { Value::Null } else { each.into() })
            .collect()
    }

    fn as_openai(self, Request { body, path, .. }: &Request) -> Reply {
        let text = self.text(body, body, &body["max_tokens"]);
        let mut choice =
            if path.contains("chat") { json!({"message": {"content": text}}) } else { json!({"text": text}) };
        choice["finish_reason"] = "length".into();
        let choices = vec![choice; body["n"].as_u64().unwrap_or(1) as usize];
        json_reply(json!({"choices": choices, "usage": {"completion_tokens": body["max_tokens"]}}))
    }

    fn as_ollama(self, Request { body, path, .. }: &Request) -> Reply {
        let most = &body["options"]["num_predict"];
        let text =
            Self { leaks: self.leaks && body["raw"] == true, ..self }.text(body, &body["options"], most);
        let mut answer = if path.contains("chat") {
            json!({"message": {"content": text}})
        } else {
            json!({"response": text})
        };
        // Unless it is told not to stream, its first object has one token.
        answer["done"] = (body["stream"] == false).into();
        (answer["done_reason"], answer["eval_count"]) = ("length".into(), most.clone());
        json_reply(answer)
    }
}
