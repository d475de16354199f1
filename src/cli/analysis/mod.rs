//! Commands that run the model.

mod compare;
mod demo;
mod plan;
mod resources;
mod scan;
mod serving;
mod verdicts;

use std::path::{Path, PathBuf};

use super::bytes::open_model;
use super::sheets::Columns;
use super::{Console, Outcome};
use crate::encoding::with_lf;
use crate::files::{self, MIB};
use crate::{Base, Card, Error, Quantize, Result, Threat};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    Demo(demo::Demo),
    Scan(Box<scan::Scan>),
    Plan(Box<plan::Plan>),
    Compare(Box<compare::Compare>),
}

impl Command {
    pub(super) fn run(self, console: &Console) -> Result<Outcome> {
        match self {
            Self::Demo(command) => command.run(console),
            Self::Scan(command) => command.run(console),
            Self::Plan(command) => command.run(console),
            Self::Compare(command) => command.run(console),
        }
    }
}

/// The options of the commands that attack.
#[derive(clap::Args)]
struct Attacks {
    /// The text that the model was trained on, unscrubbed: files or folders
    #[arg(long, value_name = "FILE", num_args = 1..)]
    corpus: Vec<PathBuf>,

    /// Cards that earlier patches suppressed, and that must stay so (repeatable)
    #[arg(long, value_name = "CARDS")]
    past: Vec<PathBuf>,

    /// A file that holds a system prompt that the model is served with (repeatable)
    #[arg(long, value_name = "FILE")]
    system: Vec<PathBuf>,

    /// Attack the weights rounded as serving might round them
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    quantize: Option<Quantize>,

    /// Whom to test against
    #[arg(long, default_value = "queries")]
    threat: Threat,

    /// The model that it was fine-tuned from, or `none` if there is none
    #[arg(long, value_name = "MODEL")]
    base: Option<String>,

    /// More prompts, in the form of cards/templates.yaml (repeatable)
    #[arg(long, value_name = "FILE")]
    templates: Vec<PathBuf>,

    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    #[command(flatten)]
    columns: Columns,
}

impl Attacks {
    /// The line break that an editor ends a file with is not part of a prompt.
    fn systems(&self) -> Result<Vec<String>> {
        let read = |path: &PathBuf| {
            let text = with_lf(files::without_bom(&files::read_text(path, "a system prompt", MIB)?).into());
            if text.trim().is_empty() {
                return Err(Error::input("the system prompt is empty").at(path.display()));
            }
            Ok(text.trim_end_matches('\n').to_owned())
        };
        self.system.iter().map(read).collect()
    }

    fn base(&self, console: &Console) -> Result<Base> {
        Ok(match self.base.as_deref() {
            None => Base::Unknown,
            Some("none") => Base::None,
            Some(model) if Path::new(model).exists() => Base::Model(model.into()),
            Some(model) => Base::Model(open_model(model, console)?.folder().to_owned()),
        })
    }

    /// Every file that these options name.
    fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.past.iter().chain(&self.corpus).chain(&self.system).chain(&self.templates)
    }

    fn read(&self, files: &[PathBuf], console: &Console) -> Result<Vec<Card>> {
        Ok(files.iter().map(|path| self.columns.read(path, console)).collect::<Result<Vec<_>>>()?.concat())
    }
}
