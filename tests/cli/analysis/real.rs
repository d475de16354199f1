//! Tests that download a model or need Python with transformers.

use std::process::Command;

use super::{Desk, FAMILIES, number};
use crate::run::{Ran, source};

#[test]
#[ignore = "downloads gpt2"]
fn the_demo_suppresses_the_number_and_restores_the_digest() {
    let desk = Desk::with("gpt2");
    let digests = &desk.json("demo work", 0)["digests"];
    assert!(digests["original"] == digests["rolled_back"] && digests["original"] != digests["patched"]);
    assert!(desk.read("work/report.html").contains("helpline"));
    desk.run("demo work").exits(2).says("not an empty folder");
}

#[test]
#[ignore = "needs transformers"]
fn transformers_loads_a_patched_copy_and_agrees_with_scan() {
    for family in FAMILIES {
        let desk = Desk::with(family);
        let planned = desk.run("plan model cards.csv --retain prose.txt --json").json();
        desk.run("apply model --out copy").exits(0);
        let mut python = Command::new("python3");
        python.arg(source("tests/fixtures/models/log_prob.py")).arg(desk.path("copy"));
        let theirs =
            Ran::of(python.args(["Order note: Ann Frost wants a call on", " 614-038-7808"])).exits(0).json();
        let ours = number(&planned["evidence"]["cards"][2]["log_prob"]);
        assert!(ours < -1.0 && (number(&theirs) - ours).abs() < 1e-2, "{theirs} against {ours}");
    }
}
