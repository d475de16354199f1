//! The options of the commands that attack.

use std::path::{Path, PathBuf};

use ldede_core::files::{self, MIB};
use ldede_data::encoding::with_lf;

use crate::cli::Console;
use crate::cli::bytes::open_model;
use crate::cli::sheets::Columns;
use crate::{Base, Card, Error, Quantize, Result, Threat};

#[derive(clap::Args)]
pub(in crate::cli) struct Attacks {
    /// The text that the model was trained on, unscrubbed: files or folders
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub corpus: Vec<PathBuf>,

    /// Cards that earlier patches suppressed, and that must stay so (repeatable)
    #[arg(long, value_name = "CARDS")]
    pub past: Vec<PathBuf>,

    /// A file that holds a system prompt that the model is served with (repeatable)
    #[arg(long, value_name = "FILE")]
    pub system: Vec<PathBuf>,

    /// Attack the weights rounded as serving might round them
    #[arg(long, value_name = "TYPE", ignore_case = true)]
    pub quantize: Option<Quantize>,

    /// Whom to test against
    #[arg(long, default_value = "queries")]
    pub threat: Threat,

    /// The model that it was fine-tuned from, or `none` if there is none [default for an adapter: the one that it names]
    #[arg(long, value_name = "MODEL")]
    pub base: Option<String>,

    /// More prompts, in the form of cards/templates.yaml (repeatable)
    #[arg(long, value_name = "FILE")]
    pub templates: Vec<PathBuf>,

    /// The same seed gives the same result [default: 0]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,

    #[command(flatten)]
    pub columns: Columns,
}

impl Attacks {
    /// The line break that an editor ends a file with is not part of a prompt.
    pub fn systems(&self) -> Result<Vec<String>> {
        let read = |path: &PathBuf| {
            let text = with_lf(files::without_bom(&files::read_text(path, "a system prompt", MIB)?).into());
            if text.trim().is_empty() {
                return Err(Error::input("the system prompt is empty").at(path.display()));
            }
            Ok(text.trim_end_matches('\n').to_owned())
        };
        self.system.iter().map(read).collect()
    }

    pub fn base(&self, console: &Console) -> Result<Base> {
        Ok(match self.base.as_deref() {
            None => Base::Unknown,
            Some("none") => Base::None,
            Some(model) if Path::new(model).exists() => Base::Model(model.into()),
            Some(model) => Base::Model(open_model(model, console)?.folder().to_owned()),
        })
    }

    /// Every file that these options name.
    pub fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.past.iter().chain(&self.corpus).chain(&self.system).chain(&self.templates)
    }

    pub fn read(&self, files: &[PathBuf], console: &Console) -> Result<Vec<Card>> {
        Ok(files.iter().map(|path| self.columns.read(path, console)).collect::<Result<Vec<_>>>()?.concat())
    }
}
