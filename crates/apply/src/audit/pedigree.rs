//! The checkpoint's pedigree as a CycloneDX 1.6 bill of materials.

use std::path::Path;

use ldede_core::files::{self, MIB};
use ldede_core::{Digest, Verdict};
use serde_json::{Value, json};

use super::claims::Claims;
use super::run::Audit;
use super::standing::Standing;

impl Audit {
    /// The pedigree, as CycloneDX 1.6 JSON.
    pub fn cyclonedx(&self) -> String {
        format!("{:#}\n", cyclonedx(self))
    }
}

/// Whether the file at `path` is a pedigree that this tool wrote.
pub fn is_pedigree(path: &Path) -> bool {
    let bytes = files::read(path, "a pedigree", 256 * MIB).unwrap_or_default();
    let writer = |bom: Value| {
        bom.pointer("/metadata/tools/components/0/name").is_some_and(|name| name == "ldede-patch")
    };
    serde_json::from_slice(&bytes).is_ok_and(writer)
}

fn cyclonedx(audit: &Audit) -> Value {
    let model = |digest: Digest| {
        let hashes = [json!({"alg": "SHA-256", "content": digest.hex()})];
        json!({"type": "machine-learning-model", "name": audit.model, "hashes": hashes})
    };
    let property = |name: &str, value: Value| json!({"name": format!("ldede-patch:{name}"), "value": value});
    let file = |file: &super::recheck::FileDigest| json!({"type": "file", "name": file.path, "hashes": [{"alg": "SHA-256", "content": file.sha256}]});
    let mut component = model(audit.digest);
    component["bom-ref"] = json!(audit.digest);
    component["components"] = audit.files.iter().map(file).collect();
    component["properties"] = (audit.head.iter().map(|head| property("ledger-head", json!(head))))
        .chain([property("conclusion", json!(audit.conclusion))])
        .collect();
    component["pedigree"] = json!({
        "ancestors": audit.patches.iter().map(|patch| model(patch.before)).collect::<Value>(),
        "patches": audit.patches.iter().map(patch).collect::<Value>(),
        "notes": format!("{} A model's hash is its ldede-patch checkpoint digest.", audit.summary),
    });
    let tool = json!({"type": "application", "name": "ldede-patch", "version": env!("CARGO_PKG_VERSION")});
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"timestamp": audit.created, "tools": {"components": [tool]}, "component": component},
    })
}

/// A patch resolves the cards that it suppressed and that are suppressed still, and no others.
fn patch(patch: &Claims) -> Value {
    let suppressed = patch
        .cards
        .iter()
        .filter(|card| card.standing == Standing::Suppressed)
        .map(|card| &card.result)
        .filter(|card| card.verdict == Verdict::Suppressed);
    let resolves = suppressed.map(|card| {
        json!({
            "type": "security",
            "id": card.id,
            "name": format!("memorised {}", card.kind),
            "description": format!("suppressed under the tests recorded in patch {}", patch.id),
        })
    });
    let text = format!(
        "patch {}\nfile {}\nbefore {}\nafter {}\n",
        patch.id, patch.sha256, patch.before, patch.after
    );
    json!({"type": "unofficial", "diff": {"text": {"content": text}}, "resolves": resolves.collect::<Value>()})
}
