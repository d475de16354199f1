//! A project's register: every request that it has searched for, every card that it found, and the review's decisions.
//! It only grows, so a request that leaves the sheet stays on record.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ldede_core::files::{self, Access, MIB};
use ldede_core::search_record::{SearchRecord, SearchedRequest};
use ldede_core::{Digest, Error, Progress, Result, Silent};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::options::CardsOptions;
use super::record::{self, Draft};
use super::report::CardsReport;
use super::review::{Decision, Fact, Review};
use super::run::{card_ids, search_in, warn_of_gaps};
use crate::card::{Card, Existing, Output, Request};
use crate::corpus::{Codec, Corpus};
use crate::search::{self, Others};

const FORMAT: &str = "ldede-register/1";

/// What a project searches.
pub struct Inputs<'a> {
    pub sheets: &'a [PathBuf],
    pub corpus: &'a [PathBuf],
    pub columns: &'a [(String, String)],
    /// Gives the decoder of token ids. It is called only if the corpus has to be searched.
    pub codec: &'a dyn Fn() -> Result<Arc<dyn Codec>>,
}

/// The register as it stands.
pub struct Register {
    /// What the sheets give, and what the review includes.
    pub cards: Vec<Card>,
    /// The ids of the cards that the review rejects.
    pub rejected: Vec<String>,
    /// Each request is in one of these, with its share of `cards`.
    pub searches: Vec<SearchRecord>,
    /// How many rows the review has, and how many of them have no decision.
    pub rows: usize,
    pub undecided: usize,
    pub review: PathBuf,
}

/// `register.json`, which has no personal data.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    format: String,
    /// Changes whenever the search would.
    inputs: Option<Digest>,
    /// The proposed cards, by id.
    facts: BTreeMap<String, Fact>,
    searches: Vec<SearchRecord>,
}

impl Register {
    /// Brings the register in `folder` up to date with the sheets, the corpus and the review.
    pub fn update(folder: &Path, inputs: &Inputs, progress: &dyn Progress) -> Result<Self> {
        let lock = File::open(folder).map_err(|cause| Error::reading(folder, cause))?;
        // NFS cannot lock a folder.
        lock.lock().ok();
        let [path, found, review_path] =
            ["register.json", "found.yaml", "review.csv"].map(|name| folder.join(name));
        let old = Stored::read(&path)?;
        let (mut stored, mut found) = (old.clone(), Output::open(&found, Existing::Add)?);
        let listed =
            || old.searches.iter().flat_map(|search| &search.requests).flat_map(|request| &request.cards);
        let held: HashSet<&String> = found.cards.iter().map(|card| &card.id).collect();
        if let Some(lost) = listed().find(|card| !held.contains(&card.id)) {
            return Err(Error::input(format!("it has lost card {}", lost.id))
                .at(found.path.display())
                .hint("restore the file; to leave a card out, reject it in the review"));
        }
        let review = Review::read(&review_path, |id| found.cards.iter().any(|card| card.id == id), progress)?;
        let fingerprint = Some(inputs.fingerprint()?);
        if stored.inputs != fingerprint {
            stored.search(inputs, &mut found, progress)?;
            stored.inputs = fingerprint;
        }
        for (id, fact) in &mut stored.facts {
            fact.decision = review.decisions.get(id).copied().flatten().or(fact.decision);
        }
        if stored != old {
            files::write_output(&path, format!("{:#}\n", json!(stored)).as_bytes(), Access::Owner, true)?;
        }
        if stored.facts.iter().any(|(id, fact)| review.decisions.get(id) != Some(&fact.decision)) {
            review.write(&review_path, &found.cards, &stored.facts)?;
        }
        let register = stored.decided(found.cards, review_path);
        Output::mirror(&folder.join("cards.yaml"), &register.cards)?;
        Ok(register)
    }

    /// What keeps the search from being final, a sentence each.
    pub fn findings(&self) -> Vec<String> {
        let unread =
            self.searches.iter().flat_map(|search| &search.skipped).filter(|skipped| skipped.may_hold_text);
        let unread = unread.map(|skipped| {
            format!("The search is incomplete. Not searched: {} ({}).", skipped.what, skipped.count)
        });
        let undecided = (self.undecided > 0).then(|| {
            format!(
                "Rows of {} that may be a namesake's, and need a decision: {}.",
                self.review.display(),
                self.undecided
            )
        });
        unread.chain(undecided).collect()
    }
}

impl Inputs<'_> {
    /// Of the sheets' bytes, and of the name, size and time of each file of the corpus.
    fn fingerprint(&self) -> Result<Digest> {
        let sheet = |path: &PathBuf| Ok(Digest::of(&files::read(path, "a sheet", 1024 * MIB)?));
        let sheets = self.sheets.iter().map(sheet).collect::<Result<Vec<_>>>()?;
        let (mut due, mut seen, mut stamps) = (self.corpus.to_vec(), HashSet::new(), Vec::new());
        while let Some(path) = due.pop() {
            let stamp = path.metadata().ok().map(|file| (file.len(), file.modified().ok()));
            stamps.push(format!("{path:?} {stamp:?}"));
            if path.canonicalize().is_ok_and(|real| seen.insert(real)) {
                due.extend(files::list(&path));
            }
        }
        Ok(Digest::of(
            json!([env!("CARGO_PKG_VERSION"), sheets, stamps, self.columns]).to_string().as_bytes(),
        ))
    }
}

impl Stored {
    fn read(path: &Path) -> Result<Self> {
        if !files::exists(path) {
            return Ok(Self { format: FORMAT.into(), ..Self::default() });
        }
        let read = serde_json::from_slice::<Self>(&files::read(path, "a register", 256 * MIB)?).ok();
        read.filter(|stored| stored.format == FORMAT).ok_or_else(|| {
            Error::input("it is damaged, or from a later version")
                .at(path.display())
                .hint("restore it, or upgrade ldede-patch")
        })
    }

    fn search(&mut self, inputs: &Inputs, all: &mut Output, progress: &dyn Progress) -> Result<()> {
        let (mut requests, unclear) = Request::read_all(inputs.sheets, inputs.columns, progress)?;
        if requests.is_empty() && unclear == 0 {
            return Ok(());
        }
        warn_of_gaps(&requests, progress);
        requests.iter_mut().for_each(|request| request.is_recorded |= request.is_from_sheet);
        let mut corpus = Corpus::with_tokens(inputs.corpus, Some((inputs.codec)()?), progress)?;
        corpus.note_scrubbed_files(progress);
        let contexts = CardsOptions::default().contexts;
        let options = search::Options { contexts, others: Others::None, settled: &[], places: false };
        let mut found = search_in(&mut requests, &corpus, options, inputs.corpus, progress)?;

        let stated = found.cards.len();
        found.cards.append(&mut found.proposed);
        all.prepare(&mut found.cards, &[])?;
        all.write()?;
        for (card, &in_doubt) in found.cards[stated..].iter().zip(&found.in_doubt) {
            let decided = self.facts.get(&card.id).and_then(|fact| fact.decision);
            self.facts.insert(
                card.id.clone(),
                Fact { in_doubt, decision: decided.or((!in_doubt).then_some(Decision::Include)) },
            );
        }
        found.cards[..stated].iter().for_each(|card| _ = self.facts.remove(&card.id));

        let mut report =
            CardsReport::new(&requests, &found, card_ids(&requests, &found, &all.cards), &corpus, unclear);
        report.cards.clone_from(&all.cards);
        let sources = record::sources(inputs.corpus, &corpus, &requests, &Silent)?;
        let draft = Draft { path: &all.path, existing: Existing::Add, sources, requests: &requests };
        let mut new = SearchRecord::new(draft.sources.clone(), report.documents, draft.merged(&[], &report));
        new.requests.iter_mut().for_each(|request| request.to_review = 0);
        new.skipped = report.skipped;
        self.add(new);
        Ok(())
    }

    /// A request keeps its earlier search, and so its date, unless the `new` one differs.
    fn add(&mut self, mut new: SearchRecord) {
        for old in &mut self.searches {
            let is_alike = old.corpus == new.corpus && old.skipped == new.skipped;
            new.requests.retain(|request| !(is_alike && old.requests.contains(request)));
            let again: BTreeSet<&String> = new.requests.iter().map(|request| &request.id).collect();
            old.requests.retain(|request| !again.contains(&request.id));
        }
        self.searches.push(new);
        self.searches.retain(|search| !search.requests.is_empty());
    }

    fn decided(self, mut cards: Vec<Card>, review: PathBuf) -> Register {
        let Self { facts, mut searches, .. } = self;
        let decision = |id: &String| facts.get(id).map_or(Some(Decision::Include), |fact| fact.decision);
        for SearchedRequest { cards, undecided, .. } in
            searches.iter_mut().flat_map(|search| &mut search.requests)
        {
            *undecided = Some(cards.iter().filter(|card| decision(&card.id).is_none()).count());
            cards.retain(|card| decision(&card.id) == Some(Decision::Include));
        }
        cards.retain(|card| decision(&card.id) == Some(Decision::Include));
        Register {
            cards,
            rejected: facts.keys().filter(|id| decision(id) == Some(Decision::Reject)).cloned().collect(),
            searches,
            rows: facts.len(),
            undecided: facts.values().filter(|fact| fact.decision.is_none()).count(),
            review,
        }
    }
}
