//! The one place that a scan's prompts may go.

use std::net::IpAddr;

use ldede_core::{Error, Result};
use ureq::http::Uri;

#[derive(Debug)]
pub struct Address {
    /// The base URL of the OpenAI-compatible API, as in `http://127.0.0.1:8080/v1`.
    pub api: String,
}

impl Address {
    /// No error repeats `url`, which may hold a key.
    pub fn parse(url: &str, allow_remote: bool) -> Result<Self> {
        let malformed = || {
            Error::input("MODEL is not a URL that can be scanned")
                .hint("write it as http://127.0.0.1:8080/v1")
        };
        let uri: Uri = url.parse().map_err(|_| malformed())?;
        let (scheme, authority) = uri.scheme_str().zip(uri.authority()).ok_or_else(malformed)?;
        if !["http", "https"].contains(&scheme) {
            return Err(malformed());
        }
        if authority.as_str().contains('@') || uri.query().is_some() {
            return Err(Error::input(
                "the URL has a password or a query, and it is written into the evidence",
            )
            .hint("put the key in LDEDE_PATCH_API_KEY"));
        }
        let host = authority.host();
        let number = host.trim_matches(['[', ']']).parse::<IpAddr>();
        if !(host.eq_ignore_ascii_case("localhost") || number.is_ok_and(|address| address.is_loopback())) {
            let refuse = |need| {
                Error::input(format!(
                    "the prompts hold personal data, so sending them to {host} needs {need}"
                ))
            };
            if scheme != "https" {
                return Err(refuse("https and --allow-remote")
                    .hint("or reach it on 127.0.0.1, through an SSH tunnel"));
            }
            if !allow_remote {
                return Err(
                    refuse("--allow-remote").hint("the server may log them; see that it is allowed to")
                );
            }
        }
        let path = uri.path().trim_end_matches('/');
        let path = ["/chat/completions", "/completions"]
            .iter()
            .find_map(|end| path.strip_suffix(end))
            .unwrap_or(path);
        Ok(Self { api: format!("{scheme}://{authority}{}", if path.is_empty() { "/v1" } else { path }) })
    }

    /// Where a server keeps the endpoints that are its own.
    pub fn root(&self) -> &str {
        self.api.strip_suffix("/v1").unwrap_or(&self.api)
    }
}

#[cfg(test)]
mod tests {
    use super::Address;

    #[test]
    fn only_loopback_goes_without_tls_and_the_flag() {
        let api = |url, allow_remote| Address::parse(url, allow_remote).map(|address| address.api);
        for (url, expected) in [
            ("http://127.0.0.1:8080", "http://127.0.0.1:8080/v1"),
            ("http://[::1]:8080/v1/", "http://[::1]:8080/v1"),
            ("http://localhost/llm/v1/chat/completions", "http://localhost/llm/v1"),
        ] {
            assert_eq!(api(url, false).unwrap(), expected);
        }
        assert!(api("https://llm.example/v1", true).is_ok());
        for (url, allow_remote, words) in [
            ("https://llm.example/v1", false, "--allow-remote"),
            ("http://llm.example/v1", true, "https"),
            ("http://127.0.0.1.example/v1", false, "https"),
            ("http://localhost:hunter2@llm.example/v1", true, "password"),
            ("http://127.0.0.1/v1?key=hunter2", false, "query"),
            ("ftp://127.0.0.1/v1", false, "not a URL"),
        ] {
            let message = api(url, allow_remote).unwrap_err().to_string();
            assert!(message.contains(words) && !message.contains("hunter2"), "{url}: {message}");
        }
    }
}
