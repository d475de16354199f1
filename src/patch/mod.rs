//! The patch format and its arithmetic.

mod adapter;
mod change;
mod checked;
mod deltas;
mod draft;
mod file;
mod float;
mod format;
mod kernel;
mod layers;

pub(crate) use adapter::{Adapter, Fold, Folds};
pub(crate) use change::{Change, Factors, Neuron, Polarity, Scale};
pub use checked::CheckedPatch;
pub(crate) use checked::read_signatures;
pub(crate) use deltas::Deltas;
#[cfg(feature = "engine")]
pub(crate) use deltas::MAX_DELTAS;
pub(crate) use draft::Draft;
pub use file::Patch;
pub(crate) use file::{TOOL, now, signature_path, warn_if_beside};
pub(crate) use float::Float;
pub(crate) use format::Edit;
pub(crate) use layers::{Layer, layers};
