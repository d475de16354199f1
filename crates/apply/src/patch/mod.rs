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

pub use adapter::{Adapter, Fold, Folds};
pub use change::{Change, Factors, Neuron, Polarity, Scale};
pub use checked::CheckedPatch;
pub(crate) use checked::read_signatures;
pub(crate) use deltas::Deltas;
pub use deltas::MAX_DELTAS;
pub use draft::Draft;
pub use file::{Patch, TOOL, now, signature_path, warn_if_beside};
pub use float::Float;
pub(crate) use format::Edit;
pub use layers::{Layer, layers};
