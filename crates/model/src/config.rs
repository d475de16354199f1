//! Typed reading of `config.json`, with errors that name the setting.

use std::path::Path;

use ldede_core::{Error, Result, files};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// No real config comes near this; tokenizer configs with many added tokens reach a few MB.
const MAX_BYTES: u64 = 16 << 20;
/// No dimension of a real model comes near this, and products of two still fit a `usize`.
const MAX_SIZE: u64 = 1 << 28;

/// A JSON object of settings, where `null` counts as absent.
#[derive(Clone, Debug, Default)]
pub struct Config(Value);

impl Config {
    pub fn of(settings: Value) -> Self {
        Self(settings)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, "a config", MAX_BYTES)?;
        match serde_json::from_str(files::without_bom(&text)) {
            Ok(object @ Value::Object(_)) => Ok(Self(object)),
            Ok(_) => Err(Error::input("not a JSON object")),
            Err(cause) => Err(Error::input(format!("not valid JSON: {cause}"))),
        }
        .map_err(|error| error.at(path.display()))
    }

    /// As [`Self::read`], but a missing file has no settings.
    pub fn read_if_present(path: &Path) -> Result<Self> {
        if path.exists() { Self::read(path) } else { Ok(Self::default()) }
    }

    /// Fills in absent settings from `defaults`. An explicit `null` stays `null`.
    pub fn or(&self, mut defaults: Value) -> Self {
        for (name, value) in self.0.as_object().into_iter().flatten() {
            defaults[name] = value.clone();
        }
        Self(defaults)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name).filter(|value| !value.is_null())
    }

    /// Whether the setting is `null`, which for a few means "none" where absence means a default.
    pub fn is_null(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Value::is_null)
    }

    pub fn section(&self, name: &str) -> Option<Self> {
        self.get(name).cloned().map(Self)
    }

    fn typed<'a, T>(&'a self, name: &str, what: &str, read: fn(&'a Value) -> Option<T>) -> Result<Option<T>> {
        let wrong = || Error::input(format!("`{name}` must be {what}"));
        self.get(name).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub fn size(&self, name: &str) -> Result<Option<usize>> {
        self.typed(name, "a whole number from 1 to 2^28", |value| {
            value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size)).map(|size| size as usize)
        })
    }

    pub fn required_size(&self, name: &str) -> Result<usize> {
        self.size(name)?.ok_or_else(|| missing(name))
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>> {
        self.typed(name, "a whole number", |value| usize::try_from(value.as_u64()?).ok())
    }

    pub fn number(&self, name: &str) -> Result<Option<f64>> {
        self.typed(name, "a positive number", |value| value.as_f64().filter(|&number| number > 0.0))
    }

    pub fn required_number(&self, name: &str) -> Result<f64> {
        self.number(name)?.ok_or_else(|| missing(name))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.typed(name, "true or false", Value::as_bool)?.unwrap_or(default))
    }

    pub fn word(&self, name: &str) -> Result<Option<&str>> {
        self.typed(name, "text", Value::as_str)
    }

    /// A setting of any other form, which `what` describes.
    pub fn parsed<T: DeserializeOwned>(&self, name: &str, what: &str) -> Result<Option<T>> {
        self.typed(name, what, |value| T::deserialize(value).ok())
    }

    /// One token id or a list of them.
    pub fn tokens(&self, name: &str) -> Option<Vec<u32>> {
        let value = self.get(name)?;
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        Some(values.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect())
    }
}

pub fn unsupported(setting: &str) -> Error {
    Error::input(format!("the setting `{setting}` is not supported"))
}

fn missing(name: &str) -> Error {
    Error::input(format!("`{name}` is missing"))
}
