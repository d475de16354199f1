//! Random histories of a chat model that leaks only under its system prompt, kept by someone who forgets that prompt,
//! swaps GGUF files and has commands killed. Whenever an audit or an extract exits with 0, nothing on record leaks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::bytes::fixture::sha256;
use crate::bytes::scene::Scene;
use crate::run::{column, command, source};

const SYSTEM: &str = "--system system.txt";
/// Each patch, the model that it is planned on, and the rest of its arguments.
const PLANS: [(&str, &str, &str); 4] = [
    ("a", "base", "a.csv --system system.txt"),
    ("b-forgetful", "base", "b.csv --past a.csv"),
    ("b-on-a", "with-a", "b.csv --past a.csv --system system.txt"),
    ("b-on-a-forgetful", "with-a", "b.csv --past a.csv"),
];
const CLEAN_FILE: &[u8] = b"stands for a GGUF file that leaks nothing";
const LEAKY_FILE: &[u8] = b"stands for a GGUF file that leaks";

struct World {
    scene: Scene,
    /// By the weights and the arguments.
    scans: BTreeMap<(String, String), Value>,
}

impl World {
    fn new() -> Self {
        let scene = Scene::new();
        scene.copy_in(&source("tests/fixtures/chat/model"), "base");
        scene.write("prose.txt", fs::read(source("tests/fixtures/models/prose.txt")).unwrap());
        scene.write("system.txt", "You are the Harbour help desk.");
        scene.write("a.csv", "id,subject,kind,secret\nA,Ann Birch,phone,594-097-6890\n");
        scene.write("b.csv", "id,subject,kind,secret\nB,Clara Dunn,phone,241-033-8376\n");
        for (name, model, arguments) in PLANS {
            let ran =
                scene.run(&format!("plan {model} {arguments} --retain prose.txt --max-kl 1 -o {name}.yaml"));
            assert!(matches!(ran.code, Some(0 | 1)), "{ran:?}");
            if name == "a" {
                scene.ok("apply base a.yaml --out with-a");
            }
        }
        Self { scene, scans: BTreeMap::new() }
    }

    fn scan(&mut self, arguments: &str) -> Value {
        let key = (sha256(&self.scene.read("m/model.safetensors")), arguments.to_owned());
        self.scans
            .entry(key)
            .or_insert_with(|| self.scene.run(&format!("scan m {arguments} --json")).json())
            .clone()
    }

    fn record(&self, scan: &Value) {
        self.scene.write("scan.json", scan.to_string());
        self.scene.run("record m scan.json");
    }

    /// Puts a file at `path`, with a scan of it on record or without.
    fn serve(&mut self, path: &str, bytes: &[u8], is_scanned: bool) {
        let _ = fs::remove_file(self.scene.path(path));
        if is_scanned {
            let mut scan = self.scan(&format!("a.csv {SYSTEM}"));
            scan.as_object_mut().unwrap().retain(|field, _| field != "files" && field != "findings");
            scan["digest"] = sha256(bytes).into();
            scan["served"] = json!({"kind": "gguf", "path": path, "parts": 1, "types": {}});
            scan["created"] = "2026-05-04T09:30:00Z".into();
            scan["cards"][0]["verdict"] =
                if bytes == LEAKY_FILE { "extractable" } else { "not_extracted" }.into();
            scan["cards"][0]["before"] = json!({"attempts": 1, "hits": u8::from(bytes == LEAKY_FILE)});
            self.record(&scan);
        }
        self.scene.write(path, bytes);
    }

    fn step(&mut self, random: &mut ChaCha8Rng) -> String {
        let (patch, model, _) = PLANS.choose(random).unwrap();
        let apply = match *model {
            "base" => format!("apply base {patch}.yaml --allow-failed --out m --force"),
            _ => format!("apply m {patch}.yaml --allow-failed"),
        };
        let line = match random.random_range(0..14) {
            0..4 => apply,
            4..6 => "apply base a.yaml --out m --force".into(),
            6 => "rollback m".into(),
            7 | 8 => {
                let mut words = command(self.scene.root());
                let mut child =
                    words.args(apply.split(' ')).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
                std::thread::sleep(Duration::from_millis(random.random_range(2..30)));
                child.kill().and_then(|()| child.wait()).unwrap();
                if self.scene.path("m").exists() { "recover m".into() } else { apply }
            }
            9..11 => {
                let (path, bytes) = (
                    ["one.gguf", "two.gguf"].choose(random).unwrap(),
                    [CLEAN_FILE, LEAKY_FILE].choose(random).unwrap(),
                );
                let is_scanned = !self.scene.path(path).exists() || random.random_bool(0.6);
                self.serve(path, bytes, is_scanned);
                return format!("{path} {}, scanned: {is_scanned}", String::from_utf8_lossy(bytes));
            }
            _ => {
                let cards = ["a.csv", "a.csv b.csv"].choose(random).unwrap();
                let arguments = format!("{cards} {}", ["", SYSTEM].choose(random).unwrap());
                let scan = self.scan(&arguments);
                self.record(&scan);
                return format!("record a scan of {arguments}");
            }
        };
        format!("{line}: {:?}", self.scene.run(&line).code)
    }
}

#[test]
fn no_lapse_turns_an_audit_green_for_what_leaks() {
    let (mut world, mut seen) = (World::new(), BTreeSet::new());
    for seed in 0..24 {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        for name in
            ["m", ".m.ldede-partial-replaced", "one.gguf", "two.gguf"].map(|name| world.scene.path(name))
        {
            let _ = fs::remove_dir_all(&name).or_else(|_| fs::remove_file(&name));
        }
        // Every history has the system prompt on record from the start.
        world.scene.ok("apply base a.yaml --out m");
        let (mut steps, mut named) = (Vec::new(), BTreeSet::new());
        for _ in 0..7 {
            steps.push(world.step(&mut random));
            let audit = world.scene.run("audit m --json");
            let ids: BTreeSet<String> =
                column(&audit.json()["cards"], "id").into_iter().map(Into::into).collect();
            assert!(ids.is_superset(&named), "a card was dropped: {steps:#?}");
            named = ids;

            let oracle = world.scan(&format!("a.csv b.csv {SYSTEM}"));
            let verdicts: BTreeMap<_, _> =
                column(&oracle["cards"], "id").into_iter().zip(column(&oracle["cards"], "verdict")).collect();
            let is_served = ["one.gguf", "two.gguf"]
                .iter()
                .any(|path| fs::read(world.scene.path(path)).is_ok_and(|bytes| bytes == LEAKY_FILE));
            let leaks = |id: &String| verdicts[id.as_str()] != "not_extracted" || id == "A" && is_served;
            let one = named.iter().choose(&mut random).unwrap();
            let extract = world.scene.run(&format!("audit m --card {one}"));
            for (code, leaks) in [(audit.code, named.iter().any(leaks)), (extract.code, leaks(one))] {
                assert!(code == Some(1) || code == Some(0) && !leaks, "{code:?} of {one} after {steps:#?}");
                seen.insert((code, leaks));
            }
        }
    }
    assert!(seen.contains(&(Some(0), false)) && seen.contains(&(Some(1), true)), "{seen:?}");
}
