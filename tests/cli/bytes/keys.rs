//! Keys for tests, which need no ssh-keygen.

use sha2::{Digest, Sha256};
use ssh_key::private::Ed25519Keypair;
use ssh_key::{HashAlg, LineEnding, PrivateKey};

use super::scene::Scene;

fn key(name: &str) -> PrivateKey {
    Ed25519Keypair::from_seed(&Sha256::digest(name).into()).into()
}

/// The text of that person's private key.
pub fn private(name: &str) -> String {
    key(name).to_openssh(LineEnding::LF).unwrap().to_string()
}

/// The text of that person's `.pub` file.
pub fn public(name: &str) -> String {
    key(name).public_key().to_openssh().unwrap()
}

pub fn signature(name: &str, namespace: &str, message: &[u8]) -> String {
    key(name).sign(namespace, HashAlg::Sha512, message).unwrap().to_pem(LineEnding::LF).unwrap()
}

impl Scene {
    /// With two cards, keys in `ada`, `bo` and `eve`, `signers` trusting the first two, and Ada's signature.
    pub fn signed() -> Self {
        let scene = Self::new();
        scene.add_evidence("patch.yaml", &["DSR-1", "DSR-2"], 0.01);
        for name in ["ada", "bo", "eve"] {
            scene.write(name, private(name));
        }
        scene.write(
            "signers",
            format!("ada@example.com {}\nbo@example.com {}\n", public("ada"), public("bo")),
        );
        scene.ok("sign --key ada");
        scene
    }
}
