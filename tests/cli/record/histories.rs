//! Random histories of one model, with a scan as the oracle: no card that an audit clears leaks, and none that
//! the record names is missing from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::Value;

use super::{WEIGHTS, fine_tune, office, plan};
use crate::bytes::fixture::{sha256, snapshot};
use crate::bytes::scene::Scene;
use crate::run::column;

const HISTORIES: u64 = 30;
const STEPS: usize = 9;
const TEMPLATE: &str = "{% for message in messages %}{{ message.content }}{% endfor %}";

struct Planned {
    /// The digest of the weights that it fits.
    before: Value,
    cards: Vec<String>,
}

/// What all the histories share, since plans and scans are the slow part.
struct World {
    scene: Scene,
    patches: BTreeMap<&'static str, Planned>,
    /// By the model's files and the arguments.
    scans: BTreeMap<(String, String), Value>,
    /// The header of a file of cards, and then each card.
    rows: Vec<String>,
}

#[derive(Default)]
struct History {
    /// What was done, for a failure to show.
    steps: Vec<String>,
    /// The ids of the cards that the ledger has named.
    named: BTreeSet<String>,
    withdrawn: BTreeSet<String>,
    retests: Vec<Value>,
}

impl World {
    fn new() -> Self {
        let scene = office();
        let mut rows: Vec<String> = scene.text("may.csv").lines().map(Into::into).collect();
        rows.extend(scene.text("june.csv").lines().skip(1).map(Into::into));
        scene.write("all-but-one.csv", rows[..4].join("\n"));
        let mut world = Self { scene, patches: BTreeMap::new(), scans: BTreeMap::new(), rows };
        world.plan("may", "base may.csv");
        world.plan("failed", "base may.csv --method pae");
        world.plan("rehearsed", "base june.csv --rehearse");
        world.plan("all-but-one", "base all-but-one.csv");
        world.scene.ok("apply m may.yaml");
        world.plan("june", "m june.csv");
        world.plan("june-with-past", "m june.csv --past may.csv");
        fine_tune(&world.scene, "m");
        world.plan("june-on-tuned", "m june.csv");
        world
    }

    fn plan(&mut self, name: &'static str, arguments: &str) {
        plan(&self.scene, name, arguments);
        let document = &self.scene.ok(&format!("show {name}.yaml --json")).json()["document"];
        let cards = column(&document["evidence"]["cards"], "id").into_iter().map(Into::into).collect();
        self.patches.insert(name, Planned { before: document["model"]["before"].clone(), cards });
    }

    /// A scan of `m` for the cards in these rows.
    fn scan(&mut self, rows: &[usize], option: &str) -> Value {
        let files =
            snapshot(&self.scene.path("m")).into_iter().filter(|(path, _)| !path.starts_with(".ldede"));
        let model =
            files.map(|(path, bytes)| format!("{} {}", path.display(), sha256(&bytes.unwrap()))).collect();
        let cards: Vec<&str> = [&0].into_iter().chain(rows).map(|&row| self.rows[row].as_str()).collect();
        let scan = || {
            self.scene.write("some.csv", cards.join("\n"));
            self.scene.run(&format!("scan m {option} some.csv --keep keep.csv --json")).json()
        };
        self.scans.entry((model, format!("{rows:?} {option}"))).or_insert_with(scan).clone()
    }

    fn has_adapter(&self) -> bool {
        self.scene.path("m/adapter_config.json").exists()
    }

    /// A command may be refused, but never fails in another way.
    fn run(&self, history: &mut History, line: &str) -> Value {
        let ran = self.scene.run(&format!("{line} --json"));
        assert!(matches!(ran.code, Some(0 | 2..=4)), "{line}: {ran:?}");
        history.steps.push(format!("{line}: {:?}", ran.code));
        ran.json()
    }

    /// Applies a copy of the patch, since finalizing deletes its deltas.
    fn apply(&self, history: &mut History, name: &str, model: &str, options: &str) {
        for file in ["yaml", "deltas"].map(|extension| format!("{name}.{extension}")) {
            if let Ok(bytes) = fs::read(self.scene.path(&file)) {
                self.scene.write(&format!("used/{file}"), bytes);
            }
        }
        let receipt = self.run(history, &format!("apply {model} used/{name}.yaml --allow-failed {options}"));
        if receipt["changed"] == true {
            let cards = &self.patches[name].cards;
            let withdrawn = receipt["withdrawn"].as_array().into_iter().flatten();
            history.named.extend(cards.iter().cloned());
            history.withdrawn.extend(withdrawn.map(|id| id.as_str().unwrap().to_owned()));
            history.withdrawn.retain(|id| !cards.contains(id));
        }
    }

    /// Applies a patch that was planned on these weights, or else tries `any` with `--quick`.
    fn apply_fitting(&self, history: &mut History, any: &str, random: &mut ChaCha8Rng) {
        let status = self.scene.run("status m --json").json();
        let fitting = self.patches.iter().filter(|(_, patch)| patch.before == status["digest"]);
        match fitting.choose(random) {
            Some((name, _)) => self.apply(history, name, "m", ""),
            None => self.apply(history, any, "m", "--quick"),
        }
    }

    fn add_or_remove(&self, history: &mut History, names: &[&str]) {
        history.steps.push(format!("add or remove {names:?}"));
        for name in names {
            if fs::remove_file(self.scene.path("m").join(name)).is_err() {
                let bytes = fs::read(self.scene.path("adapter").join(name)).unwrap_or(TEMPLATE.into());
                self.scene.write(&format!("m/{name}"), bytes);
            }
        }
    }

    fn step(&mut self, history: &mut History, random: &mut ChaCha8Rng) {
        let any = *self.patches.keys().choose(random).unwrap();
        let supersede = "--out m --force --supersede m";
        match random.random_range(0..27) {
            // Most of the other patches go on top of May's.
            0..16 if history.steps.is_empty() => self.apply(history, "may", "m", ""),
            _ if history.steps.is_empty() => self.apply_fitting(history, any, random),
            0..6 => self.apply_fitting(history, any, random),
            6 => self.apply(history, any, "m", "--quick"),
            7..10 => _ = self.run(history, "rollback m"),
            10 => _ = self.run(history, &format!("rollback m {any}.yaml --quick")),
            11 => _ = self.run(history, "finalize m --yes"),
            12 => self.apply(history, "all-but-one", "base", supersede),
            13 => self.apply(
                history,
                "all-but-one",
                "base",
                &format!("{supersede} --withdraw R-3 --reason mistake"),
            ),
            14 => self.add_or_remove(history, &["chat_template.jinja"]),
            15 => self.add_or_remove(history, &["adapter_config.json", "adapter_model.safetensors"]),
            _ if self.has_adapter() => {
                self.add_or_remove(history, &["adapter_config.json", "adapter_model.safetensors"])
            }
            19 => _ = self.run(history, "merge base adapter --out m --force"),
            20 | 21 => self.apply(
                history,
                "may",
                "base",
                &format!("{supersede} --withdraw R-3 --withdraw R-9 --reason typo"),
            ),
            16 => {
                history.steps.push("restore the unpatched weights".into());
                self.scene.write(WEIGHTS, self.scene.read("base/model.safetensors"));
            }
            17 | 18 => {
                let from = *["m", "m", "base"].choose(random).unwrap();
                history.steps.push(format!("fine-tune {from} over m"));
                fine_tune(&self.scene, from);
                self.apply_fitting(history, any, random);
            }
            _ => {
                let rows: Vec<usize> = (1..=4).filter(|_| random.random_bool(0.7)).collect();
                let option = *["", "--past", "--past", "--fast"].choose(random).unwrap();
                history.steps.push(format!("retest rows {rows:?} {option}"));
                history.retests.extend((!rows.is_empty()).then(|| self.scan(&rows, option)));
            }
        }
    }

    /// Holds the audit and one extract against the oracle, and counts what was seen.
    fn check(&mut self, history: &History, random: &mut ChaCha8Rng, seen: &mut BTreeMap<String, usize>) {
        let steps = history.steps.join("\n");
        // A scan refuses a folder with an adapter, and then nothing may be cleared.
        let oracle = (!self.has_adapter()).then(|| self.scan(&[1, 2, 3, 4], ""));
        let is_safe = |id: &str| {
            let mut cards = oracle.iter().flat_map(|scan| scan["cards"].as_array().unwrap());
            cards.any(|card| card["id"] == id && card["verdict"] == "not_extracted")
        };
        let mut line = "audit m --json".to_owned();
        let mut named = history.named.clone();
        let current =
            |scan: &&Value| oracle.as_ref().is_some_and(|oracle| oracle["digest"] == scan["digest"]);
        for (number, scan) in history.retests.iter().filter(current).enumerate() {
            self.scene.write(&format!("retest-{number}.json"), scan.to_string());
            line += &format!(" --retest retest-{number}.json");
            named.extend(column(&scan["cards"], "id").into_iter().map(String::from));
        }
        let one = named.iter().choose(random).cloned();
        let extract = one.map(|id| (format!("{line} --card {id}"), BTreeSet::from([id])));
        for (line, covered) in [(line, named)].into_iter().chain(extract) {
            let ran = self.scene.run(&line);
            assert!(matches!(ran.code, Some(0 | 1 | 3)), "{steps}\n{line}: {ran:?}");
            let cards = &ran.json()["cards"];
            let ids = column(cards, "id");
            assert_eq!(BTreeSet::from_iter(ids.iter().map(|&id| id.to_owned())), covered, "{steps}\n{line}");
            for (id, standing) in ids.into_iter().zip(column(cards, "standing")) {
                let cleared =
                    ran.code == Some(0) || ["suppressed", "not_extracted", "withdrawn"].contains(&standing);
                let withdrawn = history.withdrawn.contains(id) && standing == "withdrawn";
                assert!(
                    !cleared || withdrawn || is_safe(id),
                    "{steps}\n{line}\n{id} is {standing}, and leaks"
                );
                *seen.entry(standing.into()).or_default() += 1;
                *seen.entry(format!("exit {}, safe {}", ran.code.unwrap(), is_safe(id))).or_default() += 1;
                if standing == "untested" && !is_safe(id) {
                    *seen.entry("untested and leaking".into()).or_default() += 1;
                }
            }
        }
    }
}

#[test]
fn an_audit_is_never_green_for_a_card_that_leaks_and_never_loses_one() {
    let mut world = World::new();
    let mut seen = BTreeMap::new();
    for seed in 0..HISTORIES {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let mut history = History::default();
        fs::remove_dir_all(world.scene.path("m")).unwrap();
        let _ = fs::remove_dir_all(world.scene.path("used"));
        world.scene.copy_in(&world.scene.path("base"), "m");
        for _ in 0..STEPS {
            world.step(&mut history, &mut random);
            world.check(&history, &mut random, &mut seen);
        }
    }
    println!("{} scans, {seen:#?}", world.scans.len());
    // An audit that was never green, or histories that never leaked, would pass all of the above.
    let standings =
        ["suppressed", "leaking", "exposed_again", "untested", "withdrawn", "untested and leaking"];
    for state in
        standings.into_iter().chain(["exit 0, safe true", "exit 1, safe false", "exit 3, safe false"])
    {
        assert!(seen.contains_key(state), "no history reached {state:?}: {seen:#?}");
    }
}
