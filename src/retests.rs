//! `record` and `audit`, which take scans of GGUF files if this build can read their tensors.

use std::path::Path;

use ldede_apply::audit::{Audit, AuditOptions};
use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::store::{self, BindGguf, Options, Recorded};
use ldede_core::{Progress, Result};

use crate::models::with_base;

pub(crate) const BIND_GGUF: BindGguf = cfg_select! {
    feature = "engine" => ldede_model::binding::bind,
    _ => |_, _, _, _, _| Ok(ldede_core::evidence::Binding::unchecked("this build cannot read the file's tensors")),
};

/// Checks the whole record of the safetensors file, index or folder at `model`, and only reads it.
///
/// A check that fails is no error: it is [`Conclusion::Failed`](crate::Conclusion::Failed).
pub fn audit(model: impl AsRef<Path>, options: &AuditOptions, progress: &dyn Progress) -> Result<Audit> {
    let checkpoint = with_base(Checkpoint::open(model.as_ref())?, options.base.as_deref(), progress)?;
    Audit::of(&checkpoint, options, true, BIND_GGUF, progress)
}

/// Adds the result of a scan, and the signatures beside it, to the ledger of the checkpoint at `model`.
///
/// The scan is of that checkpoint, of a GGUF file that was made from it, or of a server. Every later
/// [`audit`] of these weights takes it as a retest.
pub fn record(
    model: impl AsRef<Path>,
    scan: impl AsRef<Path>,
    options: &Options,
    progress: &dyn Progress,
) -> Result<Recorded> {
    store::record(model.as_ref(), scan.as_ref(), options, BIND_GGUF, progress)
}
