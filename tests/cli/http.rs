//! An HTTP server on loopback, for mocks.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// In lower case, one a line.
    pub headers: String,
    /// Null unless it is JSON.
    #[cfg_attr(not(feature = "engine"), allow(dead_code))]
    pub body: serde_json::Value,
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let first = lines.next()?;
        let mut words = first.split(' ').map(str::to_owned);
        let headers: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let headers = headers.join("\n").to_lowercase();
        let length = headers.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let body = serde_json::from_reader(reader.take(length.unwrap_or(0))).unwrap_or_default();
        Some(Self { method: words.next()?, path: words.next()?, headers, body })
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
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = Arc::clone(&server.requests);
        let serve = Arc::new(move |mut stream: TcpStream| {
            let Some(request) = Request::read(&stream) else { return };
            requests.lock().unwrap().push(request.clone());
            let reply = answer(&request);
            let _ = stream.write_all(&reply.bytes(&request));
            if reply.stalls {
                // This returns when the client gives up.
                let _ = stream.read(&mut [0]);
            }
        });
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let serve = Arc::clone(&serve);
                std::thread::spawn(move || serve(stream));
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
