//! The files in patches/ and tests/samples, and inputs past the stated limits.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use super::scene::{LEDGER, Scene, WEIGHTS};
use crate::run::{Ran, source};

/// With the sample model in place, and the files of `folder` beside it. Also gives the patches' names.
fn scene(folder: &str) -> (Scene, Vec<String>) {
    let scene = Scene::new();
    scene.write(WEIGHTS, fs::read(source("patches/model.safetensors")).unwrap());
    let paths: Vec<PathBuf> =
        fs::read_dir(source(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    let mut names = Vec::new();
    for path in paths.into_iter().filter(|path| path.is_file()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        scene.write(name, fs::read(&path).unwrap());
        names.extend(name.ends_with(".yaml").then(|| name.to_owned()));
    }
    assert!(!names.is_empty());
    (scene, names)
}

#[test]
fn valid_samples_give_the_digests_that_numpy_gave() {
    let (scene, names) = scene("patches/valid");
    let original = scene.read(WEIGHTS);
    for name in names {
        let stated = scene.ok(&format!("show {name} --json")).json()["document"]["model"]["after"].clone();
        scene.ok(&format!("apply model {name}"));
        assert_eq!(scene.ok("status model --json").json()["digest"], stated, "{name}");
        assert_ne!(scene.read(WEIGHTS), original);
        scene.ok("rollback model");
        assert_eq!(scene.read(WEIGHTS), original);
    }
}

#[test]
fn invalid_samples_are_refused_as_their_first_line_says() {
    let (scene, names) = scene("patches/invalid");
    for name in names {
        let text = scene.text(&name);
        let (code, words) =
            text.lines().next().unwrap().strip_prefix("# exit ").unwrap().split_once(": ").unwrap();
        scene.leaves_alone(&format!("apply model {name}"), code.parse().unwrap()).says(words);
    }
}

#[test]
fn a_version_2_ledger_is_still_read() {
    let (scene, _) = scene("tests/samples/v1");
    let sample = |name: &str| fs::read(source("tests/samples/v2").join(name)).unwrap();
    scene.rename("model.safetensors", WEIGHTS);
    scene.write(LEDGER, sample("ledger"));
    scene.write("allowed_signers", sample("allowed_signers"));
    let audit = scene.run("audit model --signers allowed_signers --json").exits(1).json();
    assert_eq!(audit["retest"]["signers"][0]["principals"][0], "ops@example.com");
    assert_eq!(audit["retest"]["served"]["software"], "llama.cpp");
    assert_eq!(audit["retest"]["cards"][0]["verdict"], "not_extracted");
}

#[test]
fn version_1_files_are_still_read() {
    let (scene, _) = scene("tests/samples/v1");
    let original = scene.read(WEIGHTS);
    assert_eq!(scene.ok("verify --signers allowed_signers --model model --json").json()["state"], "before");
    scene.rename("model.safetensors", WEIGHTS);
    scene.write(LEDGER, scene.read("ledger"));
    scene
        .ok("audit model --signers allowed_signers")
        .says("its 3 entries")
        .says("2 of 2 cards are suppressed");
    scene.ok("rollback model --undo patch.undo");
    assert_eq!(scene.read(WEIGHTS), original);
}

#[test]
fn huge_inputs_are_refused_without_being_read() {
    // A header that claims 4 GiB.
    let header = b"\0\0\0\0\x01\0\0\0{";
    let index = "model/model.safetensors.index.json";
    for (file, start, line, words) in [
        (WEIGHTS, &header[..], "status model", "64 MiB"),
        (index, b"{", "status model/model.safetensors.index.json", "64 MiB"),
        ("patch.yaml", b"format:", "show", "16 MiB"),
        ("patch.deltas", header, "verify", "1 GiB"),
        ("patch.yaml.sig", b"-----", "verify", "1 MiB"),
        ("huge.undo", header, "rollback model --undo huge.undo", "not an undo file"),
        (LEDGER, b"sha256:", "log model", "256 MiB"),
    ] {
        let scene = Scene::new();
        scene.ok("apply model");
        scene.write(file, start);
        File::options().write(true).open(scene.path(file)).unwrap().set_len(8 << 30).unwrap();
        let capped = format!("ulimit -d 131072 && exec \"$0\" {line}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &capped, env!("CARGO_BIN_EXE_ldede-patch")]).env("RAYON_NUM_THREADS", "2");
        Ran::of(shell.env_remove("LDEDE_PATCH_SIGNERS").current_dir(scene.root())).exits(2).says(words);
    }
}
