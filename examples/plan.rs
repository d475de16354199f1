//! Scans a model, and plans a patch if anything leaks.
//!
//!     cargo run --example plan -- tests/fixtures/models/gpt2 tests/fixtures/models/cards.csv patch.yaml

use ldede_patch::{Card, Engine, PlanOptions, ScanOptions, Silent};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, cards, output] = &arguments[..] else { return Err("usage: plan MODEL CARDS PATCH".into()) };
    let (engine, cards) = (Engine::open(model)?, Card::read_all(cards, &Silent)?);

    let scan = engine.scan(&cards, &ScanOptions::default(), &Silent)?;
    scan.verdicts().for_each(|(id, verdict)| println!("{id}: {verdict}"));
    if scan.verdicts().any(|(_, verdict)| verdict.leaks()) {
        let mut options = PlanOptions::default();
        options.max_kl = 0.02;
        let patch = engine.plan(&cards, &options, output, &Silent)?;
        println!("wrote {output}; passed its tests: {}", patch.passed() == Some(true));
    }
    Ok(())
}
