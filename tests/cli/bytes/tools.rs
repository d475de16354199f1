//! Checks against other programs: `cargo test --test cli tools -- --ignored`.
//!
//! They need ssh-keygen, sha256sum, chromium, and a python3 with `cyclonedx-python-lib[json-validation]`.

use std::process::Command;

use serde_json::{Value, json};

use super::fixture::Model;
use super::keys::{private, public};
use super::scene::{Scene, WEIGHTS};
use super::signing::LINES;
use crate::run::{Ran, command};

const MARKUP: &str = "</td></pre><script>document.title='run'</script><img src=x>&amp;'\"$(touch run)";

fn shell(scene: &Scene, script: &str) -> Ran {
    Ran::of(Command::new("sh").args(["-ec", script]).current_dir(scene.root()))
}

#[test]
#[ignore = "needs ssh-keygen"]
fn signatures_pass_both_ways_with_ssh_keygen() {
    for kind in ["ed25519", "ecdsa -b 256", "ecdsa -b 384", "ecdsa -b 521", "rsa -b 2048"] {
        let scene = Scene::new();
        shell(
            &scene,
            &format!("ssh-keygen -q -t {kind} -N '' -f key; echo \"ada $(cat key.pub)\" > signers"),
        )
        .exits(0);
        scene.ok("sign --key key");
        shell(&scene, "ssh-keygen -Y verify -f signers -I ada -n ldede-patch -s patch.yaml.sig < patch.yaml")
            .exits(0);
        shell(&scene, "rm patch.yaml.sig; ssh-keygen -Y sign -f key -n ldede-patch patch.yaml").exits(0);
        let fingerprint = shell(&scene, "ssh-keygen -lf key.pub | cut -d' ' -f2").stdout;
        scene.ok("verify --signers signers").says(&format!("ada ({})", fingerprint.trim()));
    }
}

#[test]
#[ignore = "needs ssh-keygen"]
fn a_key_with_a_passphrase_signs() {
    let scene = Scene::new();
    shell(&scene, "ssh-keygen -q -t ed25519 -a 2 -N 'open sesame' -f key").exits(0);
    scene.leaves_alone("sign --key key", 2).says("LDEDE_PATCH_PASSPHRASE");
    let sign = |phrase| {
        Ran::of(command(scene.root()).env("LDEDE_PATCH_PASSPHRASE", phrase).args(["sign", "--key", "key"]))
    };
    sign("open barley").exits(2).says("passphrase is wrong");
    sign("open sesame").exits(0);
    shell(&scene, "ssh-keygen -Y check-novalidate -n ldede-patch -s patch.yaml.sig < patch.yaml").exits(0);
}

#[test]
#[ignore = "needs ssh-keygen"]
fn ssh_keygen_reads_signers_and_revocations_the_same_way() {
    let scene = Scene::signed();
    let theirs = |more: &str| {
        let verify = "ssh-keygen -Y verify -f signers -I ada@example.com -n ldede-patch -s patch.yaml.sig";
        shell(&scene, &format!("{verify} {more} < patch.yaml")).code == Some(0)
    };
    scene.write("ada.pub", public("ada"));
    scene.write("bo.pub", public("bo"));
    for (make, revoked) in [
        ("cat bo.pub > list", false),
        ("cat ada.pub > list", true),
        ("ssh-keygen -kf list bo.pub", false),
        ("ssh-keygen -kf list bo.pub ada.pub", true),
        ("echo \"sha256: $(cat ada.pub)\" > spec; ssh-keygen -kf list spec", true),
    ] {
        shell(&scene, make).exits(0);
        assert_eq!(theirs("-r list"), !revoked, "{make}");
        scene.run("verify --signers signers --revoked list").exits(if revoked { 3 } else { 0 });
    }
    shell(&scene, "echo \"sha1: $(cat ada.pub)\" > spec; ssh-keygen -kf list spec").exits(0);
    scene.run("verify --signers signers --revoked list").exits(2).says("not supported");
    for (start, objection) in LINES {
        scene.write("signers", format!("{start} {} a comment\n", public("ada")));
        assert_eq!(theirs(""), objection.is_none(), "{start}");
    }
}

/// A sharded model, patched and audited, with markup wherever a user's text goes.
fn audited() -> Scene {
    let scene = Scene::signed();
    scene.remove(WEIGHTS);
    scene.old.write_shards(&scene.path("model"), 2);
    scene.write(&format!("model/{}", MARKUP.replace('/', "")), "{}");
    scene.add_evidence("patch.yaml", &["DSR-1", MARKUP], 0.01);
    scene.amend("patch.yaml", |patch| {
        patch["model"]["name"] = json!(MARKUP);
        patch["evidence"]["files"][MARKUP.replace('/', "")] =
            patch["evidence"]["files"]["config.json"].clone();
        patch["evidence"]["cards"][0]["before"]["attacks"][MARKUP] = json!({"attempts": 2, "hits": 1});
        // Fields that the report does not know never reach it.
        patch["cards"][0]["secret"] = json!("planted@example.com");
        patch["evidence"]["cards"][0]["output"] = json!("planted@example.com");
    });
    scene.ok("sign --key ada --force");
    scene.ok("sign --key bo");
    let apply = ["apply", "model", "--signers", "signers", "--key", "bo", "--reason", MARKUP];
    Ran::of(command(scene.root()).args(apply)).exits(0);
    scene.ok("audit model --signers signers -o report.html --cyclonedx bom.json");
    scene
}

#[test]
#[ignore = "needs python3, sha256sum and ssh-keygen"]
fn the_reports_own_commands_check_it_again() {
    let scene = audited();
    let twin: Value = serde_json::from_slice(&scene.read("report.json")).unwrap();
    scene.write("recheck.sh", twin["recheck"].as_str().unwrap());
    let recheck =
        |signers: &str| shell(&scene, &format!("cd model; TMPDIR=.. SIGNERS=../{signers} sh ../recheck.sh"));
    let ran = recheck("signers").exits(0).says(&scene.new.digest()).says("Every command passed");
    assert_eq!(ran.stdout.matches("Good \"ldede-patch").count(), 3);
    assert!(!scene.path("model/run").exists());
    scene.write("strangers", format!("*@example.com {}", public("eve")));
    assert_ne!(recheck("strangers").code, Some(0));
    Model::sample().write_shards(&scene.path("model"), 2);
    assert_ne!(recheck("signers").code, Some(0));
}

#[test]
#[ignore = "needs python3, sha256sum and ssh-keygen"]
fn the_reports_script_fails_whenever_the_audit_would() {
    let changes = [
        "cp unpatched model/model.safetensors",
        "echo '{{ x }}' > model/chat_template.jinja",
        "mkdir model/additional_chat_templates; echo x > model/additional_chat_templates/tools.jinja",
        "echo '{}' > model/adapter_config.json",
        "echo '[]' > model/config.json",
        "echo x >> patch.deltas",
        "echo '# edited' >> patch.yaml",
        "echo x > patch.yaml.sig",
        "sed -i s/approved/rejected/ model/.ldede/model.safetensors/ledger",
    ];
    let options =
        ["--min-signers 2", "--principal bo@example.com", &format!("--expect-head {}", "0".repeat(64))];
    for (change, option) in
        changes.map(|change| (change, "")).into_iter().chain(options.map(|option| ("true", option)))
    {
        let scene = Scene::new();
        scene.write("unpatched", scene.old.file());
        scene.write("ada", private("ada"));
        scene.write("signers", format!("ada@example.com {}", public("ada")));
        scene.add_evidence("patch.yaml", &["DSR-1"], 0.01);
        scene.amend("patch.yaml", |patch| patch["evidence"]["all_files"] = json!(true));
        scene.ok("sign --key ada");
        scene.ok("apply model --reason approved");
        let script_of = |option: &str, code: i32| {
            let line = format!("audit model --signers signers -o report.html --force --json {option}");
            scene.run(&line).exits(code).json()["recheck"].as_str().unwrap().to_owned()
        };
        let passes = |script: &str| {
            scene.write("recheck.sh", script);
            let ran = shell(&scene, "cd model; TMPDIR=.. SIGNERS=../signers sh ../recheck.sh");
            assert_eq!(ran.code == Some(0), ran.stdout.contains("Every command passed"));
            ran.code == Some(0)
        };
        let earlier = script_of("", 0);
        assert!(passes(&earlier));
        shell(&scene, change).exits(0);
        assert!(!passes(&script_of(option, 3)), "{change} {option}");
        assert_eq!(passes(&earlier), !option.is_empty(), "{change}");
    }
}

#[test]
#[ignore = "needs python3 with cyclonedx-python-lib"]
fn the_pedigree_is_valid_cyclonedx() {
    let scene = audited();
    let validate = "python3 -c '
import sys
from cyclonedx.schema import SchemaVersion
from cyclonedx.validation.json import JsonStrictValidator
sys.exit(JsonStrictValidator(SchemaVersion.V1_6).validate_str(open(\"bom.json\").read()))'";
    shell(&scene, validate).exits(0);
    let bom: Value = serde_json::from_slice(&scene.read("bom.json")).unwrap();
    let pedigree = &bom["metadata"]["component"]["pedigree"];
    assert_eq!(pedigree["ancestors"][0]["hashes"][0]["content"], scene.old.digest()[7..]);
    assert_eq!(pedigree["patches"][0]["resolves"][0]["id"], "DSR-1");
    scene.write("bom.json", scene.text("bom.json").replace("unofficial", "official"));
    shell(&scene, validate).exits(1).says("official");
}

#[test]
#[ignore = "needs chromium"]
fn the_report_stays_text_in_a_browser() {
    let scene = audited();
    // The report forbids scripts, so a page around it looks in and reports what the browser built.
    scene.write(
        "probe.html",
        r#"<iframe src="report.html" width="900" onload="
            const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
            const hex = text => [...new TextEncoder().encode(text)].map(b => b.toString(16).padStart(2, '0')).join('');
            document.body.textContent = 'FOUND' + hex(JSON.stringify({
                outside: all('script, img, link, iframe, [src], [href]').length,
                actions: all('h1 + .outcome li').map(item => item.textContent),
                card: all('table.cards tbody td:first-child').map(cell => cell.textContent),
                reason: page.querySelector('.reason').textContent.trim(),
                bars: all('svg.chart rect.before').map(bar => bar.getBoundingClientRect().width > 0),
                overflows: page.documentElement.scrollWidth > page.documentElement.clientWidth,
                recheck: page.querySelector('#recheck').textContent,
                text: page.body.textContent,
            })) + 'FOUND'"></iframe>"#,
    );
    let flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --no-proxy-server \
                 --host-resolver-rules='MAP * ~NOTFOUND' --allow-file-access-from-files --user-data-dir=profile";
    let dom =
        shell(&scene, &format!("chromium {flags} --dump-dom \"file://$PWD/probe.html\"")).exits(0).stdout;
    let bytes = hex::decode(dom.split("FOUND").nth(1).unwrap()).unwrap();
    let (found, twin): (Value, Value) = (
        serde_json::from_slice(&bytes).unwrap(),
        serde_json::from_slice(&scene.read("report.json")).unwrap(),
    );
    assert_eq!((&found["outside"], &found["overflows"]), (&json!(0), &json!(false)));
    assert_eq!((&found["card"], &found["reason"]), (&json!(["DSR-1", MARKUP]), &json!(MARKUP)));
    assert_eq!((&found["actions"], &found["recheck"]), (&twin["actions"], &twin["recheck"]));
    assert_eq!(found["bars"], json!([true, true]));
    assert!(
        ![found["text"].to_string(), twin.to_string(), scene.text("bom.json")].concat().contains("planted")
    );
}
