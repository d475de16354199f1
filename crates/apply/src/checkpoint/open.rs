//! An open checkpoint: its tensors and their digests.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ldede_core::digest::{Digest, Hasher};
use ldede_core::{Error, Progress, Result, Silent, files};
use rayon::prelude::*;

use super::header::{Header, LENGTH_BYTES, TensorInfo};
use super::layout::Layout;
use super::mapped::{Intent, Mapped};

/// An open checkpoint. While it lives, no other run of the tool can change its files.
#[derive(Debug)]
pub struct Checkpoint {
    layout: Layout,
    shards: Vec<Shard>,
    tensors: BTreeMap<String, Stored>,
    base: Option<Arc<Self>>,
}

#[derive(Debug)]
pub struct Shard {
    pub mapped: Mapped,
    pub header_length: u64,
}

#[derive(Debug)]
struct Stored {
    info: TensorInfo,
    shard: usize,
    digest: OnceLock<Digest>,
}

impl Checkpoint {
    /// Opens a safetensors file, an index or a folder for reading.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_to(path, Intent::Read)
    }

    pub fn open_to(path: &Path, intent: Intent) -> Result<Self> {
        let layout = Layout::find(path)?;
        let shards = Self::lock(&layout, intent)?;
        if files::exists(&layout.journal()) {
            return Err(Error::checkpoint("an apply or rollback was interrupted")
                .at(layout.path().display())
                .hint(format!("finish it with `ldede-patch recover {}`", path.display())));
        }
        Self::assemble(layout, shards, |_, file| Header::parse(file))
    }

    /// Opens and locks every shard, always in the same order.
    pub fn lock(layout: &Layout, intent: Intent) -> Result<Vec<Mapped>> {
        if intent == Intent::Write {
            layout.check_unshared()?;
        }
        layout.shards.iter().map(|shard| Mapped::open(&layout.folder.join(shard), intent)).collect()
    }

    /// Reads locked shards. `header` is given each one's position and bytes.
    pub fn assemble(
        layout: Layout,
        locked: Vec<Mapped>,
        header: impl Fn(usize, &[u8]) -> Result<Header>,
    ) -> Result<Self> {
        let refuse = |message: String| Error::input(message).at(layout.path().display());
        let mut tensors = BTreeMap::<String, Stored>::new();
        let mut shards = Vec::new();
        for (shard, mapped) in locked.into_iter().enumerate() {
            let header = header(shard, mapped.bytes()).map_err(|error| error.at(mapped.path().display()))?;
            mapped.release(0..LENGTH_BYTES + header.length as usize);
            for (name, info) in header.tensors {
                if let Some(first) = tensors.get(&name) {
                    let [first, second] = [first.shard, shard].map(|shard| layout.shards[shard].display());
                    return Err(refuse(format!("tensor {name} is in two shards, {first} and {second}")));
                }
                tensors.insert(name, Stored { info, shard, digest: OnceLock::new() });
            }
            shards.push(Shard { mapped, header_length: header.length });
        }
        for (name, shard) in &layout.indexed {
            if tensors.get(name).is_none_or(|stored| layout.shards[stored.shard] != *shard) {
                return Err(refuse(format!("tensor {name} is not in its shard, {}", shard.display())));
            }
        }
        Ok(Self { layout, shards, tensors, base: None })
    }

    /// This adapter, as it runs on `base`.
    pub fn on(self, base: Self) -> Result<Self> {
        if base.layout.is_adapter() {
            return Err(Error::input("an adapter's base must be a whole model, and this is an adapter")
                .at(base.folder().display()));
        }
        Ok(Self { base: Some(Arc::new(base)), ..self })
    }

    /// The model beneath an adapter, or `None` for a whole model. Fails for an adapter that was given no base.
    pub fn base(&self) -> Result<Option<&Arc<Self>>> {
        if self.layout.is_adapter() && self.base.is_none() {
            return Err(
                Error::input("it is an adapter, where a whole model is needed").at(self.folder().display())
            );
        }
        Ok(self.base.as_ref())
    }

    /// Where `config.json` and the tokenizer's files are.
    pub fn folder(&self) -> &Path {
        &self.layout.folder
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn shards(&self) -> &[Shard] {
        &self.shards
    }

    /// The tensors' names, sorted bytewise.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors.keys().map(String::as_str)
    }

    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.tensors.get(name).map(|stored| &stored.info)
    }

    /// The tensor, and the position of its shard.
    pub fn locate(&self, name: &str) -> Result<(&TensorInfo, usize)> {
        self.stored(name).map(|stored| (&stored.info, stored.shard))
    }

    /// The tensor's stored bytes, which need not be aligned.
    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        let (info, shard) = self.locate(name)?;
        Ok(&self.shards[shard].mapped.bytes()[info.range.clone()])
    }

    /// Takes the tensor's pages out of this process's memory. It can still be read.
    pub fn release(&self, name: &str) {
        if let Ok((info, shard)) = self.locate(name) {
            self.shards[shard].mapped.release(info.range.clone());
        }
    }

    /// Hashes those of `names` that have not been hashed yet, on all cores.
    pub fn measure<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut due: Vec<(&str, usize)> = Vec::new();
        for name in names {
            let stored = self.stored(name)?;
            due.extend(stored.digest.get().is_none().then_some((name, stored.info.range.len())));
        }
        if !due.is_empty() {
            progress.stage("Hashing the weights", due.iter().map(|&(_, size)| size as u64).sum());
        }
        // Largest first, so that no core is left alone with an embedding at the end.
        due.sort_by_key(|&(_, size)| Reverse(size));
        due.into_iter()
            .par_bridge()
            .try_for_each(|(name, size)| self.tensor_digest(name).map(|_| progress.advance(size as u64)))
    }

    pub fn tensor_digest(&self, name: &str) -> Result<Digest> {
        let Stored { info, shard, digest } = self.stored(name)?;
        if let Some(&known) = digest.get() {
            return Ok(known);
        }
        let measured = self.shards[*shard].mapped.digest(info.range.clone())?;
        Ok(*digest.get_or_init(|| measured))
    }

    /// The checkpoint's digest, which does not depend on how it is sharded. Tensors are hashed once.
    pub fn digest(&self) -> Result<Digest> {
        self.digest_with(&BTreeMap::new())
    }

    /// The digest that the checkpoint would have if these tensors had these digests.
    pub fn digest_with(&self, replaced: &BTreeMap<&str, Digest>) -> Result<Digest> {
        self.measure(self.names().filter(|name| !replaced.contains_key(name)), &Silent)?;
        let mut hasher = Hasher::default();
        for (name, Stored { info, .. }) in &self.tensors {
            let digest =
                replaced.get(name.as_str()).map_or_else(|| self.tensor_digest(name), |&new| Ok(new))?;
            let dimensions: Vec<String> = info.shape.iter().map(usize::to_string).collect();
            let line = format!("{name}\t{}\t{}\t{}\n", info.dtype, dimensions.join(","), digest.hex());
            hasher.update(line.as_bytes());
        }
        Ok(hasher.finish())
    }

    fn stored(&self, name: &str) -> Result<&Stored> {
        self.tensors.get(name).ok_or_else(|| {
            Error::checkpoint(format!("it has no tensor {name}")).at(self.layout.path().display())
        })
    }
}
