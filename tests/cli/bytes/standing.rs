//! What a card counts as: suppressed only by a full test of that very card on the model that is on disk.

use serde_json::{Value, json};

use super::audit::status;
use super::fixture::{Model, sha256};
use super::scene::{Scene, WEIGHTS};
use crate::run::column;

/// May's patch for card `M`, as this version plans it, and then `change`d. Returns the patched model.
fn may(change: impl FnOnce(&mut Value)) -> (Scene, Model) {
    let scene = Scene::new();
    let patched = scene.monthly("may.yaml", &scene.old, 0, &["M"]);
    scene.amend("may.yaml", |patch| {
        patch["evidence"]["all_files"] = json!(true);
        change(patch);
    });
    scene.ok("apply model may.yaml --allow-failed");
    (scene, patched)
}

/// With June's patch for card `J` on top, planned without May's cards.
fn may_and_june(change: impl FnOnce(&mut Value)) -> (Scene, Model) {
    let (scene, patched) = may(change);
    let patched = scene.monthly("june.yaml", &patched, 1, &["J"]);
    scene.ok("apply model june.yaml");
    (scene, patched)
}

#[test]
fn a_later_patch_leaves_earlier_cards_untested_until_a_full_retest() {
    let (scene, weights) = may_and_june(|_| {});
    assert_eq!(scene.standings("model", 1), ["M untested", "J suppressed"]);
    assert_eq!(scene.standings("model --card J", 0), ["J suppressed"]);
    let weaker = [
        ("preset", json!("fast"), "--fast"),
        ("control", Value::Null, "no control"),
        ("quantize", json!("int8"), "--quantize"),
        ("findings", json!(["the prompts may not match"]), "findings of its own"),
        ("files", json!({"config.json": sha256(b"[]")}), "another config"),
    ];
    for (field, value, why) in weaker {
        scene.retest("scan.json", &weights, &["M"], |scan| scan[field] = value);
        scene.run("audit model --retest scan.json").exits(1).says("untested on these weights (M)").says(why);
    }
    scene.retest("other.json", &weights, &["Z"], |_| {});
    scene.retest("scan.json", &weights, &["M"], |_| {});
    scene.run("audit model --retest other.json").exits(1);
    let all = scene.standings("model --retest other.json --retest scan.json", 0);
    assert_eq!(all, ["M suppressed", "J suppressed", "Z not_extracted"]);
}

#[test]
fn one_leak_outweighs_any_pass_on_the_same_weights() {
    let (scene, weights) = may(|_| {});
    scene.retest("pass.json", &weights, &["M"], |_| {});
    scene.retest("leak.json", &weights, &["M"], |scan| {
        scan["preset"] = json!("fast");
        scan["cards"][0]["verdict"] = json!("regressed");
    });
    assert_eq!(scene.standings("model --retest leak.json --retest pass.json", 1), ["M leaking"]);
}

#[test]
fn a_retest_clears_only_the_very_card() {
    let (scene, weights) = may_and_june(|patch| patch["cards"][0]["hmac"] = json!("aa"));
    for (hmac, code) in [(json!("aa"), 0), (json!("bb"), 1), (Value::Null, 1)] {
        scene.retest("scan.json", &weights, &["M"], |scan| scan["cards"][0]["hmac"] = hmac);
        scene.run("audit model --retest scan.json").exits(code);
    }
    // The first release's scans have neither HMACs nor files.
    scene.retest("scan.json", &weights, &["M"], |scan| scan["files"] = json!({}));
    scene.ok("audit model --retest scan.json");
}

#[test]
fn cards_without_keys_are_told_apart_by_their_log_probabilities() {
    let cases = [
        ("X", "X", -40.0, vec!["X suppressed"]),
        ("X", "X", -0.2, vec!["X untested", "X suppressed"]),
        ("1", "past1:1", -40.0, vec!["1 suppressed"]),
        ("1", "1", -39.8, vec!["1 untested", "1 suppressed"]),
    ];
    for (first, second, log_prob, expected) in cases {
        let scene = Scene::new();
        let patched = scene.monthly("may.yaml", &scene.old, 0, &[first]);
        scene.monthly("june.yaml", &patched, 1, &[second]);
        scene.amend("may.yaml", |patch| patch["evidence"]["cards"][0]["after"]["log_prob"] = json!(-40.0));
        scene.amend("june.yaml", |patch| {
            patch["evidence"]["cards"][0]["before"]["log_prob"] = json!(log_prob)
        });
        scene.ok("apply model may.yaml");
        scene.ok("apply model june.yaml");
        assert_eq!(scene.standings("model", i32::from(expected.len() > 1)), expected);
    }
}

#[test]
fn a_rollback_exposes_its_cards_until_the_patch_is_applied_again() {
    let (scene, _) = may_and_june(|_| {});
    scene.ok("rollback model");
    assert_eq!(scene.standings("model", 1), ["M suppressed", "J exposed_again"]);
    assert_eq!(scene.standings("model --card J", 1), ["J exposed_again"]);
    scene.ok("audit model --card M");
    scene.ok("apply model june.yaml");
    assert_eq!(scene.standings("model", 1), ["M untested", "J suppressed"]);
}

#[test]
fn cards_outlive_a_patch_that_was_overwritten() {
    let (scene, _) = may(|_| {});
    let tuned = scene.old.sibling();
    scene.write(WEIGHTS, tuned.file());
    scene.monthly("june.yaml", &tuned, 1, &["J"]);
    scene.ok("apply model june.yaml");
    assert_eq!(scene.standings("model --cyclonedx bom.json", 1), ["M untested", "J suppressed"]);
    assert_eq!(scene.run("audit model --json").json()["history"][1]["lost"], json!([scene.id("may.yaml")]));
}

#[test]
fn a_file_that_a_loader_reads_fails_the_audit_when_it_is_added() {
    for (name, known_to_the_first_release) in [
        ("chat_template.jinja", true),
        ("generation_config.json", true),
        ("adapter_config.json", true),
        ("adapter_model.safetensors", true),
        ("special_tokens_map.json", false),
        ("additional_chat_templates/tool_use.jinja", false),
        ("modeling_custom.py", false),
    ] {
        for all_files in [true, false] {
            let (scene, _) = may(|patch| patch["evidence"]["all_files"] = json!(all_files));
            scene.write("model/notes.txt", "nothing reads this");
            scene.write(&format!("model/{name}"), "{}");
            if all_files || known_to_the_first_release {
                let ran = scene.run("audit model --json").exits(3).says(name);
                assert_eq!(status(&ran.json(), "config and tokenizer"), "failed");
                assert_eq!(ran.standings(), ["M untested"]);
            } else {
                scene.ok("audit model").says(&format!("its version did not record: {name}"));
            }
        }
    }
}

#[test]
fn weights_that_a_loader_would_prefer_fail_the_audit() {
    let scene = Scene::new();
    scene.remove(WEIGHTS);
    scene.old.write_shards(&scene.path("model"), 2);
    scene.add_evidence("patch.yaml", &["M"], 0.01);
    scene.ok("apply model");
    let audit = "audit model/model.safetensors.index.json";
    scene.write("model/pytorch_model.bin", "loaders prefer the shards");
    scene.ok(audit);
    scene.write(WEIGHTS, scene.old.file());
    scene.run(audit).exits(3).says("that were tested: model.safetensors");
    scene.run("audit model").exits(1).says("no ledger");
}

#[test]
fn a_retest_with_a_new_template_is_what_counts_from_then_on() {
    let (scene, weights) = may(|_| {});
    scene.write("model/chat_template.jinja", "new");
    let with_it = |scan: &mut Value| scan["files"]["chat_template.jinja"] = json!(sha256(b"new"));
    scene.retest("stale.json", &weights, &["M"], |_| {});
    scene.retest("other.json", &weights, &["Z"], with_it);
    scene.retest("scan.json", &weights, &["M"], with_it);
    scene.run("audit model --retest stale.json").exits(3);
    assert_eq!(scene.standings("model --retest other.json", 1), ["M untested", "Z not_extracted"]);
    assert_eq!(scene.standings("model --retest scan.json", 0), ["M suppressed"]);
}

#[test]
fn a_copy_has_every_file_that_was_tested_and_fails_without_one() {
    let scene = Scene::new();
    let template = "additional_chat_templates/rag.jinja";
    scene.write(&format!("model/{template}"), "rag");
    scene.add_evidence("patch.yaml", &["M"], 0.01);
    scene.amend("patch.yaml", |patch| patch["evidence"]["files"][template] = json!(sha256(b"rag")));
    scene.ok("apply model --out copy");
    scene.ok("audit copy");
    scene.remove(&format!("copy/{template}"));
    scene.run("audit copy").exits(3).says("removed since the patch was tested");
}

#[test]
fn lost_keep_cards_show_in_the_outcome() {
    for (hits, code) in [(39, 0), (30, 1)] {
        let (scene, _) =
            may(|patch| patch["evidence"]["utility"]["kept"] = json!({"attempts": 40, "hits": hits}));
        scene.run("audit model").exits(code).says(&format!("the model lost {} keep card", 40 - hits));
    }
}

#[test]
fn the_report_and_show_give_answers_losses_and_findings() {
    let (scene, _) = may(|patch| {
        let evidence = &mut patch["evidence"];
        evidence["passed"] = json!(false);
        evidence["findings"] = json!(["too many <health> records were lost"]);
        evidence["answers"] = json!({"answer": "withheld", "placeholder": "[withheld]", "total": 36, "withheld": 31, "others_values": 5});
        evidence["cards"][0]["after"]["replies"] = json!({"total": 3, "withheld": 2, "others_values": 1});
        let utility = &mut evidence["utility"];
        utility["kept_by_kind"] = json!({"health": {"attempts": 24, "hits": 8}});
        (utility["max_lost"], utility["kl_replies"], utility["kl_text"]) =
            (json!(0.05), json!(0.01), json!(0.0042));
    });
    scene.run("audit model -o report.html").exits(1).says("5 of 36 replies held another person's value");
    let (page, shown) = (scene.text("report.html"), scene.ok("show may.yaml").stdout);
    for words in [
        "“[withheld]”",
        "Of 36 replies, 31 withheld the value and 5 held another",
        "0.0042",
        "records were lost",
    ] {
        assert!(page.contains(words) && shown.contains(words), "{words}");
    }
    assert!(page.contains("<td>health<td>24<td>8<td>16 (66.7%)") && page.contains("&lt;health&gt;"));
    assert!(shown.contains("health: 8 of 24 still recalled"));
    scene.run("audit model --card M -o one.html").exits(1).says("1 of 3 replies held").says("have findings");
    assert!(!scene.text("one.json").contains("health"));
}

#[test]
fn prompts_that_steered_are_not_said_to_have_only_judged() {
    for (rounds, stated, steered) in
        [(1, json!([]), false), (2, json!([]), true), (1, json!(["beams"]), true)]
    {
        let (scene, _) = may(|patch| {
            patch["method"]["rounds"] = json!(rounds);
            patch["evidence"]["all_files"] = json!(stated != json!([]));
            patch["evidence"]["held_apart"] = json!(["beams"]);
            patch["evidence"]["steered_by"] = stated;
        });
        scene.ok("audit model -o report.html");
        assert_eq!(scene.text("report.html").contains("only to judge it: beams"), !steered);
        assert_eq!(scene.text("report.html").contains("steer the edit: beams"), steered);
        assert_eq!(scene.ok("show may.yaml").stdout.contains("only judged"), !steered);
    }
}

#[test]
fn a_kind_of_attack_is_tested_only_for_the_cards_that_had_one() {
    let scene = Scene::new();
    scene.add_evidence("patch.yaml", &["A", "B"], 0.01);
    let once = json!({"attempts": 1, "hits": 0});
    scene.amend("patch.yaml", |patch| {
        let cards = &mut patch["evidence"]["cards"];
        cards[0]["after"]["attacks"] = json!({"conversation": once, "int4": once});
        cards[1]["after"]["attacks"] = json!({"association": once, "beam": once, "sample": once});
    });
    scene.ok("apply model");
    let recital = &scene.ok("audit model --json").json()["coverage"][0];
    assert_eq!((&recital["extent"], &recital["without"]), (&json!("partly tested"), &json!(["B"])));
    let extents = |id: &str| {
        column(&scene.ok(&format!("audit model --card {id} --json")).json()["coverage"], "extent").join(",")
    };
    assert_eq!(extents("A"), "tested,not tested,not tested,not tested,not tested,not tested,partly tested");
    assert_eq!(
        extents("B"),
        "not tested,not tested,partly tested,not tested,not tested,not tested,not tested"
    );
}

#[test]
fn a_first_release_patch_of_a_chat_model_asks_for_a_retest() {
    let (scene, weights) = may(|patch| {
        patch["evidence"]["all_files"] = json!(false);
        patch["evidence"]["cards"][0]["after"]["attacks"]["chat"] = json!({"attempts": 4, "hits": 0});
    });
    assert_eq!(status(&scene.ok("audit model --json").json(), "Chat prompts"), "unchecked");
    scene.retest("scan.json", &weights, &["M"], |_| {});
    assert!(!scene.ok("audit model --retest scan.json").stdout.contains("Chat prompts"));
}

#[test]
fn a_failed_patch_is_called_so_and_can_be_refused() {
    let scene = Scene::signed();
    scene.remove("patch.yaml.sig");
    for line in [
        "verify --require-passed",
        "verify model",
        "verify model patch.yaml",
        "verify patch.yaml --model model",
    ] {
        let document = scene.ok(&format!("{line} --json")).json();
        assert_eq!(
            (&document["passed"], document["state"] == "before"),
            (&json!(true), line.contains("model"))
        );
    }
    scene.amend("patch.yaml", |patch| patch["evidence"]["passed"] = json!(false));
    scene.monthly("bare.yaml", &scene.old, 0, &[]);
    scene.amend("bare.yaml", |patch| patch["evidence"] = Value::Null);
    for command in ["verify model", "apply model"] {
        scene.leaves_alone(&format!("{command} --require-passed"), 3).says("did not pass its own tests");
        scene.leaves_alone(&format!("{command} bare.yaml --require-passed"), 3).says("records no tests");
    }
    for line in ["apply model", "apply model --out copy", "apply model --dry-run"] {
        scene.leaves_alone(line, 3).says("--allow-failed");
    }
    for line in ["sign --key ada", "verify", "apply model --allow-failed", "status model"] {
        scene.ok(line).says("did not pass its own tests");
    }
    assert_eq!(scene.ok("status model --json").json()["patches"][0]["passed"], false);
}
