//! No command destroys or loses a user's file.

use std::fs;
use std::process::Stdio;

use super::audit::remains;
use super::fixture::snapshot;
use super::keys::private;
use super::scene::Scene;
use crate::run::{command, run};

#[test]
fn force_deletes_nothing_but_a_model() {
    let others = [
        "cards.csv",
        "stray.safetensors",
        "train.py",
        "README-draft.md",
        "tokenizer_notes.txt",
        ".git/HEAD",
        ".ldede/notes.txt",
        "additional_chat_templates/ideas.txt",
        "adapter_model.safetensors",
    ];
    for name in others {
        let scene = Scene::new();
        scene.ok("apply model --out copy");
        scene.write(&format!("copy/{name}"), "the only copy");
        let folder = name.split('/').next().unwrap();
        scene.leaves_alone("apply model --out copy --force", 2).says("more than a model").says(folder);
    }
    let scene = Scene::new();
    scene.write("work/stray.safetensors", scene.new.file());
    scene.leaves_alone("apply model --out work --force", 2).says("stray.safetensors");
    scene.write("work/cards.csv", "id,secret\n");
    scene.write("work/notes.txt", "mine");
    scene.leaves_alone("apply model --out work --force", 2).says("cards.csv, notes.txt, stray.safetensors");

    scene.write("model/train.py", "copied with the model");
    scene.old.write_shards(&scene.path("older"), 2);
    for name in ["README.md", "LICENSE", "tokenizer.json", "additional_chat_templates/rag.jinja"] {
        scene.write(&format!("older/{name}"), "a model's");
    }
    scene.ok("apply model --out older --force");
    scene.ok("apply model --out older --force");
    assert_eq!(scene.read("older/model.safetensors"), scene.new.file());
}

#[test]
fn an_audit_replaces_only_its_own_outputs() {
    let scene = Scene::signed();
    scene.ok("apply model");
    scene.write("notes.html", "<p>mine");
    for option in
        ["-o notes.html", "--cyclonedx notes.html", "--cyclonedx model/config.json", "-o patch.deltas"]
    {
        scene.leaves_alone(&format!("audit model {option} --force"), 2).says("is in the way");
    }
    for _ in 0..2 {
        scene.ok("audit model -o report.html --cyclonedx bom.json --force");
    }
}

/// A work folder `a`, with its model patched by a patch in a folder of its own.
fn work_folder() -> Scene {
    let scene = Scene::new();
    fs::create_dir_all(scene.path("a/patches")).unwrap();
    scene.rename("model", "a/model");
    scene.rename("patch.yaml", "a/patches/may.yaml");
    scene.rename("patch.deltas", "a/patches/patch.deltas");
    run(&scene.path("a"), "apply model patches/may.yaml").exits(0);
    scene
}

fn patch_files(scene: &Scene, folder: &str) -> Vec<String> {
    let names = snapshot(&scene.path(folder).join("patches")).into_keys();
    let mut extensions: Vec<String> =
        names.map(|name| name.extension().unwrap().display().to_string()).collect();
    extensions.sort();
    extensions
}

#[test]
fn a_copied_work_folder_uses_and_deletes_only_its_own_files() {
    for (line, left) in [
        ("finalize b/model --yes", &["yaml"][..]),
        ("finalize b/model b/patches/may.yaml --yes", &["yaml"]),
        ("rollback b/model", &["deltas", "yaml"]),
    ] {
        let scene = work_folder();
        scene.copy_in(&scene.path("a"), "b");
        let original = snapshot(&scene.path("a"));
        scene.ok(line);
        scene.ok(line.strip_suffix("--yes").map_or("status b/model", |_| line));
        assert_eq!(patch_files(&scene, "b"), left, "{line}");
        assert!(snapshot(&scene.path("a")) == original, "{line}");
        scene.ok("rollback a/model");
    }
}

#[test]
fn a_moved_work_folder_still_finds_its_files() {
    for (line, left) in [("finalize model --yes", &["yaml"][..]), ("rollback model", &["deltas", "yaml"])] {
        let scene = work_folder();
        scene.rename("a", "b");
        assert_eq!(remains(&scene.ok("audit b/model --json").json()), ["deltas", "ledger", "undo"]);
        assert!(!run(&scene.path("b"), line).exits(0).stderr.contains("not found"));
        assert_eq!(patch_files(&scene, "b"), left);
    }
}

#[test]
fn what_a_kill_between_the_renames_leaves_is_listed_and_then_tidied() {
    const REPLACED: &str = ".copy.ldede-partial-replaced";
    for after_both_renames in [false, true] {
        let scene = Scene::new();
        scene.monthly("may.yaml", &scene.old, 0, &["M"]);
        scene.ok("apply model may.yaml --out copy");
        scene.rename("copy", REPLACED);
        scene.ok("apply model --out fresh");
        scene.rename("fresh", if after_both_renames { "copy" } else { ".copy.ldede-partial" });
        if after_both_renames {
            scene.ok("audit copy").says("the model that this replaced").says(REPLACED);
        }
        scene.write(&format!("{REPLACED}/cards.csv"), "left here by the first release");
        scene.leaves_alone("apply model --out copy --force", 2).says(REPLACED).says("cards.csv");
        scene.remove(&format!("{REPLACED}/cards.csv"));

        scene.ok("apply model --out copy --force");
        assert_eq!(scene.read("copy/model.safetensors"), scene.new.file());
        assert!(!snapshot(scene.root()).keys().any(|path| path.to_str().unwrap().contains("ldede-partial")));
        if !after_both_renames {
            assert_eq!(scene.standings("copy", 1), ["M untested"]);
        }
    }
}

#[test]
fn signers_at_once_lose_no_signature() {
    let scene = Scene::new();
    let names: Vec<String> = (0..8).map(|signer| format!("key{signer}")).collect();
    names.iter().for_each(|name| scene.write(name, private(name)));
    let start = |name: &String| {
        command(scene.root()).args(["sign", "--key", name]).stdout(Stdio::null()).spawn().unwrap()
    };
    for mut signer in names.iter().map(start).collect::<Vec<_>>() {
        assert!(signer.wait().unwrap().success());
    }
    assert_eq!(scene.ok("verify --json").json()["signers"].as_array().unwrap().len(), names.len());
}

/// Reading every undo file for every patch makes a long ledger slow, so this counts how often files are opened.
#[test]
#[cfg(target_os = "linux")]
fn an_audit_opens_files_in_proportion_to_its_patches() {
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    use super::fixture::{DOWN, Edit};

    let scene = Scene::new();
    let openings = || {
        let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        // Closings keep the kernel from merging two openings of one file.
        inotify::add_watch(&watcher, scene.root(), WatchFlags::OPEN | WatchFlags::CLOSE).unwrap();
        scene.run("audit model").exits(1);
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&watcher, &mut buffer);
        std::iter::from_fn(|| events.next().ok().map(|event| event.events()))
            .filter(|kind| kind.contains(ReadFlags::OPEN))
            .count()
    };
    let mut weights = scene.old.clone();
    let mut counts = Vec::new();
    for month in 1..=20 {
        let name = format!("{month}.yaml");
        weights = weights.write_patch(&scene.path(&name), &[Edit::scale(DOWN, 0, &[(month % 6, 1.01)])]);
        scene.add_evidence(&name, &[&format!("R-{month}")], 0.0);
        scene.ok(&format!("apply model {name}"));
        counts.extend([5, 20].contains(&month).then(openings));
    }
    assert!(counts[0] >= 5 && counts[1] <= 4 * counts[0], "{counts:?}");
}
