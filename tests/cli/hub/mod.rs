//! Models named by a hub id.

mod mock;

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use mock::{Reply, Repository, Server, weights};

use crate::run::{Ran, command};

const WEIGHTS: &str = "model.safetensors";
const OFFLINE: [(&str, &str); 1] = [("HF_HUB_OFFLINE", "1")];
const TOKEN: [(&str, &str); 1] = [("HF_TOKEN", "invented")];

/// A home with an empty cache.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn command(&self, hub: &Server, model: &str) -> Command {
        let mut status = command(self.0.path());
        status.env_clear().env("HF_HOME", self.0.path()).env("HF_ENDPOINT", &hub.url).args(["status", model]);
        status
    }

    fn status(&self, hub: &Server, variables: &[(&str, &str)]) -> Ran {
        Ran::of(self.command(hub, "org/name").envs(variables.iter().copied()))
    }

    /// A path in the model's part of the cache.
    fn cached(&self, path: &str) -> PathBuf {
        self.0.path().join("hub/models--org--name").join(path)
    }

    /// Whether `main` is this repository's commit, with all of its files.
    fn holds(&self, repository: &Repository) -> bool {
        let snapshot = self.cached("snapshots").join(&repository.commit);
        let same = |path: PathBuf, bytes: &[u8]| fs::read(path).is_ok_and(|read| read == bytes);
        same(self.cached("refs/main"), repository.commit.as_bytes())
            && repository.files.iter().all(|(name, bytes)| same(snapshot.join(name), bytes))
    }

    fn has_blob(&self, repository: &Repository, name: &str) -> bool {
        self.cached("blobs").join(repository.etag(name)).exists()
    }
}

#[test]
fn each_refusal_says_what_to_do() {
    let refusing = |status, header: &'static str| Server::start(move |_| Reply::new(status, header));
    let with_only = |name| Repository { files: vec![(name, b"{}".into())], ..Repository::new(1) }.serve();
    for (hub, code, cause, advice) in [
        (refusing(401, "X-Error-Code: GatedRepo"), 2, "org/name: the model is gated", "accept its terms"),
        (refusing(401, "X-Error-Code: RepoNotFound"), 2, "has no safetensors model", "check the spelling"),
        (refusing(404, "X-Error-Code: RevisionNotFound"), 2, "that id and revision", "check the spelling"),
        (with_only("adapter_config.json"), 2, "adapter", "save_pretrained"),
        (with_only("pytorch_model.bin"), 2, "pytorch_model.bin", "safetensors"),
        (refusing(429, "Retry-After: 0"), 5, "limiting requests", "try again"),
        (refusing(400, "X-Error-Code: BadRequest"), 5, "cannot download it", "HF_HUB_OFFLINE"),
        (refusing(200, "Content-Type: text/html"), 5, "its commit and checksum", "login page"),
        (refusing(302, "Location: again"), 5, "too many redirects", "check the network"),
    ] {
        Home::new().status(&hub, &[]).exits(code).says(cause).says(advice);
    }
}

#[test]
fn the_cache_is_laid_out_as_transformers_does_it() {
    let index = br#"{"weight_map": {"a": "a.safetensors", "b": "part/b.safetensors"}}"#;
    let files = vec![
        ("model.safetensors.index.json", index.into()),
        ("a.safetensors", weights("a", 1)),
        ("part/b.safetensors", weights("b", 2)),
    ];
    let repository = Repository { files, ..Repository::new(1) };
    let home = Home::new();
    home.status(&repository.serve(), &[]).exits(0);
    assert!(home.holds(&repository));
    let link = home.cached(&format!("snapshots/{}/part/b.safetensors", repository.commit));
    let blob = format!("../../../blobs/{}", repository.etag("part/b.safetensors"));
    assert_eq!(link.read_link().unwrap(), PathBuf::from(blob));
    assert!(home.cached(&format!(".no_exist/{}/{WEIGHTS}", repository.commit)).exists());
}

#[test]
fn offline_means_the_cache_alone() {
    let hub = Repository::new(1).serve();
    let home = Home::new();
    home.status(&hub, &OFFLINE).exits(5).says("not in the cache").says("unset HF_HUB_OFFLINE");
    let online = home.status(&hub, &[]).exits(0);
    let asked = hub.requests().len();
    assert_eq!(home.status(&hub, &OFFLINE).exits(0).stdout, online.stdout);
    assert_eq!(hub.requests().len(), asked);
}

#[test]
fn an_error_page_or_other_wrong_bytes_never_enter_the_cache() {
    type Fault = fn(Reply) -> Reply;
    let faults: [(Fault, &str); 4] = [
        (|_| Reply::new(429, "Retry-After: 0"), "limiting requests"),
        (|_| Reply::new(200, "Content-Type: text/html"), "does not match the hub's checksum"),
        (|reply| Reply { body: vec![b' '; reply.body.len()], ..reply }, "does not match the hub's checksum"),
        (|reply| Reply { cut_at: Some(0), ..reply }, "cannot download it"),
    ];
    let repository = Repository::new(1);
    for name in [WEIGHTS, "config.json"] {
        for (fault, words) in faults {
            let hub = repository
                .serve_but(move |asked, reply| if asked.is_download(name) { fault(reply) } else { reply });
            let home = Home::new();
            home.status(&hub, &[]).exits(5).says(words);
            assert!(!home.has_blob(&repository, name));
            home.status(&hub, &OFFLINE).exits(5).says("not in the cache");
            home.status(&repository.serve(), &[]).exits(0);
            assert!(home.holds(&repository));
        }
    }
}

#[test]
fn a_new_commit_is_followed_though_the_weights_are_the_same() {
    let old = Repository::new(1);
    let mut new = Repository { files: old.files.clone(), ..Repository::new(2) };
    new.files.push(("chat_template.jinja", b"{{ messages }}".into()));
    let home = Home::new();
    home.status(&old.serve(), &[]).exits(0);
    let hub = new.serve();
    home.status(&hub, &[]).exits(0);
    assert!(home.holds(&new));
    assert!(!hub.requests().iter().any(|request| request.is_download(WEIGHTS)));
}

#[test]
fn a_silent_hub_is_given_up_on() {
    let mute = Server::start(|_| Reply { stalls: true, ..Reply::default() });
    Home::new().status(&mute, &[("HF_HUB_ETAG_TIMEOUT", "1")]).exits(5).says("timeout");
    let stalling = Repository::new(1).serve_but(|_, reply| Reply { cut_at: Some(0), stalls: true, ..reply });
    Home::new().status(&stalling, &[("HF_HUB_DOWNLOAD_TIMEOUT", "1")]).exits(5).says("timeout");
}

#[test]
fn a_broken_download_goes_on_from_where_it_stopped() {
    let repository = Repository::new(1);
    let hub = repository.serve_but(|request, reply| Reply {
        cut_at: (request.is_download(WEIGHTS) && reply.status == 200).then_some(9),
        ..reply
    });
    let home = Home::new();
    home.status(&hub, &[]).exits(0);
    assert!(home.holds(&repository));
    assert!(hub.requests().last().unwrap().headers.contains("range: bytes=9-"));
}

#[test]
fn another_programs_download_is_waited_for_and_used() {
    let repository = Repository::new(1);
    let hub = repository.serve();
    let home = Home::new();
    let locks = home.0.path().join("hub/.locks/models--org--name");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join(repository.etag(WEIGHTS) + ".lock")).unwrap();
    lock.lock().unwrap();

    let mut child =
        home.command(&hub, "org/name").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(said.any(|line| line.unwrap().contains("waiting for another process")));
    fs::write(home.cached("blobs").join(repository.etag(WEIGHTS)), repository.file(WEIGHTS).unwrap())
        .unwrap();
    lock.unlock().unwrap();

    assert!(child.wait().unwrap().success() && home.holds(&repository));
    assert!(!hub.requests().iter().any(|request| request.is_download(WEIGHTS)));
}

#[test]
fn a_cached_model_may_be_old_and_serves_only_when_that_is_asked_for() {
    let home = Home::new();
    let online = home.status(&Repository::new(1).serve(), &[]).exits(0);
    for status in [401, 403, 429, 500] {
        let hub = Server::start(move |_| Reply::new(status, "Retry-After: 0"));
        assert_ne!(home.status(&hub, &[]).says("set HF_HUB_OFFLINE=1").code, Some(0));
        assert_eq!(home.status(&hub, &OFFLINE).exits(0).stdout, online.stdout);
    }
}

#[test]
fn an_adapter_is_fetched_without_its_base() {
    let files = vec![
        ("adapter_config.json", b"{}".into()),
        (
            "adapter_model.safetensors",
            Repository::new(1).files.into_iter().find(|(name, _)| *name == WEIGHTS).unwrap().1,
        ),
    ];
    let (home, repository) = (Home::new(), Repository { files, ..Repository::new(1) });
    home.status(&repository.serve(), &[]).exits(0);
    assert!(home.holds(&repository));
}

#[test]
fn the_template_for_tools_is_fetched() {
    let (home, mut repository) = (Home::new(), Repository::new(1));
    repository.files.push(("additional_chat_templates/tool_use.jinja", b"{{ tools }}".to_vec()));
    home.status(&repository.serve(), &[]).exits(0);
    assert!(home.holds(&repository));
}

#[test]
fn a_companion_that_could_not_be_asked_about_stops_the_download() {
    let hub = Repository::new(1).serve_but(|request, reply| {
        if request.is_for("chat_template.jinja") { Reply::new(429, "Retry-After: 0") } else { reply }
    });
    let home = Home::new();
    home.status(&hub, &[]).exits(5).says("limiting requests");
    home.status(&hub, &OFFLINE).exits(5);
}

#[test]
fn the_token_follows_a_redirect_only_within_the_hub() {
    let repository = Repository::new(1);
    let storage = repository.serve();
    let storage_url = storage.url.clone();
    let linked = [
        format!("X-Repo-Commit: {}", repository.commit),
        format!("X-Linked-Etag: \"{}\"", repository.etag(WEIGHTS)),
        format!("X-Linked-Size: {}", repository.file(WEIGHTS).unwrap().len()),
    ];
    let hub = repository.serve_but(move |request, reply| match request.path.strip_prefix("/org/name") {
        _ if !request.has_token() => Reply::new(401, "X-Error-Code: GatedRepo"),
        Some(rest) => Reply::new(307, &format!("Location: /org/renamed{rest}")),
        None if request.is_for(WEIGHTS) => {
            let mut redirect = Reply::new(302, &format!("Location: {storage_url}{}", request.path));
            redirect.headers.extend(linked.clone());
            redirect
        }
        None => reply,
    });
    let home = Home::new();
    home.status(&hub, &TOKEN).exits(0);
    assert!(home.holds(&repository));
    assert!(matches!(&storage.requests()[..], [only] if !only.headers.contains("authorization")));

    let logged_in = Home::new();
    fs::write(logged_in.0.path().join("token"), "invented\n").unwrap();
    logged_in.status(&hub, &[("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).exits(2).says("gated");
    logged_in.status(&hub, &[]).exits(0);
}

#[test]
fn names_from_the_hub_stay_inside_the_cache() {
    for (commit, etag) in [("../..".to_owned(), "e"), ("1".repeat(40), "../../e")] {
        let headers = vec![format!("X-Repo-Commit: {commit}"), format!("ETag: {etag}")];
        let hub = Server::start(move |_| Reply { status: 200, headers: headers.clone(), ..Reply::default() });
        let home = Home::new();
        home.status(&hub, &[]).exits(5).says("its commit and checksum");
        assert!(!home.0.path().join("hub").exists());
    }
}

#[test]
fn a_proxy_is_used_unless_the_hub_is_exempt() {
    let hub = Repository::new(1).serve();
    let proxy = Server::start(|_| Reply::new(407, "Proxy-Authenticate: Basic"));
    Home::new().status(&hub, &[("HTTP_PROXY", &proxy.url)]).exits(5).says("407");
    assert!(hub.requests().is_empty() && hub.url.ends_with(&proxy.requests()[0].path));
    Home::new().status(&hub, &[("HTTP_PROXY", &proxy.url), ("NO_PROXY", "127.0.0.1")]).exits(0);
}

#[test]
#[cfg(feature = "engine")]
fn a_served_copys_tokenizer_is_fetched_without_the_weights() {
    use crate::run::source;

    let fixture = |name| (name, fs::read(source("tests/fixtures/chat/model").join(name)).unwrap());
    let mut repository = Repository::new(1);
    repository.files.extend(["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"].map(fixture));
    let (home, hub) = (Home::new(), repository.serve());
    let run = |line: &[&str], variables: &[(&str, &str)]| {
        let mut command = command(&source("tests/fixtures"));
        command.env_clear().env("HF_HOME", home.0.path()).env("HF_ENDPOINT", &hub.url);
        Ran::of(command.envs(variables.iter().copied()).args(line))
    };
    let cards = home.0.path().join("cards.yaml");
    let cards = cards.to_str().unwrap();
    run(&["cards", "chat/requests.csv", "--corpus", "chat/tickets.jsonl", "-o", cards], &[]).exits(0);
    let scan = ["scan", "gguf/chat-q8_0-00001-of-00003.gguf", cards, "--fast", "--tokenizer", "org/name"];

    run(&scan, &OFFLINE).exits(5).says("not in the cache");
    run(&scan, &[]).exits(1).says("4 of 4 extractable");
    assert!(home.has_blob(&repository, "chat_template.jinja") && !home.has_blob(&repository, WEIGHTS));
    run(&scan, &OFFLINE).exits(1).says("4 of 4 extractable");
    // A tokenizer alone does not stand for the model.
    home.status(&hub, &OFFLINE).exits(5).says("not in the cache");
}
