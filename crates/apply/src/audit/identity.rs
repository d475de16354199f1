//! Matches results from different tests to the same card, and cards to their requests.
//!
//! The audit never sees a secret. It has a card's id, its kind, its HMAC if it has a key, and the secret's
//! log-probability, which is the same whenever one card is tested on the same weights.

use std::collections::{BTreeSet, HashMap};

use ldede_core::Digest;
use ldede_core::evidence::CardResult;

use super::ids::{KINDS_IN_IDS, is_number, is_row_number};
use super::tests_on_record::Test;

/// Log-probabilities within this many nats of each other are one measurement.
const SAME_MEASUREMENT: f64 = 2e-3;
/// Log-probabilities this many nats apart, on the same weights, are of different cards.
const DIFFERENT_CARD: f64 = 0.5;

/// One card, through all the tests that have it.
#[derive(Debug, Default)]
pub(super) struct KnownCard {
    pub id: String,
    pub kind: String,
    /// More than one if it was given a new key.
    pub hmacs: Vec<String>,
    /// The ids of its requests. Never empty: a card with no known request uses its own id.
    pub requests: BTreeSet<String>,
    /// The position of each test that has it, and of its result there.
    pub results: Vec<(usize, usize)>,
    pub withdrawn: bool,
    /// The secret's log-probability, keyed by the weights' digest and by whether the first release measured it (that
    /// release built prompts differently).
    log_probs: HashMap<(Digest, bool), f64>,
}

/// Every card that the tests name, in the order of their first appearance.
pub(super) fn cards_of(tests: &[Test]) -> Vec<KnownCard> {
    let mut cards: Vec<KnownCard> = Vec::new();
    let mut by_id = HashMap::<&str, Vec<usize>>::new();

    for (position, test) in tests.iter().enumerate() {
        for id in &test.withdraws {
            by_id.get(id.as_str()).into_iter().flatten().for_each(|&at| cards[at].withdrawn = true);
        }
        for (row, result) in test.results.iter().enumerate() {
            let id = own_id(result);
            let namesakes = by_id.entry(id).or_default();
            let is_free = |&at: &usize| cards[at].results.last().is_none_or(|&(last, _)| last != position);
            let free: Vec<usize> = namesakes.iter().copied().filter(is_free).collect();
            let at = same_card(result, test, &free, &cards).unwrap_or_else(|| {
                namesakes.push(cards.len());
                cards.push(KnownCard { id: id.into(), kind: result.kind.clone(), ..Default::default() });
                cards.len() - 1
            });
            cards[at].add(result, test, (position, row));
        }
    }
    let guessed: Vec<String> = cards.iter().map(|card| request_in_id(card, &by_id, &cards).into()).collect();
    for (card, request) in cards.iter_mut().zip(guessed).filter(|(card, _)| card.requests.is_empty()) {
        card.requests.insert(request);
    }
    cards
}

impl KnownCard {
    /// Whether `--card ID` selects this card, by its own id or a request's.
    pub fn answers_to(&self, id: &str) -> bool {
        self.id == id || self.requests.contains(id)
    }

    fn add(&mut self, result: &CardResult, test: &Test, place: (usize, usize)) {
        self.results.push(place);
        self.requests.extend(result.request.clone());
        self.withdrawn &= !test.restores;
        if let Some(hmac) = result.hmac.as_ref().filter(|hmac| !self.hmacs.contains(hmac)) {
            self.hmacs.push(hmac.clone());
        }
        self.log_probs.extend(log_probs(result, test));
    }

    /// Pairs of its own and the result's log-probabilities on the same weights.
    fn beside(&self, result: &CardResult, test: &Test) -> impl Iterator<Item = (f64, f64)> {
        log_probs(result, test).filter_map(|(key, theirs)| Some((*self.log_probs.get(&key)?, theirs)))
    }
}

/// The earlier card, among those with the same id, that `result` belongs to. `None` if in doubt, so that the earlier
/// cards stay untested.
fn same_card(result: &CardResult, test: &Test, namesakes: &[usize], cards: &[KnownCard]) -> Option<usize> {
    let find = |is_it: &dyn Fn(&KnownCard) -> bool| namesakes.iter().copied().find(|&at| is_it(&cards[at]));
    let same_hmac = |card: &KnownCard| result.hmac.as_ref().is_some_and(|hmac| card.hmacs.contains(hmac));
    // Every memorised secret has a log-probability near 0, so those tell nothing.
    let agree = |(ours, theirs): (f64, f64)| ours < -1.0 && (ours - theirs).abs() <= SAME_MEASUREMENT;
    let same_measurement =
        |card: &KnownCard| card.kind == result.kind && card.beside(result, test).any(agree);
    if let Some(at) = find(&same_hmac).or_else(|| find(&same_measurement)) {
        return Some(at);
    }
    if is_row_number(own_id(result)) && !result.past && !test.repeats_ids {
        return None;
    }
    let may_be = |&at: &usize| {
        let card = &cards[at];
        card.kind == result.kind
            && (card.hmacs.is_empty() || result.hmac.is_none() && test.first_release)
            && !card.beside(result, test).any(|(ours, theirs)| (ours - theirs).abs() > DIFFERENT_CARD)
    };
    let mut candidates = namesakes.iter().copied().filter(may_be);
    candidates.next().filter(|_| candidates.next().is_none())
}

fn log_probs(result: &CardResult, test: &Test) -> impl Iterator<Item = ((Digest, bool), f64)> {
    let comparable = test.same_files && test.rounded.is_none();
    let sides = [(test.before, &result.before), (test.tested, &result.after)];
    let measured =
        sides.into_iter().filter_map(|(weights, attacked)| Some((weights?, attacked.as_ref()?.log_prob?)));
    measured.filter(move |_| comparable).map(|(weights, log_prob)| ((weights, test.first_release), log_prob))
}

/// The result's card id, without the prefix such as `past2:` that a test adds to a duplicate id.
fn own_id(result: &CardResult) -> &str {
    let renamed = result.id.strip_prefix("past").and_then(|rest| rest.split_once(':'));
    renamed.filter(|(count, _)| is_number(count)).map_or(&result.id, |(_, id)| id)
}

/// The request of a card that records none. `cards` names a request's cards `DSR-7-phone`, and adds a count for
/// each further value, spelling or round of review: `DSR-7-phone-2-2`, or `A-2` for the card `A`.
fn request_in_id<'a>(card: &'a KnownCard, by_id: &HashMap<&str, Vec<usize>>, cards: &[KnownCard]) -> &'a str {
    let without_count =
        |id: &&'a str| id.rsplit_once('-').filter(|(_, end)| is_number(end)).map(|(stem, _)| stem);
    let stems: Vec<&str> = std::iter::successors(Some(card.id.as_str()), without_count).collect();
    let without_kind = |stem: &&'a str| {
        let mut kinds = [card.kind.as_str()].into_iter().chain(KINDS_IN_IDS);
        kinds.find_map(|kind| stem.strip_suffix(kind)?.strip_suffix('-'))
    };
    let is_card =
        |stem: &&str| by_id.get(stem).is_some_and(|all| all.iter().any(|&at| cards[at].kind == card.kind));
    let request = stems.iter().find_map(without_kind).or_else(|| stems.iter().copied().rfind(is_card));
    // A small number is only a row number, and would group different people's cards under one request.
    request
        .filter(|request| !(request.is_empty() || is_number(request) && request.len() < 4))
        .unwrap_or(&card.id)
}
