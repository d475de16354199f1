//! Analysis: finding what a model leaks, and planning the patch that stops it.

mod compare;
mod evidence;
mod identity;
mod loaded;
mod plan;
mod scan;
#[cfg(feature = "hub")]
mod scan_server;
mod speed;
mod training;

pub(crate) use compare::Example;
pub use compare::{CompareOptions, Comparison, Edited};
pub(crate) use identity::given;
pub use loaded::Engine;
use loaded::in_pool;
pub(crate) use scan::Said;
pub use scan::{Scan, ScanOptions, ScannedCard};
#[cfg(feature = "hub")]
pub use scan_server::Server;
