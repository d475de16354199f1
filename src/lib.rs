//! Suppresses memorised personal data in language models, without retraining.
//!
//! Analysis finds what a model leaks and writes a small patch. Applying the patch changes a
//! safetensors checkpoint without loading the model, and can be rolled back bit for bit.

// The lower layers have some items for the engine alone, or for what it does over HTTP.
#![cfg_attr(not(all(feature = "engine", feature = "hub")), allow(dead_code, unused_imports))]

// Each layer imports only from those listed after it.
#[doc(hidden)]
pub mod cli;

#[cfg(feature = "engine")]
mod engine;

mod audit;
mod store;

#[cfg(feature = "engine")]
mod gguf;
mod scan_file;

mod patch;

mod import;

mod search;

mod card;
mod checkpoint;
mod corpus;
mod evidence;
mod search_record;
mod signature;

mod digest;
mod encoding;
mod error;
mod files;
#[cfg(feature = "hub")]
mod http;
mod interrupt;
mod panics;
mod pattern;
mod personal;
mod progress;
mod simd;
mod wording;
mod yaml;

pub use audit::{Audit, AuditOptions, Conclusion, Standing, audit};
pub use card::{Card, CardBuilder};
#[cfg(feature = "hub")]
pub use checkpoint::hub::fetch_model;
pub use digest::Digest;
#[cfg(feature = "engine")]
pub use engine::{
    Answer, Base, CompareOptions, Comparison, Device, Edited, Engine, Hardware, Method, PlanOptions,
    Quantize, Scan, ScanOptions, ScannedCard, Settings,
};
#[cfg(all(feature = "engine", feature = "hub"))]
pub use engine::{Server, ServerOptions};
pub use error::{Error, ErrorKind, Result};
pub use evidence::{Threat, Verdict};
pub use import::{CardsOptions, CardsReport, build_cards};
pub use patch::{CheckedPatch, Patch};
pub use progress::{Progress, Silent};
pub use signature::{SigningKey, Trust};
pub use store::{
    Finalization, Options, Receipt, Recorded, Signed, SignedScan, apply, finalize, record, recover, rollback,
    sign, sign_scan,
};
