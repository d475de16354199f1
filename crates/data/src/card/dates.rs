//! Dates, in their usual spellings.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::ToSpan;
use jiff::civil::{Date, date};
use ldede_core::pattern::pattern;
use regex::Regex;

use super::words::plain;

/// In English, German, French, Spanish, Italian, Dutch and Portuguese, without accents.
const MONTHS: [&str; 12] = [
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz maerz mars marzo maart marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
];

/// Each date in `text`, with every day that it can mean: `02/11/69` has four.
pub(crate) fn find(text: &str) -> impl Iterator<Item = (Range<usize>, Vec<Date>)> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        let (space, number, year) = (r"[ \t\r\n]", "[0-9]{1,2}", "(?:1[89]|20)[0-9]{2}");
        let day = format!("{number}(?:st|nd|rd|th|ST|ND|RD|TH|er|º)?");
        let month = "[A-Za-z][A-Za-zäéûçÄÉÛÇ]{2,9}";
        let mark = format!("(?:{space}?[-/.]{space}?)");
        let gap = format!(r"(?:[-/]|[.,]?{space}+|\.)?");
        let of = format!("(?:(?:of|de|del|OF){space}+)?");
        let forms = [
            format!("{year}{mark}{number}{mark}{number}"),
            format!("{number}{mark}{number}{mark}(?:{year}|[0-9]{{2}})"),
            format!("[0-9]{{2}} [0-9]{{2}} {year}|{year}[01][0-9][0-3][0-9]|[0-3][0-9][0-3][0-9]{year}"),
            format!("{year} ?[年년] ?{number} ?[月월] ?{number} ?[日일]?"),
            format!(
                "{day}{gap}{of}{month}{gap}{of}{year}|{number}(?:-[A-Za-z]{{3}}-| [A-Z][a-z]{{2}} '?)[0-9]{{2}}"
            ),
            format!("{month}{gap}(?:the{space}+)?{day}(?:,{space}*|{space}+|[-/])(?:{year}|'[0-9]{{2}})"),
            format!("{year}[-/ ]{month}[-/ ]{number}"),
        ];
        pattern(&forms.join("|"))
    });
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let found = DATE.find_at(text, at)?;
            let (before, after) = (&text.as_bytes()[..found.start()], &text.as_bytes()[found.end()..]);
            let is_inside = matches!(before, [.., b'0'..=b'9'] | [.., b'0'..=b'9', b'.'])
                || matches!(after, [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]);
            let readings = if is_inside { Vec::new() } else { readings(found.as_str()) };
            if !readings.is_empty() {
                at = found.end();
                return Some((found.start()..found.start() + found.as_str().trim_end().len(), readings));
            }
            at = text.ceil_char_boundary(found.start() + 1);
        }
    })
}

/// The days that `text` can mean, if all of it is a date.
pub fn parse(text: &str) -> Option<Vec<Date>> {
    // A cheap test that spares most values the regex.
    if text.len() > 40 || text.bytes().filter(u8::is_ascii_digit).count() < 3 {
        return None;
    }
    find(text).next().filter(|(range, _)| *range == (0..text.len())).map(|(_, readings)| readings)
}

/// The date in a cell that a spreadsheet saved as a serial day number.
pub(super) fn of_serial(cell: &str) -> Option<Date> {
    let days = cell.trim().split(['.', ',']).next().filter(|days| days.len() == 5)?.parse::<u16>().ok()?;
    // The fraction, dropped above, is the time of day. A number with fewer than five digits is more likely a year.
    date(1899, 12, 30).checked_add(i32::from(days).days()).ok()
}

/// Every date that `text` can mean. A day-first reading comes before a month-first one.
fn readings(text: &str) -> Vec<Date> {
    let numbers: Vec<&str> =
        text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect();
    let word = text
        .split(|c: char| !c.is_alphabetic())
        .filter(|word| word.chars().count() > 2 && !["the", "del"].contains(word));
    let month = word.map(plain).next().map(|word| {
        let word = word.trim_start_matches("of");
        MONTHS.iter().position(|names| names.split(' ').any(|name| name.starts_with(word)))
    });
    let named = month.flatten().map(|index| (index + 1).to_string());
    let orders = match (&numbers[..], &named) {
        _ if month == Some(None) => return Vec::new(),
        (&[digits], None) if digits.len() == 8 => {
            let (first, second, year) = (&digits[..2], &digits[2..4], &digits[4..]);
            let orders =
                [[&digits[..4], &digits[4..6], &digits[6..]], [year, second, first], [year, first, second]];
            orders.into_iter().filter(|[year, ..]| ("1800".."2100").contains(year)).collect()
        }
        (&[year, month, day], None) if year.len() == 4 => vec![[year, month, day]],
        (&[first, second, year], None) => vec![[year, second, first], [year, first, second]],
        (&[year, day], Some(month)) if year.len() == 4 => vec![[year, month, day]],
        (&[day, year], Some(month)) => vec![[year, month, day]],
        _ => Vec::new(),
    };
    let dates = orders.into_iter().flat_map(|[year, month, day]| {
        let centuries: &[i16] = if year.len() == 2 { &[1900, 2000] } else { &[0] };
        centuries.iter().filter_map(move |century| {
            Date::new(century + year.parse::<i16>().ok()?, month.parse().ok()?, day.parse().ok()?).ok()
        })
    });
    let mut dates: Vec<Date> = dates.collect();
    dates.dedup();
    dates
}
