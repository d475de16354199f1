//! Signatures, and who may make them.

use super::fixture::{DOWN, Edit};
use super::keys::{public, signature};
use super::scene::Scene;
use crate::run::{Ran, command};

/// The start of an `allowed_signers` line for Ada's key, and why it does not admit `ada@example.com`.
pub const LINES: [(&str, Option<&str>); 14] = [
    ("ada@example.com", None),
    ("\"bo@example.com,ada@example.com\"", None),
    ("*@example.???", None),
    ("*@example.com,!ada@*", Some("no trusted signature by ada@example.com")),
    ("Ada@example.com", Some("no trusted signature by ada@example.com")),
    ("ada@example.com\tnamespaces=\"git,ldede-*\"", None),
    ("ada@example.com NAMESPACES=\"git\"", Some("not allowed in the namespace ldede-patch")),
    ("ada@example.com namespaces=\"*,!ldede-patch\"", Some("not allowed in the namespace")),
    ("ada@example.com valid-after=\"20200101\",valid-before=\"209901011200Z\"", None),
    ("ada@example.com valid-before=\"99991231\"", None),
    ("ada@example.com valid-before=\"20200101120000Z\"", Some("expired at 2020-01-01T12:00:00Z")),
    ("ada@example.com valid-after=\"20990101Z\"", Some("not valid until 2099")),
    ("ada@example.com namespaces=\"git\",valid-after=\"20200101\"", Some("not allowed in the namespace")),
    ("# ada@example.com", Some("not among the allowed signers")),
];

#[test]
fn a_trusted_signature_is_required_and_recorded() {
    let scene = Scene::signed();
    scene.rename("patch.yaml.sig", "aside");
    scene.leaves_alone("apply model --signers signers", 3).says("not signed");
    Ran::of(command(scene.root()).env("LDEDE_PATCH_SIGNERS", "signers").args(["apply", "model"])).exits(3);
    scene.rename("aside", "patch.yaml.sig");
    scene.ok("verify").says("unverified");
    scene.leaves_alone("apply model --signers signers --key eve", 3).says("entry cannot be signed");
    assert!(!scene.ok("apply model --signers signers --key bo").stderr.contains("warning"));
    let entry = &scene.ok("log model --json").json()["entries"][0];
    assert_eq!(
        (&entry["trust"], &entry["signers"][0]["principals"][0]),
        (&"trusted".into(), &"ada@example.com".into())
    );
    assert!(entry["signed_by"]["fingerprint"].as_str().unwrap().starts_with("SHA256:"));
}

#[test]
fn principals_namespaces_and_dates_decide_whether_a_key_counts() {
    let scene = Scene::signed();
    for (start, objection) in LINES {
        scene.write("signers", format!("\r\n{start} {} a comment\r\n", public("ada")));
        let line = "apply model --signers signers --principal ada@example.com";
        match objection {
            None => scene.ok(&format!("{line} --dry-run")),
            Some(objection) => scene.leaves_alone(line, 3).says(objection),
        };
    }
}

#[test]
fn a_line_that_is_not_understood_is_refused_not_skipped() {
    let scene = Scene::signed();
    for (start, cause) in [
        ("ada cert-authority", "`cert-authority` is not supported"),
        ("ada verify-required", "`verify-required` is not supported"),
        ("ada namespaces=git", "double quotes"),
        ("ada namespaces=\"a\",namespaces=\"b\"", "twice"),
        ("ada valid-before=\"2020-01-01\"", "YYYYMMDD"),
        ("ada valid-after=\"20300101\",valid-before=\"20200101\"", "not later"),
        ("", "signer's name"),
    ] {
        scene.write("signers", format!("bo {}\n{start} {}", public("bo"), public("ada")));
        scene.leaves_alone("apply model --signers signers", 2).says("signers, line 2").says(cause);
    }
}

#[test]
fn signers_must_be_distinct_people() {
    let scene = Scene::signed();
    let two = "apply model --signers signers --min-signers 2";
    scene.leaves_alone("sign --key ada", 0).says("already signed");
    scene.write("patch.yaml.sig", scene.text("patch.yaml.sig").repeat(2));
    scene.ok("sign --key eve");
    scene.leaves_alone(two, 3).says("1 of the 2").says("not among the allowed signers");
    let usual = scene.text("signers");
    scene.write("signers", format!("{usual}ada@example.com {}\n", public("eve")));
    scene.leaves_alone(two, 3).says("1 of the 2");
    scene.write("signers", usual);
    scene.ok("sign --key bo").says("4 signatures");
    scene.ok(two).says("one signature does not count");
}

#[test]
fn strangers_revoked_keys_and_other_namespaces_are_refused() {
    let scene = Scene::signed();
    scene.write("revoked", format!("# lost\n{}\n", public("ada")));
    scene.leaves_alone("apply model --signers signers --revoked revoked", 3).says("is revoked");
    scene.leaves_alone("apply model --revoked revoked", 3).says("is revoked");
    scene.leaves_alone("apply model --revoked signers", 2).says("line 1: not a public key");
    scene.ok("sign --key eve --force");
    scene.leaves_alone("apply model --signers signers", 3).says("not among the allowed signers");
    scene.write("patch.yaml.sig", signature("ada", "git", &scene.read("patch.yaml")));
    scene.leaves_alone("apply model", 3).says("namespace `git`");
    scene.write("patch.yaml.sig", "");
    scene.leaves_alone("apply model", 3);
}

#[test]
fn a_patch_or_its_signature_cannot_be_replayed() {
    let scene = Scene::signed();
    scene.old.write_patch(&scene.path("other.yaml"), &[Edit::scale(DOWN, 0, &[(0, 9.0)])]);
    scene.write("other.yaml.sig", scene.read("patch.yaml.sig"));
    scene.leaves_alone("apply model other.yaml", 3).says("signed bytes have changed");
    scene.write("sibling/model.safetensors", scene.old.sibling().file());
    scene.leaves_alone("apply sibling --signers signers", 4).says("wrong checkpoint");
    scene.ok("apply model --signers signers");
    scene.leaves_alone("apply model --signers signers", 0).says("already applied");
}

#[test]
fn changed_line_ends_are_named() {
    let scene = Scene::signed();
    scene.write("patch.yaml.sig", scene.text("patch.yaml.sig").replace('\n', "\r\n"));
    scene.ok("verify --signers signers");
    scene.write("patch.yaml", scene.text("patch.yaml").replace('\n', "\r\n"));
    scene.leaves_alone("apply model", 3).says("line ends became CRLF");
    scene.leaves_alone("sign --key bo", 3).says("--force");
}

#[test]
fn the_wrong_half_of_a_key_is_named() {
    let scene = Scene::signed();
    scene.write("bo.pub", public("bo"));
    scene.leaves_alone("sign --key bo.pub", 2).says("this is a public key");
    scene.leaves_alone("sign --key patch.yaml", 2).says("not a private key");
}
