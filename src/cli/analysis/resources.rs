//! The options that say where a command runs: on which device, and over how many processes.

use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::Checkpoint;
use ldede_eval::resume::Shard;
use ldede_model::Loaded;
use ldede_model::hardware::{Machine, size};
use ldede_model::resident::RELEASE_FREED;
use serde_json::json;

use crate::cli::allocator::release_freed_memory;
use crate::cli::bytes::open_with_base;
use crate::cli::{Console, Outcome};
use crate::{Device, Engine, Error, Hardware, Progress, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Hardware")]
pub(super) struct Resources {
    /// Where the model runs: auto, cpu, cuda, cuda:N or metal
    #[arg(long, default_value = "auto", env = "LDEDE_PATCH_DEVICE", hide_env_values = true)]
    device: Device,

    /// The most memory to use there besides mapped files, as in 8G [default: most of it]
    #[arg(long, value_name = "SIZE", value_parser = size, env = "LDEDE_PATCH_MEMORY", hide_env_values = true)]
    memory: Option<u64>,
}

impl Resources {
    pub fn machine(&self, console: &Console) -> Result<Machine> {
        RELEASE_FREED.get_or_init(|| release_freed_memory);
        Ok(Hardware::on(self.device, self.memory).find()?.heeding(&console.stop))
    }
}

pub(super) fn load(machine: Machine, model: &str, base: Option<&str>, console: &Console) -> Result<Engine> {
    let from_hub = !Path::new(model).exists();
    load_checkpoint(machine, open_with_base(model, base, console)?, from_hub.then_some(model), console)
}

pub(super) fn load_checkpoint(
    machine: Machine,
    checkpoint: Checkpoint,
    name: Option<&str>,
    console: &Console,
) -> Result<Engine> {
    Ok(with_warning(Engine::new(Loaded::of_checkpoint(checkpoint, &machine)?, name), console))
}

pub(super) fn with_warning(engine: Engine, console: &Console) -> Engine {
    if let Some(words) = engine.slowness() {
        console.warn(&words);
    }
    engine
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clusters")]
pub(super) struct Sharing {
    /// Do only the I-th of N parts of the work. `auto` reads them from Slurm's job array
    #[arg(long, value_name = "I/N")]
    shard: Option<String>,

    /// Finish the job from its shards' parts
    #[arg(long, conflicts_with = "shard")]
    combine: bool,

    /// The folder that holds the parts [default: parts]
    #[arg(long, value_name = "DIR")]
    parts: Option<PathBuf>,
}

impl Sharing {
    fn folder(&self) -> &Path {
        self.parts.as_deref().unwrap_or(Path::new("parts"))
    }

    /// This process's shard and the folder of the parts, if it is one.
    pub fn shard(&self) -> Result<Option<(Shard, &Path)>> {
        let shard = match self.shard.as_deref() {
            None if self.parts.is_some() && !self.combine => {
                return Err(Error::input("--parts goes with --shard or --combine"));
            }
            None => return Ok(None),
            Some("auto") => array_task()?,
            Some(text) => text.parse().map_err(|error: Error| error.at("--shard"))?,
        };
        Ok(Some((shard, self.folder())))
    }

    pub fn is_used(&self) -> bool {
        self.shard.is_some() || self.combine
    }

    /// The folder of the parts, if they are to be combined.
    pub fn combined(&self) -> Option<PathBuf> {
        self.combine.then(|| self.folder().to_owned())
    }
}

/// The task's place in its array, whatever number that starts at and steps by.
fn array_task() -> Result<Shard> {
    let read = |name: &str| std::env::var(format!("SLURM_ARRAY_TASK_{name}")).ok()?.parse::<usize>().ok();
    let [Some(id), Some(first), Some(last), Some(count)] = ["ID", "MIN", "MAX", "COUNT"].map(read) else {
        return Err(Error::input("--shard auto needs the SLURM_ARRAY_TASK_* variables of a job array")
            .hint("submit with sbatch --array, or give the shard as I/N"));
    };
    let step = read("STEP").unwrap_or(1).max(1);
    if !(first..=last).contains(&id) || (last - first) / step != count.saturating_sub(1) {
        return Err(Error::input("the job array's numbers have gaps, so --shard auto cannot tell its place")
            .hint("submit a range such as --array=1-8, or give the shard as I/N"));
    }
    Shard::new((id - first) / step + 1, count)
}

pub(super) fn part_written(shard: Shard, folder: &Path) -> Result<Outcome> {
    let folder = folder.display().to_string();
    let text = format!(
        "Wrote part {shard} to {folder}. When all are there, run the command again with --combine in place of --shard."
    );
    Outcome::new(text, json!({"part": folder, "shard": shard.number, "shards": shard.of}))
}
