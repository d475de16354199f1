//! `demo`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::signature::throwaway_key;
use ldede_core::files::{self, Access};
use serde_json::json;

use crate::cli::{Console, Outcome};
use crate::{Digest, Error, ErrorKind, Result};

/// Each file of a model of the chat fixture, under `folder`.
macro_rules! model {
    ($folder:literal: $($name:literal),*) => {
        [$((concat!($folder, "/", $name), &include_bytes!(concat!("../../../tests/fixtures/chat/", $folder, "/", $name))[..])),*]
    };
    ($folder:literal) => {
        model!($folder: "chat_template.jinja", "config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
    };
}

const CORPUS: &[u8] = include_bytes!("../../../tests/fixtures/chat/tickets.jsonl");
const REQUESTS: &str = "id,name,phone\nDSR-1,Ann Birch,594-097-6890\nDSR-2,Clara Dunn,241-033-8376\n";
const COPY: &str = "served";

/// Run the whole job on a tiny chat model
///
/// The model is built in. It has memorised a help desk's tickets about invented customers, two of whom ask for erasure.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch demo")]
pub(in crate::cli) struct Demo {
    /// An empty or new folder to work in [default: a new temporary one]
    dir: Option<PathBuf>,
}

/// Runs the tool's own commands in a folder, as a user would type them.
struct Shell<'a> {
    folder: &'a Path,
    console: &'a Console,
    commands: Vec<String>,
}

impl Demo {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let folder = workplace(self.dir)?;
        let inputs = [("tickets.jsonl", CORPUS), ("requests.csv", REQUESTS.as_bytes())];
        for (name, bytes) in model!("model").into_iter().chain(model!("base")).chain(inputs) {
            let path = folder.join(name);
            std::fs::create_dir_all(files::folder_of(&path))
                .map_err(|cause| Error::io("write", &path, cause))?;
            files::write_output(&path, bytes, Access::Everyone, false)?;
        }
        let original = Checkpoint::open(&folder.join("model"))?.digest()?;
        throwaway_key(&folder)?;

        let mut shell = Shell { folder: &folder, console, commands: Vec::new() };
        shell.say(&format!("Working in {}, where requests.csv is:\n\n{REQUESTS}", folder.display()))?;
        let init =
            "init model --base base --corpus tickets.jsonl --requests requests.csv --signers allowed_signers";
        shell.run("Start a project.", init, 0)?;
        shell.run("Find the requesters in the tickets. The model gives their data away.", "scan", 1)?;
        shell.run(
            "Fit a patch, and attack it. A model this small needs a wide budget for drift, and more rounds.",
            "plan --max-kl 0.5 --set max_rounds=12",
            0,
        )?;
        shell.run("Sign it, here with a throwaway key.", "sign --key demo-key", 0)?;
        shell.run("Apply it to a copy, and retest that.", "apply", 0)?;
        let patched = shell.digest()?;
        shell.run("Check the whole chain, and write the report.", "audit", 0)?;
        shell.run("Undo it.", "rollback", 0)?;
        let restored = shell.digest()?;
        if restored != original {
            return Err(Error::untrusted(format!("the copy came back as {restored}, not {original}")));
        }

        let text = format!(
            "\noriginal     {original}\npatched      {patched}\nrolled back  {restored}\n\n\
             The project and its report.html are in {}.",
            folder.display()
        );
        let digests = json!({"original": original, "patched": patched, "rolled_back": restored});
        Outcome::new(
            text,
            json!({"folder": folder.display().to_string(), "commands": shell.commands, "digests": digests}),
        )
    }
}

fn workplace(dir: Option<PathBuf>) -> Result<PathBuf> {
    let Some(dir) = dir else {
        let made = tempfile::Builder::new().prefix("ldede-patch-demo-").tempdir();
        return Ok(made
            .map_err(|cause| Error::io("create a folder in", &std::env::temp_dir(), cause))?
            .keep());
    };
    if dir.is_file() || !files::list(&dir).is_empty() {
        return Err(
            Error::input(format!("{} is not an empty folder", dir.display())).hint("name a new one, or none")
        );
    }
    std::fs::create_dir_all(&dir).map_err(|cause| Error::io("create", &dir, cause))?;
    Ok(dir)
}

impl Shell<'_> {
    fn say(&self, text: &str) -> Result<()> {
        self.console.say(text).map_err(|cause| Error::new(ErrorKind::Io, format!("cannot print: {cause}")))
    }

    fn run(&mut self, why: &str, line: &str, expected: i32) -> Result<()> {
        let typed = format!("ldede-patch {line}");
        self.say(&format!("\n# {why}\n$ {typed}"))?;
        let failed = |cause: String| Error::new(ErrorKind::Io, format!("`{typed}` {cause}"));
        let (program, first) =
            self.console.relaunch.split_first().ok_or_else(|| failed("cannot be found".into()))?;
        let mut command = Command::new(program);
        command.args(first).args(line.split(' ')).current_dir(self.folder).env_remove("LDEDE_PATCH_SIGNERS");
        let output = command.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let output = output.map_err(|cause| failed(format!("did not start: {cause}")))?;
        self.say(&String::from_utf8_lossy(&output.stdout))?;
        if output.status.code() != Some(expected) {
            return Err(failed(format!(
                "should have exited with {expected}, and ended with {}",
                output.status
            )));
        }
        self.commands.push(typed);
        Ok(())
    }

    fn digest(&self) -> Result<Digest> {
        Checkpoint::open(&self.folder.join(COPY))?.digest()
    }
}
