//! The steps of one run.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use ldede_core::wording::{counted, listed};
use ldede_core::{Error, Progress, Result, search_record};

use super::options::CardsOptions;
use super::outputs;
use super::record::{self, Draft};
use super::report::{CardsReport, File, Role, Scrubbed};
use crate::card::{self, Card, Existing, Output, Request};
use crate::corpus::{Codec, Corpus, ScrubOptions};
use crate::search::{self, Found, Redactor};

/// Finds the people of some requests in a corpus, and writes their cards, as `ldede-patch cards` does.
/// The `codec` is that of [`CardsOptions::tokenizer`].
pub fn build_cards(
    options: &CardsOptions,
    codec: Option<Arc<dyn Codec>>,
    progress: &dyn Progress,
) -> Result<CardsReport> {
    options.check()?;
    let (mut requests, unclear) = Request::read_all(&options.sheets, &options.columns, progress)?;
    let past = options.past.iter().map(|path| card::read_past(path, &options.columns, progress));
    let past = past.collect::<Result<Vec<_>>>()?.concat();
    let mut corpus = Corpus::with_tokens(&options.corpus, codec, progress)?;
    if !requests.is_empty() {
        corpus.note_scrubbed_files(progress);
    }
    outputs::check(options, &corpus, progress)?;
    let mut found = find(options, &mut requests, &past, &corpus, progress)?;
    let draft = options.search_record.as_deref().map(|path| -> Result<Draft> {
        warn_of_gaps(&requests, progress);
        let sources = record::sources(&options.corpus, &corpus, &requests, progress)?;
        Ok(Draft { path, existing: options.existing(), sources, requests: &requests })
    });
    let draft = draft.transpose()?;

    // The files are read again under the lock, since another run may have added to them during the search.
    let _lock = outputs::lock(options);
    let mut outputs = outputs::open(options)?;
    prepare(&mut outputs, &mut found, &past, progress)?;
    let cards = &outputs[&Role::Cards].cards;
    let mut report =
        CardsReport::new(&requests, &found, card_ids(&requests, &found, cards), &corpus, unclear);
    report.cards.clone_from(cards);
    let mut record = draft.as_ref().map(|draft| draft.record(&report)).transpose()?;
    for (&role, output) in &outputs {
        let file = File {
            path: output.path.display().to_string(),
            cards: output.cards.len(),
            new: output.new,
            written: output.write()?,
        };
        report.files.insert(role, file);
    }
    if let Some(scrubbing) = options.scrubbing() {
        let cards: Vec<&Card> = cards.iter().chain(&past).collect();
        let redactor = Redactor::new(&requests, &cards, options.drop_records)?;
        scrub(&redactor, &corpus, scrubbing, &mut report, progress)?;
        if let Some((draft, record)) = draft.as_ref().zip(record.as_mut()) {
            let forgotten = draft.forgotten(record, &cards);
            report.findings.extend((!forgotten.is_empty()).then(|| {
                let ids = listed(&forgotten);
                format!("The scrubbed corpus still names requesters who have no card ({ids}). Name their sheet too.")
            }));
            let is_clean = |scrubbed: &&Scrubbed| scrubbed.left == 0 && forgotten.is_empty();
            record.scrubbed =
                report.scrubbed.as_ref().filter(is_clean).map(|scrubbed| search_record::Scrubbed {
                    replacements: scrubbed.replacements,
                    dropped_records: scrubbed.dropped_records,
                });
        }
    }
    if let Some((draft, record)) = draft.zip(record) {
        record.write(draft.path, true)?;
        report.search_record = Some(draft.path.display().to_string());
    }
    Ok(report)
}

/// Fails if the corpus has no text.
pub(super) fn search_in(
    requests: &mut [Request],
    corpus: &Corpus,
    options: search::Options,
    paths: &[PathBuf],
    progress: &dyn Progress,
) -> Result<Found> {
    let found = search::search(requests, corpus, options, progress)?;
    if found.documents == 0 && corpus.flaws().is_empty() {
        return Err(Error::input("there is no text in the corpus").at(paths[0].display()));
    }
    Ok(found)
}

fn find(
    options: &CardsOptions,
    requests: &mut [Request],
    past: &[Card],
    corpus: &Corpus,
    progress: &dyn Progress,
) -> Result<Found> {
    let outputs = outputs::open(options)?;
    let stays = !requests.is_empty() && options.existing() != Existing::Replace;
    let settled: Vec<&Card> =
        past.iter().chain(outputs[&Role::Cards].cards.iter().filter(|_| stays)).collect();
    let search = search::Options {
        contexts: options.contexts,
        others: options.others(),
        settled: &settled,
        places: options.mentions,
    };
    let mut found = search_in(requests, corpus, search, &options.corpus, progress)?;
    if requests.is_empty() {
        found.cards = std::mem::take(&mut found.others);
    }
    Ok(found)
}

/// Warns of what the report on these requests will lack.
pub(super) fn warn_of_gaps(requests: &[Request], progress: &dyn Progress) {
    for place in requests.iter().filter_map(|request| request.misdated.as_ref()) {
        progress.warn(&format!(
            "{place}: the date of receipt is unclear, and is not recorded; write it as 2026-05-04"
        ));
    }
    if requests.iter().any(|request| request.is_from_sheet && !request.is_recorded) {
        progress.warn("requests without an id are recorded by position, which the next batch repeats; add an `id` column");
    }
}

/// Gives the found cards their ids and keys, and decides what each file is to hold.
fn prepare(
    outputs: &mut BTreeMap<Role, Output>,
    found: &mut Found,
    past: &[Card],
    progress: &dyn Progress,
) -> Result<()> {
    for (&role, output) in outputs {
        let cards = match role {
            Role::Cards => &mut found.cards,
            Role::Review => &mut found.proposed,
            Role::Keep => &mut found.others,
        };
        let dropped = output.prepare(cards, past)?;
        let path = output.path.display();
        if output.flattened > 0 {
            let cards = counted(output.flattened, "card");
            progress.warn(&format!(
                "{path} has only plain text for {cards} whose conversations are in the corpus; \
                 `ldede-patch cards {path} --corpus FILE -o NEW` gives them those, with the same ids and keys"
            ));
        }
        if role == Role::Cards && !dropped.is_empty() {
            let ids = dropped.join(", ");
            progress
                .warn(&format!("--force drops these cards from {path}, which --add would have kept: {ids}"));
        }
    }
    Ok(())
}

/// For each request, the cards that were found for it, and those that an earlier run `held` for it.
pub(super) fn card_ids(requests: &[Request], found: &Found, held: &[Card]) -> Vec<Vec<String>> {
    let mut by_request = HashMap::<&str, Vec<&String>>::new();
    for (request, card) in held.iter().filter_map(|card| Some((card.request()?, card))) {
        by_request.entry(request).or_default().push(&card.id);
    }
    let of_request = |(request, person): (&Request, &search::Person)| {
        // Rows that share an id would otherwise each list all of its cards.
        let earlier = by_request.remove(request.id.as_str()).unwrap_or_default();
        let mut seen = HashSet::new();
        let all = person.cards.iter().map(|&at| &found.cards[at].id).chain(earlier);
        all.filter(|&id| seen.insert(id)).cloned().collect()
    };
    requests.iter().zip(&found.people).map(of_request).collect()
}

fn scrub(
    redactor: &Redactor,
    corpus: &Corpus,
    options: ScrubOptions,
    report: &mut CardsReport,
    progress: &dyn Progress,
) -> Result<()> {
    let (scrubbed, left) = redactor.scrub(corpus, options, progress)?;
    report.findings.extend(left.first.map(|place| {
        format!(
            "The scrubbed corpus still holds {}, the first in {place}.",
            counted(left.count as usize, "value")
        )
    }));
    report.scrubbed = Some(Scrubbed {
        path: options.folder.display().to_string(),
        replacements: scrubbed.replacements,
        dropped_records: scrubbed.dropped,
        left: left.count,
    });
    Ok(())
}
