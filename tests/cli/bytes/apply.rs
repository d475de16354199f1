//! One patch: show, apply, rollback, finalize and their options.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::fixture::{DOWN, Edit, Model, sha256};
use super::scene::{LEDGER, Scene, WEIGHTS};

#[test]
fn a_patch_goes_on_and_comes_off_exactly() {
    let scene = Scene::new();
    scene.add_evidence("patch.yaml", &["DSR-1", "DSR-2"], 0.01);
    let applied = scene.ok("apply model/model.safetensors --json").json();
    scene.holds(&scene.new);
    assert_eq!(applied["digest"], scene.new.digest());
    assert_eq!(applied["head"], scene.text(LEDGER).split('\t').next().unwrap());
    let undo = fs::metadata(applied["undo"].as_str().unwrap()).unwrap();
    assert_eq!(undo.permissions().mode() & 0o777, 0o600);
    assert!(applied["warnings"][0].as_str().unwrap().contains("unverified"));

    scene.leaves_alone("apply model", 0).says("already applied");
    scene.leaves_alone("apply model --quick", 0).says("already applied");
    scene.leaves_alone("recover model", 0).says("Nothing to recover");
    scene.leaves_alone("status model", 0).says("agrees with the weights");

    scene.ok("rollback model --who ada --reason mistaken").says("exposed again  DSR-1, DSR-2");
    scene.holds(&scene.old);
    assert!(scene.undo_files().is_empty());
    scene.leaves_alone("rollback model patch.yaml", 0).says("is not applied");
    scene.leaves_alone("rollback model", 2).says("no applied patch");

    let log = scene.ok("log model --json").json();
    assert_eq!(log["entries"][0]["trust"], "unverified");
    assert_eq!(log["entries"][1]["who"], "ada");
    assert_eq!(log["entries"][1]["reason"], "mistaken");
    assert_eq!(log["entries"][1]["previous"], applied["head"]);
    scene.ok("apply model");
    scene.holds(&scene.new);
}

#[test]
fn show_explains_a_patch_without_the_model() {
    let scene = Scene::new();
    scene.add_evidence("patch.yaml", &["DSR-\u{1b}[2J\n1"], 0.0123);
    scene.amend("patch.yaml", |patch| {
        patch["edits"][0]["scale"]["neurons"][0]["polarity"] = json!({"email": "promotes"})
    });
    scene.remove(WEIGHTS);
    let shown = scene.ok("show").says("ldede (beta 0.5)").says("suppressed  17 of 48     0 of 48");
    let shown = shown.says("layer  1  |\n").says("layer  2  |+#    2 neurons, 1 zeroed").says("0.0123 nats");
    assert!(shown.stdout.contains(r"DSR-\u{1b}[2J\n1"), "{}", shown.stdout);
}

#[test]
fn a_dry_run_checks_everything_and_writes_nothing() {
    let scene = Scene::new();
    scene.leaves_alone("apply model --dry-run", 0).says("would apply").says(&scene.new.digest());
    scene.leaves_alone("apply model --dry-run --out copy", 0);
    scene.ok("apply model");
    scene.leaves_alone("rollback model --dry-run", 0).says(&scene.old.digest());
    scene.leaves_alone("finalize model --dry-run", 0).says("patch.deltas");
}

#[test]
fn a_patch_that_misstates_its_result_is_refused() {
    let scene = Scene::new();
    let sound = scene.read("patch.yaml");
    scene.amend("patch.yaml", |patch| patch["edits"][0]["scale"]["neurons"][1]["factor"] = json!(0.25));
    for line in [
        "apply model",
        "apply model --quick",
        "apply model --dry-run",
        "apply model --out copy",
        "verify --model model",
    ] {
        scene.leaves_alone(line, 3).says(DOWN);
    }
    scene.write("patch.yaml", sound);
    scene.amend("patch.yaml", |patch| patch["model"]["after"] = json!(sha256(b"other")));
    scene.leaves_alone("apply model", 3).says("contradict");
}

#[test]
fn a_failed_plan_is_applied_with_a_warning_on_record() {
    let scene = Scene::new();
    scene.amend("patch.yaml", |patch| patch["evidence"] = json!({"passed": false}));
    scene.ok("apply model --allow-failed").says("did not pass its own tests");
    assert_eq!(scene.ok("log model --json").json()["entries"][0]["passed"], false);
}

#[test]
fn a_patch_with_no_edits_is_still_recorded() {
    let scene = Scene::of(Model::sample(), &[]);
    assert_eq!(scene.ok("apply model --json").json()["changed"], true);
    scene.leaves_alone("apply model", 0).says("already applied");
    scene.ok("rollback model").says("Rolled back");
    scene.holds(&scene.old);
}

#[test]
fn the_undo_file_can_be_placed_moved_and_checked() {
    let scene = Scene::new();
    scene.leaves_alone("apply model --undo patch.deltas --force", 2).says("not an undo file");
    scene.leaves_alone("apply model --undo nowhere/old", 2).says("nowhere");
    scene.ok("apply model --undo model/old").says("do not ship it");
    scene.rename("model/old", "moved");
    scene.leaves_alone("rollback model", 2).says("--undo");
    let sound = scene.read("moved");
    let mut damaged = sound.clone();
    *damaged.last_mut().unwrap() ^= 1;
    scene.write("moved", damaged);
    scene.leaves_alone("rollback model --undo moved", 3).says("damaged");
    scene.write("moved", sound);
    scene.remove("patch.yaml");
    std::os::unix::fs::symlink("moved", scene.path("link")).unwrap();
    scene.ok("rollback model --undo link");
    scene.holds(&scene.old);
    assert!(!scene.path("moved").exists());
}

#[test]
fn finalizing_destroys_the_way_back() {
    let scene = Scene::new();
    scene.ok("apply model");
    scene.leaves_alone("finalize model", 2).says("--yes");
    scene.ok("finalize model --yes");
    assert!(scene.undo_files().is_empty() && !scene.path("patch.deltas").exists());
    scene.leaves_alone("finalize model --yes", 0).says("already finalized");
    scene.leaves_alone("rollback model", 4).says("finalized");
    scene.leaves_alone("apply model", 0).says("already applied");
    scene.write("fresh/model.safetensors", scene.old.file());
    scene.leaves_alone("apply fresh", 2).says("patch.deltas is missing");
    scene.ok("status model").says("finalized");
    scene.ok("verify --model model").says("deleted by finalize").says("after the patch");
    for line in ["verify", "verify --model fresh"] {
        scene.leaves_alone(line, 2).says("patch.deltas is missing");
    }
    assert_eq!(scene.ok("log model --json").json()["entries"][1]["destroyed"].as_array().unwrap().len(), 2);
    scene.holds(&scene.new);
}

#[test]
fn finalizing_deletes_only_what_is_the_patchs_and_admits_what_it_missed() {
    let scene = Scene::new();
    scene.ok("apply model --undo old");
    scene.rename("old", "moved");
    scene.write("old", "someone's notes");
    scene.write("patch.deltas", "another plan's deltas");
    scene.ok("finalize model --yes").says("old was not found");
    assert!(scene.path("old").exists() && scene.path("patch.deltas").exists());
    scene.ok("finalize model --yes --undo moved").says("deleted");
    assert!(!scene.path("moved").exists());
}

#[test]
fn a_copy_is_loadable_and_holds_nothing_else() {
    let scene = Scene::new();
    for name in ["tokenizer.json", "pytorch_model.bin", "cards.csv", "adapter_config.json", "onnx/model.onnx"]
    {
        scene.write(&format!("model/{name}"), name);
    }
    scene
        .ok("apply model --out copy")
        .says("left out of the copy: adapter_config.json, cards.csv, onnx, pytorch_model.bin");
    scene.holds(&scene.old);
    let mut names: Vec<_> =
        fs::read_dir(scene.path("copy")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, [".ldede", "config.json", "model.safetensors", "tokenizer.json"]);
    assert_eq!(scene.read("copy/model.safetensors"), scene.new.file());
    safetensors::SafeTensors::deserialize(&scene.read("copy/model.safetensors")).unwrap();

    scene.leaves_alone("apply model --out copy", 2).says("--force");
    scene.write("notes/thesis.txt", "the only copy");
    scene.leaves_alone("apply model --out notes --force", 2).says("holds no model");
    scene.ok("apply model --out copy --force");
    scene.ok("rollback copy");
    assert_eq!(scene.read("copy/model.safetensors"), scene.old.file());
}

#[test]
fn a_copy_inherits_the_ledger_and_spares_the_originals_undo_file() {
    let scene = Scene::new();
    scene.new.write_patch(&scene.path("second.yaml"), &[Edit::scale(DOWN, 1, &[(0, 0.0)])]);
    scene.ok("apply model");
    scene.ok("apply model --out same").says("already applied");
    assert_eq!(scene.read("same/.ldede/model.safetensors/ledger"), scene.read(LEDGER));
    scene.ok("apply model second.yaml --out copy");
    scene.ok("rollback copy");
    scene.ok("rollback copy").says("needs it too");
    assert_eq!(scene.read("copy/model.safetensors"), scene.old.file());
    scene.ok("rollback model");
    scene.holds(&scene.old);
}

#[test]
fn the_library_applies_the_bytes_that_it_checked() {
    use ldede_patch::{CheckedPatch, Options, Silent, Trust};
    let scene = Scene::new();
    let patch = CheckedPatch::read(scene.path("patch.yaml"), &Trust::default()).unwrap();
    scene.write("patch.yaml", "swapped");
    scene.write("patch.deltas", "swapped");
    ldede_patch::apply(scene.path("model"), &patch, &Options::default(), &Silent).unwrap();
    scene.holds(&scene.new);
    ldede_patch::rollback(scene.path("model"), None, &Options::default(), &Silent).unwrap();
    scene.holds(&scene.old);
}
