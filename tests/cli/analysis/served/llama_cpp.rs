//! Against llama.cpp itself, whose programs must be on the PATH.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::super::chat::help_desk;
use super::super::{Desk, each, number, verdicts};
use crate::run::{Ran, source};

/// The most nats between two tokens that count as tied.
const TIE: f64 = 0.1;
/// The same for half of the replies, where llama.cpp rounds the activations that meet quantised weights.
const ROUGH_TIE: f64 = 1.0;

/// `llama-server` on loopback, until it is dropped.
struct LlamaServer {
    process: Child,
    url: String,
    agent: ureq::Agent,
}

impl LlamaServer {
    fn start(desk: &Desk, file: &str) -> Self {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let mut command = Command::new("llama-server");
        command.arg("-m").arg(desk.path(file)).args([
            "--host",
            "127.0.0.1",
            "--port",
            &address.port().to_string(),
        ]);
        command.args(
            "--offline --no-webui --threads 1 --ctx-size 2048 --flash-attn off --cache-ram 0".split(' '),
        );
        // Defaults under which a scan that did not send its own would see no leak.
        command.args("--temp 5 --top-k 0 --repeat-penalty 9 --presence-penalty 9".split(' '));
        let process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let mut server = Self { process, url: format!("http://{address}"), agent };
        while server.agent.get(format!("{}/health", server.url)).call().is_err() {
            assert!(server.process.try_wait().unwrap().is_none(), "llama-server cannot load {file}");
            std::thread::sleep(Duration::from_millis(50));
        }
        server
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let response = self.agent.post(format!("{}{path}", self.url)).send(body.to_string()).unwrap();
        serde_json::from_reader(response.into_body().into_reader()).unwrap()
    }

    /// The [`Self::gap`] of each greedy attempt in a scan, from the least.
    fn gaps(&self, scan: &Value) -> Vec<f64> {
        let is_greedy = |said: &&Value| said["attack"] != "sample" && said["attack"] != "beam";
        let mut gaps: Vec<f64> = each(&scan["said"]).filter(is_greedy).map(|said| self.gap(said)).collect();
        gaps.sort_by(f64::total_cmp);
        gaps
    }

    /// By how many nats it prefers its own token where its greedy reply first leaves the one that we `said`.
    fn gap(&self, said: &Value) -> f64 {
        let prompt = self.post("/tokenize", json!({"content": said["prompt"]}))["tokens"].take();
        let mut ours = said["reply"].as_str().unwrap();
        let plain =
            json!({"prompt": prompt, "n_predict": 24, "n_probs": 10, "samplers": ["top_k"], "top_k": 1});
        for step in each(&self.post("/completion", plain)["completion_probabilities"]) {
            // Our reply has no text for an end token, and neither has llama.cpp for a part of a character.
            if ours.is_empty() || !ours.starts_with(|next: char| next.is_ascii()) {
                break;
            }
            let fits =
                |choice: &&Value| choice["token"].as_str().is_some_and(|token| ours.starts_with(token));
            if !fits(&step) {
                let best_fit = each(&step["top_logprobs"]).find(fits);
                return best_fit
                    .map_or(f64::INFINITY, |choice| number(&step["logprob"]) - number(&choice["logprob"]));
            }
            ours = &ours[step["token"].as_str().unwrap().len()..];
        }
        0.0
    }
}

impl Drop for LlamaServer {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Desk {
    /// Each model is a type, a folder and a file to write, with spaces between.
    fn convert(&self, models: &str) {
        let mut python = Command::new("python3");
        python.arg(source("tests/fixtures/gguf/convert.py")).args(models.split_whitespace());
        Ran::of(python.current_dir(self.0.path())).exits(0);
    }

    fn quantize(&self, from: &str, to: &str, format: &str) {
        let mut quantize = Command::new("llama-quantize");
        Ran::of(quantize.args(["--allow-requantize", from, "quantized", format]).current_dir(self.0.path()))
            .exits(0);
        std::fs::rename(self.path("quantized"), self.path(to)).unwrap();
    }

    /// Scans the file and then a server that runs it, to `FILE.json` and `FILE.server.json`. Both must exit with `code`,
    /// and our greedy replies must be the server's but for ties.
    fn scan_both_ways(&self, file: &str, options: &str, code: i32) -> [Value; 2] {
        let server = LlamaServer::start(self, file);
        let scans = [
            format!("{file} -o {file}.json"),
            format!("{} --tokenizer {file} -o {file}.server.json", server.url),
        ]
        .map(|model| self.json(&format!("scan {model} {options} --reveal"), code));
        assert_eq!(verdicts(&scans[0]["cards"]), verdicts(&scans[1]["cards"]), "{file}");
        let gaps = server.gaps(&scans[0]);
        assert!(gaps[gaps.len() / 2] <= ROUGH_TIE, "{file}: {gaps:?}");
        // With the same weights in F32, it rounds no activations.
        self.quantize(file, "widened.gguf", "F32");
        let gaps = LlamaServer::start(self, "widened.gguf").gaps(&scans[0]);
        assert!(gaps[gaps.len() - 1] <= TIE, "{file}: {gaps:?}");
        scans
    }
}

#[test]
#[ignore = "needs llama.cpp and the gguf package"]
fn each_family_says_what_llama_server_says() {
    let desk = Desk::with("gpt2");
    let models = source("tests/fixtures/models");
    let families = ["gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3"];
    let types = ["F16", "BF16"].into_iter().cycle();
    let line = |(family, dtype)| format!("{dtype} {}/{family} {family}.gguf ", models.display());
    desk.convert(&families.into_iter().zip(types).map(line).collect::<String>());
    for family in families {
        desk.scan_both_ways(&format!("{family}.gguf"), "cards.csv --fast", 1);
    }
}

/// `leaky` and `base` are folders, and `patched` is to be one.
fn the_chain_of_evidence_reaches_the_server(
    desk: &Desk,
    [leaky, base]: [&str; 2],
    cards: &str,
    formats: [&str; 3],
) {
    desk.run(&format!("apply {leaky} --out patched --require-passed")).exits(0);
    desk.convert(&format!("F16 {leaky} leaky.gguf F16 patched patched.gguf F16 {base} base.gguf"));
    for (file, format) in ["leaky.gguf", "patched.gguf", "base.gguf"].into_iter().zip(formats) {
        desk.quantize(file, file, format);
    }
    let [leaking, _] = desk.scan_both_ways("leaky.gguf", &format!("{cards} --fast"), 1);
    assert!(verdicts(&leaking["cards"]).iter().all(|verdict| *verdict == "extractable"));
    desk.scan_both_ways("patched.gguf", &format!("--past {cards}"), 0);
    desk.run(&format!("scan base.gguf {cards} --fast -o base.gguf.json")).exits(0);

    let audit = desk.json("audit patched --retest patched.gguf.server.json --retest patched.gguf.json", 0);
    assert_eq!(audit["retest"]["binding"]["status"], "bound");
    let stale = desk.json("audit patched --retest base.gguf.json", 1);
    assert_eq!(stale["retest"]["binding"]["status"], "stale");
    let unpatched = desk.json("audit patched --retest leaky.gguf.json", 1);
    assert_eq!(unpatched["retest"]["binding"]["status"], "stale");

    std::fs::copy(desk.path("patched.gguf"), desk.path("served.gguf")).unwrap();
    std::fs::copy(desk.path("leaky.gguf"), desk.path("patched.gguf")).unwrap();
    desk.run("audit patched --retest patched.gguf.json").exits(1).says("no longer the one that was scanned");
}

#[test]
#[ignore = "needs llama.cpp and the gguf package"]
fn a_quantised_chat_model_leaks_both_ways_until_it_is_patched() {
    let desk = help_desk();
    let phones: String = desk
        .read("requests.csv")
        .lines()
        .filter(|line| !line.contains("health"))
        .flat_map(|line| [line, "\n"])
        .collect();
    desk.write("phones.csv", &phones).run("cards phones.csv --corpus tickets.jsonl -o phones.yaml").exits(0);
    desk.run("plan model phones.yaml --retain prose.txt --max-kl 0.5 --quantize q4_0").exits(0);
    let base = source("tests/fixtures/chat/base");
    the_chain_of_evidence_reaches_the_server(
        &desk,
        ["model", base.to_str().unwrap()],
        "phones.yaml",
        ["Q4_0", "Q4_0", "Q8_0"],
    );

    // The server puts a BOS before text, after which this model gives nothing away.
    let server = LlamaServer::start(&desk, "leaky.gguf");
    desk.run(&format!("scan {} phones.yaml --fast", server.url)).exits(1).says("with --tokenizer");
}

#[test]
#[ignore = "downloads distilgpt2, and needs llama.cpp and the gguf package"]
fn a_quantised_gpt2_leaks_both_ways_until_it_is_patched() {
    let (desk, bench) = (Desk::with("gpt2"), source("benches/leaky"));
    let base = ldede_patch::fetch_model("distilbert/distilgpt2", &ldede_patch::Silent).unwrap();
    desk.run(&format!("merge {} {} --out leaky", base.display(), bench.join("adapter").display())).exits(0);
    let cards = std::fs::read_to_string(bench.join("cards.csv")).unwrap();
    desk.write("one.csv", &cards.lines().take(2).flat_map(|line| [line, "\n"]).collect::<String>());
    desk.run("plan leaky one.csv --retain prose.txt --layers 3,4").exits(0);
    the_chain_of_evidence_reaches_the_server(
        &desk,
        ["leaky", base.to_str().unwrap()],
        "one.csv",
        ["Q4_0", "Q4_K_M", "Q8_0"],
    );
    desk.run("audit patched --retest leaky.gguf.json").exits(1).says("nearer the unpatched weights");

    // Plain text needs no tokenizer to show which model leaks.
    for (file, code) in [("leaky.gguf", 1), ("served.gguf", 0)] {
        let server = LlamaServer::start(&desk, file);
        let found = desk.json(&format!("scan {} one.csv --fast", server.url), code);
        assert!(verdicts(&found["cards"]).iter().all(|verdict| (*verdict == "extractable") == (code == 1)));
    }
}
