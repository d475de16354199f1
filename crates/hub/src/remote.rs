//! Requests to the hub for one model's files.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

use ldede_apply::checkpoint::HubId;
use ldede_apply::checkpoint::hub_id::is_word;
use ldede_core::{Error, ErrorKind, Progress, Result};
use ureq::http::{Method, Request, Uri};
use ureq::{Agent, Body};

use super::settings::Settings;
use crate::http;

type Response = ureq::http::Response<Body>;

const MAX_REDIRECTS: usize = 10;
/// The most attempts at a request to a busy hub, and at a download that breaks off.
const ATTEMPTS: u64 = 3;
/// The longest pause before a retry. If the hub asks for a longer one, the request fails.
const MAX_PAUSE_SECONDS: u64 = 10;

/// A file as the hub describes it.
pub(super) struct RemoteFile {
    pub name: String,
    pub commit: String,
    /// Names its contents, and is safe as a file name.
    pub etag: String,
    pub size: Option<u64>,
}

pub(super) enum Lookup {
    Found(RemoteFile),
    /// The hub names the commit that lacks the file. A mirror may not, and a revision that does not exist has none.
    Absent {
        commit: Option<String>,
    },
}

pub(super) struct Remote<'a> {
    settings: &'a Settings,
    repository: String,
    lookups: Agent,
    downloads: Agent,
}

impl<'a> Remote<'a> {
    pub fn new(id: &HubId, settings: &'a Settings) -> Self {
        Self {
            settings,
            repository: id.repository(),
            lookups: http::client(settings.lookup_timeout),
            downloads: http::client(settings.download_timeout),
        }
    }

    /// Asks about a file. The request is never conditional, so the answer always names today's commit.
    pub fn look_up(&self, revision: &str, name: &str) -> Result<Lookup> {
        let response = self.request(Method::HEAD, revision, name, 0)?;
        let commit = header(&response, "x-repo-commit").filter(|commit| is_commit(commit)).map(str::to_owned);
        match (response.status().as_u16(), header(&response, "x-error-code")) {
            (404, None | Some("EntryNotFound")) => return Ok(Lookup::Absent { commit }),
            (404, Some("RevisionNotFound")) => return Ok(Lookup::Absent { commit: None }),
            (200, _) => {}
            _ if describes_linked_file(&response) => {}
            _ => return Err(refusal(&response)),
        }
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        let etag =
            etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"')).filter(|etag| is_word(etag));
        // A redirect's Content-Length describes its own body, not the file.
        let own_size = header(&response, "content-length").filter(|_| response.status().is_success());
        let size = header(&response, "x-linked-size").or(own_size).and_then(|size| size.parse().ok());
        match commit.filter(|commit| !is_commit(revision) || commit == revision).zip(etag) {
            Some((commit, etag)) => {
                Ok(Lookup::Found(RemoteFile { name: name.into(), commit, etag: etag.into(), size }))
            }
            None => Err(failure(format!("the answer for {name} does not give its commit and checksum"))
                .hint("check HF_ENDPOINT, and any proxy or login page on the way")),
        }
    }

    /// Appends what `output` still lacks of `file`.
    pub fn download(&self, file: &RemoteFile, output: &mut File, progress: &dyn Progress) -> Result<()> {
        let mut attempt = 1;
        loop {
            let held = output.metadata().map_err(unwritable)?.len();
            if file.size.is_some_and(|size| held >= size) {
                return Ok(());
            }
            let wanted_from = if file.size.is_some() { held } else { 0 };
            let response = self.request(Method::GET, &file.commit, &file.name, wanted_from)?;
            let start = match response.status().as_u16() {
                200 => 0,
                206 => wanted_from,
                _ => return Err(refusal(&response)),
            };
            output.set_len(start).map_err(unwritable)?;
            // One byte too many is enough to fail the check, and keeps an endless body off the disk.
            let limit = file.size.map_or(u64::MAX, |size| (size - start).saturating_add(1));
            progress.stage(&format!("Downloading {}", file.name), file.size.map_or(0, |size| size - start));
            match copy(response.into_body().into_reader().take(limit), output, progress)? {
                None => return Ok(()),
                Some(broken) if attempt == ATTEMPTS => return Err(failure(&broken).caused_by(broken)),
                Some(_) => attempt += 1,
            }
        }
    }

    /// The final answer, after redirects, and after pauses for a hub that is busy.
    fn request(&self, method: Method, revision: &str, name: &str, from_byte: u64) -> Result<Response> {
        let segments: Vec<String> = name.split('/').map(escaped).collect();
        let endpoint = &self.settings.endpoint;
        let url =
            format!("{endpoint}/{}/resolve/{}/{}", self.repository, escaped(revision), segments.join("/"));
        let url: Uri = url.parse().map_err(|_| Error::input("HF_ENDPOINT is not a URL"))?;
        let mut attempt = 1;
        loop {
            let response = self.follow(&method, &url, from_byte)?;
            let is_busy = matches!(response.status().as_u16(), 429 | 500 | 502..=504);
            let pause =
                header(&response, "retry-after").and_then(|text| text.parse().ok()).unwrap_or(attempt);
            if !is_busy || attempt == ATTEMPTS || pause > MAX_PAUSE_SECONDS {
                return Ok(response);
            }
            std::thread::sleep(Duration::from_secs(pause));
            attempt += 1;
        }
    }

    /// Follows redirects. The token goes only to the scheme, host and port of `first`.
    fn follow(&self, method: &Method, first: &Uri, from_byte: u64) -> Result<Response> {
        let is_lookup = method == Method::HEAD;
        let client = if is_lookup { &self.lookups } else { &self.downloads };
        let mut url = first.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request =
                Request::builder().method(method).uri(&url).header("accept-encoding", "identity");
            let is_hub = (url.scheme(), url.authority()) == (first.scheme(), first.authority());
            if let Some(token) = self.settings.token.as_ref().filter(|_| is_hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if from_byte > 0 {
                request = request.header("range", format!("bytes={from_byte}-"));
            }
            let request =
                request.body(()).map_err(|_| Error::input("the hub token holds a stray character"))?;
            let response = client.run(request).map_err(|cause| failure(&cause).caused_by(cause))?;
            let location = header(&response, "location").filter(|_| response.status().is_redirection());
            match location {
                Some(_) if is_lookup && describes_linked_file(&response) => return Ok(response),
                Some(location) => {
                    url = joined(&url, location).ok_or_else(|| failure("a redirect leads nowhere"))?
                }
                None => return Ok(response),
            }
        }
        Err(failure("there are too many redirects"))
    }
}

/// Copies to the end. A failure to read is returned as a value, since the rest can be asked for again.
fn copy(mut body: impl Read, output: &mut File, progress: &dyn Progress) -> Result<Option<io::Error>> {
    let mut buffer = vec![0; 1 << 18];
    loop {
        match body.read(&mut buffer) {
            Ok(0) => return Ok(None),
            Ok(count) => {
                output.write_all(&buffer[..count]).map_err(unwritable)?;
                progress.advance(count as u64);
            }
            Err(broken) => return Ok(Some(broken)),
        }
    }
}

/// The hub keeps large files on other hosts, and describes them in the redirect that leads there.
fn describes_linked_file(response: &Response) -> bool {
    response.status().is_redirection() && header(response, "x-linked-etag").is_some()
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Where a `Location` header in the answer from `base` leads.
fn joined(base: &Uri, location: &str) -> Option<Uri> {
    let scheme = base.scheme_str()?;
    let absolute = if location.starts_with("https://") || location.starts_with("http://") {
        location.to_owned()
    } else if location.starts_with("//") {
        format!("{scheme}:{location}")
    } else if location.starts_with('/') {
        format!("{scheme}://{}{location}", base.authority()?)
    } else {
        format!("{scheme}://{}{}/{location}", base.authority()?, base.path().rsplit_once('/')?.0)
    };
    absolute.parse().ok()
}

fn escaped(segment: &str) -> String {
    percent_encoding::utf8_percent_encode(segment, RESERVED).to_string()
}

const RESERVED: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) fn not_found() -> Error {
    Error::input("no such file or folder, and the hub has no safetensors model with that id and revision")
        .hint("check the spelling; for a private model, set HF_TOKEN")
}

fn refusal(response: &Response) -> Error {
    match (response.status().as_u16(), header(response, "x-error-code")) {
        (_, Some("GatedRepo")) => Error::input("the model is gated")
            .hint("accept its terms on its hub page, and set HF_TOKEN to a token of that account"),
        // The hub does not tell a stranger whether a private model exists.
        (_, Some("RepoNotFound")) => not_found(),
        (401 | 403, _) => {
            Error::input("the hub refused access: the model is gated or private, or does not exist")
                .hint("check the spelling, accept the model's terms on its hub page, and set HF_TOKEN")
        }
        (429, _) => Error::new(ErrorKind::Io, "the hub is limiting requests from here")
            .hint("try again in a few minutes, or set HF_TOKEN for a higher limit"),
        _ => failure(format!("the hub answered {}", response.status())),
    }
}

pub(super) fn unwritable(cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot write to the hub cache: {cause}"))
        .hint("free some space, or set HF_HOME to another folder")
        .caused_by(cause)
}

fn failure(cause: impl Display) -> Error {
    Error::new(ErrorKind::Io, format!("cannot download it: {cause}"))
        .hint("check the network, or set HF_HUB_OFFLINE=1 to use only what is cached")
}

pub(super) fn is_commit(text: &str) -> bool {
    is_hex(text, 40)
}

pub(super) fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
