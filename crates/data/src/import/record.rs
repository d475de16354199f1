//! The search record of one run, and its merging with that of the run before.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use ldede_core::digest::Hasher;
use ldede_core::search_record::{FoundCard, SearchRecord, SearchedRequest, Source};
use ldede_core::{Digest, Error, Progress, Result, files};
use rayon::prelude::*;

use super::report::CardsReport;
use crate::card::{Card, Existing, Request};
use crate::corpus::Corpus;

/// The digest of each file or folder that was named as the corpus.
pub(super) fn sources(
    roots: &[PathBuf],
    corpus: &Corpus,
    requests: &[Request],
    progress: &dyn Progress,
) -> Result<Vec<Source>> {
    progress.stage("Taking the corpus's digest", corpus.bytes());
    let source = |root: &PathBuf| {
        let paths: Vec<&Path> = corpus.paths_under(root).collect();
        let digests = paths.into_par_iter().map(|path| digest(path, progress)).collect::<Result<_>>()?;
        let name = files::name_of(&files::resolved(root));
        let is_personal = requests.iter().any(|request| request.is_revealed_by(&name));
        Ok(Source::new((!is_personal).then_some(name), digests))
    };
    roots.iter().map(source).collect()
}

fn digest(path: &Path, progress: &dyn Progress) -> Result<(Digest, u64)> {
    let failed = |cause| Error::reading(path, cause);
    let mut file = BufReader::with_capacity(1 << 20, File::open(path).map_err(failed)?);
    let (mut hasher, mut size) = (Hasher::default(), 0);
    loop {
        let bytes = file.fill_buf().map_err(failed)?;
        let length = bytes.len();
        if length == 0 {
            return Ok((hasher.finish(), size));
        }
        hasher.update(bytes);
        file.consume(length);
        size += length as u64;
        progress.advance(length as u64);
    }
}

/// One run's search, on its way into a record.
pub struct Draft<'a> {
    pub path: &'a Path,
    pub existing: Existing,
    pub sources: Vec<Source>,
    pub requests: &'a [Request],
}

impl Draft<'_> {
    /// The record to write. If the search found just what the file already records, the old date is kept.
    pub fn record(&self, report: &CardsReport) -> Result<SearchRecord> {
        let old = files::exists(self.path).then(|| SearchRecord::read(self.path)).transpose()?;
        let mut earlier = Vec::new();
        if let Some(old) = old.as_ref().filter(|_| self.existing != Existing::Refuse) {
            self.check_same_corpus(old)?;
            earlier.clone_from(&old.requests);
        }
        // Even `--force` replaces only what it has searched for again.
        let repeated: HashSet<&String> = self.requests.iter().map(|request| &request.id).collect();
        earlier.retain(|request| self.existing == Existing::Add || !repeated.contains(&request.id));
        let mut new =
            SearchRecord::new(self.sources.clone(), report.documents, self.merged(&earlier, report));
        new.skipped.clone_from(&report.skipped);
        let Some(old) = old else { return Ok(new) };
        let is_same = new.corpus == old.corpus && new.requests == old.requests && new.skipped == old.skipped;
        if !is_same && self.existing == Existing::Refuse {
            return Err(Error::input(format!(
                "{} already exists, and records another search",
                self.path.display()
            ))
            .hint("pass --add to add to it"));
        }
        Ok(if is_same { old } else { new })
    }

    /// Refuses to add a search of another corpus: an earlier "not found" would seem to cover text never searched.
    fn check_same_corpus(&self, earlier: &SearchRecord) -> Result<()> {
        let digests =
            |sources: &[Source]| sources.iter().map(|source| source.sha256).collect::<BTreeSet<_>>();
        let from_sheet = self
            .requests
            .iter()
            .filter(|request| request.is_from_sheet || self.existing == Existing::Replace);
        let repeated: HashSet<&String> = from_sheet.map(|request| &request.id).collect();
        if digests(&earlier.corpus) == digests(&self.sources)
            || earlier.requests.iter().all(|request| repeated.contains(&request.id))
        {
            return Ok(());
        }
        Err(Error::input(format!("{} records a search of another corpus", self.path.display()))
            .hint("give this search's record another name, or name the earlier sheet too"))
    }

    /// The `earlier` requests with what this run adds to them, and then the new ones.
    pub fn merged(&self, earlier: &[SearchedRequest], report: &CardsReport) -> Vec<SearchedRequest> {
        let cards: HashMap<&String, &Card> = report.cards.iter().map(|card| (&card.id, card)).collect();
        let mut all = earlier.to_vec();
        let mut positions: HashMap<String, usize> = all.iter().map(|one| one.id.clone()).zip(0..).collect();
        let mut listed: HashSet<(usize, String)> = all
            .iter()
            .zip(0..)
            .flat_map(|(one, at)| one.cards.iter().map(move |card| (at, card.id.clone())))
            .collect();
        for (request, row) in self.requests.iter().zip(&report.requests) {
            // A reviewed card of a request that had no id records none, and is named like `3-phone`.
            let stem =
                request.id.split('-').next().filter(|_| !request.is_recorded && !request.is_from_sheet);
            let stem = stem.filter(|stem| stem.parse::<usize>().is_ok() && positions.contains_key(*stem));
            let id = stem.unwrap_or(&request.id);
            let at = *positions.entry(id.to_owned()).or_insert(all.len());
            let is_new = at == all.len();
            all.extend(is_new.then(|| SearchedRequest { id: id.to_owned(), ..SearchedRequest::default() }));
            let entry = &mut all[at];
            entry.received = request.received.map(|day| day.to_string()).or(entry.received.take());
            let kinds = request.details.iter().map(Card::kind).chain(request.name.as_ref().map(|_| "name"));
            let kinds: BTreeSet<&str> = kinds.chain(entry.searched.iter().map(String::as_str)).collect();
            entry.searched = kinds.into_iter().map(str::to_owned).collect();
            entry.mentions = entry.mentions.max(row.mentions);
            entry.name_mentions = entry.name_mentions.max(row.name_mentions);
            let before = entry.cards.len();
            let new =
                row.cards.iter().filter(|&id| listed.insert((at, id.clone()))).filter_map(|id| cards.get(id));
            entry.cards.extend(new.map(|card| FoundCard {
                id: card.id.clone(),
                kind: card.kind.clone(),
                hmac: card.hmac(),
            }));
            entry.to_review = match is_new || request.is_from_sheet {
                true => row.proposed as u64,
                false => entry.to_review.saturating_sub((entry.cards.len() - before) as u64),
            };
        }
        all
    }

    /// The ids of the requests in `record` that the corpus mentions, but whose details this run lacks and cannot scrub.
    pub fn forgotten<'a>(&self, record: &'a SearchRecord, cards: &[&Card]) -> Vec<&'a str> {
        let known = self.requests.iter().map(|request| &request.id).chain(cards.iter().map(|card| &card.id));
        let known: HashSet<&String> = known.collect();
        let is_forgotten = |request: &&SearchedRequest| {
            request.mentions + request.name_mentions > 0
                && !known.contains(&request.id)
                && !request.cards.iter().any(|card| known.contains(&card.id))
        };
        record.requests.iter().filter(is_forgotten).map(|request| request.id.as_str()).collect()
    }
}
