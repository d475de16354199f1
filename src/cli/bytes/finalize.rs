use std::path::{Path, PathBuf};

use ldede_apply::store::Finalization;

use super::change::ChangeArgs;
use super::common::facts;
use super::model;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;
use crate::{Error, Patch, Progress, Result};

/// Delete a patch's undo file and deltas, so that it can no longer be rolled back
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch finalize model.safetensors --reason 'retest passed'")]
pub(in crate::cli) struct Finalize {
    /// A .safetensors file, an index or a folder
    model: String,

    /// The patch [default: the ledger's last]
    patch: Option<PathBuf>,

    /// Do not ask for confirmation
    #[arg(long, short)]
    yes: bool,

    #[command(flatten)]
    change: ChangeArgs,
}

impl Finalize {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let patch = self.patch.as_deref().map(Patch::read).transpose()?;
        let options = self.change.options(console)?;
        let confirm = |plan: &Finalization| if self.yes { Ok(()) } else { ask(plan, console) };
        let done = Finalization::run(model::local(&self.model)?, patch.as_ref(), &options, console, confirm)?;
        for path in &done.not_found {
            console.warn(&format!(
                "{} was not found; if it was moved, finalize again and name it",
                path.display()
            ));
        }
        let (headline, label) = match (done.changed, options.dry_run) {
            (true, false) => (format!("Finalized patch {}", done.patch), "deleted"),
            (true, true) => {
                (format!("Patch {} would be finalized; nothing was deleted", done.patch), "to delete")
            }
            (false, _) => (format!("Patch {} is already finalized", done.patch), ""),
        };
        let head = facts(listed(label, &done).chain(done.head.map(|head| ("ledger head", head.to_string()))));
        let mut outcome = Outcome::new(format!("{headline}\n{head}"), &done)?;
        outcome.fields.insert("dry_run".into(), options.dry_run.into());
        Ok(outcome)
    }
}

fn listed<'a>(label: &'a str, plan: &'a Finalization) -> impl Iterator<Item = (&'a str, String)> {
    plan.destroyed.iter().map(move |path| (label, path.display().to_string()))
}

fn ask(plan: &Finalization, console: &Console) -> Result<()> {
    if !console.interactive() {
        return Err(Error::input("finalizing cannot be undone, and there is no terminal to confirm it on")
            .hint("pass --yes; --dry-run lists what would be deleted"));
    }
    let files = facts(listed("to delete", plan));
    let mut answer = String::new();
    (console.say(&format!("{files}Patch {} can then never be rolled back. Type yes to go on:", plan.patch)))
        .and_then(|()| std::io::stdin().read_line(&mut answer))
        .map_err(|cause| Error::io("ask on", Path::new("the terminal"), cause))?;
    if answer.trim().eq_ignore_ascii_case("yes") {
        Ok(())
    } else {
        Err(Error::input("not confirmed; nothing was deleted"))
    }
}
