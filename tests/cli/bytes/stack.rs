//! Several patches, and checkpoints that move or change behind the ledger's back.

use std::fs;

use super::fixture::{ATTENTION, DOWN, Edit, Model, Tensor};
use super::scene::{Scene, WEIGHTS};

/// The sample patch, then one on another tensor, both applied.
fn two_apart() -> (Scene, Vec<Edit>) {
    let (scene, edits) = (Scene::new(), vec![Edit::scale(ATTENTION, 1, &[(2, 0.0)])]);
    scene.new.write_patch(&scene.path("second.yaml"), &edits);
    scene.add_evidence("patch.yaml", &["a"], 0.01);
    scene.add_evidence("second.yaml", &["b"], 0.02);
    scene.leaves_alone("apply model second.yaml", 4).says("in the order they were planned");
    scene.ok("apply model");
    scene.ok("apply model second.yaml");
    (scene, edits)
}

#[test]
fn drift_adds_up_over_the_applied_patches() {
    let (scene, _) = two_apart();
    scene.leaves_alone("apply model", 0).says("already applied");
    assert_eq!(scene.ok("verify --model model --json").json()["state"], "after");
    scene.ok("status model").says("0.0200  0.0300");
    scene.ok("rollback model");
    let log = scene.ok("log model --json").json();
    assert_eq!([0, 1, 2].map(|entry| log["entries"][entry]["kl"].as_f64().unwrap()), [0.01, 0.03, 0.01]);
}

#[test]
fn a_patch_comes_out_from_beneath_one_on_other_tensors() {
    let (scene, edits) = two_apart();
    let unnamed = scene.old.with(ATTENTION, scene.old.0[ATTENTION].edited(&edits[0]));
    assert_eq!(scene.ok("rollback model patch.yaml --json").json()["digest"], unnamed.digest());
    scene.holds(&unnamed);
    scene.ok("status model");
    scene.ok("rollback model");
    scene.holds(&scene.old);
}

#[test]
fn a_patch_stays_beneath_one_on_the_same_tensors() {
    let scene = Scene::new();
    scene.new.write_patch(&scene.path("second.yaml"), &[Edit::scale(DOWN, 1, &[(0, 0.0)])]);
    scene.ok("apply model");
    scene.ok("apply model second.yaml");
    scene.leaves_alone("apply model --quick", 0).says("already applied");
    scene.leaves_alone("rollback model patch.yaml", 4).says(&scene.id("second.yaml")).says(DOWN);
    scene.ok("rollback model");
    scene.ok("rollback model");
    scene.holds(&scene.old);
}

#[test]
fn a_renamed_or_resharded_checkpoint_keeps_its_ledger() {
    let scene = Scene::new();
    scene.ok("apply model");
    scene.rename(WEIGHTS, "model/renamed.safetensors");
    scene.leaves_alone("status model", 0).says(&scene.id("patch.yaml"));
    scene.remove("model/renamed.safetensors");
    scene.new.write_shards(&scene.path("model"), 3);
    scene.leaves_alone("apply model", 0).says("already applied");
    scene.ok("rollback model");
    assert!(
        scene
            .old
            .shards(3)
            .iter()
            .all(|(name, bytes)| scene.read(&format!("model/{}", name.display())) == *bytes)
    );
    assert_eq!(scene.ok("log model --json").json()["entries"].as_array().unwrap().len(), 2);
    assert!(!scene.path("model/.ldede/model.safetensors").exists());
}

#[test]
fn a_sibling_does_not_inherit_a_ledger_that_was_left_behind() {
    let scene = Scene::new();
    scene.ok("apply model");
    scene.remove(WEIGHTS);
    scene.write("model/sibling.safetensors", scene.new.sibling().file());
    assert_eq!(scene.ok("status model --quick --json").json()["ledger"], "no_ledger");
}

#[test]
fn a_copy_without_its_ledger_is_known_by_its_bytes() {
    let scene = Scene::new();
    scene.ok("apply model");
    fs::remove_dir_all(scene.path("model/.ldede")).unwrap();
    let status = scene.ok("status model --json").json();
    assert_eq!((&status["ledger"], &status["patches"][0]["state"]), (&"no_ledger".into(), &"applied".into()));
    assert_eq!(scene.ok("verify --model model --json").json()["state"], "after");
    scene.leaves_alone("apply model", 0).says("already applied");
    scene.ok("rollback model");
    scene.holds(&scene.old);
    scene.ok("status model").says("agrees");
    assert_eq!(scene.ok("verify --model model --json").json()["state"], "before");
}

#[test]
fn two_checkpoints_in_one_folder_do_not_mix() {
    let scene = Scene::new();
    scene.write("model/twin.safetensors", scene.old.file());
    scene.ok("apply model/model.safetensors");
    assert_eq!(scene.ok("status model/twin.safetensors --json").json()["ledger"], "no_ledger");
    scene.ok("apply model/twin.safetensors");
    scene.ok("finalize model/twin.safetensors --yes").says("another copy");
    scene.ok("rollback model/model.safetensors");
    scene.holds(&scene.old);
    assert_eq!(scene.read("model/twin.safetensors"), scene.new.file());
}

#[test]
fn finalizing_a_copy_leaves_the_undo_file_while_the_original_needs_it() {
    let (scene, _) = two_apart();
    scene.ok("apply model second.yaml --out copy");
    scene.ok("finalize copy --yes").says("another copy").says("patch.yaml is not finalized");
    assert_eq!(scene.undo_files().len(), 2);
    scene.ok("finalize model --yes");
    assert_eq!(scene.undo_files().len(), 1);
    assert!(scene.ok("status model --json").json()["patches"][1]["undo"].is_null());
}

#[test]
fn status_believes_the_bytes_when_a_backup_is_restored() {
    let scene = Scene::new();
    scene.ok("apply model");
    scene.write(WEIGHTS, scene.old.file());
    assert_eq!(scene.run("status model --json").exits(3).json()["patches"][0]["state"], "absent");
    scene.leaves_alone("rollback model", 3).says("drifted");
    scene.ok("apply model").says("changed outside this tool");
    scene.holds(&scene.new);
    assert_eq!(scene.ok("status model --json").json()["patches"].as_array().unwrap().len(), 1);
    scene.ok("log model").says("changed outside this tool");
}

#[test]
fn a_retrained_model_in_the_same_folder_takes_its_own_patch() {
    let scene = Scene::new();
    scene.ok("apply model");
    let retrained = Model::sample().with(DOWN, Tensor::noisy("F32", &[6, 4], 50));
    scene.write(WEIGHTS, retrained.file());
    scene.leaves_alone("apply model", 3).says("drifted");
    let patched = retrained.write_patch(&scene.path("again.yaml"), &Edit::sample());
    scene.ok("apply model again.yaml");
    scene.holds(&patched);
    assert_eq!(scene.ok("status model --json").json()["patches"][0]["id"], scene.id("again.yaml"));
}

#[test]
fn quick_entries_record_no_digest_and_hide_no_later_drift() {
    let scene = Scene::new();
    let newer = scene.new.write_patch(&scene.path("second.yaml"), &[Edit::scale(DOWN, 1, &[(0, 0.0)])]);
    scene.ok("apply model");
    assert!(scene.ok("apply model second.yaml --quick --json").json()["digest"].is_null());
    let entry = &scene.ok("log model --json").json()["entries"][1];
    assert!(entry["quick"] == true && entry["after"].is_null());
    scene.ok("status model").says("agrees with the weights");
    scene.write(WEIGHTS, newer.sibling().file());
    scene.run("status model").exits(3);
    scene.ok("status model --quick");
}
