//! Commands that run the model, on the tiny models of `tests/fixtures/models`.

mod adapters;
mod chat;
mod cluster;
mod compare;
mod controls;
mod corpus;
mod families;
mod ldede;
mod library;
mod output;
mod pae;
mod privacy;
#[cfg(feature = "hub")]
mod real;
mod refusals;
mod scan;
mod served;
mod suppress;
mod weights;

use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;

use crate::run::{Ran, run, source};

/// One of each tokenizer and layout.
const FAMILIES: [&str; 2] = ["gpt2", "llama"];
/// The causal families whose MLPs are dense. Four are in their multimodal wrappers.
const DENSE: [&str; 17] = [
    "gpt2",
    "llama",
    "gpt_neo",
    "gptj",
    "gpt_neox",
    "mistral",
    "qwen2",
    "qwen3",
    "phi3",
    "granite",
    "smollm3",
    "olmo2",
    "olmo3",
    "gemma3",
    "qwen3_5",
    "mistral3",
    "ministral3_wrapped",
];
/// Those that only `suppress` can edit.
const UNEVEN: [&str; 7] =
    ["mixtral", "qwen3_moe", "qwen3_5_moe", "gpt_oss", "gemma4", "gemma4_unified", "gemma4_moe"];

/// A scratch folder with `model/`, `cards.csv`, `keep.csv` and `prose.txt`.
struct Desk(TempDir);

impl Desk {
    fn with(family: &str) -> Self {
        let (desk, fixtures) = (Self(tempfile::tempdir().unwrap()), source("tests/fixtures/models"));
        desk.copy_in(&fixtures.join(family), "model");
        for name in ["cards.csv", "keep.csv", "prose.txt"] {
            std::fs::copy(fixtures.join(name), desk.path(name)).unwrap();
        }
        desk
    }

    /// Copies every file under `from`, however deep, straight into `folder`.
    fn copy_in(&self, from: &Path, folder: &str) {
        let folder = self.path(folder);
        std::fs::create_dir_all(&folder).unwrap();
        for file in files(from) {
            std::fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        std::fs::write(self.path(name), text).unwrap();
        self
    }

    fn run(&self, line: &str) -> Ran {
        run(self.0.path(), line)
    }

    /// The document of a command that exits with `code`.
    #[track_caller]
    fn json(&self, line: &str, code: i32) -> Value {
        self.run(&format!("{line} --json")).exits(code).json()
    }

    fn patch(&self, name: &str) -> Value {
        serde_yaml::from_str(&self.read(name)).unwrap()
    }

    /// Writes the header and these rows of `cards.csv` to `name`.
    fn some_cards(&self, name: &str, rows: &[usize]) {
        let all = self.read("cards.csv");
        let lines: Vec<&str> = all.lines().collect();
        self.write(
            name,
            &rows.iter().fold(format!("{}\n", lines[0]), |text, row| text + lines[row + 1] + "\n"),
        );
    }

    /// The bytes of every weights file in a folder.
    fn weights(&self, folder: &str) -> Vec<Vec<u8>> {
        let weights = files(&self.path(folder))
            .into_iter()
            .filter(|file| file.extension().is_some_and(|e| e == "safetensors"));
        weights.map(|file| std::fs::read(file).unwrap()).collect()
    }
}

/// Every file under a folder, in order.
fn files(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries.into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn verdicts(cards: &Value) -> Vec<&str> {
    each(cards).map(|card| card["verdict"].as_str().unwrap()).collect()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}
