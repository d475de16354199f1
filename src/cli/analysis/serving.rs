//! The options of `scan` for a model as it is served: a GGUF file or a server.

use std::path::PathBuf;

use ldede_core::evidence::{ScanRecord, Served};

use crate::cli::Console;
use crate::cli::bytes::tokenizer_of;
use crate::cli::console::printable;
use crate::{Card, Error, Result, Scan, ScanOptions};

#[derive(clap::Args)]
#[command(next_help_heading = "GGUF files and servers")]
pub(in crate::cli) struct Serving {
    /// A folder, hub id or GGUF file that supplies the tokenizer and the chat template where MODEL lacks them
    #[arg(long, value_name = "MODEL")]
    pub tokenizer: Option<String>,

    /// Which of a server's models to scan
    #[arg(long, value_name = "NAME")]
    served_model: Option<String>,

    /// Let the prompts, which hold personal data, go over https to a host other than loopback
    #[arg(long)]
    allow_remote: bool,

    /// The most requests that are under way at once [default: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<usize>,

    /// The longest that one request may take [default: 60]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
}

impl Serving {
    /// An option that would be ignored is a mistake worth hearing of.
    pub fn check(&self, is_server: bool, is_gguf: bool) -> Result<()> {
        let for_servers = [
            ("served-model", self.served_model.is_some()),
            ("allow-remote", self.allow_remote),
            ("concurrency", self.concurrency.is_some()),
            ("timeout", self.timeout.is_some()),
        ];
        if let Some((flag, _)) = for_servers.iter().find(|(_, given)| *given && !is_server) {
            return Err(Error::input(format!("--{flag} is for the URL of a server")));
        }
        if self.tokenizer.is_some() && !is_server && !is_gguf {
            return Err(Error::input(
                "--tokenizer is for a GGUF file or a server; a checkpoint is tested with its own",
            ));
        }
        Ok(())
    }

    pub fn tokenizer(&self, console: &Console) -> Result<Option<PathBuf>> {
        self.tokenizer.as_deref().map(|model| tokenizer_of(model, None, console)).transpose()
    }

    #[cfg(feature = "hub")]
    pub fn scan(&self, url: &str, cards: &[Card], options: &ScanOptions, console: &Console) -> Result<Scan> {
        let key = std::env::var("LDEDE_PATCH_API_KEY").unwrap_or_default();
        let mut reaching = crate::ServerOptions::default();
        reaching.model = self.served_model.clone();
        reaching.tokenizer = self.tokenizer(console)?;
        reaching.api_key = Some(key.trim().to_owned()).filter(|key| !key.is_empty());
        reaching.allow_remote = self.allow_remote;
        reaching.concurrency = self.concurrency.unwrap_or(reaching.concurrency);
        reaching.timeout =
            self.timeout.map_or(reaching.timeout, |seconds| std::time::Duration::from_secs(seconds.into()));
        crate::Server::connect(url, &reaching, console)?.scan(cards, options, console)
    }

    #[cfg(not(feature = "hub"))]
    pub fn scan(&self, _: &str, _: &[Card], _: &ScanOptions, _: &Console) -> Result<Scan> {
        Err(Error::input("this build has no HTTP client").hint("build with the `hub` feature"))
    }
}

/// What was scanned, if it was not a checkpoint.
pub(super) fn describe(record: &ScanRecord) -> String {
    let Some(served) = &record.served else { return String::new() };
    let text = match served {
        Served::Gguf { types, .. } => {
            let types = Vec::from_iter(types.keys().map(String::as_str)).join(", ");
            vec![format!("Scanned {served} ({types}), {}.", record.digest)]
        }
        Served::Server { software, completions, chats, not_given, .. } => vec![
            format!("Scanned {served} ({software}), by {completions} raw completions and {chats} chats."),
            format!("It could not give: {}.", not_given.join("; ")),
        ],
    };
    text.iter().map(|line| printable(line) + "\n").collect()
}
