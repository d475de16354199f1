//! A stand-in for the hub, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use sha1::Sha1;
use sha2::{Digest, Sha256};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// In lower case, one a line.
    pub headers: String,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let headers: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        Some(Self { method: words.next()?, path: words.next()?, headers: headers.join("\n").to_lowercase() })
    }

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

#[derive(Default)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
    /// Sends only this much of the body.
    pub cut_at: Option<usize>,
    /// Then says no more, but keeps the connection. With status 0 it says nothing at all.
    pub stalls: bool,
}

impl Reply {
    pub fn new(status: u16, header: &str) -> Self {
        Self { status, headers: vec![header.into()], body: b"an error page".into(), ..Self::default() }
    }

    fn bytes(&self, request: &Request) -> Vec<u8> {
        let headers: String = self.headers.iter().flat_map(|header| [header, "\r\n"]).collect();
        let length = self.body.len();
        let head = format!(
            "HTTP/1.1 {} -\r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n",
            self.status
        );
        let sent = if request.method == "HEAD" { 0 } else { self.cut_at.unwrap_or(length) };
        if self.status == 0 { Vec::new() } else { [head.as_bytes(), &self.body[..sent]].concat() }
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(request) = Request::read(&stream) else { continue };
                requests.lock().unwrap().push(request.clone());
                let reply = answer(&request);
                let _ = stream.write_all(&reply.bytes(&request));
                stalled.extend(reply.stalls.then_some(stream));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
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
    pub fn serve_but(&self, change: impl Fn(&Request, Reply) -> Reply + Send + 'static) -> Server {
        let repository = self.clone();
        Server::start(move |request| change(request, repository.answer(request)))
    }
}

pub fn weights(name: &str, value: u8) -> Vec<u8> {
    let data = [value; 4];
    let tensor = safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![1], &data).unwrap();
    safetensors::serialize([(name, tensor)], None).unwrap()
}
