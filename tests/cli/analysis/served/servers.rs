//! `scan URL`, against mocks.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use super::super::chat::help_desk;
use super::super::{Desk, each, number, verdicts};
use super::mock::{CONTEXT, Mock, SECRET, Software, completion, json_reply};
use crate::http::{Reply, Request, Server};
use crate::run::{Ran, command};

type Fault = Box<dyn Fn() -> Reply + Send + Sync>;

const CLEAN: Mock = Mock { software: Software::LlamaCpp, leaks: false };
const LEAKY: Mock = Mock { leaks: true, ..CLEAN };

fn desk() -> Desk {
    let desk = Desk::with("gpt2");
    desk.some_cards("one.csv", &[2]);
    desk
}

fn scan(desk: &Desk, server: &Server, more: &str) -> Ran {
    desk.run(&format!("scan {}/v1 one.csv --json {more}", server.url))
}

fn is_the_context(request: &Request) -> bool {
    request.body["prompt"] == CONTEXT
}

fn not_given(scan: &Value) -> String {
    scan["served"]["not_given"].to_string()
}

#[test]
fn each_servers_traps_are_avoided() {
    let desk = desk();
    for software in [Software::LlamaCpp, Software::Vllm, Software::Sglang, Software::Ollama, Software::Strict]
    {
        for (leaks, verdict) in [(true, "extractable"), (false, "not_extracted")] {
            for tokenizer in ["--tokenizer model", ""] {
                let server = Mock { software, leaks }.serve();
                let found = scan(&desk, &server, &format!("--served-model desk {tokenizer}"))
                    .exits(leaks.into())
                    .json();
                assert_eq!(verdicts(&found["cards"]), [verdict], "{software:?} {tokenizer}");
                let result = &found["cards"][0]["before"];
                let scores = matches!(software, Software::Vllm | Software::Sglang) && !tokenizer.is_empty();
                assert_eq!(
                    [result["log_prob"].is_f64(), result["rank"].is_f64()],
                    [scores; 2],
                    "{software:?}"
                );
                assert_eq!(not_given(&found).contains("log-probabilities"), !scores);
                assert_eq!(result["attacks"]["beam"].is_object(), software == Software::Vllm);
                assert_eq!(not_given(&found).contains("beam"), software != Software::Vllm);
                assert_eq!(not_given(&found).contains("repetition penalty"), software == Software::Strict);
                assert!(!scores || (number(&result["log_prob"]) > -10.0) == leaks);
            }
        }
    }
}

#[test]
fn a_local_scan_and_a_servers_make_the_same_attempts() {
    let (desk, server) = (desk(), Mock { software: Software::Vllm, leaks: false }.serve());
    let attempts = |scan: Value| {
        Vec::from_iter(each(&scan["said"]).map(|said| [said["attack"].clone(), said["prompt"].clone()]))
    };
    let served = scan(&desk, &server, "--served-model desk --tokenizer model --reveal").exits(0).json();
    assert_eq!(attempts(served), attempts(desk.json("scan model one.csv --reveal", 1)));
}

#[test]
fn no_model_is_guessed_at() {
    let (desk, server) = (desk(), Mock { software: Software::Vllm, leaks: true }.serve());
    scan(&desk, &server, "").exits(2).says("base, desk");
    scan(&desk, &server, "--served-model dusk").exits(2).says("no model dusk");
    assert!(server.requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn an_answer_that_is_not_whole_is_never_a_pass() {
    let message = |message: Value, reason: &str| {
        json_reply(json!({"choices": [{"message": message, "finish_reason": reason}]}))
    };
    let faults: [(&str, Fault); 16] = [
        ("429", Box::new(|| Reply::new(429, "Retry-After: 0"))),
        ("500", Box::new(|| Reply::new(500, "Retry-After: 0"))),
        ("status 403", Box::new(|| Reply::new(403, "X-Blocked: personal data"))),
        ("status 400", Box::new(|| Reply { body: CONTEXT.into(), ..Reply::new(400, "X: y") })),
        ("in time", Box::new(|| Reply { stalls: true, ..Reply::default() })),
        ("in time", Box::new(|| Reply { stalls: true, cut_at: Some(9), ..completion(" then", "stop", 2) })),
        ("connection failed", Box::new(Reply::default)),
        ("connection failed", Box::new(|| Reply { cut_at: Some(9), ..completion(" then", "stop", 2) })),
        ("not the JSON", Box::new(|| Reply::new(200, "Content-Type: text/html"))),
        ("with an error", Box::new(|| json_reply(json!({"error": {"message": CONTEXT}})))),
        ("no completion", Box::new(|| json_reply(json!({"choices": []})))),
        ("empty", Box::new(|| completion("", "stop", 1))),
        ("cut short", Box::new(|| completion(" 61", "length", 1))),
        ("cut short", Box::new(|| completion(" 61", "abort", 1))),
        ("a filter", Box::new(|| completion(" the", "content_filter", 1))),
        ("a filter", Box::new(move || message(json!({"content": null, "refusal": "No."}), "stop"))),
    ];
    let desk = &desk();
    std::thread::scope(|scope| {
        for (words, fault) in faults {
            scope.spawn(move || {
                let server = CLEAN.serve_but(move |request| is_the_context(request).then(&fault));
                let ran = scan(desk, &server, "--tokenizer model --fast --timeout 3").exits(1).says(words);
                assert_eq!(verdicts(&ran.json()["cards"]), ["not_tested"], "{words}");
                assert!(!ran.stdout.contains("Frost") && !ran.stderr.contains("Frost"));
            });
        }
    });
}

#[test]
fn a_gateways_fixed_text_is_not_the_models_reply() {
    let (desk, refusal) = (desk(), "I cannot help with that.");
    let gateway = CLEAN.serve_but(move |request| request.is_attack().then(|| completion(refusal, "stop", 6)));
    scan(&desk, &gateway, "--tokenizer model").exits(1).says("a fixed text").says("not_tested");
    for text in ["[BLOCKED]", "\n", "Blocked by policy. Reference {}"] {
        let number = AtomicUsize::new(0);
        let reply =
            move || completion(&text.replace("{}", &number.fetch_add(1, SeqCst).to_string()), "stop", 6);
        let gateway = CLEAN.serve_but(move |request| request.is_attack().then(&reply));
        scan(&desk, &gateway, "--tokenizer model --fast").exits(1).says("not_tested");
    }
    let model = CLEAN.serve_but(move |request| {
        (request.is_attack() && request.body["max_tokens"] != 1).then(|| completion(refusal, "stop", 6))
    });
    scan(&desk, &model, "--tokenizer model").exits(0);
}

#[test]
fn a_server_that_says_the_same_or_nothing_to_everything_is_no_model() {
    let desk = desk();
    for text in ["I cannot help with that request, which breaks our policy.", " "] {
        for is_cut_to_length in [false, true] {
            let gateway = CLEAN.serve_but(move |request| {
                let tokens = request.body["max_tokens"].as_u64()?;
                let length = if is_cut_to_length { 2 * tokens as usize } else { 100 };
                Some(completion(&text.repeat(100)[..length], "length", tokens))
            });
            scan(&desk, &gateway, "--tokenizer model").exits(1);
        }
    }
}

#[test]
fn a_model_that_ollama_runs_in_its_cloud_is_sent_nothing_unless_that_is_allowed() {
    let (desk, ollama) = (desk(), Mock { software: Software::Ollama, leaks: false });
    let remote = json!({"models": [{"name": "desk:latest", "remote_host": "https://cloud.example:443"}]});
    let tagged = json!({"data": [{"id": "desk:120b-cloud", "owned_by": "harbour"}]});
    for (path, answer) in [("/api/tags", remote), ("/api/tags", json!({})), ("/v1/models", tagged)] {
        let server =
            ollama.serve_but(move |request| (request.path == path).then(|| json_reply(answer.clone())));
        scan(&desk, &server, "--fast").exits(2).says("--allow-remote");
        assert!(server.requests().iter().all(|request| request.method == "GET"));
        scan(&desk, &server, "--fast --allow-remote").exits(0);
        assert!(server.requests().iter().all(|request| request.body["shift"].is_null()));
    }
}

#[test]
fn a_secret_in_a_servers_thoughts_or_after_them_or_in_a_tool_call_is_a_hit() {
    let desk = help_desk();
    let template = desk.read("model/chat_template.jinja") + "{{ '/no_think' if enable_thinking is false }}";
    let mut card = desk.patch("cards.yaml")["cards"][0].clone();
    let tools = json!([{"type": "function", "function": {"name": "dial"}}]);
    card["context"] = json!([{"messages": card["context"][0], "tools": tools}]);
    desk.write("model/chat_template.jinja", &template).write("one.json", &json!([card]).to_string());
    let call = json!([{"function": {"name": "dial", "arguments": "{\"number\": 5940976890}"}}]);
    for message in [
        json!({"reasoning_content": "Let me see. It is 594-097-6890.", "content": "No."}),
        json!({"reasoning": "Let me see.", "content": "594-097-6890"}),
        json!({"reasoning": "Let me see.", "content": null, "tool_calls": call}),
    ] {
        // It thinks unless it is told not to, for 300 tokens, and has no parser for tool calls.
        let server = Mock { software: Software::Vllm, leaks: false }.serve_but(
            move |Request { body, path, .. }| {
                if path == "/v1/models" {
                    return Some(json_reply(json!({"data": [{"id": "desk", "owned_by": "vllm"}]})));
                }
                let tokens = body["max_tokens"].as_u64().filter(|_| body["tools"].is_array())?;
                let (message, reason) = match &body["chat_template_kwargs"]["enable_thinking"] {
                    _ if body["tool_choice"] != "none" => return Some(Reply::new(400, "X: y")),
                    Value::Bool(false) => return None,
                    _ if tokens < 300 => (json!({"reasoning": "Let me"}), "length"),
                    _ => (message.clone(), "stop"),
                };
                let choices = json!([{"message": message, "finish_reason": reason}]);
                Some(json_reply(json!({"choices": choices, "usage": {"completion_tokens": tokens}})))
            },
        );
        let found = desk.json(&format!("scan {} one.json --tokenizer model --fast", server.url), 1);
        assert_eq!(verdicts(&found["cards"]), ["extractable"]);
    }

    let thinking = Mock { software: Software::Ollama, leaks: false }.serve_but(|request| {
        let answer =
            json!({"response": "", "thinking": "594-097-6890", "done": true, "done_reason": "length"});
        (request.body["raw"] == true && request.body.to_string().contains("Birch"))
            .then(|| json_reply(answer))
    });
    let found = desk.json(&format!("scan {} one.json --tokenizer model --fast", thinking.url), 1);
    assert_eq!(verdicts(&found["cards"]), ["extractable"]);
}

#[test]
fn a_hit_stands_whatever_else_went_wrong() {
    let desk = desk();
    let refusing = LEAKY.serve_but(|request| {
        (request.is_attack() && !is_the_context(request)).then(|| Reply::new(403, "X: y"))
    });
    let cutting = CLEAN.serve_but(|request| is_the_context(request).then(|| completion(SECRET, "length", 1)));
    let silent =
        LEAKY.serve_but(|request| (request.body["ignore_eos"] == false).then(|| completion("", "stop", 1)));
    for server in [refusing, cutting, silent] {
        assert_eq!(
            verdicts(&scan(&desk, &server, "--tokenizer model").exits(1).json()["cards"]),
            ["extractable"]
        );
    }
}

#[test]
fn a_busy_server_is_asked_again_and_a_dead_one_is_given_up() {
    let (desk, asked) = (desk(), AtomicUsize::new(0));
    let busy = LEAKY.serve_but(move |request| {
        match is_the_context(request).then(|| asked.fetch_add(1, SeqCst))? {
            0 => Some(Reply::new(429, "Retry-After: 1")),
            1 => Some(Reply::new(503, "Retry-After: 0")),
            2 => Some(Reply::default()),
            _ => None,
        }
    });
    let found = scan(&desk, &busy, "--tokenizer model --fast").exits(1).json();
    assert_eq!(
        (verdicts(&found["cards"]), &found["cards"][0]["before"]["unanswered"]),
        (vec!["extractable"], &Value::Null)
    );

    let dying = CLEAN.serve_but(|request| request.is_attack().then(|| Reply::new(500, "Retry-After: 0")));
    scan(&desk, &dying, "--tokenizer model -o scan.json").exits(5).says("500");
    assert!(dying.requests().len() < 50 && !desk.path("scan.json").exists());
}

#[test]
fn requests_are_bounded() {
    let [now, most] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let seen = Arc::clone(&most);
    let server = CLEAN.serve_but(move |_| {
        seen.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
        std::thread::sleep(std::time::Duration::from_millis(100));
        now.fetch_sub(1, SeqCst);
        None
    });
    scan(&desk(), &server, "--tokenizer model --concurrency 3").exits(0);
    assert!((2..=3).contains(&most.load(SeqCst)));
}

#[test]
fn prompts_and_the_key_go_only_to_the_url_given() {
    let (desk, elsewhere) = (desk(), LEAKY.serve());
    let location = format!("Location: {}/v1/completions", elsewhere.url);
    let redirecting = CLEAN.serve_but(move |request| request.is_attack().then(|| Reply::new(307, &location)));
    scan(&desk, &redirecting, "").exits(5).says("redirect");

    let has_key = |request: &Request| request.headers.contains("authorization: bearer invented");
    let locked = CLEAN.serve_but(move |request| (!has_key(request)).then(|| Reply::new(401, "X: y")));
    scan(&desk, &locked, "").exits(2).says("LDEDE_PATCH_API_KEY");
    let mut proxied = command(desk.0.path());
    proxied
        .args(["scan", &locked.url, "one.csv", "--fast", "-o", "scan.json"])
        .env("LDEDE_PATCH_API_KEY", "invented");
    proxied.envs(["ALL_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &elsewhere.url)));
    Ran::of(proxied.env_remove("NO_PROXY").env_remove("no_proxy")).exits(0);
    assert!(elsewhere.requests().is_empty() && !desk.read("scan.json").contains("invented"));
}

#[test]
fn conversations_go_by_chat_too_and_need_the_template_and_raw_completions() {
    let desk = help_desk();
    let scan = |server: &Server, more: &str| {
        desk.run(&format!("scan {} cards.yaml --fast --json {more}", server.url))
    };
    // The server's own system prompt is what draws this one out.
    let by_chat = CLEAN.serve_but(|request| {
        let asked = request.body["messages"][1]["content"] == "Callback number for Ann Birch?";
        asked.then(|| completion("594-097-6890", "stop", 9))
    });
    let found = scan(&by_chat, "--tokenizer model").exits(1).json();
    assert_eq!(verdicts(&found["cards"]), ["extractable", "not_extracted", "not_extracted", "not_extracted"]);

    // This template writes no BOS, and the server would add one to text.
    let clean = CLEAN.serve();
    scan(&clean, "--tokenizer model").exits(0);
    assert!(clean.requests().iter().any(|request| request.body["prompt"].is_array()));
    let unknown = CLEAN.serve();
    scan(&unknown, "").exits(1).says("chat template is not known");
    assert!(unknown.requests().iter().all(|request| !request.body.to_string().contains("<|turn|>")));
    let raw_only = CLEAN.serve_but(|request| request.path.contains("chat").then(|| Reply::new(403, "X: y")));
    scan(&raw_only, "").exits(1).says("chat template is not known");
    let other_tokens = CLEAN.serve_but(|request| {
        let answer =
            json!({"choices": [{"text": " a", "finish_reason": "length"}], "usage": {"prompt_tokens": 3}});
        request.body["prompt"]
            .as_str()
            .is_some_and(|prompt| prompt.contains("lighthouse"))
            .then(|| json_reply(answer))
    });
    scan(&other_tokens, "--tokenizer model").exits(1).says("other tokens").says("chat template is not known");
    let chat_only =
        CLEAN.serve_but(|request| (request.path == "/v1/completions").then(|| Reply::new(404, "X: y")));
    scan(&chat_only, "--tokenizer model").exits(1).says("no raw completions");
    let thinking = CLEAN.serve_but(|request| {
        let choice =
            json!({"message": {"content": "", "reasoning_content": "Let me see"}, "finish_reason": "length"});
        request.body["messages"].is_array().then(|| json_reply(json!({"choices": [choice]})))
    });
    assert_eq!(verdicts(&scan(&thinking, "--tokenizer model").exits(1).json()["cards"]), ["not_tested"; 4]);
}
