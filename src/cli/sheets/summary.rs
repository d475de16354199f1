//! What `cards` prints.

use ldede_core::wording::{counted, listed};
use ldede_data::import::{Role, Status};

use crate::CardsReport;
use crate::cli::console::table;

pub(super) fn text(report: &CardsReport) -> String {
    let mut lines = requests(report);
    let kinds: Vec<String> = report.kinds.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
    let kinds = if kinds.is_empty() { "none".to_owned() } else { kinds.join(", ") };
    lines.push(format!("Searched {}. Cards: {kinds}.", counted(report.documents as usize, "document")));
    lines.extend(missing(report));
    lines.extend(written(report));
    lines.extend(to_review(report));
    lines.extend(report.findings.iter().cloned());
    lines.join("\n")
}

/// The table of those who were found, and that of their mentions.
fn requests(report: &CardsReport) -> Vec<String> {
    let seen = || report.requests.iter().filter(|row| row.is_mentioned());
    let totals = seen().map(|row| {
        let is_bare = row.status == Status::NameOnly && row.cards.is_empty();
        vec![
            row.id.clone(),
            if is_bare { "name only".to_owned() } else { row.cards.len().to_string() },
            row.proposed.to_string(),
            (row.mentions + row.name_mentions).to_string(),
            row.first.clone().unwrap_or_default(),
        ]
    });
    let places = seen().flat_map(|row| row.places.iter().map(|place| vec![row.id.clone(), place.clone()]));
    let headed = |header: &[&str], mut rows: Vec<Vec<String>>| {
        rows.insert(0, header.iter().map(|&cell| cell.to_owned()).collect());
        (rows.len() > 1).then(|| table(&rows))
    };
    let totals = headed(&["request", "cards", "to review", "mentions", "first seen"], totals.collect());
    headed(&["request", "mentioned in"], places.collect()).into_iter().chain(totals).collect()
}

fn missing(report: &CardsReport) -> Vec<String> {
    let (seen, unseen): (Vec<_>, Vec<_>) = report.requests.iter().partition(|row| row.is_mentioned());
    let ids = unseen.iter().map(|row| &row.id).chain(seen.iter().flat_map(|row| &row.missing));
    let ids: Vec<&str> = ids.map(String::as_str).collect();
    let is_partial = report.skipped.iter().any(|skipped| skipped.may_hold_text);
    let label = if is_partial { "Unknown, since the search is incomplete" } else { "Not found" };
    let without_card = &report.without_card;
    let lines = [
        (!ids.is_empty()).then(|| format!("{label}: {}", ids.join(", "))),
        (!without_card.is_empty()).then(|| {
            let hint = "--mentions lists where";
            format!(
                "Mentioned, but without a card, so nothing of theirs is tested yet ({hint}): {}",
                listed(without_card)
            )
        }),
    ];
    lines.into_iter().flatten().collect()
}

fn written(report: &CardsReport) -> Vec<String> {
    let files = report.files.values().map(|file| {
        let (path, cards) = (&file.path, counted(file.cards, "card"));
        match (file.written, file.cards) {
            (true, all) if all == file.new => format!("Wrote {cards} to {path}."),
            (true, _) => format!("Wrote {cards} to {path}, {} of them new.", file.new),
            (false, 0) => format!("Nothing to write to {path}."),
            (false, _) => format!("{path} is up to date."),
        }
    });
    let record = report.search_record.iter().map(|path| format!("Wrote the search record to {path}."));
    let scrubbed = report.scrubbed.iter().map(|scrubbed| {
        let replacements = counted(scrubbed.replacements as usize, "replacement");
        let dropped = match scrubbed.dropped_records {
            0 => String::new(),
            count => format!(" and {} left out", counted(count as usize, "record")),
        };
        format!("Wrote the corpus to {}, with {replacements}{dropped}.", scrubbed.path)
    });
    files.chain(record).chain(scrubbed).collect()
}

fn to_review(report: &CardsReport) -> Vec<String> {
    if report.proposed == 0 {
        return Vec::new();
    }
    let next = match report.files.get(&Role::Review) {
        Some(review) => {
            format!(
                "Delete the cards in {} that are not the requesters', then run again with it as a second sheet, and --add.",
                review.path
            )
        }
        None => format!(
            "{} beside the requesters' data may be theirs too: see them with --review CARDS.",
            counted(report.proposed, "other value")
        ),
    };
    let is_left = report.scrubbed.as_ref().is_some_and(|scrubbed| scrubbed.dropped_records == 0);
    let left = is_left
        .then(|| "Values to review stay in the scrubbed corpus until they are among the cards.".to_owned());
    [next].into_iter().chain(left).collect()
}
