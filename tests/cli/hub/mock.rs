//! A stand-in for the hub, on loopback.

use sha1::Sha1;
use sha2::{Digest, Sha256};

pub use crate::http::{Reply, Request, Server};

impl Request {
    pub fn is_for(&self, name: &str) -> bool {
        self.path.rsplit('/').next() == Some(name)
    }

    pub fn is_download(&self, name: &str) -> bool {
        self.method == "GET" && self.is_for(name)
    }

    pub fn has_token(&self) -> bool {
        self.headers.contains("authorization: bearer invented")
    }
}

/// A model at one commit.
#[derive(Clone)]
pub struct Repository {
    pub commit: String,
    pub files: Vec<(&'static str, Vec<u8>)>,
}

impl Repository {
    /// Its commit and its one weight both come from `version`.
    pub fn new(version: u8) -> Self {
        let files = vec![("model.safetensors", weights("w", version)), ("config.json", b"{}".into())];
        Self { commit: format!("{version:040x}"), files }
    }

    /// As the hub gives it: the SHA-256 of a large file, and Git's hash of a small one.
    pub fn etag(&self, name: &str) -> String {
        let bytes = self.file(name).unwrap();
        if name.ends_with(".safetensors") {
            return hex::encode(Sha256::digest(bytes));
        }
        hex::encode(Sha1::digest([format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat()))
    }

    pub fn file(&self, name: &str) -> Option<&[u8]> {
        self.files.iter().find(|file| file.0 == name).map(|file| file.1.as_slice())
    }

    pub fn answer(&self, request: &Request) -> Reply {
        let name = request.path.splitn(6, '/').last().unwrap();
        let mut reply = Reply::new(404, &format!("X-Repo-Commit: {}", self.commit));
        let Some(bytes) = self.file(name) else { return reply };
        let etag = format!("\"{}\"", self.etag(name));
        let range = request.headers.lines().find_map(|line| line.strip_prefix("range: bytes="));
        let start = range.map(|range| range.trim_end_matches('-').parse().unwrap());
        reply.status = match start {
            _ if request.headers.contains(&format!("if-none-match: {etag}")) => 304,
            Some(_) => 206,
            None => 200,
        };
        reply.headers.push(format!("ETag: {etag}"));
        Reply { body: bytes[start.unwrap_or(0)..].into(), ..reply }
    }

    pub fn serve(&self) -> Server {
        self.serve_but(|_, reply| reply)
    }

    /// Serves it with each right reply passed through `change`.
    pub fn serve_but(&self, change: impl Fn(&Request, Reply) -> Reply + Send + Sync + 'static) -> Server {
        let repository = self.clone();
        Server::start(move |request| change(request, repository.answer(request)))
    }
}

pub fn weights(name: &str, value: u8) -> Vec<u8> {
    let data = [value; 4];
    let tensor = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![1], &data).unwrap();
    safetensors::serialize([(name, tensor)], None).unwrap()
}
