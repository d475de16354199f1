//! Applies a sample patch to a copy of the sample model, and rolls it back, with no tensor library.
//!
//! `cargo run --no-default-features --example apply_and_roll_back`

use std::error::Error;
use std::fs;
use std::path::Path;

use ldede_patch::{CheckedPatch, Options, Silent, Trust, apply, rollback};

fn main() -> Result<(), Box<dyn Error>> {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("patches");
    let scratch = tempfile::tempdir()?;
    let model = scratch.path().join("model.safetensors");
    let original = fs::read(samples.join("model.safetensors"))?;
    fs::write(&model, &original)?;

    // In a deployment this is `Trust::signers("allowed_signers")?`.
    let patch = CheckedPatch::read(samples.join("valid/with-evidence.yaml"), &Trust::default())?;
    let mut options = Options::default();
    options.undo = Some(scratch.path().join("old-weights.undo"));
    options.reason = Some("an example".into());

    let applied = apply(&model, &patch, &options, &Silent)?;
    assert_ne!(fs::read(&model)?, original);
    println!("applied patch {} to {} tensors", applied.patch, applied.tensors);

    let undone = rollback(&model, None, &options, &Silent)?;
    assert_eq!(fs::read(&model)?, original);
    println!("rolled it back, which exposes {} again", undone.exposed.join(" and "));
    Ok(())
}
