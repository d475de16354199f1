//! The audit as one self-contained page, and as its JSON twin.

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;

use super::Audit;
use crate::{Error, ErrorKind, Result};

const TWIN_FORMAT: &str = "ldede-audit/1";

/// The templates' `.html` names turn escaping on for every value.
pub(crate) fn html(audit: &Audit) -> Result<String> {
    let mut environment = Environment::new();
    environment.add_filter("fixed", |number: f64, places: usize| format!("{number:.places$}"));
    let render = |mut environment: Environment| {
        environment.add_template("report.css", include_str!("report.css"))?;
        environment.add_template("patch.html", include_str!("patch.html"))?;
        environment.render_named_str("report.html", include_str!("report.html"), Serde(audit))
    };
    render(environment).map_err(unwritable)
}

pub(crate) fn json(audit: &Audit) -> Result<String> {
    #[derive(Serialize)]
    struct Twin<'a> {
        format: &'static str,
        #[serde(flatten)]
        audit: &'a Audit,
    }
    serde_json::to_string_pretty(&Twin { format: TWIN_FORMAT, audit })
        .map(|text| text + "\n")
        .map_err(unwritable)
}

fn unwritable(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Io, format!("the report cannot be written: {cause}"))
}
