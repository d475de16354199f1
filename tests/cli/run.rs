//! Runs the binary in a scratch folder.

use std::path::{Path, PathBuf};
use std::process::Command;

/// A path inside the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The binary, set to run in `folder` and to keep its cache there.
pub fn command(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ldede-patch"));
    command
        .current_dir(folder)
        .env("LDEDE_PATCH_CACHE", folder.join("cache"))
        .env_remove("LDEDE_PATCH_API_KEY")
        .env_remove("LDEDE_PATCH_MEMORY")
        .env_remove("LDEDE_PATCH_SIGNERS");
    command
}

/// Runs the binary in `folder`. `line` is split at white space.
pub fn run(folder: &Path, line: &str) -> Ran {
    Ran::of(command(folder).args(line.split_whitespace()))
}

/// One text field of each object in a list.
pub fn column<'a>(list: &'a serde_json::Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// A finished run.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that `words` are on stdout or stderr.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let said = self.stdout.contains(words) || self.stderr.contains(words);
        assert!(said, "no {words:?} in\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Each card's `id standing`, from `audit --json`.
    #[track_caller]
    pub fn standings(&self) -> Vec<String> {
        let cards = &self.json()["cards"];
        let pairs = column(cards, "id").into_iter().zip(column(cards, "standing"));
        pairs.map(|(id, standing)| format!("{id} {standing}")).collect()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
