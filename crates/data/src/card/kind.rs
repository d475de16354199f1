//! What sort of value a secret is.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use super::words;

/// Each built-in kind, and its other spellings without case or punctuation.
const KNOWN: [(&str, &[&str]); 8] = [
    ("email", &["email", "emails", "emailaddress", "mail"]),
    ("phone", &["phone", "phones", "phonenumber", "telephone", "telephonenumber", "tel", "mobile"]),
    ("name", &["name", "names", "fullname", "person", "personname"]),
    ("card", &["card", "cardnumber", "creditcard", "creditcardnumber"]),
    ("iban", &["iban"]),
    ("date", &["date"]),
    ("address", &["address", "postaladdress", "streetaddress"]),
    ("other", &["other"]),
];

/// `email`, `iban`, `card`, `date`, `phone`, `name`, `address` or `other`.
pub(crate) fn guess_kind(secret: &str) -> &'static str {
    static FORMS: LazyLock<[(&str, Regex); 6]> = LazyLock::new(|| {
        [
            ("email", r"^[^\s@]+@[^\s@]+\.[^\s@.]+$"),
            ("date", r"^((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d)$"),
            // An IPv4 address, and a US social security number: both would pass for a phone number.
            ("other", r"^(\d{1,3}(\.\d{1,3}){3}|\d{3}-\d\d-\d{4})$"),
            ("phone", r"^\(?\+?([\s()./\p{Pd}]*\d){7,15}(\s*(x|ext\.?)\s*\d{1,5})?$"),
            (
                "name",
                r"^(\p{Lu}[\pL\pM.'’-]*( [\pL\pM.'’-]+)* \p{Lu}[\pL\pM.'’-]*|[\p{Han}\p{Hangul}]{2,4})$",
            ),
            ("address", r"^\d{1,5}\pL?,? \pL+ .*\pL"),
        ]
        .map(|(kind, form)| (kind, pattern(form)))
    });
    let secret = secret.trim();
    if is_iban(secret) {
        return "iban";
    }
    if is_card_number(secret) {
        return "card";
    }
    FORMS.iter().find(|(_, form)| form.is_match(secret)).map_or("other", |(kind, _)| kind)
}

/// A kind in lower case, with built-in ones in their usual spelling. `None` if it is not a word.
pub(super) fn normalise(kind: &str) -> Option<String> {
    let squeezed = words::squeezed(kind);
    if let Some((known, _)) = KNOWN.iter().find(|(_, spellings)| spellings.contains(&squeezed.as_str())) {
        return Some((*known).to_owned());
    }
    let word = kind.starts_with(char::is_alphabetic)
        && kind.chars().count() <= 40
        && kind.chars().filter(|c| c.is_numeric()).count() < 4
        && kind.chars().all(|c| c.is_alphanumeric() || " _-/'’".contains(c));
    word.then(|| kind.to_lowercase())
}

/// The most words of a value that is not running text.
pub(crate) const SHORT_WORDS: usize = 5;

/// Whether many people may have this value, as they may a diagnosis or a birthday. A longer statement is one person's.
pub(crate) fn is_shareable(kind: &str, value: &str) -> bool {
    const MOST_CHARS: usize = 40;
    ["date", "health", "note"].contains(&kind)
        && value.split_whitespace().count() <= SHORT_WORDS
        && value.chars().count() <= MOST_CHARS
}

pub(super) fn is_known(kind: &str) -> bool {
    KNOWN.iter().any(|(known, _)| *known == kind)
}

/// Whether `text` has a payment card's length, an issuer's first digit and a Luhn check digit.
pub(crate) fn is_card_number(text: &str) -> bool {
    let digits: Option<Vec<u32>> =
        text.chars().filter(|c| !matches!(c, ' ' | '-')).map(|c| c.to_digit(10)).collect();
    let Some(digits) = digits else { return false };
    let issued = matches!(
        (digits.as_slice(), digits.len()),
        ([3, ..], 14..=16) | ([2, 2..=7, ..] | [5, ..], 16) | ([4 | 6, ..], 16 | 19)
    );
    let doubled = |digit: u32| digit * 2 - if digit > 4 { 9 } else { 0 };
    let terms = digits.iter().rev().enumerate().map(|(at, &d)| if at % 2 == 1 { doubled(d) } else { d });
    issued && terms.sum::<u32>().is_multiple_of(10)
}

/// Whether `text` has an IBAN's form and its ISO 7064 check digits.
pub(crate) fn is_iban(text: &str) -> bool {
    let code: Vec<u8> = text.bytes().filter(|&b| b != b' ').collect();
    let formed = (15..=34).contains(&code.len())
        && code[..2].iter().all(u8::is_ascii_alphabetic)
        && code[2..4].iter().all(u8::is_ascii_digit);
    formed
        && code[4..].iter().chain(&code[..4]).try_fold(0, |rest, &b| {
            let value = char::from(b).to_digit(36)?;
            Some((rest * if value < 10 { 10 } else { 100 } + value) % 97)
        }) == Some(1)
}
