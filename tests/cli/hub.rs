//! Models named by a hub id, against a stand-in for the hub on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;

use crate::run::{Ran, command};

const COMMIT: &str = "X-Repo-Commit: 0123456789abcdef0123456789abcdef01234567";

/// Starts the stand-in, on which each model's name says how it behaves.
fn hub() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let (status, header, body) = answer(&request);
            let head = format!(
                "HTTP/1.1 {status} -\r\n{header}\r\nETag: \"e{0}\"\r\nContent-Length: {0}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let body = if request.starts_with("HEAD") { &[][..] } else { &body };
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    address
}

fn answer(request: &str) -> (u16, &'static str, Vec<u8>) {
    let path: Vec<&str> = request.split(' ').nth(1).unwrap_or_default().split('/').collect();
    let tensor = br#"{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}"#;
    let weights = [&(tensor.len() as u64).to_le_bytes()[..], tensor, &[0; 4]].concat();
    match path[..] {
        [_, _, "gated", ..] if !request.contains("Bearer invented") => {
            (401, "X-Error-Code: GatedRepo", vec![])
        }
        [_, _, "absent", ..] => (401, "X-Error-Code: RepoNotFound", vec![]),
        [_, _, "busy", ..] => (429, "Retry-After: 0", vec![]),
        [_, _, "broken", ..] => (400, "X-Error-Code: BadRequest", vec![]),
        [.., "old", _] => (404, "X-Error-Code: RevisionNotFound", vec![]),
        [_, _, "open" | "gated", .., "model.safetensors"] => (200, COMMIT, weights),
        [_, _, "adapter", .., "adapter_config.json"] | [_, _, "pickled", .., "pytorch_model.bin"] => {
            (200, COMMIT, b"{}".into())
        }
        _ => (404, COMMIT, vec![]),
    }
}

fn status(folder: &Path, hub: &str, model: &str, variables: &[(&str, &str)]) -> Ran {
    let mut status = command(folder);
    status.env_clear().env("HF_HOME", folder).env("HF_ENDPOINT", hub).envs(variables.iter().copied());
    Ran::of(status.args(["status", model]))
}

#[test]
fn each_refusal_says_what_to_do() {
    let (folder, hub) = (tempfile::tempdir().unwrap(), hub());
    for (model, code, cause, advice) in [
        ("org/gated", 2, "org/gated: the model is gated", "accept its terms"),
        ("org/absent", 2, "the hub has no safetensors model", "check the spelling"),
        ("org/open@old", 2, "with that id and revision", "check the spelling"),
        ("org/adapter", 2, "adapter", "merge"),
        ("org/pickled", 2, "pytorch_model.bin", "safetensors"),
        ("org/busy", 5, "limiting requests", "try again"),
        ("org/broken", 5, "cannot download it", "HF_HUB_OFFLINE"),
    ] {
        status(folder.path(), &hub, model, &[]).exits(code).says(cause).says(advice);
    }
    status(folder.path(), &hub, "org/gated", &[("HF_TOKEN", "invented")]).exits(0);
}

#[test]
fn offline_means_the_cache_alone() {
    let (folder, hub, offline) = (tempfile::tempdir().unwrap(), hub(), [("HF_HUB_OFFLINE", "1")]);
    status(folder.path(), &hub, "org/open", &offline).exits(5).says("not in the cache").says("unset");
    let online = status(folder.path(), &hub, "org/open", &[]).exits(0);
    assert_eq!(status(folder.path(), &hub, "org/open", &offline).exits(0).stdout, online.stdout);
}
