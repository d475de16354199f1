//! The folders that shards write, and the check that they add up to one whole job.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use candle_core::Device;
use ldede_core::{Error, Result, files};
use serde::{Deserialize, Serialize};

use super::step::{CachedStep, Fault};

/// Written last, so that a part which has it is whole.
const COMPLETE: &str = "complete.step";
const MOST_SHARDS: usize = 10_000;
/// Missing parts that an error lists.
const NAMED: usize = 20;

/// One of the processes that share a job, numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub number: usize,
    pub of: usize,
}

impl Shard {
    pub fn new(number: usize, of: usize) -> Result<Self> {
        if !(1..=of).contains(&number) || of > MOST_SHARDS {
            return Err(Error::input(format!(
                "a shard is I/N, with I from 1 to N and N at most {MOST_SHARDS}"
            )));
        }
        Ok(Self { number, of })
    }

    pub fn folder(self, parts: &Path) -> PathBuf {
        parts.join(format!("part-{}-of-{}", self.number, self.of))
    }

    /// Fails if the part's folder holds the finished part of another job.
    pub(super) fn check_destination(self, folder: &Path, job: &str) -> Result<()> {
        match CachedStep::<Self>::read(&folder.join(COMPLETE), job, &Device::Cpu) {
            Err(Fault::Foreign) => Err(refusal(Fault::Foreign, folder)),
            _ => Ok(()),
        }
    }

    pub(super) fn complete(self, folder: &Path, job: &str) -> Result<()> {
        CachedStep::of(self).write(&folder.join(COMPLETE), job)
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers =
            text.split_once('/').and_then(|(number, of)| Some((number.parse().ok()?, of.parse().ok()?)));
        let (number, of) = numbers.unwrap_or_default();
        Self::new(number, of)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}

pub(super) fn refusal(fault: Fault, place: &Path) -> Error {
    let (cause, hint) = match fault {
        Fault::Missing => ("it is missing", "run its shard again"),
        Fault::Damaged => ("it is damaged", "run its shard again"),
        Fault::Foreign => (
            "it was made for another command, model, cards or options, or by another version",
            "give every shard and --combine the same arguments, and each job its own --parts folder",
        ),
    };
    Error::input(cause).at(place.display()).hint(hint)
}

/// The folder of each shard in turn, if `parts` has every one of them once and nothing foreign.
pub(super) fn gather(parts: &Path, job: &str) -> Result<Vec<PathBuf>> {
    let mut found: Vec<(Shard, PathBuf)> = Vec::new();
    for folder in files::list(parts) {
        let shard = match CachedStep::<Shard>::read(&folder.join(COMPLETE), job, &Device::Cpu) {
            Ok(cached) => Shard::new(cached.value.number, cached.value.of)
                .map_err(|error| error.at(folder.display()))?,
            Err(Fault::Missing) => continue,
            Err(fault) => return Err(refusal(fault, &folder)),
        };
        if let Some((other, first)) = found.iter().find(|(other, _)| other.of != shard.of || *other == shard)
        {
            let (first, second) = (first.display(), folder.display());
            return Err(if *other == shard {
                Error::input(format!("part {shard} is there twice, as {first} and {second}"))
                    .hint("remove one")
            } else {
                Error::input(format!(
                    "{first} is part {other}, and {second} is part {shard} of another split"
                ))
                .hint("remove the parts of one of them")
            });
        }
        found.push((shard, folder));
    }
    found.sort_by_key(|(shard, _)| shard.number);
    let Some(&(Shard { of, .. }, _)) = found.first() else {
        return Err(Error::input("there are no finished parts in it")
            .at(parts.display())
            .hint("run the same command with --shard I/N, for each I from 1 to N"));
    };
    let absent = |number: &usize| found.binary_search_by_key(number, |(shard, _)| shard.number).is_err();
    let missing: Vec<String> =
        (1..=of).filter(absent).take(NAMED).map(|number| format!("{number}/{of}")).collect();
    if !missing.is_empty() {
        let more = if of - found.len() > NAMED { " and more" } else { "" };
        return Err(Error::input(format!("missing or unfinished parts: {}{more}", missing.join(", ")))
            .at(parts.display())
            .hint("run those shards again: each goes on from where it stopped"));
    }
    Ok(found.into_iter().map(|(_, folder)| folder).collect())
}
