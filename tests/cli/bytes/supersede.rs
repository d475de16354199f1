//! One patch from the unpatched model in place of several, and withdrawing a card.

use serde_json::json;

use super::scene::{Scene, WEIGHTS};

/// `served` has May's patch for `M` and `WRONG`, finalized, and June's for `J`. `model` is unpatched.
fn two_months() -> Scene {
    let scene = Scene::new();
    let patched = scene.monthly("may.yaml", &scene.old, 0, &["M", "WRONG"]);
    scene.monthly("june.yaml", &patched, 1, &["J"]);
    scene.ok("apply model may.yaml --out served");
    scene.ok("finalize served --yes");
    scene.ok("apply served june.yaml");
    scene
}

#[test]
fn one_apply_supersedes_every_patch_and_withdraws_a_card() {
    let scene = two_months();
    let result = scene.monthly("all.yaml", &scene.old, 2, &["M", "J"]);
    let (may, june) = (scene.id("may.yaml"), scene.id("june.yaml"));
    let apply = "apply model all.yaml --out next --supersede served --withdraw WRONG --reason namesake";
    scene.leaves_alone(&format!("{apply} --dry-run"), 0).says(&may);
    assert_eq!(scene.ok(&format!("{apply} --json")).json()["superseded"], json!([may, june]));
    assert_eq!(scene.read("next/model.safetensors"), result.file());

    assert_eq!(
        scene.standings("next -o report.html", 0),
        ["M suppressed", "WRONG withdrawn", "J suppressed"]
    );
    let page = scene.text("report.html");
    assert!(page.contains(&format!("supersedes <code>{}</code> <code>{}</code>", &may[..8], &june[..8])));
    assert!(page.contains("withdraws WRONG") && !page.contains("outside this tool"));
    scene.ok("log next").says(&format!("{may}, {june}")).says("WRONG");
    scene.ok("audit next").says("an undo file").says("june.");
    scene.run("audit next --card WRONG").exits(1).says("by mistake");
    assert!(!scene.ok("audit next --card M --json").stdout.contains("WRONG"));

    scene.ok("rollback next");
    assert_eq!(scene.standings("next", 1), ["M exposed_again", "WRONG withdrawn", "J exposed_again"]);
    scene.ok("apply next may.yaml");
    assert_eq!(scene.standings("next", 1), ["M suppressed", "WRONG suppressed", "J exposed_again"]);
}

#[test]
fn replacing_a_copy_keeps_its_record_so_a_card_that_was_left_out_shows() {
    let scene = two_months();
    scene.monthly("all.yaml", &scene.old, 2, &["M", "WRONG"]);
    scene.ok("apply model all.yaml --out served --force").says("supersedes");
    assert_eq!(scene.standings("served", 1), ["M suppressed", "WRONG suppressed", "J untested"]);
    scene.ok("apply model all.yaml --out served --force");
    assert_eq!(scene.standings("served", 1), ["M suppressed", "WRONG suppressed", "J untested"]);
}

#[test]
fn a_retrained_model_can_take_the_record_over() {
    let scene = two_months();
    let retrained = scene.old.sibling();
    scene.write(WEIGHTS, retrained.file());
    let result = scene.monthly("new.yaml", &retrained, 2, &["J"]);
    scene.ok("apply model new.yaml --out served --force").says("supersedes");
    assert_eq!(scene.standings("served", 1), ["M untested", "WRONG untested", "J suppressed"]);
    scene.retest("scan.json", &result, &["M", "WRONG"], |_| {});
    scene.ok("audit served --retest scan.json");
}

#[test]
fn what_would_leave_a_false_record_is_refused() {
    let scene = two_months();
    let result = scene.monthly("all.yaml", &scene.old, 2, &["M", "J"]);
    let apply = "apply model all.yaml --out next --supersede";
    scene.leaves_alone(&format!("{apply} model"), 2).says("no ledger");
    scene.leaves_alone(&format!("{apply} served --withdraw WRONG"), 2).says("--reason");
    scene.leaves_alone(&format!("{apply} served --withdraw M --reason why"), 2).says("this patch has it");
    scene.leaves_alone("apply model all.yaml --supersede served", 2).says("--out");
    scene.leaves_alone("apply served june.yaml --withdraw WRONG --reason why", 4).says("already applied");
    scene.leaves_alone(&format!("{apply} served --withdraw WRNOG --reason why"), 2).says("has no card WRNOG");
    scene.ok("apply model all.yaml");
    scene.monthly("more.yaml", &result, 3, &["K"]);
    scene.leaves_alone("apply model more.yaml --out next --supersede served", 4).says("different ledgers");
    scene.leaves_alone("apply model more.yaml --out served --force", 4).says("different ledgers");
}

#[test]
fn a_model_that_a_killed_run_moved_aside_is_still_superseded() {
    let scene = two_months();
    scene.monthly("all.yaml", &scene.old, 2, &["M", "J"]);
    scene.rename("served", ".served.ldede-partial-replaced");
    scene.ok("apply model all.yaml --out served --force --supersede served");
    assert_eq!(scene.standings("served", 1), ["M suppressed", "WRONG untested", "J suppressed"]);
}
