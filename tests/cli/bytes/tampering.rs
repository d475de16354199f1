//! One changed byte, anywhere, and ledgers that were rearranged or rewritten.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ldede_patch::{CheckedPatch, ErrorKind, Options, Silent, Trust, rollback};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::fixture::{Model, sha256};
use super::scene::{LEDGER, Scene, WEIGHTS};

const FILES: [&str; 4] = ["patch.yaml", "patch.deltas", LEDGER, WEIGHTS];

/// The weights are the end of their file, and its header is not one of them.
fn first_byte(file: &str, size: usize) -> usize {
    let weights: usize = Model::sample().0.values().map(|tensor| tensor.bytes.len()).sum();
    if file == WEIGHTS { size - weights } else { 0 }
}

#[test]
fn every_byte_is_covered() {
    let scene = Scene::signed();
    scene.ok("apply model");
    let trust = Trust::signers(scene.path("signers")).unwrap();
    for file in FILES {
        let sound = scene.read(file);
        let handle = File::options().write(true).open(scene.path(file)).unwrap();
        let put = |at: usize, byte: u8| handle.write_all_at(&[byte], at as u64).unwrap();
        for (at, &byte) in sound.iter().enumerate().skip(first_byte(file, sound.len())) {
            put(at, byte ^ (1 << (at % 8)));
            let error = match file {
                LEDGER | WEIGHTS => {
                    rollback(scene.path("model"), None, &Options::default(), &Silent).unwrap_err()
                }
                _ => CheckedPatch::read(scene.path("patch.yaml"), &trust).unwrap_err(),
            };
            assert_eq!(error.kind(), ErrorKind::Untrusted, "{file} at {at}: {error}");
            put(at, byte);
        }
    }
    scene.ok("rollback model");
}

#[test]
fn any_changed_byte_fails_the_commands_and_nothing_is_written() {
    let scene = Scene::signed();
    scene.ok("apply model --signers signers");
    let config =
        Config { cases: 60, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let changes = (select(&FILES[..]), any::<Index>(), 1..=255u8);
    let result = TestRunner::new(config).run(&changes, |(file, at, flip)| {
        let mut bytes = scene.read(file);
        let first = first_byte(file, bytes.len());
        let at = first + at.index(bytes.len() - first);
        bytes[at] ^= flip;
        scene.write(file, &bytes);
        scene.leaves_alone("apply model --signers signers", 3);
        scene.leaves_alone("audit model --signers signers", 3);
        bytes[at] ^= flip;
        scene.write(file, &bytes);
        Ok(())
    });
    result.unwrap();
    scene.ok("audit model --signers signers");
}

#[test]
fn entries_cannot_be_reordered_dropped_or_repeated() {
    let scene = Scene::signed();
    ["apply model", "rollback model", "apply model"].iter().for_each(|line| drop(scene.ok(line)));
    let sound = scene.text(LEDGER);
    let lines: Vec<&str> = sound.split_inclusive('\n').collect();
    let order =
        |order: &[usize]| scene.write(LEDGER, order.iter().map(|&line| lines[line]).collect::<String>());
    for wrong in [&[2, 1, 0][..], &[0, 2], &[2], &[0, 1, 0], &[0, 1, 2, 2]] {
        order(wrong);
        for command in ["audit", "status", "log", "rollback", "apply"] {
            scene.leaves_alone(&format!("{command} model"), 3).says("the chain is broken");
        }
    }
    // The first entry alone is a sound chain that ends at the same weights. Only the head shows the cut.
    let head = format!("audit model --expect-head {}", &lines[2][..71]);
    order(&[0]);
    scene.ok("audit model");
    scene.leaves_alone(&head, 3).says("cut short");
    order(&[0, 1, 2]);
    scene.ok(&head);
    scene.run(&format!("audit model --expect-head {}", &lines[0][7..71])).exits(3).says("followed by 2 more");
}

#[test]
fn mending_the_digest_does_not_help_a_forger() {
    let forge = |scene: &Scene, old: &str, new: &str| {
        let rest = scene.text(LEDGER)[72..].trim_end().replace(old, new);
        scene.write(LEDGER, format!("{}\t{rest}\n", sha256(rest.as_bytes())));
    };
    let signed = Scene::signed();
    signed.ok("apply model --key bo --reason approved");
    forge(&signed, "approved", "whatever");
    signed.leaves_alone("audit model", 3).says("signed bytes have changed");

    let unsigned = Scene::signed();
    unsigned.remove("patch.yaml.sig");
    unsigned.ok("apply model");
    forge(&unsigned, "unverified", "trusted");
    unsigned.leaves_alone("audit model --signers signers", 3).says("not signed");

    let swapped = Scene::signed();
    swapped.ok("apply model");
    let first = swapped.text(LEDGER);
    swapped.ok("finalize model --yes");
    swapped.write(LEDGER, &swapped.text(LEDGER)[first.len()..]);
    let after = |model: &Model| format!("\"after\":\"{}", model.digest());
    forge(&swapped, &after(&swapped.new), &after(&swapped.new.sibling()));
    swapped.write(LEDGER, first + &swapped.text(LEDGER));
    swapped.write(WEIGHTS, swapped.new.sibling().file());
    swapped.leaves_alone("audit model", 3).says("drifted");

    let flattered = Scene::signed();
    flattered.ok("apply model");
    let patch = flattered.text("patch.yaml");
    forge(&flattered, "DSR-2", "DSR-9");
    flattered.leaves_alone("audit model", 3).says("its patch is altered");
    forge(&flattered, &sha256(patch.as_bytes()), &sha256(patch.replace("DSR-2", "DSR-9").as_bytes()));
    flattered.leaves_alone("audit model", 3).says("signed bytes have changed");
}
