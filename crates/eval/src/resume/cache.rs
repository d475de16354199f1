//! Work that outlives a process: steps that are cached as they finish, and chunks that shards share out.
//!
//! A job is cut into the same chunks however many processes run it, so each chunk gives the same bits.

use std::path::{Path, PathBuf};

use candle_core::Device;
use ldede_core::{Progress, Result, files};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::shards::{self, Shard};
use super::step::CachedStep;

/// Cards in a chunk: enough that their attacks fill a batch.
pub const CHUNK: usize = 12;
const EXTENSION: &str = "step";

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    job: String,
}

#[derive(Clone)]
pub enum Role {
    Alone,
    Shard(Shard),
    /// The folder of each shard in turn.
    Combine(Vec<Folder>),
}

#[derive(Clone)]
pub struct StepCache {
    role: Role,
    /// Where this process caches its steps.
    own: Option<Folder>,
    device: Device,
}

impl Folder {
    fn file(&self, name: &str) -> (PathBuf, String) {
        (self.path.join(format!("{name}.{EXTENSION}")), format!("{} {name}", self.job))
    }
}

impl StepCache {
    /// Does every chunk, or takes each from the shards' `parts`.
    pub fn whole(
        parts: Option<&Path>,
        job: impl FnOnce() -> Result<String>,
        device: &Device,
    ) -> Result<Self> {
        let mut role = Role::Alone;
        if let Some(parts) = parts {
            let job = job()?;
            let folders =
                shards::gather(parts, &job)?.into_iter().map(|path| Folder { path, job: job.clone() });
            role = Role::Combine(folders.collect());
        }
        Ok(Self { role, own: None, device: device.clone() })
    }

    /// Runs `share` on this shard's chunks, and gives the folder of its finished part.
    pub fn part(
        shard: Shard,
        parts: &Path,
        job: String,
        device: &Device,
        share: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<PathBuf> {
        let path = shard.folder(parts);
        shard.check_destination(&path, &job)?;
        let own = Some(Folder { path: path.clone(), job: job.clone() });
        share(&Self { role: Role::Shard(shard), own, device: device.clone() })?;
        shard.complete(&path, &job).map(|()| path)
    }

    /// Caches its steps in `path`, and takes up those that the same `job` left there.
    pub fn resumable(&self, path: PathBuf, job: String, progress: &dyn Progress) -> Result<Self> {
        let work = Self { own: Some(Folder { path: path.clone(), job }), ..self.clone() };
        if work.load::<()>("begun").is_some() {
            progress.note(&format!("going on from the steps cached in {}", path.display()));
        } else {
            work.save("begun", &CachedStep::of(()))?;
        }
        Ok(work)
    }

    /// Deletes what [`Self::resumable`] cached, and its folder if nothing else is in it.
    pub fn tidy(&self) {
        let Some(Folder { path, .. }) = &self.own else { return };
        let draft = |file: &PathBuf| files::name_of(file).starts_with(".tmp");
        let ours = |file: &PathBuf| file.extension().is_some_and(|end| end == EXTENSION) || draft(file);
        // What cannot be deleted does no harm: it is labelled with a job that is done.
        files::list(path).into_iter().filter(ours).for_each(|file| drop(std::fs::remove_file(file)));
        drop(std::fs::remove_dir(path));
    }

    /// The same cache without sharding, for a stage that the shards did not compute.
    pub fn alone(&self) -> Self {
        Self { role: Role::Alone, ..self.clone() }
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.role, Role::Alone)
    }

    pub fn is_shard(&self) -> bool {
        matches!(self.role, Role::Shard(_))
    }

    /// Whether this process computes a chunk.
    pub fn does(&self, chunk: usize) -> bool {
        match self.role {
            Role::Alone => true,
            Role::Shard(Shard { number, of }) => chunk % of + 1 == number,
            Role::Combine(_) => false,
        }
    }

    pub fn load<F: Serialize + DeserializeOwned>(&self, name: &str) -> Option<CachedStep<F>> {
        let (path, label) = self.own.as_ref()?.file(name);
        CachedStep::read(&path, &label, &self.device).ok()
    }

    pub fn save<F: Serialize + DeserializeOwned>(&self, name: &str, cached: &CachedStep<F>) -> Result<()> {
        self.own.iter().map(|own| own.file(name)).try_for_each(|(path, label)| cached.write(&path, &label))
    }

    /// The result of a step, which is computed unless it has been cached.
    pub fn get_or_compute<F: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        compute: impl FnOnce() -> Result<CachedStep<F>>,
    ) -> Result<CachedStep<F>> {
        self.load(name)
            .map_or_else(|| compute().and_then(|cached| self.save(name, &cached).map(|()| cached)), Ok)
    }

    /// The result of one chunk of a stage. None if it is another shard's.
    pub fn chunk<F: Serialize + DeserializeOwned>(
        &self,
        stage: &str,
        chunk: usize,
        compute: impl FnOnce() -> Result<CachedStep<F>>,
    ) -> Result<Option<CachedStep<F>>> {
        let name = format!("{stage}-{chunk}");
        match &self.role {
            Role::Combine(folders) => {
                let (path, label) = folders[chunk % folders.len()].file(&name);
                CachedStep::read(&path, &label, &self.device)
                    .map(Some)
                    .map_err(|fault| shards::refusal(fault, &path))
            }
            _ => self.does(chunk).then(|| self.get_or_compute(&name, compute)).transpose(),
        }
    }

    /// Runs a stage that has one chunk per shard, and yields the results available to this process. `compute` is given
    /// the chunk's index and the number of chunks.
    pub fn by_shard<F: Serialize + DeserializeOwned>(
        &self,
        stage: &str,
        compute: impl Fn(usize, usize) -> Result<CachedStep<F>>,
    ) -> impl Iterator<Item = Result<CachedStep<F>>> {
        let chunks = match &self.role {
            Role::Alone => 1,
            Role::Shard(shard) => shard.of,
            Role::Combine(folders) => folders.len(),
        };
        (0..chunks).filter_map(move |chunk| self.chunk(stage, chunk, || compute(chunk, chunks)).transpose())
    }
}
