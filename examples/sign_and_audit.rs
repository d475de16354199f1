//! Signs a sample patch, applies it to a copy of the sample model, finalizes it and audits the result.
//!
//! `cargo run --no-default-features --example sign_and_audit -- KEY ALLOWED_SIGNERS > report.html`
//!
//! docs/guide.md says how to make the key and the list of signers.

use std::error::Error;
use std::fs;
use std::path::Path;

use ldede_patch::{
    AuditOptions, CheckedPatch, Conclusion, Options, Patch, SigningKey, Silent, Trust, apply, audit,
    finalize, sign,
};

fn main() -> Result<(), Box<dyn Error>> {
    let [_, key, signers] = &Vec::from_iter(std::env::args_os())[..] else {
        return Err("name an OpenSSH private key and an allowed_signers file".into());
    };
    let key = SigningKey::open(key, None)?;
    let trust = Trust::signers(signers)?;

    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("patches");
    let scratch = tempfile::tempdir()?;
    let model = scratch.path().join("model.safetensors");
    let patch = scratch.path().join("patch.yaml");
    fs::copy(samples.join("model.safetensors"), &model)?;
    fs::copy(samples.join("valid/with-evidence.yaml"), &patch)?;
    fs::copy(samples.join("valid/up.deltas"), scratch.path().join("up.deltas"))?;

    let signed = sign(&Patch::read(&patch)?, &key)?;
    eprintln!("signed patch {} with {}", signed.patch, signed.fingerprint);

    let mut options = Options::default();
    options.require_passed = true;
    options.key = Some(key);
    apply(&model, &CheckedPatch::read(&patch, &trust)?, &options, &Silent)?;
    let finalized = finalize(&model, None, &options, &Silent)?;

    let mut against = AuditOptions::default();
    against.trust = trust;
    against.head = finalized.head;
    let audit = audit(&model, &against, &Silent)?;
    eprintln!("{}", audit.summary());
    for (id, standing) in audit.cards() {
        eprintln!("{id}: {standing:?}");
    }
    print!("{}", audit.html()?);
    if audit.conclusion() != Conclusion::Consistent {
        return Err("the audit has findings, or failed".into());
    }
    Ok(())
}
