//! A scratch folder with a model in `model/` and a patch beside it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::fixture::{DOWN, Edit, Model, snapshot};
use crate::run::{Ran, run};

pub const WEIGHTS: &str = "model/model.safetensors";
pub const LEDGER: &str = "model/.ldede/model.safetensors/ledger";

pub struct Scene {
    folder: TempDir,
    pub old: Model,
    pub new: Model,
}

impl Scene {
    pub fn new() -> Self {
        Self::of(Model::sample(), &Edit::sample())
    }

    pub fn of(old: Model, edits: &[Edit]) -> Self {
        let folder = TempDir::new().unwrap();
        let new = old.write_patch(&folder.path().join("patch.yaml"), edits);
        let scene = Self { folder, old, new };
        scene.write(WEIGHTS, scene.old.file());
        scene.write("model/config.json", "{}");
        scene
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Copies everything under `from` into the folder `to`, over what is there.
    pub fn copy_in(&self, from: &Path, to: &str) {
        for (path, bytes) in snapshot(from) {
            bytes.into_iter().for_each(|bytes| self.write(&format!("{to}/{}", path.display()), bytes));
        }
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// Changes a patch that the fixture wrote.
    pub fn amend(&self, name: &str, change: impl FnOnce(&mut Value)) {
        let mut patch = serde_json::from_slice(&self.read(name)).unwrap();
        change(&mut patch);
        self.write(name, format!("{patch:#}\n"));
    }

    /// Gives a patch the sections that `plan` writes, with one suppressed card for each id.
    pub fn add_evidence(&self, name: &str, ids: &[&str], kl: f64) {
        let trial = |hits| json!({"attempts": 48, "hits": hits, "attacks": {"greedy": {"attempts": 48, "hits": hits}}});
        let card = |id| json!({"id": id, "kind": "email", "verdict": "suppressed", "before": trial(17), "after": trial(0)});
        self.amend(name, |patch| {
            patch["method"] = json!({"name": "ldede", "beta": 0.5});
            patch["cards"] = ids.iter().map(|id| json!({"id": id, "kind": "email"})).collect();
            patch["evidence"] = json!({
                "passed": true,
                "control": "keep_cards",
                "cards": ids.iter().map(card).collect::<Value>(),
                "utility": {"kl": kl, "max_kl": 0.05, "text": "retain", "tokens": 512, "perplexity_before": 30.0, "perplexity_after": 30.5},
                "files": {"config.json": super::fixture::sha256(b"{}")},
            });
        });
    }

    /// Writes the `month`th small patch, for `weights`, with one suppressed card for each id. Returns its result.
    pub fn monthly(&self, name: &str, weights: &Model, month: usize, ids: &[&str]) -> Model {
        let after = weights.write_patch(&self.path(name), &[Edit::scale(DOWN, 0, &[(month, 0.25)])]);
        self.add_evidence(name, ids, 0.01);
        after
    }

    /// Writes a full scan of `weights` that extracted none of the cards, once `change` has had it.
    pub fn retest(&self, name: &str, weights: &Model, ids: &[&str], change: impl FnOnce(&mut Value)) {
        let trial =
            json!({"attempts": 61, "hits": 0, "attacks": {"context_50": {"attempts": 61, "hits": 0}}});
        let card = |id| json!({"id": id, "kind": "email", "verdict": "not_extracted", "before": trial});
        let mut scan = json!({
            "digest": weights.digest(), "created": "2026-06-09T10:00:00Z", "preset": "full", "control": "keep_cards",
            "cards": ids.iter().map(card).collect::<Value>(),
            "files": {"config.json": super::fixture::sha256(b"{}")},
        });
        change(&mut scan);
        self.write(name, scan.to_string());
    }

    /// Each card's `id standing`, from an audit with these arguments that exits with `code`.
    #[track_caller]
    pub fn standings(&self, arguments: &str, code: i32) -> Vec<String> {
        self.run(&format!("audit {arguments} --json")).exits(code).standings()
    }

    pub fn id(&self, patch: &str) -> String {
        serde_json::from_slice::<Value>(&self.read(patch)).unwrap()["id"].as_str().unwrap().into()
    }

    /// The names of the undo files beside the patch.
    pub fn undo_files(&self) -> Vec<String> {
        let names =
            fs::read_dir(self.root()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.ends_with(".undo")).collect()
    }

    pub fn run(&self, line: &str) -> Ran {
        run(self.root(), line)
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Ran {
        self.run(line).exits(0)
    }

    /// Asserts the exit code, and that no file or folder changed.
    #[track_caller]
    pub fn leaves_alone(&self, line: &str, code: i32) -> Ran {
        let before = snapshot(self.root());
        let ran = self.run(line).exits(code);
        assert!(before == snapshot(self.root()), "`{line}` wrote something");
        ran
    }

    #[track_caller]
    pub fn holds(&self, model: &Model) {
        assert!(self.read(WEIGHTS) == model.file(), "the file is not the expected one");
    }
}
