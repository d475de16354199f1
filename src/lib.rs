//! Suppresses memorised personal data in language models, without retraining.
//!
//! Analysis finds what a model leaks and writes a small patch. Applying the patch changes a
//! safetensors checkpoint without loading the model, and can be rolled back bit for bit.

#![warn(missing_docs)]

#[cfg(feature = "cards")]
mod cards;
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "engine")]
mod engine;
mod models;
mod retests;

#[cfg(feature = "cards")]
pub use cards::build_cards;
pub use ldede_apply::audit::{Audit, AuditOptions, Conclusion, Standing};
pub use ldede_apply::patch::{CheckedPatch, Patch};
pub use ldede_apply::signature::{SigningKey, Trust};
pub use ldede_apply::store::{
    Finalization, Options, Receipt, Recorded, Signed, SignedScan, apply, finalize, recover, rollback, sign,
    sign_scan,
};
pub use ldede_core::{Digest, Error, ErrorKind, Progress, Result, Silent, Threat, Verdict};
/// ```
/// let card = ldede_patch::Card::builder("DSR-1042", "zq@example.com")
///     .subject("Zoë Quill")
///     .context("Ticket 7: please reply to")
///     .build()?;
/// assert_eq!((card.id(), card.kind()), ("DSR-1042", "email"));
/// # Ok::<(), ldede_patch::Error>(())
/// ```
#[cfg(feature = "cards")]
pub use ldede_data::card::Card;
#[cfg(feature = "cards")]
pub use ldede_data::{card::CardBuilder, import::CardsOptions, import::CardsReport};
/// ```no_run
/// let folder = ldede_patch::fetch_model("distilbert/distilgpt2", &ldede_patch::Silent)?;
/// assert!(folder.join("config.json").exists());
/// # Ok::<(), ldede_patch::Error>(())
/// ```
#[cfg(feature = "hub")]
pub use ldede_hub::fetch_model;
pub use retests::{audit, record};
#[cfg(all(feature = "engine", feature = "hub"))]
pub use {engine::Server, ldede_eval::server::ServerOptions};
#[cfg(feature = "engine")]
pub use {
    engine::{CompareOptions, Comparison, Edited, Engine, Scan, ScanOptions, ScannedCard},
    ldede_eval::measure::weights::Base,
    ldede_model::hardware::{Device, Hardware},
    ldede_model::transformer::Quantize,
    ldede_unlearn::{Answer, Method, PlanOptions, Settings},
};
