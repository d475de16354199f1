//! The real process, killed and raced.

use std::fs::{self, File};
use std::io::Read;
use std::process::{Child, Stdio};

use safetensors::SafeTensors;

use super::fixture::{Edit, Model, Tensor};
use super::scene::{Scene, WEIGHTS};
use crate::run::command;

const STATE: &str = "model/.ldede/model.safetensors.index.json";

/// Two shards, each with one edited tensor that takes a moment to write.
fn scene() -> Scene {
    let big = || Tensor { dtype: "F32", shape: vec![512, 1024], bytes: vec![0x3c; 2 << 20] };
    let scene = Scene::of(
        Model::of([("a", big()), ("b", big())]),
        &["a", "b"].map(|name| Edit::scale(name, 1, &[(7, 0.0)])),
    );
    scene.remove(WEIGHTS);
    scene.old.write_shards(&scene.path("model"), 2);
    scene
}

fn start(scene: &Scene, verb: &str) -> Child {
    command(scene.root()).args([verb, "model"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// Whether the model is patched, or `None` if it does not load. A mixture that loads is a failure.
fn is_patched(scene: &Scene) -> Option<bool> {
    let mut patched = Vec::new();
    for (shard, name) in [(1, "a"), (2, "b")] {
        let file = scene.read(&format!("model/model-0000{shard}-of-00002.safetensors"));
        let bytes = SafeTensors::deserialize(&file).ok()?.tensor(name).unwrap().data();
        assert!(bytes == scene.old.0[name].bytes || bytes == scene.new.0[name].bytes);
        patched.push(bytes == scene.new.0[name].bytes);
    }
    assert_eq!(patched[0], patched[1]);
    Some(patched[0])
}

#[test]
fn a_killed_process_is_recovered() {
    let scene = scene();
    let marked = || {
        let mut start = [0; 5];
        File::open(scene.path("model/model-00002-of-00002.safetensors"))
            .unwrap()
            .read_exact(&mut start)
            .unwrap();
        &start == b"LDEDE"
    };
    let exists = |name: &str| scene.path(STATE).join(name).exists();
    let cues: [&dyn Fn() -> bool; 3] = [&|| exists("journal.draft"), &|| exists("journal"), &marked];
    for (verb, other, from) in [("apply", "rollback", false), ("rollback", "apply", true)] {
        // A kill can come too late, so this goes on until one has left the model unloadable.
        let caught = cues.iter().cycle().take(300).any(|cue| {
            if is_patched(&scene) != Some(from) {
                scene.ok(&format!("{other} model"));
            }
            let mut child = start(&scene, verb);
            while !cue() && child.try_wait().unwrap().is_none() {
                std::thread::yield_now();
            }
            child.kill().unwrap();
            child.wait().unwrap();
            let unloadable = is_patched(&scene).is_none();
            for command in ["status", "apply", "audit"].iter().filter(|_| unloadable) {
                scene.leaves_alone(&format!("{command} model"), 4).says("ldede-patch recover");
            }
            scene.ok("recover model");
            let patched = usize::from(is_patched(&scene).unwrap());
            assert_eq!(scene.ok("status model --json").json()["patches"].as_array().unwrap().len(), patched);
            assert_eq!(scene.undo_files().len(), patched);
            unloadable
        });
        assert!(caught, "{verb} was never caught part way");
    }
}

#[test]
fn of_racing_processes_one_makes_the_change() {
    let scene = scene();
    for round in 1..=4 {
        let verb = if round % 2 == 1 { "apply" } else { "rollback" };
        let racers = [start(&scene, verb), start(&scene, verb)];
        let codes = racers.map(|mut racer| racer.wait().unwrap().code().unwrap());
        // The loser finds the lock, or the work done.
        assert!(codes.contains(&0) && codes.iter().all(|code| [0, 2, 4].contains(code)), "{codes:?}");
        assert_eq!(is_patched(&scene), Some(round % 2 == 1));
        assert_eq!(fs::read_to_string(scene.path(STATE).join("ledger")).unwrap().lines().count(), round);
        assert_eq!(scene.undo_files().len(), round % 2);
    }
}
