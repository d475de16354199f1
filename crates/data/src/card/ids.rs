//! Ids, which patches and reports publish.

use std::collections::{HashMap, HashSet};

use super::kind::{self, guess_kind};
use super::{dates, words};

/// Hands out ids that no other card has.
#[derive(Default)]
pub(crate) struct Ids {
    taken: HashSet<String>,
    counts: HashMap<String, usize>,
}

impl Ids {
    pub fn reserve(&mut self, id: &str) {
        self.taken.insert(id.to_owned());
    }

    /// `stem` if that is free, or else the first free one of `stem-2`, `stem-3` and so on.
    pub fn take(&mut self, stem: &str) -> String {
        let count = self.counts.entry(stem.to_owned()).or_default();
        loop {
            *count += 1;
            let id = numbered(stem, *count);
            if self.taken.insert(id.clone()) {
                return id;
            }
        }
    }
}

/// `stem` for the first of its name, then `stem-2`.
pub(super) fn numbered(stem: &str, count: usize) -> String {
    if count == 1 { stem.to_owned() } else { format!("{stem}-{count}") }
}

/// Whether an id is someone's address or number by its form alone.
pub(super) fn is_personal(id: &str) -> bool {
    match guess_kind(id) {
        "email" | "iban" | "card" => true,
        // Ticket numbers often look like phone numbers, so a leading `+` or `(` is required.
        "phone" => id.starts_with(['+', '(']),
        _ => false,
    }
}

/// Whether a label reveals `value` or its identifying part: an email address's local part, a number without its country
/// code, or a date in another order.
pub(super) fn reveals_value(label: &str, value: &str) -> bool {
    /// A shorter run of digits ends many numbers by chance.
    const MIN_DIGITS: usize = 7;
    if words::reveals(label, value) {
        return true;
    }
    if let Some((local, _)) = value.split_once('@') {
        let local = words::plain(local.split('+').next().unwrap_or(local));
        // Ids that `cards` makes have the kind in them.
        let is_telling = words::squeezed(&local).len() > 3 && !kind::is_known(&local) && local != "keep";
        return is_telling
            && (words::reveals(label, &local) || words::split(&words::plain(label), &local).len() > 1);
    }
    let digits = |text: &str| text.chars().filter(char::is_ascii_digit).collect::<String>();
    let (in_label, in_value) = (digits(label), digits(value));
    if in_label.len() < MIN_DIGITS {
        return false;
    }
    match dates::parse(value) {
        Some(days) => {
            let orders = |day: &jiff::civil::Date| {
                ["%Y%m%d", "%d%m%Y", "%m%d%Y"].map(|order| day.strftime(order).to_string())
            };
            days.iter().flat_map(orders).any(|spelt| in_label.contains(&spelt))
        }
        None => in_value.len() >= MIN_DIGITS && in_label.contains(&in_value[in_value.len() - MIN_DIGITS..]),
    }
}
