//! The audit report, as one self-contained HTML page and as JSON.

use std::path::Path;

use ldede_core::evidence::Source;
use ldede_core::files::{self, MIB};
use ldede_core::{Error, ErrorKind, Result};
use minijinja::Environment;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use super::run::Audit;

const TWIN_FORMAT: &str = "ldede-audit/1";

/// How every report's title begins.
const TITLE: &[u8] = b"<title>Suppression audit of ";

impl Audit {
    /// The report, as one printable page with no scripts or outside files.
    pub fn html(&self) -> Result<String> {
        let mut environment = Environment::new();
        environment.add_filter("fixed", |number: f64, places: usize| format!("{number:.places$}"));
        environment.add_filter("source_in_words", |name: &str| {
            serde_json::from_value(name.into()).map_or("", Source::in_words)
        });
        // The templates' `.html` names turn escaping on for every value.
        let render = |mut environment: Environment| {
            environment.add_template("report.css", include_str!("report.css"))?;
            environment.add_template("patch.html", include_str!("patch.html"))?;
            environment.add_template("picture.html", include_str!("picture.html"))?;
            environment.add_template("requests.html", include_str!("requests.html"))?;
            environment.add_template("retest.html", include_str!("retest.html"))?;
            environment.render_named_str("report.html", include_str!("report.html"), Serde(self))
        };
        render(environment).map_err(unwritable)
    }

    /// The report as JSON.
    pub fn json(&self) -> Result<String> {
        #[derive(Serialize)]
        struct Twin<'a> {
            format: &'static str,
            #[serde(flatten)]
            audit: &'a Audit,
        }
        let twin = Twin { format: TWIN_FORMAT, audit: self };
        serde_json::to_string_pretty(&twin).map(|text| text + "\n").map_err(unwritable)
    }
}

/// Whether the file at `path` is an HTML report that this tool wrote.
pub fn is_page(path: &Path) -> bool {
    let bytes = files::read(path, "a report", 256 * MIB).unwrap_or_default();
    memchr::memmem::find(&bytes[..bytes.len().min(1024)], TITLE).is_some()
}

/// Whether the file at `path` is a JSON report that this tool wrote.
pub fn is_twin(path: &Path) -> bool {
    #[derive(Deserialize)]
    struct Versioned {
        format: String,
    }
    let bytes = files::read(path, "a report", 256 * MIB).unwrap_or_default();
    serde_json::from_slice(&bytes).is_ok_and(|Versioned { format }| format == TWIN_FORMAT)
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("the report cannot be written: {cause}"))
}
