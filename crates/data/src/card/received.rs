//! The day on which each request arrived.

use jiff::civil::Date;

use super::dates;

/// The day that each cell of a column gives, if that is certain.
///
/// `01/02/2026` is read in the order of the column's other dates, and has no day if they do not settle that.
pub(super) fn days(cells: &[&str]) -> Vec<Option<Date>> {
    let readings: Vec<Readings> = cells.iter().map(|cell| Readings::of(cell)).collect();
    let shows = |day_first| readings.iter().any(|cell| cell.is_day_first == Some(day_first));
    let order = (shows(true), shows(false));
    let day = |cell: &Readings| match (&cell.days[..], order) {
        (&[only], _) | (&[only, _], (true, false)) | (&[_, only], (false, true)) => Some(only),
        _ => None,
    };
    readings.iter().map(day).collect()
}

#[derive(Default)]
struct Readings {
    /// The reading with the day first comes first.
    days: Vec<Date>,
    /// Whether the day comes first, if the cell shows that its column has that order.
    is_day_first: Option<bool>,
}

impl Readings {
    fn of(cell: &str) -> Self {
        if let Some(day) = dates::of_serial(cell) {
            return Self { days: vec![day], is_day_first: None };
        }
        let Some((range, mut days)) = dates::find(cell).next() else { return Self::default() };
        let text = &cell[range];
        // A year of two digits is in this century.
        days.retain(|day| day.year() >= 2000);
        days.dedup();
        // No one writes the month first with full stops.
        if text.contains('.') {
            days.truncate(1);
        }
        let mut numbers = text.split(['/', '-']).map(|number| number.trim().parse::<u16>());
        let is_day_first = match (numbers.next(), numbers.next()) {
            (Some(Ok(13..=31)), Some(Ok(_))) => Some(true),
            (Some(Ok(..=12)), Some(Ok(13..=31))) => Some(false),
            _ => None,
        };
        Self { days, is_day_first }
    }
}
