//! Whether a row of a sheet asks for erasure.

use ldede_core::Result;

use super::field::Field;
use super::source::Record;
use super::words;

/// Each right with the stems of its names. Erasure comes first, since a request can ask for several.
const RIGHTS: [(&str, &str); 5] = [
    (
        "erasure",
        "erase erasure delet forget forgot remov rtbf art17 article17 losch loesch efface \
         suppress supresi cancellazion verwijder 删除 削除",
    ),
    ("access", "access auskunft"),
    ("portability", "portab export"),
    ("rectification", "rectif correct"),
    ("an opt-out", "optout donotsell unsubscri objection restrict"),
];
/// Words beside which a word for erasure may deny it, question it, or mean only a mailing list.
const DOUBTS: &str = "no not non dont don never without except instead or maybe unclear cancel cancelled canceled undo \
                      undelete restore stop hold retain keep newsletter mailing nicht kein keine ohne oder pas sans \
                      sin niet geen";
/// Phrases in which such a word casts no doubt.
const HARMLESS: [&str; 6] = [
    "do not sell or share",
    "do not sell",
    "do not share",
    "do not contact",
    "no longer",
    "erasure or deletion",
];

/// Why a row is passed over.
pub(super) enum Skip {
    /// It does not ask for erasure.
    Settled(String),
    /// It may.
    Unclear(&'static str),
}

/// Why a row is not to be acted on. The reason uses our words and never the cell's.
///
/// `is_request` is false for a row of a file of cards, whose `type` may be a kind.
pub(super) fn reason_to_skip(record: &Record, is_request: bool) -> Result<Option<Skip>> {
    const CLOSED: [&str; 7] = ["rejected", "denied", "refused", "withdrawn", "cancelled", "canceled", "spam"];
    let status = words::plain(record.one(Field::Status)?.unwrap_or_default());
    if let Some(word) = CLOSED.iter().find(|word| words::split(&status, word).len() > 1) {
        return Ok(Some(Skip::Settled(format!("its status is {word}"))));
    }
    let stated: Vec<&str> = record.all(Field::RequestType).collect();
    let loose = record.one(Field::Type)?.filter(|text| is_request || right(text).is_some());
    // A `request` column may also hold an id or a whole letter.
    let named =
        record.one(Field::Request)?.filter(|text| is_request && text.len() <= 40 && right(text).is_some());
    let asked =
        if stated.is_empty() { loose.or(named).unwrap_or_default().to_owned() } else { stated.join(" ") };
    Ok(match right(&asked) {
        Some("erasure") if is_doubtful(&asked) => {
            Some(Skip::Unclear("its request type is unclear; write `erasure` if that is what it asks for"))
        }
        Some("erasure") => None,
        Some(other) => Some(Skip::Settled(format!("it asks for {other}, not erasure"))),
        None if asked.is_empty() => None,
        None => Some(Skip::Unclear("its request type is not a known word for erasure")),
    })
}

/// The right that a request type names.
pub(super) fn right(request_type: &str) -> Option<&'static str> {
    let text = words::squeezed(request_type);
    let invoked = |stems: &str| stems.split_whitespace().any(|stem| text.contains(stem));
    RIGHTS.iter().find(|(_, stems)| invoked(stems)).map(|&(right, _)| right)
}

fn is_doubtful(request_type: &str) -> bool {
    let text = HARMLESS.iter().fold(words::plain(request_type), |text, phrase| text.replace(phrase, " "));
    let mut words = text.split(|c: char| !c.is_alphanumeric());
    text.contains(['?', '不', '勿'])
        || text.contains("しない")
        || words.any(|word| DOUBTS.split_whitespace().any(|doubt| doubt == word))
}

/// Whether a cell could be a person's name, and is no ticket's subject line.
pub(super) fn is_a_name(cell: &str) -> bool {
    const OF_A_SUBJECT_LINE: [&str; 8] =
        ["request", "data", "account", "gdpr", "privacy", "please", "help", "me"];
    let is_of_a_line = |word: &str| {
        OF_A_SUBJECT_LINE.contains(&&*words::squeezed(word)) || word.len() > 5 && right(word).is_some()
    };
    !cell.split_whitespace().any(is_of_a_line)
        && !cell.contains(char::is_numeric)
        && cell.split_whitespace().count() <= 8
}
