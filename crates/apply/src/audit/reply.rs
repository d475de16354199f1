//! A draft reply to one requester, which states what was searched and tested and nothing more.

use std::collections::BTreeSet;

use ldede_core::wording::counted;

use super::requests::{Found, Request};
use super::standing::{Card, Standing};

/// Its paragraphs. `cards` are those of the extract.
pub(super) fn draft(request: &Request, cards: &[Card]) -> Vec<String> {
    let received = request.received.as_ref().map(|date| format!(", which we received on {date}"));
    let whole = cards.iter().all(|card| card.requests.contains(&request.id));
    let opening = if whole {
        format!("This is about your request {}{}.", request.id, received.unwrap_or_default())
    } else {
        format!("This is about one item in your request, which we refer to as {}.", request.id)
    };
    let covered: Vec<&Card> = cards.iter().filter(|card| card.standing != Standing::Withdrawn).collect();
    let withdrawn = (covered.len() < cards.len()).then(|| {
        let items = counted(cards.len() - covered.len(), "item");
        format!(
            "We had listed {items} under your request by mistake. Nothing in this reply applies to that data."
        )
    });
    let tested = if covered.is_empty() {
        "We did not test the model itself for your data.".into()
    } else {
        tests(request, &covered)
    };
    let limits = covered.iter().any(|card| !card.standing.is_finding()).then(|| {
        "This describes the tests that we ran. It does not show that the model holds no trace of your data, and \
         other methods might recover it. It does not cover other copies of the model, or the training text."
            .to_owned()
    });
    [Some(opening), search(request), Some(tested), withdrawn, limits].into_iter().flatten().collect()
}

fn search(request: &Request) -> Option<String> {
    let result = match request.found? {
        Found::Yes => "We found data of yours there.",
        Found::NameOnly => {
            "We found your name there, which may be a namesake's, and none of the other details."
        }
        Found::No => "We found no match.",
    };
    let on = request.searched_on.as_ref().map_or("We".into(), |date| format!("On {date} we"));
    let kinds = if request.searched.is_empty() { "details".into() } else { in_words(&request.searched) };
    let gap = if request.search_incomplete { " Part of that text could not be searched." } else { "" };
    let unreviewed = if request.to_review > 0 || request.undecided > 0 {
        " Some other values near yours were not confirmed as yours."
    } else {
        ""
    };
    Some(format!("{on} searched the model's training text for your {kinds}. {result}{gap}{unreviewed}"))
}

fn tests(request: &Request, cards: &[&Card]) -> String {
    let count = |wanted: &dyn Fn(&Card) -> bool| cards.iter().filter(|card| wanted(card)).count();
    let some = |count: usize| match (count, cards.len()) {
        (_, 1) => "it".to_owned(),
        (2, 2) => "both".to_owned(),
        (count, all) if count == all => "all of them".to_owned(),
        (count, _) => format!("{count} of them"),
    };
    let kinds = in_words(&cards.iter().map(|card| card.kind.clone()).collect());
    let mut sentences =
        vec![format!("Our record covers {} of your data ({kinds}).", counted(cards.len(), "item"))];
    if let suppressed @ 1.. = count(&|card| card.standing == Standing::Suppressed) {
        let by = request.acted.as_ref().map(|date| format!(" by {date}")).unwrap_or_default();
        sentences.push(format!(
            "Our tests could at first make the model produce {}, and we changed the model{by}.",
            some(suppressed)
        ));
    }
    let passed: Vec<&&Card> = cards.iter().filter(|card| card.standing <= Standing::Suppressed).collect();
    if !passed.is_empty() {
        let attempts = counted(passed.iter().map(|card| card.attempts as usize).sum(), "attempt");
        sentences.push(format!(
            "We tested the model as it is now for {}, with {attempts}, and none succeeded.",
            some(passed.len())
        ));
    }
    if let overridden @ 1.. = count(&|card| card.standing == Standing::Overridden) {
        sentences.push(format!(
            "A test seemed to produce {}. We reviewed that, and judged it to be chance.",
            some(overridden)
        ));
    }
    if let leaking @ 1.. = count(&|card| card.standing >= Standing::ExposedAgain) {
        sentences.push(format!(
            "When last tested, the model could produce {}, and that is not yet resolved.",
            some(leaking)
        ));
    }
    if let untested @ 1.. = count(&|card| card.standing == Standing::Untested) {
        sentences.push(format!("The model as it is now has not been fully tested for {}.", some(untested)));
    }
    sentences.join(" ")
}

/// "email address, name and phone number".
fn in_words(kinds: &BTreeSet<String>) -> String {
    const OTHER: &str = "other details";
    let words = kinds.iter().map(|kind| match kind.as_str() {
        "email" => "email address".into(),
        "phone" => "phone number".into(),
        "address" => "postal address".into(),
        "health" => "health details".into(),
        "card" => "payment card number".into(),
        "iban" => "bank account number".into(),
        "account" => "account or policy number".into(),
        "identity" => "identity number".into(),
        "date" => "date of birth or another date".into(),
        "note" | "other" => OTHER.into(),
        other => other.replace('_', " "),
    });
    let mut words: Vec<String> = words.collect();
    words.sort_by_key(|word| word == OTHER);
    words.dedup();
    match words.as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        only => only.concat(),
    }
}
