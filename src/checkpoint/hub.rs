//! Models on the Hugging Face hub, fetched into the cache that other tools share.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc;

use hf_hub::progress::{DownloadEvent, ProgressEvent, ProgressHandler};
use hf_hub::repository::RepoTypeModel;
use hf_hub::{HFClientSync, HFError, HFRepositorySync};

use super::layout::{self, INDEX_FILE, SINGLE_FILE};
use crate::{Error, ErrorKind, Progress, Result, files};

/// What a loader wants beside the weights. Few models have all of them.
const COMPANIONS: [&str; 11] = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "tokenizer.model",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
];

/// Fetches the weights that transformers would load and their companions. Returns the file or index.
pub(crate) fn fetch(
    id: &str,
    revision: Option<&str>,
    offline: bool,
    progress: &dyn Progress,
) -> Result<PathBuf> {
    let (owner, name) = hf_hub::split_id(id);
    let client = HFClientSync::new().map_err(|cause| explain(cause).at(id))?;
    let repository = client.model(owner, name);
    let revision = revision.unwrap_or("main").to_owned();
    Source { repository, revision, offline, progress }.fetch().map_err(|error| error.at(id))
}

struct Source<'a> {
    repository: HFRepositorySync<RepoTypeModel>,
    revision: String,
    offline: bool,
    progress: &'a dyn Progress,
}

impl Source<'_> {
    fn fetch(mut self) -> Result<PathBuf> {
        let entry = match self.file(SINGLE_FILE)? {
            Some(single) => single,
            None => self.file(INDEX_FILE)?.ok_or_else(|| self.no_weights())?,
        };
        // The snapshot's folder is named for its commit. Asking for that commit keeps a push from
        // splitting the download, and finds cached files without the network.
        self.revision = files::name_of(files::folder_of(&entry));
        if entry.ends_with(INDEX_FILE) {
            for shard in BTreeSet::from_iter(layout::read_index(&entry)?.into_values()) {
                self.file(&shard.to_string_lossy())?;
            }
        }
        for companion in COMPANIONS {
            match self.download(companion, true) {
                // Cached, or cached as absent.
                Ok(_) | Err(HFError::EntryNotFound { .. }) => {}
                Err(_) => match self.download(companion, self.offline) {
                    Ok(_) | Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => {}
                    Err(cause) => {
                        // The weights are here; whoever needs a missing file will name it.
                        self.progress.warn(&format!("cannot fetch {companion}: {}", explain(cause)));
                        self.offline = true;
                    }
                },
            }
        }
        Ok(entry)
    }

    /// The file's place in the cache, or `None` if the model has no such file.
    fn file(&self, name: &str) -> Result<Option<PathBuf>> {
        match self.download(name, self.offline) {
            Ok(path) => Ok(Some(path)),
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            Err(cause) => Err(explain(cause)),
        }
    }

    fn download(&self, name: &str, cached_only: bool) -> Result<PathBuf, HFError> {
        let (sender, events) = mpsc::channel();
        let (repository, revision) = (&self.repository, &self.revision);
        // The client wants a handler that it owns, so events come back over a channel.
        std::thread::scope(|scope| {
            let progress = self.progress;
            let finished = sender.clone();
            scope.spawn(move || show(name, events.into_iter().map_while(|event| event), progress));
            let request = repository.download_file().filename(name).revision(revision.as_str());
            let result = request.local_files_only(cached_only).progress(Forward(sender)).send();
            let _ = finished.send(None);
            result
        })
    }

    fn no_weights(&self) -> Error {
        let has = |name| self.repository.file_exists().filename(name).revision(self.revision.as_str()).send();
        if self.offline {
            Error::new(ErrorKind::Io, "it is not in the cache, and HF_HUB_OFFLINE is set")
                .hint("unset HF_HUB_OFFLINE to download it, or name a local folder")
        } else if has("adapter_config.json").unwrap_or(false) {
            layout::only_an_adapter()
        } else if ["pytorch_model.bin", "pytorch_model.bin.index.json"]
            .into_iter()
            .any(|name| has(name).unwrap_or(false))
        {
            layout::only_another_format("pytorch_model.bin")
        } else {
            not_found()
        }
    }
}

struct Forward(mpsc::Sender<Option<DownloadEvent>>);

impl ProgressHandler for Forward {
    fn on_progress(&self, event: &ProgressEvent) {
        if let ProgressEvent::Download(event) = event {
            let _ = self.0.send(Some(event.clone()));
        }
    }
}

fn show(name: &str, events: impl Iterator<Item = DownloadEvent>, progress: &dyn Progress) {
    let (mut total, mut shown) = (0, 0);
    for event in events {
        let done = match event {
            DownloadEvent::Start { total_bytes, .. } => {
                total = total_bytes;
                0
            }
            DownloadEvent::Progress { files } => files.iter().map(|file| file.bytes_completed).sum(),
            DownloadEvent::AggregateProgress { bytes_completed, .. } => bytes_completed,
            DownloadEvent::Complete => 0,
        };
        // A file that is already cached goes from nothing to complete, and is not worth a line.
        if done > shown && done < total {
            if shown == 0 {
                progress.stage(&format!("Downloading {name}"), total);
            }
            progress.advance(done - shown);
            shown = done;
        }
    }
}

fn not_found() -> Error {
    Error::input("no such file or folder, and the hub has no safetensors model with that id and revision")
        .hint("check the spelling; for a private model, set HF_TOKEN")
}

fn explain(cause: HFError) -> Error {
    match cause {
        HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => not_found(),
        HFError::AuthRequired { context } | HFError::Forbidden { context } => {
            match context.error_code.as_deref() {
                Some("GatedRepo") => Error::input("the model is gated")
                    .hint("accept its terms on its hub page, and set HF_TOKEN to a token of that account"),
                // The hub does not tell a stranger whether a private model exists.
                Some("RepoNotFound") => not_found(),
                _ => Error::input("the hub refused access: the model is gated or private, or does not exist")
                    .hint("check the spelling, accept the model's terms on its hub page, and set HF_TOKEN"),
            }
        }
        HFError::RateLimited { .. } => Error::new(ErrorKind::Io, "the hub is limiting requests from here")
            .hint("try again in a few minutes, or set HF_TOKEN for a higher limit"),
        HFError::Io(cause) => Error::new(ErrorKind::Io, format!("cannot write to the hub cache: {cause}"))
            .hint("free some space, or set HF_HOME to another folder"),
        cause => Error::new(ErrorKind::Io, format!("cannot download it: {cause}"))
            .hint("check the network, or set HF_HUB_OFFLINE=1 to use only what is cached"),
    }
}
