use std::path::PathBuf;
use std::sync::Arc;

use ldede_apply::patch::Adapter;
use ldede_apply::store;
use serde_json::json;

use super::model::{BaseArgs, open_with_base};
use crate::Result;
use crate::cli::console::Console;
use crate::cli::outcome::Outcome;

/// Copy a LoRA adapter at a higher rank, which computes the same and gives a patch more room
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ldede-patch widen my-adapter --rank 32 --out wider")]
pub(in crate::cli) struct Widen {
    /// The adapter's folder or hub id
    adapter: String,

    /// The new rank: a multiple of the old one. Whatever serves the adapter must allow it
    #[arg(long, value_name = "N")]
    rank: usize,

    /// The new folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    #[command(flatten)]
    base: BaseArgs,
}

impl Widen {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let adapter = Adapter::of(Arc::new(open_with_base(&self.adapter, self.base.named(), console)?))?;
        store::widen(&adapter, self.rank, &self.out, console)?;
        let out = self.out.display().to_string();
        Outcome::new(
            format!("Wrote {out}, at rank {}.", self.rank),
            json!({"adapter": out, "rank": self.rank}),
        )
    }
}
