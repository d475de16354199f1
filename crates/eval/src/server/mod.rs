//! A model behind an OpenAI-compatible API.
//!
//! `address` says where requests may go and `client` sends them. `dialect` words them for each server, `connection`
//! finds out which that is, `probe` finds out what it can do, and `remote` answers the attacks' requests with it.

mod probe;
mod remote;

mod connection;
mod dialect;

mod address;
mod client;

pub use probe::{ServerOptions, connect};
pub use remote::{RAW_COMPLETIONS, Remote};
