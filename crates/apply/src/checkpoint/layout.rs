//! Which files make up a checkpoint, and which others lie beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use ldede_core::files::{self, MIB, name_of};
use ldede_core::{Error, Result};

pub const SINGLE_FILE: &str = "model.safetensors";
pub const INDEX_FILE: &str = "model.safetensors.index.json";
pub const ADAPTER_CONFIG: &str = "adapter_config.json";
pub const ADAPTER_WEIGHTS: &str = "adapter_model.safetensors";
/// The files that a model is loaded from, in the order that transformers prefers them.
pub const ENTRIES: [&str; 3] = [SINGLE_FILE, INDEX_FILE, ADAPTER_WEIGHTS];
pub const CONFIG_FILE: &str = "config.json";
/// Beside a checkpoint; holds a folder for each checkpoint's ledger and journal.
pub const STATE_FOLDER: &str = ".ldede";
pub const LEDGER_FILE: &str = "ledger";
const MAX_INDEX: u64 = 64 * MIB;
const OTHER_FORMATS: [&str; 13] = [
    "bin",
    "ckpt",
    "gguf",
    "ggml",
    "h5",
    "mlmodel",
    "msgpack",
    "onnx",
    "onnx_data",
    "ot",
    "pt",
    "pth",
    "tflite",
];

#[derive(Clone, Debug)]
pub struct Layout {
    /// Links are not followed, so in a hub snapshot this is where `config.json` is.
    pub folder: PathBuf,
    /// The name of the index, or of the only file.
    pub entry: String,
    /// Relative to the folder, in order.
    pub shards: Vec<PathBuf>,
    /// The shard that the index gives for each tensor.
    pub indexed: BTreeMap<String, PathBuf>,
}

impl Layout {
    /// `path` is a safetensors file, an index or a folder.
    pub fn find(path: &Path) -> Result<Self> {
        let is_folder = path.metadata().map_err(|cause| Error::reading(path, cause))?.is_dir();
        let path = if is_folder { entry_in(path)? } else { path.to_owned() };
        let (folder, entry) = (files::folder_of(&path).to_owned(), name_of(&path));
        if !entry.ends_with(".json") {
            let shards = path.file_name().map(PathBuf::from).into_iter().collect();
            return Ok(Self { folder, entry, shards, indexed: BTreeMap::new() });
        }
        let indexed = read_index(&path)?;
        let shards: Vec<PathBuf> = BTreeSet::from_iter(indexed.values()).into_iter().cloned().collect();
        if let Some(missing) = shards.iter().find(|shard| !folder.join(shard).exists()) {
            let message = format!("its shard {} is missing", missing.display());
            return Err(Error::input(message).at(path.display()).hint("download or copy that file again"));
        }
        Ok(Self { folder, entry, shards, indexed })
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(&self.entry)
    }

    /// Whether this is a PEFT adapter, which needs a base model to run.
    pub fn is_adapter(&self) -> bool {
        self.entry == ADAPTER_WEIGHTS
    }

    /// What people call the model: its folder's name, unless its file has one of its own.
    pub fn name(&self) -> String {
        let is_usual = ENTRIES.contains(&self.entry.as_str());
        if is_usual { name_of(&files::resolved(&self.folder)) } else { self.entry.clone() }
    }

    pub fn state_folder(&self) -> PathBuf {
        self.folder.join(STATE_FOLDER).join(&self.entry)
    }

    /// A committed journal is here from before the first byte changes until the ledger is written.
    pub fn journal(&self) -> PathBuf {
        self.state_folder().join("journal")
    }

    pub fn ledger(&self) -> PathBuf {
        self.state_folder().join(LEDGER_FILE)
    }

    /// Refuses files that other names share, since an edit would reach those too.
    pub fn check_unshared(&self) -> Result<()> {
        let folder = self.folder.canonicalize().map_err(|cause| Error::reading(&self.folder, cause))?;
        let cached = folder.ancestors().any(|above| {
            matches!(name_of(above).as_str(), "snapshots" | "blobs")
                && name_of(files::folder_of(above)).starts_with("models--")
        });
        for shard in &self.shards {
            let path = self.folder.join(shard);
            let failed = |cause| Error::reading(&path, cause);
            let cause = if cached {
                "is in the Hugging Face cache, which other programs share"
            } else if path.canonicalize().map_err(failed)? != folder.join(shard) {
                "is reached through a symbolic link"
            } else if path.is_file() && path.metadata().map_err(failed)?.nlink() > 1 {
                "has another hard link"
            } else {
                continue;
            };
            return Err(Error::checkpoint(format!(
                "{} {cause}, so it is not edited in place",
                path.display()
            ))
            .hint("patch a copy: `ldede-patch apply MODEL PATCH --out DIR`"));
        }
        Ok(())
    }

    /// Weight files in the folder, or just below it, that are not part of this checkpoint.
    pub fn other_weights(&self) -> Vec<PathBuf> {
        let own: BTreeSet<PathBuf> = self.shards.iter().map(|shard| self.folder.join(shard)).collect();
        let visible = |path: &PathBuf| !name_of(path).starts_with('.');
        (files::list(&self.folder).into_iter().filter(visible))
            .flat_map(|path| if path.is_dir() { files::list(&path) } else { vec![path] })
            .filter(|path| holds_weights(path) && !own.contains(path))
            .collect()
    }
}

fn holds_weights(path: &Path) -> bool {
    let name = name_of(path);
    let trainer_state = ["training_args", "rng_state", "scheduler"].iter().any(|stem| name.starts_with(stem));
    let extension = path.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    (extension == "safetensors" || OTHER_FORMATS.contains(&extension)) && !trainer_state && path.is_file()
}

/// The file or index in `folder` that transformers would load, or else the only one there.
fn entry_in(folder: &Path) -> Result<PathBuf> {
    let has = |name: &str| files::exists(&folder.join(name));
    if let Some(usual) =
        ENTRIES.into_iter().find(|&name| has(name) && (name != ADAPTER_WEIGHTS || has(ADAPTER_CONFIG)))
    {
        return Ok(folder.join(usual));
    }
    if has(ADAPTER_CONFIG) && !has(CONFIG_FILE) {
        return Err(no_adapter_weights().at(folder.display()));
    }
    let names: Vec<String> = files::list(folder).iter().map(|path| name_of(path)).collect();
    let ending = |suffix: &str| -> Vec<&str> {
        let usable = |name: &&str| name.ends_with(suffix) && !name.starts_with("adapter_model");
        names.iter().map(String::as_str).filter(usable).filter(|name| !name.starts_with('.')).collect()
    };
    let (indexes, singles) = (ending(".safetensors.index.json"), ending(".safetensors"));
    let candidates = if indexes.is_empty() { singles } else { indexes };
    let error = match candidates[..] {
        [first, ..] if first.contains("-of-0") => {
            Error::input(format!("it holds shards such as {first}, but no {INDEX_FILE}"))
                .hint("download or copy the index too")
        }
        [only] => return Ok(folder.join(only)),
        [_, ..] => Error::input(format!("it holds several checkpoints: {}", candidates.join(", ")))
            .hint("name one of those files"),
        [] if has(ADAPTER_WEIGHTS) => {
            Error::input(format!("it holds an adapter's weights, but no {ADAPTER_CONFIG}"))
        }
        [] => match names.iter().find(|name| holds_weights(&folder.join(name))) {
            Some(other) => only_another_format(other),
            None => Error::input("it holds no .safetensors file"),
        },
    };
    Err(error.at(folder.display()))
}

pub fn no_adapter_weights() -> Error {
    Error::input(format!("it holds an adapter, but not as PEFT's {ADAPTER_WEIGHTS}"))
        .hint("if it has adapter_model.bin, load it in PEFT and call save_pretrained()")
        .hint("if it is MLX's, fold it into its unquantised base with `mlx_lm.fuse`, and name the result")
}

pub fn only_another_format(file: &str) -> Error {
    Error::input(format!("its weights are only in {file}, and only safetensors can be read"))
        .hint("load the model in transformers and call save_pretrained() to convert it")
}

/// The shard of each tensor, relative to the index's folder and never outside it.
pub fn read_index(path: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let text = files::read_text(path, "an index", MAX_INDEX)?;
    parse_index(&text).map_err(|error| error.at(path.display()))
}

pub(crate) fn parse_index(text: &str) -> Result<BTreeMap<String, PathBuf>> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, PathBuf>,
    }
    let Index { mut weight_map } = serde_json::from_str(files::without_bom(text))
        .map_err(|cause| Error::input(format!("not a safetensors index: {cause}")))?;
    if weight_map.is_empty() {
        return Err(Error::input("the index lists no tensors"));
    }
    for shard in weight_map.values_mut() {
        let plain: PathBuf = shard.components().filter(|part| *part != Component::CurDir).collect();
        if plain.file_name().is_none() || !plain.components().all(|part| matches!(part, Component::Normal(_)))
        {
            return Err(Error::input(format!(
                "the shard path {} leaves the model's folder",
                shard.display()
            )));
        }
        *shard = plain;
    }
    Ok(weight_map)
}
