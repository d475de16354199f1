use serde_json::json;

use super::{REVIEW, project};
use crate::bytes::scene::Scene;
use crate::run::column;

impl Scene {
    /// Sets the decision of each row that has `value`.
    fn decide(&self, value: &str, decision: &str) {
        let decided = |row: &str| match row.rsplit_once(',') {
            Some((start, _)) if row.contains(value) => format!("{start},{decision}\n"),
            _ => format!("{row}\n"),
        };
        self.write(REVIEW, self.text(REVIEW).lines().map(decided).collect::<String>());
    }

    fn with_a_namesake(self) -> Self {
        self.append(
            "tickets.jsonl",
            &format!("{}\n", json!({"text": "=Ann Birch of Leeds is on +44 7700 900123."})),
        );
        self
    }
}

#[test]
fn what_may_be_a_namesakes_is_a_finding_until_it_is_decided() {
    let scene = project();
    scene.ok("status").says("0 need a decision");
    assert!(scene.text("ldede-private/cards.yaml").contains("asthma"));

    let scene = scene.with_a_namesake();
    scene.run("audit").exits(1).says("namesake");
    let review = scene.text(REVIEW);
    assert!(
        review.contains(",'+44 7700 900123,'=Ann Birch of Leeds is on [+44 7700 900123],by name only"),
        "{review}"
    );
    scene.run("plan").exits(1).says("need a decision");
    scene.ok("sign");
    scene.ok("apply");
    assert_eq!(scene.outcomes(), ["undecided"]);
    scene.decide("by name only", " Reject");
    scene.decide("asthma", "include");
    assert_eq!(scene.outcomes(), ["suppressed"]);

    scene.remove(REVIEW);
    scene.append("requests.csv", "DSR-3,Zed Yarrow,555-010-9988,2026-06-03\n");
    scene.ok("audit");
    assert!(
        scene.text(REVIEW).contains(",reject") && !scene.text("ldede-private/cards.yaml").contains("900123")
    );
}

#[test]
fn a_fact_that_is_rejected_later_is_withdrawn_by_a_fresh_patch() {
    let scene = project();
    scene.month("plan");
    scene.decide("asthma", "reject");
    scene.month("plan");
    let audit = scene.ok("audit --json");
    assert!(audit.standings().contains(&"DSR-1-health withdrawn".into()), "{:?}", audit.standings());
    assert_eq!(column(&audit.json()["patches"], "id").len(), 1);
    scene.decide("asthma", "include");
    assert_eq!(scene.outcomes(), ["untested"]);
}

#[test]
fn the_review_is_read_as_spreadsheets_save_it_and_keeps_a_reviewers_notes() {
    let scene = project().with_a_namesake();
    scene.ok("status");
    let saved = "sep=;\r\nNote;ID;Decision\r\nZo\u{eb} rang her;DSR-1-phone-2;REJECT\r\n;;\r\n";
    scene.write(
        REVIEW,
        Vec::from_iter("\u{feff}".encode_utf16().chain(saved.encode_utf16()).flat_map(u16::to_le_bytes)),
    );
    scene.ok("status");
    assert!(scene.text(REVIEW).contains(",reject,Zoë rang her") && scene.text(REVIEW).contains("asthma"));

    for (text, cause) in [
        ("id,decision\nDSR-1-phone-2,maybe\n", "row 2: a decision is"),
        ("id,decision\nDSR-9,reject\n", "row 2: no proposed fact"),
        ("id,decision\nDSR-1-phone-2,reject\nDSR-1-phone-2,include\n", "row 3: an earlier row"),
        ("", "no columns"),
    ] {
        scene.write(REVIEW, text);
        scene.leaves_alone("plan", 2).says("review.csv").says(cause);
    }
}

#[test]
fn a_value_that_was_mistyped_in_the_sheet_can_be_rejected() {
    let scene = project();
    let sheet = scene.text("requests.csv");
    scene.write("requests.csv", sheet.replace("594-097-6890", "241-033-8376"));
    scene.ok("status");
    scene.write("requests.csv", sheet);
    scene.ok("status");
    scene.decide("no longer in the sheet", "reject");
    scene.ok("status");
    assert!(!scene.text("ldede-private/cards.yaml").contains("241-033-8376"));
}
