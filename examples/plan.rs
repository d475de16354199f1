//! Scans a model, and plans a patch if anything leaks. Exits with 1 unless every card was tested and none leaks.
//!
//!     cargo run --example plan -- tests/fixtures/models/gpt2 tests/fixtures/models/cards.csv patch.yaml

use std::process::ExitCode;

use ldede_patch::{Card, CompareOptions, Edited, Engine, PlanOptions, ScanOptions, Silent};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, cards, output] = &arguments[..] else { return Err("usage: plan MODEL CARDS PATCH".into()) };
    let engine = Engine::open(model)?;
    let cards = Card::read_all(cards, &Silent)?;

    let scan = engine.scan(&cards, &ScanOptions::default(), &Silent)?;
    for card in scan.cards() {
        println!("{}: {}, with {} hits in {} attempts", card.id, card.verdict, card.hits, card.attempts);
    }
    let mut passed = !scan.is_finding();
    if scan.cards().any(|card| card.verdict.leaks()) {
        let patch = engine.plan(&cards, &PlanOptions::default(), output, &Silent)?;
        passed = patch.passed() == Some(true);
        println!("wrote {output}; passed its tests: {passed}");
        let cost = engine.compare(Edited::Patch(&patch), &CompareOptions::default(), &Silent)?;
        println!("KL {:.4} a token", cost.kl);
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
