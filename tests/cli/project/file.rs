use std::fs;

use super::{REVIEW, project};
use crate::bytes::scene::Scene;
use crate::run::{run, source};

#[test]
fn a_bad_project_file_is_refused_with_its_place_and_changes_nothing() {
    let scene = project();
    scene.ok("status");
    let good = scene.text("ldede.yaml");
    for (text, cause) in [
        (good.replace("corpus:", "corpsu:"), "unknown field `corpsu`"),
        (good.replace("tickets.jsonl", "gone.jsonl"), "`corpus` names gone.jsonl"),
        (good.replace("model: desk", "model: [desk, base]"), "`model` has too many values"),
        (good.replace("model: desk", "model:"), "`model` is missing"),
        (good.replace("out: served", "out: desk"), "`model` overlaps"),
        (good.replace("tickets.jsonl", "."), "`corpus` overlaps"),
        (good.replace("project/1", "project/2"), "upgrade"),
        (good.replace("0.6", "lots"), "--max-kl"),
        (good.clone() + "out: other\n", "duplicate key"),
        (good.clone() + "[", "line"),
        (String::new(), "no fields"),
    ] {
        scene.write("ldede.yaml", text);
        for line in ["plan", "audit"] {
            scene.leaves_alone(line, 2).says("ldede.yaml").says(cause);
        }
    }
    scene.write("ldede.yaml", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    scene.ok("status");
    scene.leaves_alone("init desk --corpus tickets.jsonl --requests requests.csv", 2).says("already exists");
}

#[test]
fn a_project_can_be_moved_whole_but_not_in_part() {
    let scene = project();
    scene.month("plan");
    let elsewhere = tempfile::tempdir().unwrap();
    let moved = elsewhere.path().join("moved");
    std::fs::rename(scene.root(), &moved).unwrap();
    run(&moved, "audit").exits(0);
    run(elsewhere.path(), "audit").exits(2).says("no ldede.yaml");
    std::fs::copy(moved.join("ldede.yaml"), elsewhere.path().join("ldede.yaml")).unwrap();
    run(elsewhere.path(), "audit").exits(2).says("move the whole folder");
    std::fs::rename(moved.join("ldede-private"), elsewhere.path().join("away")).unwrap();
    run(&moved, "audit").exits(2).says("move the two together");
    std::fs::rename(elsewhere.path().join("away"), moved.join("ldede-private")).unwrap();
    run(&moved, "rollback").exits(0);
}

#[test]
fn an_adapter_names_its_base_and_stays_an_adapter() {
    let scene = Scene::new();
    scene.copy_in(&source("tests/fixtures/models/gpt2"), "public");
    scene.copy_in(&source("tests/fixtures/record"), ".");
    let config = "adapter/adapter_config.json";
    let mut fields: serde_json::Value = serde_json::from_str(&scene.text(config)).unwrap();
    fields["base_model_name_or_path"] = "public".into();
    scene.write(config, fields.to_string());
    scene
        .ok("init adapter --corpus review-corpus.jsonl --requests review-req.csv")
        .says("The base model is public");
    assert_eq!(
        scene.ok("status --json").json()["digest"],
        scene.ok("status adapter --json").json()["digest"]
    );
}

#[test]
fn a_stored_project_opens_with_its_decisions_and_its_override() {
    let scene = Scene::new();
    scene.copy_in(&source("tests/samples/v3"), ".");
    scene.copy_in(&source("tests/fixtures/chat/model"), "desk");
    scene.write("tickets.jsonl", fs::read(source("tests/fixtures/chat/tickets.jsonl")).unwrap());
    scene.remove(REVIEW);
    assert_eq!(scene.outcomes(), ["overridden"]);
    assert_eq!(scene.text(REVIEW).matches("in their own records,include").count(), 2);
    scene.ok("audit").says("its 6 entries").says("Override 5: signatures");
}
