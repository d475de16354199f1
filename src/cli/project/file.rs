//! `ldede.yaml`. Most of its fields are the commands' own options, by their long names.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::ArgMatches;
use clap::parser::ValueSource;
use ldede_core::files::{self, MIB};
use ldede_core::yaml::{self, Node};
use ldede_model::gguf::is_gguf;

use crate::cli::bytes::is_url;
use crate::cli::outcome::misuse;
use crate::{Error, Patch, Result};

pub(in crate::cli) const FILE: &str = "ldede.yaml";
pub(super) const FORMAT: &str = "ldede-project/1";
pub(super) const PRIVATE: &str = "ldede-private";
pub(super) const DEFAULT_OUT: &str = "served";

const COMMANDS: [&str; 8] = ["scan", "plan", "sign", "apply", "rollback", "override", "audit", "status"];
const TESTS: &[&str] = &["scan", "plan"];
const APPROVALS: &[&str] = &["apply", "override", "audit"];

/// Each field, and the commands that take it as an option.
const FIELDS: [(&str, &[&str]); 25] = [
    ("format", &[]),
    ("model", &[]),
    ("requests", &[]),
    ("out", &[]),
    ("corpus", TESTS),
    ("base", &["scan", "plan", "override", "audit"]),
    ("system", TESTS),
    ("templates", TESTS),
    ("keep", TESTS),
    ("column", TESTS),
    ("threat", TESTS),
    ("device", TESTS),
    ("memory", TESTS),
    ("quantize", &["plan"]),
    ("retain", &["plan"]),
    ("regression", &["plan"]),
    ("answer", &["plan"]),
    ("max_kl", &["plan"]),
    ("max_lost", &["plan"]),
    ("set", &["plan"]),
    ("key", &["sign", "override"]),
    ("signers", APPROVALS),
    ("revoked", APPROVALS),
    ("min_signers", APPROVALS),
    ("principal", APPROVALS),
];
const SINGLE: [&str; 4] = ["format", "model", "out", "base"];
const MUST_EXIST: [&str; 9] =
    ["requests", "corpus", "system", "templates", "keep", "retain", "regression", "signers", "revoked"];

pub(in crate::cli) struct File(BTreeMap<&'static str, Vec<String>>);

impl File {
    /// The file in this folder, if there is one and the command has a use for it.
    pub fn for_command(name: &str) -> Option<Result<Self>> {
        let read = || {
            Self::parse(&files::read_text(FILE.as_ref(), "a project file", MIB)?)
                .map_err(|error| error.at(FILE))
        };
        // A patch may be named after its method.
        (COMMANDS.contains(&name) && files::exists(FILE.as_ref()) && Patch::read(FILE).is_err()).then(read)
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let Some(Node::Map { entries, .. }) = yaml::parse(text)? else {
            return Err(Error::input("it has no fields, such as `model`, `corpus` and `requests`"));
        };
        let mut file = Self(BTreeMap::new());
        for (name, node) in &entries {
            let refused = |cause: String| match node.line() {
                Some(line) => Error::input(cause).at(format_args!("line {line}")),
                None => Error::input(cause),
            };
            let Some(&(name, _)) = FIELDS.iter().find(|(known, _)| *known == name.replace('-', "_")) else {
                let known = FIELDS.map(|(known, _)| known).join(", ");
                return Err(
                    refused(format!("unknown field `{name}`")).hint(format!("the fields are {known}"))
                );
            };
            let values = values(node).filter(|values| values.len() < 2 || !SINGLE.contains(&name));
            let values = values
                .ok_or_else(|| refused(format!("`{name}` has too many values, or values within values")))?;
            if name == "format" && values != [FORMAT] {
                return Err(
                    refused(format!("this version reads the format {FORMAT}")).hint("upgrade ldede-patch")
                );
            }
            if let Some(missing) =
                values.iter().find(|path| MUST_EXIST.contains(&name) && !Path::new(path).exists())
            {
                return Err(refused(format!("`{name}` names {missing}, which does not exist")).hint(
                    format!(
                        "paths are relative to the folder of {FILE}; if that was moved, move the whole folder"
                    ),
                ));
            }
            file.0.insert(name, values);
        }
        file.check().map(|()| file)
    }

    fn check(&self) -> Result<()> {
        if let Some(name) = ["model", "corpus", "requests"].iter().find(|name| self.all(name).is_empty()) {
            return Err(Error::input(format!("the field `{name}` is missing")));
        }
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| files::resolved(path));
        let written = [real(PRIVATE.as_ref()), real(self.out())];
        for name in ["model", "corpus", "base"] {
            let overlaps = |path: PathBuf| {
                written.iter().any(|own| own.starts_with(real(&path)) || real(&path).starts_with(own))
            };
            if self.paths(name).into_iter().any(overlaps) {
                return Err(Error::input(format!(
                    "`{name}` overlaps {PRIVATE} or `out`, which the project writes to"
                ))
                .hint("keep the project in a folder of its own, and let `out` be a new one"));
            }
        }
        Ok(())
    }

    pub(super) fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn one(&self, name: &str) -> Option<&str> {
        self.all(name).first().map(String::as_str)
    }

    pub(super) fn paths(&self, name: &str) -> Vec<PathBuf> {
        self.all(name).iter().map(PathBuf::from).collect()
    }

    pub(super) fn model(&self) -> &str {
        self.one("model").unwrap_or_default()
    }

    pub(super) fn out(&self) -> &Path {
        self.one("out").unwrap_or(DEFAULT_OUT).as_ref()
    }

    /// Its options for `command`, as words of a command line, but for those that are `given`.
    pub fn options_besides(&self, command: &str, given: &ArgMatches) -> Vec<OsString> {
        let model = given.try_get_one::<String>("model").ok().flatten();
        let is_served = model.is_some_and(|model| is_url(model) || is_gguf(model.as_ref()));
        self.options(command, |name| {
            let id = if name == "column" { "pairs" } else { name };
            let is_given = given.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue);
            !(is_given || is_served && ["base", "threat"].contains(&name))
        })
    }

    pub(super) fn options(&self, command: &str, is_wanted: impl Fn(&str) -> bool) -> Vec<OsString> {
        let names = FIELDS.iter().filter(|(name, commands)| commands.contains(&command) && is_wanted(name));
        let words = names.flat_map(|(name, _)| {
            self.all(name).iter().map(|value| format!("--{}={value}", name.replace('_', "-")))
        });
        words.map(OsString::from).collect()
    }

    /// The arguments that `command` would have if it were run with only these `words`.
    pub(super) fn arguments<T: clap::Args>(&self, command: &'static str, words: &[String]) -> Result<T> {
        let words = self.options(command, |_| true).into_iter().chain(words.iter().map(OsString::from));
        let matches =
            T::augment_args(clap::Command::new(command)).no_binary_name(true).try_get_matches_from(words);
        matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|usage| misuse(&usage).at(FILE))
    }
}

/// A list gives its items, and a mapping gives `NAME=VALUE`.
fn values(node: &Node) -> Option<Vec<String>> {
    let text = |node: &Node| if let Node::Scalar { text, .. } = node { Some(text.clone()) } else { None };
    match node {
        Node::Scalar { text, plain: true, .. } if ["", "~", "null"].contains(&text.as_str()) => {
            Some(Vec::new())
        }
        Node::Scalar { text, .. } => Some(vec![text.clone()]),
        Node::List(items) => items.iter().map(text).collect(),
        Node::Map { entries, .. } => {
            entries.iter().map(|(name, value)| Some(format!("{name}={}", text(value)?))).collect()
        }
    }
}
