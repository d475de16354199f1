//! The `allowed_signers` file of ssh-keygen(1).

use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use ldede_core::files::{self, MIB};
use ldede_core::{Error, Result};
use regex::Regex;
use ssh_key::PublicKey;

use super::Signature;

/// One line of the file.
#[derive(Clone, Debug)]
pub(super) struct Allowed {
    pub principals: Patterns,
    key: PublicKey,
    namespaces: Option<Patterns>,
    valid_after: Option<Timestamp>,
    valid_before: Option<Timestamp>,
}

pub fn read(path: &Path) -> Result<Vec<Allowed>> {
    let text = files::read_text(path, "an allowed_signers file", 16 * MIB)?;
    let parse = |(number, line)| {
        Allowed::parse(line).map_err(|error| error.at(format!("{}, line {number}", path.display())))
    };
    super::listed_lines(&text).map(parse).collect()
}

impl Allowed {
    fn parse(line: &str) -> Result<Self> {
        let (principals, rest) = split_unquoted(line, char::is_whitespace);
        let (options, key) = match super::public_key(rest) {
            Some(key) => ("", Some(key)),
            None => {
                let (options, rest) = split_unquoted(rest.trim_start(), char::is_whitespace);
                (options, super::public_key(rest))
            }
        };
        let key = key.ok_or_else(|| {
            Error::input("it is not `PRINCIPALS [OPTIONS] KEY-TYPE KEY`")
                .hint("put the signer's name before the text of their .pub file")
        })?;
        let principals = Patterns(principals.replace('"', ""));
        let mut allowed = Self { principals, key, namespaces: None, valid_after: None, valid_before: None };
        let mut rest = options;
        while !rest.is_empty() {
            let option;
            (option, rest) = split_unquoted(rest, |c| c == ',');
            allowed.set(option)?;
        }
        if allowed.valid_after.zip(allowed.valid_before).is_some_and(|(after, before)| before <= after) {
            return Err(Error::input("valid-before is not later than valid-after"));
        }
        Ok(allowed)
    }

    fn set(&mut self, option: &str) -> Result<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = (value.strip_prefix('"').and_then(|value| value.strip_suffix('"')))
            .ok_or_else(|| Error::input(format!("the value of {name} must be in double quotes")));
        let repeated = match name.to_ascii_lowercase().as_str() {
            "namespaces" => self.namespaces.replace(Patterns(value?.into())).is_some(),
            "valid-after" => self.valid_after.replace(time(value?)?).is_some(),
            "valid-before" => self.valid_before.replace(time(value?)?).is_some(),
            _ => {
                return Err(Error::input(format!("the option `{name}` is not supported"))
                    .hint("the supported options are namespaces, valid-after and valid-before"));
            }
        };
        if repeated { Err(Error::input(format!("{name} is given twice"))) } else { Ok(()) }
    }

    pub fn has_key_of(&self, signature: &Signature) -> bool {
        self.key.key_data() == signature.key.key_data()
    }

    /// Why this line does not admit a signature by its key at that time, if it does not.
    pub fn objection(&self, signature: &Signature, time: Timestamp) -> Option<String> {
        let namespace = signature.namespace.name();
        if self.namespaces.as_ref().is_some_and(|allowed| !allowed.matches(namespace)) {
            return Some(format!("is not allowed in the namespace {namespace}"));
        }
        if let Some(start) = self.valid_after.filter(|&start| time < start) {
            return Some(format!("is not valid until {start}"));
        }
        if let Some(end) = self.valid_before.filter(|&end| time > end) {
            return Some(format!("expired at {end}"));
        }
        self.principals.names().next().is_none().then(|| "is allowed for no principal".into())
    }
}

/// A comma-separated list as in ssh_config(5): `*` and `?` are wild, and a leading `!` excludes.
#[derive(Clone, Debug)]
pub(super) struct Patterns(String);

impl Patterns {
    pub fn matches(&self, text: &str) -> bool {
        let fits = |pattern: &str| {
            let wild = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
            Regex::new(&format!("^(?s:{wild})$")).is_ok_and(|regex| regex.is_match(text))
        };
        let mut patterns = self.0.split(',');
        !patterns.clone().filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
            && patterns.any(|pattern| !pattern.starts_with('!') && fits(pattern))
    }

    /// The patterns that the list accepts as names, with wildcards unexpanded.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split(',').filter(|name| !name.is_empty() && !name.starts_with('!') && self.matches(name))
    }
}

/// Splits at the first separator that is outside double quotes.
fn split_unquoted(text: &str, separator: impl Fn(char) -> bool) -> (&str, &str) {
    let mut quoted = false;
    let split = text.split_once(|c| {
        quoted ^= c == '"';
        !quoted && separator(c)
    });
    split.unwrap_or((text, ""))
}

/// `YYYYMMDD[HHMM[SS]]`, in local time unless `Z` or `UTC` follows.
fn time(text: &str) -> Result<Timestamp> {
    let text = text.to_ascii_uppercase();
    let (digits, zone) = match text.strip_suffix('Z').or_else(|| text.strip_suffix("UTC")) {
        Some(digits) => (digits, TimeZone::UTC),
        None => (text.as_str(), TimeZone::system()),
    };
    (matches!(digits.len(), 8 | 12 | 14) && digits.bytes().all(|byte| byte.is_ascii_digit()))
        .then(|| format!("{digits:0<14}"))
        .and_then(|full| format!("{}T{}", &full[..8], &full[8..]).parse::<DateTime>().ok())
        // Dates such as 99991231 lie past the last instant that can be held.
        .map(|civil| zone.to_timestamp(civil).unwrap_or(Timestamp::MAX))
        .ok_or_else(|| Error::input("a time is YYYYMMDD, YYYYMMDDHHMM or YYYYMMDDHHMMSS, with Z for UTC"))
}
