//! Safetensors checkpoints: one file, or shards with an index.

pub(crate) mod behaviour;
mod companions;
mod header;
pub mod hub_id;
pub mod layout;
mod loading;
mod mapped;
mod open;

pub use companions::Companions;
pub(crate) use header::{Header, IN_PROGRESS, LENGTH_BYTES, TensorInfo, unwritable};
pub use hub_id::HubId;
pub use layout::{ADAPTER_CONFIG, ADAPTER_WEIGHTS, CONFIG_FILE, LEDGER_FILE, Layout, STATE_FOLDER};
pub(crate) use loading::{WRAPPERS, read_json};
pub use mapped::{Intent, Mapped, digest_of_file};
pub use open::*;
