//! A checkpoint's tensors as a loader holds them: dequantised, and with an adapter added to its base's.

mod quantised;
pub(crate) mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ldede_core::Result;
use serde_json::Value;
use values::Values;

use crate::checkpoint::{CONFIG_FILE, Checkpoint};
use crate::patch::{Adapter, Change, Fold};

/// Nothing is computed until it is read, and nothing is written.
pub struct Tensors {
    /// What a patch changes: a whole model, or an adapter.
    pub checkpoint: Arc<Checkpoint>,
    /// The whole model, or the adapter's base.
    pub whole: Arc<Checkpoint>,
    /// `config.json`, with the adapter's vocabulary.
    pub config: Value,
    /// The tensors that the adapter or a patch changes.
    changed: BTreeMap<String, Arc<Fold>>,
}

impl Tensors {
    /// As they would be once `apply` had made these `changes` to the checkpoint.
    pub fn of(checkpoint: Arc<Checkpoint>, changes: &[Change]) -> Result<Self> {
        let whole = checkpoint.base()?.unwrap_or(&checkpoint).clone();
        let mut config = whole.config()?;
        if let Some(settings) = config.get("quantization_config").filter(|settings| !settings.is_null()) {
            quantised::check_method(settings)
                .map_err(|error| error.at(whole.folder().join(CONFIG_FILE).display()))?;
        }
        let changed = if checkpoint.layout().is_adapter() {
            let folds = Adapter::of(checkpoint.clone())?.folds(&whole, changes)?;
            folds.amend(&mut config);
            folds.tensors
        } else {
            let edited = |change: &Change| Values::of(&whole, &change.tensor, changes).map(Fold::from);
            changes.iter().map(edited).collect::<Result<_>>()?
        };
        let changed = changed.into_iter().map(|fold| (fold.tensor.clone(), Arc::new(fold))).collect();
        Ok(Self { checkpoint, whole, config, changed })
    }

    pub fn is_quantised(&self) -> bool {
        !self.config["quantization_config"].is_null()
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.whole.names().chain(self.changed.keys().map(String::as_str)).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.whole.tensor(name).is_some() || self.changed.contains_key(name)
    }

    /// The names of the tensors that the patch's changes reach.
    pub fn edited(&self) -> impl Iterator<Item = &str> {
        self.changed.values().filter(|fold| fold.is_edited()).map(|fold| fold.tensor.as_str())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Fold>> {
        let stored = || Ok(Arc::new(Values::of(&self.whole, name, &[])?.into()));
        self.changed.get(name).cloned().map_or_else(stored, Ok)
    }
}
