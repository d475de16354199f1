//! Values that are recognised by the words around them.

use std::sync::LazyLock;

use ldede_core::pattern::pattern;
use regex::Regex;

use crate::card::dates;
use crate::search::values::Value;
use crate::search::view::View;

const NAME: &str = r"\p{Lu}[\pL'-]+(?: (?:\p{Ll}{2,3} ){0,2}\p{Lu}[\pL'-]+){1,2}";
/// One that cannot be a year.
const POSTCODE: &str = "(?:[A-Z]{1,2}[0-9][0-9A-Z]? [0-9][A-Z]{2}|[0-9]{5}(?:-[0-9]{4})?)";
const RELATIVES: &str = "wife|husband|spouse|partner|fiancée?|mother|father|mum|mom|dad|son|daughter|child|sister|brother\
    |grand(?:mother|father|son|daughter)|aunt|uncle|cousin|next of kin|emergency contact|guardian|carer";

/// Postal addresses, account numbers, relatives and dates, with their ranges in the original text.
pub(super) fn by_wording(view: &View) -> Vec<Value> {
    static WORDINGS: LazyLock<[(&str, Regex); 4]> = LazyLock::new(|| {
        let word = r"\p{Lu}[\pL'-]+";
        let streets = "Street|St|Road|Rd|Lane|Ln|Avenue|Ave|Drive|Dr|Boulevard|Blvd|Court|Ct|Place|Pl|Square|Sq|Terrace|Crescent\
            |Close|Gardens|Grove|Highway|Parkway|Circle|Trail|Way|Row|Walk|Mews|Hill|Park";
        let room = r"(?:(?:Flat|Apt\.?|Apartment|Suite|Unit) [0-9A-Z]{1,5})";
        let number = "[0-9]{1,5}[A-Za-z]?";
        let street = [
            format!(
                r"(?:{room},? )?{number},? (?:(?:{word}|[NSEW]\.?|[0-9]+(?:st|nd|rd|th)) ){{1,4}}(?:{streets})(?-u:\b)(?:\.?,? {room})?"
            ),
            format!(
                r"{word} ?(?i:straße|strasse|str\.|weg|platz|gasse|allee|straat|laan|gatan|vej) {number}"
            ),
            format!(
                r"{number},? (?i:rue|avenue|boulevard|chemin|allée) (?:\p{{Ll}}{{1,3}}[ '])*{word}(?: {word})?"
            ),
            format!(
                r"(?:Calle|Avenida|Via|Viale|Piazza|Rua) (?:\p{{Ll}}{{1,5}} )*{word}(?: {word})?,? {number}"
            ),
        ];
        let code = format!("(?:{POSTCODE}|[0-9]{{4}})");
        let town = format!(r"(?:{code} )?{word}(?: {word}){{0,2}}");
        let places = format!(r"(?:\.?,\s*{town}|\r?\n{town},?(?: [A-Z]{{2}})? {code}|,? {code}){{0,4}}");
        // Whatever its street and its flat are called, an address is known by a number at each end.
        let part = r"[\p{Lu}0-9#][^\s,.;]*(?: [\p{Lu}0-9#][^\s,.;]*)*";
        let posted = format!(r"(?:{room},? )?{number} {part}(?:, {part})+,? {POSTCODE}(?-u:\b)");
        let accounts = "account|acct|customer|client|member(?:ship)?|policy|passport|patient|employee|licen[cs]e|tax|ssn\
            |social security|national insurance|nhs|mrn|kundennummer";
        let link = r"(?: (?:number|no\.?|id|ref))?(?: is)?[ :#]+";
        [
            ("address", format!("({posted}|(?:{}){places})", street.join("|"))),
            (
                "account",
                format!(
                    r"(?i:(?:{accounts}){link})([A-Z]{{0,4}}[ -]?[0-9](?:[0-9A-Z/-]| [0-9]){{3,}}[0-9A-Z])"
                ),
            ),
            ("name", format!(r"(?-u:\b)(?i:{RELATIVES})(?:'s name)?(?: is(?: called)?|[,:])? ({NAME})")),
            ("name", format!(r"({NAME})(?:,| is| \() ?(?:her|his|their|my) (?:{RELATIVES})")),
        ]
        .map(|(kind, wording)| (kind, pattern(&wording)))
    });
    let text = &*view.text;
    let worded = WORDINGS.iter().flat_map(|(kind, wording)| {
        wording.captures_iter(text).filter_map(move |found| Some((*kind, found.get(1)?.range())))
    });
    let all = worded.chain(dates::find(text).map(|(range, _)| ("date", range)));
    all.map(|(kind, range)| Value { range: view.origin(range.clone()), ..Value::new(text, range, kind) })
        .collect()
}
