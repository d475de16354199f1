//! The checkpoint's pedigree as a CycloneDX 1.6 bill of materials.

use serde_json::{Value, json};

use super::Audit;
use super::claims::Claims;
use crate::Digest;

pub(crate) fn cyclonedx(audit: &Audit) -> Value {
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

/// A patch resolves the cards that it suppressed, and no others.
fn patch(patch: &Claims) -> Value {
    let suppressed =
        patch.cards.iter().map(|card| &card.result).filter(|card| card.verdict == crate::Verdict::Suppressed);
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
