//! Checkpoints as they are found in the wild.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::fixture::{DOWN, Edit, Model, Tensor, UP};
use super::scene::{Scene, WEIGHTS};

const INDEX: &str = "model/model.safetensors.index.json";

fn raw(dtype: &'static str, shape: &[usize], size: usize) -> Tensor {
    Tensor { dtype, shape: shape.into(), bytes: vec![0xa5; size] }
}

fn sharded() -> Scene {
    let scene = Scene::new();
    scene.remove(WEIGHTS);
    scene.old.write_shards(&scene.path("model"), 2);
    scene
}

#[test]
fn odd_neighbours_keep_their_bytes() {
    let model = (Model::sample().with("a.three", raw("U8", &[3], 3)).with("a.empty", raw("F32", &[0, 4], 0)))
        .with("h.1.scalar", raw("F32", &[], 4))
        .with("h.1.future", raw("F3_NEW", &[8], 3));
    let scene = Scene::of(model, &Edit::sample());
    scene.ok("apply model");
    scene.holds(&scene.new);
    scene.ok("rollback model");
    scene.holds(&scene.old);
}

#[test]
fn the_stated_axis_of_a_square_matrix_is_edited() {
    for (axis, expected) in [(0, [1.0, 2.0, 0.0, 0.0]), (1, [1.0, 0.0, 3.0, 0.0])] {
        let square = |values: &[f32]| Model::of([("w", Tensor::new("F32", &[2, 2], values))]);
        let scene = Scene::of(square(&[1.0, 2.0, 3.0, 4.0]), &[Edit::scale("w", axis, &[(1, 0.0)])]);
        scene.ok("apply model");
        scene.holds(&square(&expected));
    }
}

#[test]
fn shared_files_are_not_edited_in_place() {
    let scene = Scene::new();
    scene.write("hub/models--a--b/blobs/1f", scene.old.file());
    scene.write("hub/models--a--b/snapshots/9c/config.json", "{}");
    symlink("../../blobs/1f", scene.path("hub/models--a--b/snapshots/9c/model.safetensors")).unwrap();
    scene.leaves_alone("apply hub/models--a--b/snapshots/9c", 4).says("Hugging Face cache").says("--out");
    symlink(WEIGHTS, scene.path("link.safetensors")).unwrap();
    scene.leaves_alone("apply link.safetensors", 4).says("symbolic link");
    fs::hard_link(scene.path(WEIGHTS), scene.path("hard.safetensors")).unwrap();
    scene.leaves_alone("apply model", 4).says("hard link");
    scene.leaves_alone("apply model --dry-run", 4);

    scene.ok("apply hub/models--a--b/snapshots/9c --out copy");
    assert_eq!(scene.read("hub/models--a--b/blobs/1f"), scene.old.file());
    assert_eq!(scene.read("copy/model.safetensors"), scene.new.file());
}

#[test]
fn out_never_resolves_to_the_input() {
    let scene = Scene::new();
    symlink("model", scene.path("alias")).unwrap();
    for out in ["model", "model/.", "alias", ".", "model/../model", WEIGHTS] {
        scene
            .leaves_alone(&format!("apply model --force --out {out}"), 2)
            .says("the model that is being copied");
    }
}

#[test]
fn other_copies_of_the_weights_are_named() {
    let scene = sharded();
    let others =
        ["pytorch_model.bin", "consolidated.safetensors", "q4.gguf", "onnx/model.onnx", "model.safetensors"];
    others.iter().for_each(|name| scene.write(&format!("model/{name}"), "old"));
    let ran = scene.ok(&format!("apply {INDEX}"));
    others.iter().fold(ran, |ran, name| ran.says(&format!("model/{name} is not patched")));
}

#[test]
fn shards_may_lie_in_subfolders() {
    let scene = sharded();
    let first = "model-00001-of-00002.safetensors";
    scene.write(&format!("model/deep/er/{first}"), scene.read(&format!("model/{first}")));
    scene.remove(&format!("model/{first}"));
    scene.write(INDEX, scene.text(INDEX).replace(first, &format!("deep/er/{first}")));
    for (line, model) in [("apply model --out copy", "copy"), ("apply model", "model")] {
        scene.ok(line);
        assert_eq!(scene.ok(&format!("status {model} --json")).json()["digest"], scene.new.digest());
    }
}

#[test]
fn broken_indexes_are_refused_by_name() {
    let (first, second) =
        ("model/model-00001-of-00002.safetensors", "model/model-00002-of-00002.safetensors");
    let scene = sharded();
    scene.write(second, scene.old.file());
    scene.leaves_alone("apply model", 2).says(&format!("tensor {UP} is in two shards"));
    scene.remove(first);
    scene.leaves_alone("apply model", 2).says("model-00001-of-00002.safetensors is missing");
    scene.write(INDEX, json!({"weight_map": {UP: "../patch.deltas"}}).to_string());
    scene.leaves_alone("apply model", 2).says("../patch.deltas leaves the model's folder");
}

#[test]
fn quantised_targets_are_refused() {
    let scene = Scene::new();
    let mut packed = scene.old.with("h.2.mlp.c_proj.qweight", raw("I32", &[1, 4], 16));
    packed.0.remove(DOWN);
    for model in [
        packed,
        scene.old.with(DOWN, raw("U8", &[12, 1], 12)),
        scene.old.with(DOWN, raw("F8_E4M3", &[6, 4], 24)),
    ] {
        scene.write(WEIGHTS, model.file());
        scene.leaves_alone("apply model", 4).says("patch the unquantised model");
    }
}

#[test]
fn one_misspelt_tensor_stops_the_rest() {
    let scene = Scene::new();
    scene.amend("patch.yaml", |patch| patch["edits"][1]["tensor"] = json!("h.0.mlp.c_fc.wieght"));
    scene.leaves_alone("apply model", 4).says(&format!("the nearest name is {UP}"));
}

#[test]
fn rounding_that_swallows_or_overflows_an_edit_is_reported() {
    let add = |dtype, weight, term| {
        let edit =
            Edit { tensor: "w".into(), rank: 1, left: vec![1.0], right: vec![term], ..Edit::default() };
        Scene::of(Model::of([("w", Tensor::new(dtype, &[1], &[weight]))]), &[edit])
    };
    add("BF16", 1.0, 0.0001).ok("apply model").says("changes nothing");
    add("F16", 65504.0, 16.0).leaves_alone("apply model", 2).says("not finite");
}

#[test]
fn files_that_are_not_weights_are_called_what_they_are() {
    let scene = Scene::new();
    scene.write(WEIGHTS, "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n");
    scene.leaves_alone("apply model", 2).says("Git LFS pointer");
    scene.write(WEIGHTS, &scene.old.file()[..500]);
    scene.leaves_alone("apply model", 2).says("truncated");
    scene.rename(WEIGHTS, "model/pytorch_model.bin");
    scene.leaves_alone("apply model", 2).says("only in pytorch_model.bin");
    scene.rename("model/pytorch_model.bin", "model/adapter_model.safetensors");
    scene.leaves_alone("status model", 2).says("no adapter_config.json");
}

#[test]
fn a_sibling_fine_tune_is_the_wrong_checkpoint_unless_quick() {
    let scene = Scene::new();
    scene.write(WEIGHTS, scene.old.sibling().file());
    scene.leaves_alone("apply model", 4).says("wrong checkpoint");
    scene.leaves_alone("verify --model model", 4);
    scene.ok("apply model --quick");
    scene.holds(&scene.new.sibling());
    assert_eq!(scene.ok("status model --json").json()["ledger"], "unmeasured");
    scene.ok("rollback model");
    scene.holds(&scene.old.sibling());
}

#[test]
fn a_locked_checkpoint_is_left_alone() {
    let scene = Scene::new();
    let reader = fs::File::open(scene.path(WEIGHTS)).unwrap();
    reader.lock_shared().unwrap();
    scene.leaves_alone("apply model", 4).says("locked");
    scene.ok("status model");
    reader.lock().unwrap();
    scene.leaves_alone("status model", 4).says("locked");
}
