//! Models on the Hugging Face hub, fetched into the cache that other tools share.

mod cache;
pub mod http;
mod remote;
mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use cache::Cache;
use ldede_apply::checkpoint::HubId;
use ldede_apply::checkpoint::layout::{self, ADAPTER_CONFIG, ADAPTER_WEIGHTS, ENTRIES, INDEX_FILE};
use ldede_core::{Error, ErrorKind, Progress, Result, files};
use remote::{Lookup, Remote, RemoteFile, not_found};
use settings::Settings;

const TOKENIZER: &str = "tokenizer.json";

/// What a loader wants beside the weights. Few models have all of them.
const COMPANIONS: [&str; 19] = [
    "config.json",
    "generation_config.json",
    TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    // Of the additional templates, this is the only one that transformers chooses by itself.
    "additional_chat_templates/tool_use.jinja",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    // A server fetches these into the same cache, and an audit would then find them added to an adapter's base.
    "params.json",
    "preprocessor_config.json",
    "processor_config.json",
    "tekken.json",
    // transformers would add an adapter that is beside the weights.
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
];

/// Downloads a model from the Hugging Face hub, unless it is cached, and gives its local folder.
///
/// `id` is `org/name` or `org/name@revision`. The folder is in the cache that transformers uses, so it can be
/// analysed or copied, but not patched in place. `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN` and
/// `HF_HUB_OFFLINE` mean what they do to transformers.
pub fn fetch_model(id: &str, progress: &dyn Progress) -> Result<PathBuf> {
    let malformed =
        || Error::input(format!("{id} is not a hub id")).hint("write org/name or org/name@revision");
    let entry = fetch(&HubId::parse(id).ok_or_else(malformed)?, progress)?;
    Ok(files::folder_of(&entry).to_owned())
}

/// Fetches the weights that transformers would load and their companions. Returns the file or index.
pub fn fetch(id: &HubId, progress: &dyn Progress) -> Result<PathBuf> {
    fetch_by(id, cached, |download| download.model(), progress)
}

/// Whether the cache has all of the model's weights.
pub fn is_cached(id: &HubId) -> bool {
    cached(&Cache::of(id, &Settings::from_environment().cache), id.revision).is_some()
}

/// Fetches the companions alone. Returns their folder.
pub fn fetch_tokenizer(id: &HubId, progress: &dyn Progress) -> Result<PathBuf> {
    fetch_by(id, cached_tokenizer, |download| download.tokenizer(), progress)
}

fn fetch_by(
    id: &HubId,
    offline: fn(&Cache, &str) -> Option<PathBuf>,
    online: fn(&Download) -> Result<PathBuf>,
    progress: &dyn Progress,
) -> Result<PathBuf> {
    let settings = Settings::from_environment();
    let cache = Cache::of(id, &settings.cache);
    let fetched = match settings.offline {
        Some(variable) => offline(&cache, id.revision).ok_or_else(|| {
            Error::new(ErrorKind::Io, format!("it is not in the cache, and {variable} is set"))
                .hint(format!("unset {variable} to download it, or name a local folder"))
        }),
        None => online(&Download { id, remote: Remote::new(id, &settings), cache, progress }),
    };
    fetched.map_err(|error| error.at(id.repository()))
}

/// The cached folder of `revision`, if it has the tokenizer and is known to lack no template.
fn cached_tokenizer(cache: &Cache, revision: &str) -> Option<PathBuf> {
    let commit = cache.commit(revision)?;
    let is_known = |name| cache.has(&commit, name) || cache.is_known_absent(&commit, name);
    let is_whole = cache.has(&commit, TOKENIZER)
        && ["tokenizer_config.json", "chat_template.jinja"].into_iter().all(is_known);
    is_whole.then(|| cache.snapshot(&commit))
}

/// The cached file or index of `revision`, if all of its weights are there.
fn cached(cache: &Cache, revision: &str) -> Option<PathBuf> {
    let commit = cache.commit(revision)?;
    let entry = cache.snapshot(&commit).join(ENTRIES.into_iter().find(|name| cache.has(&commit, name))?);
    shards(&entry).ok()?.iter().all(|shard| cache.has(&commit, shard)).then_some(entry)
}

/// The files that `entry` lists, if it is an index.
fn shards(entry: &Path) -> Result<BTreeSet<String>> {
    if !entry.ends_with(INDEX_FILE) {
        return Ok(BTreeSet::new());
    }
    Ok(layout::read_index(entry)?.values().map(|shard| shard.to_string_lossy().into_owned()).collect())
}

struct Download<'a> {
    id: &'a HubId<'a>,
    remote: Remote<'a>,
    cache: Cache,
    progress: &'a dyn Progress,
}

impl Download<'_> {
    fn model(&self) -> Result<PathBuf> {
        let entry =
            self.find_entry().map_err(|error| self.unanswered(error))?.ok_or_else(|| self.no_weights())?;
        // Every later request names the commit, so that a push cannot split the download. The companions come
        // first, so that weights in the cache never stand for a model whose chat template was not fetched.
        let commit = &entry.commit;
        self.companions(commit)?;
        self.store(&entry)?;
        let path = self.cache.snapshot(commit).join(&entry.name);
        for shard in shards(&path)?.iter().filter(|shard| !self.cache.has(commit, shard)) {
            let missing = || Error::input(format!("its shard {shard} is missing from the hub"));
            self.store(&self.find(commit, shard)?.ok_or_else(missing)?)?;
        }
        if let Err(error) = self.cache.set_commit(self.id.revision, commit) {
            self.progress.warn(&format!("the cache will not know this revision offline: {error}"));
        }
        Ok(path)
    }

    fn tokenizer(&self) -> Result<PathBuf> {
        let file = self.find(self.id.revision, TOKENIZER).map_err(|error| self.unanswered(error))?;
        let file =
            file.ok_or_else(|| Error::input("no such folder, and the hub has no tokenizer.json for it"))?;
        self.companions(&file.commit)?;
        // A revision that is cached with its weights must not be moved to a commit that has none.
        if self.cache.commit(self.id.revision).is_none() {
            self.cache.set_commit(self.id.revision, &file.commit).ok();
        }
        Ok(self.cache.snapshot(&file.commit))
    }

    /// Hints at offline mode if a copy is cached. The copy may be out of date, so it is never used automatically.
    fn unanswered(&self, error: Error) -> Error {
        match self.cache.commit(self.id.revision) {
            Some(_) => error.hint("to use the cached copy, which may be older, set HF_HUB_OFFLINE=1"),
            None => error,
        }
    }

    fn find_entry(&self) -> Result<Option<RemoteFile>> {
        ENTRIES.into_iter().find_map(|name| self.find(self.id.revision, name).transpose()).transpose()
    }

    fn companions(&self, commit: &str) -> Result<()> {
        let is_known = |name: &str| self.cache.has(commit, name) || self.cache.is_known_absent(commit, name);
        for name in COMPANIONS.into_iter().filter(|name| !is_known(name)) {
            self.find(commit, name)?.iter().try_for_each(|file| self.store(file))?;
        }
        Ok(())
    }

    fn find(&self, revision: &str, name: &str) -> Result<Option<RemoteFile>> {
        match self.remote.look_up(revision, name)? {
            Lookup::Found(file) => return Ok(Some(file)),
            Lookup::Absent { commit: Some(commit) } => self.cache.note_absent(&commit, name),
            Lookup::Absent { commit: None } => {}
        }
        Ok(None)
    }

    fn store(&self, file: &RemoteFile) -> Result<()> {
        if self.cache.has(&file.commit, &file.name) {
            return Ok(());
        }
        self.cache.store(file, self.progress, |output| self.remote.download(file, output, self.progress))
    }

    fn no_weights(&self) -> Error {
        let has = |name| matches!(self.find(self.id.revision, name), Ok(Some(_)));
        if has(ADAPTER_CONFIG) {
            layout::no_adapter_weights()
        } else if has("pytorch_model.bin") || has("pytorch_model.bin.index.json") {
            layout::only_another_format("pytorch_model.bin")
        } else {
            not_found()
        }
    }
}
