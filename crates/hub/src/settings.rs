//! The variables that the hub's own Python client reads, with the same meanings.

use std::path::PathBuf;
use std::time::Duration;

const MAX_TIMEOUT_SECONDS: u64 = 24 * 60 * 60;

pub(super) struct Settings {
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    /// The variable that forbids the network, if one does.
    pub offline: Option<&'static str>,
    /// How long the hub may be silent when it is asked about a file.
    pub lookup_timeout: Duration,
    /// How long it may be silent during a download.
    pub download_timeout: Duration,
}

impl Settings {
    pub fn from_environment() -> Self {
        let home = path("HF_HOME").unwrap_or_else(|| {
            path("XDG_CACHE_HOME").unwrap_or_else(|| user_home().join(".cache")).join("huggingface")
        });
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = text("HF_TOKEN")
            .or_else(|| std::fs::read_to_string(token_file).ok())
            .map(|token| token.trim().to_owned())
            .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            token,
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or(home.join("hub")),
            offline: ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_on(name)),
            lookup_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            download_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
        }
    }
}

fn text(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

fn path(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(std::env::var_os(variable).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").map_or_else(|_| path.clone(), |below| user_home().join(below)))
}

fn user_home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(std::env::temp_dir)
}

fn is_on(variable: &str) -> bool {
    text(variable).is_some_and(|value| matches!(&*value.to_ascii_lowercase(), "1" | "on" | "yes" | "true"))
}

fn seconds(variable: &str, default: u64) -> Duration {
    let given = text(variable).and_then(|value| value.parse().ok()).filter(|&seconds| seconds > 0);
    Duration::from_secs(given.unwrap_or(default).min(MAX_TIMEOUT_SECONDS))
}
