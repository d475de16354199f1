//! A project's register: every request that it has searched for, every card that it found, and the review's decisions.
//! It only grows, so a request that leaves the sheet stays on record.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ldede_core::files::{self, Access, MIB};
use ldede_core::search_record::{SearchRecord, SearchedRequest, Skipped};
use ldede_core::{Digest, Error, Progress, Result, Silent};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::options::CardsOptions;
use super::record::{self, Draft};
use super::report::CardsReport;
use super::review::{Decision, Fact, Found, Review};
use super::run::{card_ids, search_in, warn_of_gaps};
use crate::card::{Card, Existing, Output, Request, words};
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
    /// What the last search passed over that may matter, each as a clause.
    pub gaps: Vec<String>,
}

/// `register.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    format: String,
    /// Changes whenever the search would.
    inputs: Option<Digest>,
    /// The proposed cards, by id.
    facts: BTreeMap<String, Fact>,
    searches: Vec<SearchRecord>,
    /// What the last search passed over.
    skipped: Vec<Skipped>,
    /// The digests of each request's name and details, by that of its id.
    people: BTreeMap<Digest, BTreeSet<Digest>>,
}

impl Register {
    /// Brings the register in `folder` up to date with the sheets, the corpus and the review.
    pub fn update(folder: &Path, inputs: &Inputs, progress: &dyn Progress) -> Result<Self> {
        let lock = File::open(folder).map_err(|cause| Error::reading(folder, cause))?;
        // NFS cannot lock a folder.
        lock.lock().ok();
        let [path, found, review_path] =
            ["register.json", "found.yaml", "review.csv"].map(|name| folder.join(name));
        if !files::exists(&path) && !files::exists(&found) {
            Stored { format: FORMAT.into(), ..Stored::default() }.write(&path)?;
        }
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
        let review = Review::read(&review_path, |id| old.facts.contains_key(id), progress)?;
        let fingerprint = Some(inputs.fingerprint()?);
        if stored.inputs != fingerprint {
            stored.search(inputs, &mut found, progress)?;
            stored.inputs = fingerprint;
        }
        for (id, fact) in &mut stored.facts {
            fact.decision = review.decisions.get(id).copied().flatten().or(fact.decision);
        }
        if stored != old {
            stored.write(&path)?;
        }
        if review.decisions != stored.facts.iter().map(|(id, fact)| (id.clone(), fact.decision)).collect() {
            review.write(&review_path, &found.cards, &stored.facts)?;
        }
        let register = stored.decided(found.cards, review_path);
        Output::mirror(&folder.join("cards.yaml"), &register.cards)?;
        Ok(register)
    }

    /// What keeps the search from being final, a sentence each.
    pub fn findings(&self) -> Vec<String> {
        let unread = self.gaps.iter().map(|gap| format!("The search is incomplete. Not searched: {gap}."));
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
        let read = serde_json::from_slice::<Self>(&files::read(path, "a register", 256 * MIB)?).ok();
        read.filter(|stored| stored.format == FORMAT).ok_or_else(|| {
            Error::input("it is damaged, or from a later version")
                .at(path.display())
                .hint("restore it, or upgrade ldede-patch")
        })
    }

    fn write(&self, path: &Path) -> Result<()> {
        files::write_output(path, format!("{:#}\n", json!(self)).as_bytes(), Access::Owner, true)
    }

    /// Refuses an id that has passed to someone else, since one person's reply would then describe another's data.
    fn note_people(&mut self, requests: &[Request]) -> Result<()> {
        let digest = |text: &String| Digest::of(words::squeezed(text).as_bytes());
        for (request, position) in requests.iter().zip(1..).filter(|(request, _)| request.is_from_sheet) {
            let values = request.name.iter().chain(request.details.iter().map(|detail| &detail.secret));
            let now: BTreeSet<Digest> = values.map(|value| digest(value.reveal())).collect();
            let known = self.people.entry(Digest::of(request.id.as_bytes())).or_default();
            if !known.is_empty() && known.is_disjoint(&now) {
                return Err(Error::input(format!(
                    "request number {position} of the sheet has the id of someone else's request"
                ))
                .hint("give it a new id; in a sheet without ids, keep every row in its place"));
            }
            known.extend(now);
        }
        Ok(())
    }

    fn search(&mut self, inputs: &Inputs, all: &mut Output, progress: &dyn Progress) -> Result<()> {
        let (mut requests, unclear) = Request::read_all(inputs.sheets, inputs.columns, progress)?;
        if requests.is_empty() && unclear == 0 {
            self.skipped.clear();
            return Ok(());
        }
        self.note_people(&requests)?;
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
            let found = if in_doubt { Found::ByNameOnly } else { Found::InOwnRecords };
            self.facts.insert(
                card.id.clone(),
                Fact { found, decision: decided.or((!in_doubt).then_some(Decision::Include)) },
            );
        }
        found.cards[..stated].iter().for_each(|card| _ = self.facts.remove(&card.id));

        let again: HashSet<&String> = found.cards.iter().map(|card| &card.id).collect();
        let asked: HashSet<&str> = requests.iter().map(|request| request.id.as_str()).collect();
        for card in all
            .cards
            .iter()
            .filter(|card| !again.contains(&card.id) && card.request().is_some_and(|id| asked.contains(id)))
        {
            self.facts
                .entry(card.id.clone())
                .or_insert(Fact { found: Found::NoLonger, decision: Some(Decision::Include) });
        }

        let mut report =
            CardsReport::new(&requests, &found, card_ids(&requests, &found, &all.cards), &corpus, unclear);
        report.cards.clone_from(&all.cards);
        let sources = record::sources(inputs.corpus, &corpus, &requests, &Silent)?;
        let draft = Draft { path: &all.path, existing: Existing::Add, sources, requests: &requests };
        let mut new = SearchRecord::new(draft.sources.clone(), report.documents, draft.merged(&[], &report));
        new.requests.iter_mut().for_each(|request| request.to_review = 0);
        new.skipped = report.skipped;
        self.skipped.clone_from(&new.skipped);
        self.add(new);
        Ok(())
    }

    /// A request keeps an earlier search, and so its date, if that was as complete and found the same, or if it found
    /// what a changed corpus no longer has.
    fn add(&mut self, mut new: SearchRecord) {
        for old in &mut self.searches {
            let is_as_complete =
                old.skipped == new.skipped || !old.skipped.iter().any(|skipped| skipped.may_hold_text);
            let earlier: HashMap<&String, &SearchedRequest> =
                old.requests.iter().map(|request| (&request.id, request)).collect();
            let stands = |request: &SearchedRequest| {
                earlier.get(&request.id).is_some_and(|&earlier| match old.corpus == new.corpus {
                    true => is_as_complete && earlier == request,
                    false => {
                        earlier.mentions > 0
                            && request.mentions == 0
                            && earlier.cards.len() == request.cards.len()
                    }
                })
            };
            new.requests.retain(|request| !stands(request));
            let again: BTreeSet<&String> = new.requests.iter().map(|request| &request.id).collect();
            old.requests.retain(|request| !again.contains(&request.id));
        }
        self.searches.push(new);
        self.searches.retain(|search| !search.requests.is_empty());
    }

    fn decided(self, mut cards: Vec<Card>, review: PathBuf) -> Register {
        let Self { facts, mut searches, skipped, .. } = self;
        let gaps = skipped.iter().filter(|skipped| skipped.may_hold_text);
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
            gaps: gaps.map(|skipped| format!("{} ({})", skipped.what, skipped.count)).collect(),
            undecided: facts.values().filter(|fact| fact.decision.is_none()).count(),
            review,
        }
    }
}
