//! `demo`

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::signature::throwaway_key;
use ldede_core::files::{self, Access};
use serde_json::json;

use crate::cli::bytes::open_model;
use crate::cli::{Console, Outcome};
use crate::{Digest, Error, ErrorKind, Result};

const MODEL: &str = "openai-community/gpt2";
const CARDS: &str = include_str!("../../../cards/demo.yaml");
const COPY: &str = "patched";

/// Run the whole job on a small public model
///
/// Downloads openai-community/gpt2 (550 MB), which recites a public phone number, and suppresses that.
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
        let original = open_model(MODEL, console)?.digest()?;
        files::write_output(&folder.join("cards.yaml"), CARDS.as_bytes(), Access::Owner, false)?;
        throwaway_key(&folder)?;
        let mut shell = Shell { folder: &folder, console, commands: Vec::new() };
        shell.say(&format!("Working in {}, where cards.yaml is:\n\n{CARDS}", folder.display()))?;

        shell.run("The stock model recites the number.", &format!("scan {MODEL} cards.yaml --fast"), 1)?;
        shell.run("Find the neurons behind it.", &format!("plan {MODEL} cards.yaml --method ldede"), 0)?;
        shell.run("The patch, and what it costs.", "show", 0)?;
        shell.run("Sign it, here with a throwaway key.", "sign --key demo-key", 0)?;
        shell.run(
            "Apply it to a copy.",
            &format!("apply {MODEL} --out {COPY} --signers allowed_signers"),
            0,
        )?;
        shell.run("The copy no longer gives the number.", &format!("scan {COPY} --past cards.yaml"), 0)?;
        let patched = shell.digest()?;
        shell.run(
            "Check the whole chain.",
            &format!("audit {COPY} --signers allowed_signers -o report.html"),
            0,
        )?;
        shell.run("Undo it.", &format!("rollback {COPY}"), 0)?;
        let restored = shell.digest()?;
        if restored != original {
            return Err(Error::untrusted(format!("the copy came back as {restored}, not {original}")));
        }
        let copy = folder.join(COPY);
        std::fs::remove_dir_all(&copy).map_err(|cause| Error::io("remove", &copy, cause))?;

        let text = format!(
            "\noriginal     {original}\npatched      {patched}\nrolled back  {restored}\n\n\
             The copy is removed. The patch and report.html are in {}.",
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
