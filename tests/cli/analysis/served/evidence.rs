//! Scans of served copies in an audit and in the ledger.

use serde_json::{Value, json};

use super::super::{Desk, each};
use super::{GGUF, help_desk_with_gguf};
use crate::bytes::keys;
use crate::run::column;

impl Desk {
    /// `ada` and `eve`, and `signers` trusting the first.
    fn with_keys(self) -> Self {
        self.write("ada", &keys::private("ada")).write("eve", &keys::private("eve"));
        self.write("signers", &format!("ada@example.com {}\n", keys::public("ada")));
        self
    }

    /// Writes a scan of the checkpoint again as one of a server, with the first card's verdict changed.
    fn as_server_scan(&self, from: &str, to: &str, verdict: &str) {
        let mut scan: Value = serde_json::from_str(&self.read(from)).unwrap();
        scan.as_object_mut().unwrap().retain(|field, _| field != "digest" && field != "files");
        scan["served"] = json!({
            "kind": "server",
            "url": "http://127.0.0.1:8080/v1",
            "software": "vLLM",
            "model": "<b>desk</b>",
            "completions": 40,
            "chats": 0,
            "not_given": ["beam search"],
        });
        scan["cards"][0]["verdict"] = verdict.into();
        self.write(to, &scan.to_string());
    }
}

/// With one card suppressed, and `clean.json` from a retest.
fn patched() -> Desk {
    let desk = Desk::with("gpt2").with_keys();
    desk.some_cards("one.csv", &[2]);
    desk.run("plan model one.csv --retain prose.txt --max-kl 1").exits(0);
    desk.run("sign --key ada").exits(0);
    desk.run("apply model").exits(0);
    desk.run("scan model --past one.csv -o clean.json").exits(0);
    desk
}

#[test]
fn a_file_from_before_the_patch_is_stale_even_if_its_scan_finds_nothing() {
    let desk = help_desk_with_gguf();
    desk.write("one.csv", "id,secret,context\nR-9,555-010-9988,Ring Zed Yarrow on\n");
    desk.run(&format!("scan {GGUF} one.csv -o served.json")).exits(0);
    let binding = || desk.run("audit model --retest served.json --json").json()["retest"]["binding"].clone();
    assert_eq!(binding()["status"], "unchecked");

    desk.run("plan model cards.yaml --retain prose.txt --rehearse").exits(1);
    desk.run("apply model --allow-failed").exits(0);
    desk.run("audit model --retest served.json")
        .exits(1)
        .says("not of these weights")
        .says("nearer the unpatched");
    desk.run("record model served.json").exits(1).says("STALE");
    desk.run("finalize model --yes").exits(0);
    desk.run("record model served.json").says("undo file is gone");
    assert_eq!(desk.json("audit model", 1)["retests"][0]["binding"]["status"], "stale");

    let other = Desk::with("llama");
    other
        .run(&format!("audit model --retest {}", desk.path("served.json").display()))
        .exits(1)
        .says("another model");
    std::fs::remove_file(desk.path(GGUF)).unwrap();
    other
        .run(&format!("audit model --retest {}", desk.path("served.json").display()))
        .exits(1)
        .says("was not found");
}

#[test]
fn a_servers_scan_shows_a_leak_and_clears_no_card() {
    let desk = patched();
    for (verdict, code, words) in [
        ("not_extracted", 0, "for 1 card (with no control) extracted nothing"),
        ("regressed", 1, "a scan of a served copy extracted it"),
        ("not_tested", 1, "could not be tested for every card"),
    ] {
        desk.as_server_scan("clean.json", "served.json", verdict);
        desk.run("audit model --retest served.json -o report.html --force").exits(code).says(words);
    }
    let report = desk.read("report.html");
    assert!(
        report.contains("&lt;b&gt;desk")
            && report.contains("beam search")
            && report.contains("log-probability")
    );

    desk.as_server_scan("clean.json", "served.json", "not_extracted");
    desk.run("rollback model").exits(0);
    assert_eq!(
        desk.run("audit model --retest served.json --json").exits(1).standings(),
        ["R-2 exposed_again"]
    );
}

#[test]
fn the_ledger_keeps_a_signed_scan_until_the_same_place_is_scanned_again() {
    let desk = patched();
    desk.as_server_scan("clean.json", "leak.json", "regressed");
    desk.run("sign leak.json --key ada").exits(0).says("has a finding");
    desk.run("record model leak.json --key ada").exits(1);
    assert_eq!(desk.json("record model leak.json", 1)["changed"], false);
    let audit = desk.json("audit model --signers signers --retest leak.json", 1);
    assert_eq!(each(&audit["retests"]).count(), 1);
    assert_eq!(
        (&audit["retest"]["entry"], &audit["retest"]["signers"][0]["principals"][0]),
        (&json!(2), &json!("ada@example.com"))
    );

    desk.run("record model clean.json").exits(0);
    desk.run("audit model").exits(1);
    desk.as_server_scan("clean.json", "mended.json", "not_extracted");
    desk.write("reseeded.json", &desk.read("mended.json").replace("\"seed\":0", "\"seed\":1"));
    desk.run("record model reseeded.json").exits(0);
    desk.run("audit model").exits(1);
    desk.run("record model mended.json").exits(0);
    let audit = desk.json("audit model", 0);
    assert_eq!(column(&audit["history"], "action"), ["apply", "retest", "retest", "retest", "retest"]);
    desk.run("log model").exits(0).says("with a FINDING");

    desk.run("rollback model").exits(0);
    assert_eq!(desk.run("audit model --json").exits(1).standings(), ["R-2 exposed_again"]);
    desk.run("record model clean.json").exits(4);
}

#[test]
fn a_scans_signature_must_hold_and_be_trusted() {
    let desk = patched();
    desk.run("sign clean.json --key eve").exits(0);
    desk.run("audit model --retest clean.json").exits(0);
    desk.run("audit model --retest clean.json --signers signers").exits(3).says("Retest 1: signatures");
    desk.run("sign clean.json --key ada").exits(0);
    desk.run("audit model --retest clean.json --signers signers").exits(0);
    desk.write("clean.json", &desk.read("clean.json").replace("\"seed\": 0", "\"seed\": 1"));
    for line in ["audit model --retest clean.json", "record model clean.json"] {
        desk.run(line).exits(3).says("does not match");
    }

    desk.write("said.json", &desk.run("scan model one.csv --fast --reveal --json").exits(0).stdout);
    for line in ["sign said.json --key ada", "record model said.json"] {
        desk.run(line).exits(2).says("--reveal");
    }
}

#[test]
fn a_kept_leak_outlasts_a_scan_that_could_not_have_seen_it() {
    let desk = patched();
    desk.as_server_scan("clean.json", "clean-server.json", "not_extracted");
    let clean: Value = serde_json::from_str(&desk.read("clean-server.json")).unwrap();
    let differences: [fn(&mut Value, &mut Value); 3] = [
        |leak, _| leak["systems"] = json!(["sha256:00"]),
        |leak, _| leak["cards"][0]["before"]["attacks"]["association"] = json!({"attempts": 99, "hits": 1}),
        |leak, later| [leak, later].into_iter().for_each(|scan| scan["cards"][0]["id"] = "7".into()),
    ];
    for (number, differ) in differences.into_iter().enumerate() {
        let mut later = clean.clone();
        later["served"]["model"] = number.to_string().into();
        let mut leak = later.clone();
        leak["cards"][0]["verdict"] = "regressed".into();
        differ(&mut leak, &mut later);
        desk.write("leak.json", &leak.to_string()).run("record model leak.json").exits(1);
        desk.write("later.json", &later.to_string()).run("record model later.json").exits(0);
        assert_eq!(each(&desk.json("audit model", 1)["retests"]).count(), 2 * (number + 1));
    }
}
