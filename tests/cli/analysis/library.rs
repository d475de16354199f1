use ldede_patch::{Card, Engine, PlanOptions, ScanOptions, Silent, Verdict};

use super::Desk;

#[test]
fn a_program_can_plan_and_scan() -> ldede_patch::Result<()> {
    let desk = Desk::with("gpt2");
    let cards = [Card::builder("DSR-1", "614-038-7808")
        .subject("Ann Frost")
        .context("Phone for Ann Frost:")
        .build()?];
    let engine = Engine::open(desk.path("model"))?;
    let patch = engine.plan(&cards, &PlanOptions::default(), desk.path("patch.yaml"), &Silent)?;
    assert_eq!(patch.passed(), Some(true));
    let mut options = ScanOptions::default();
    options.patch = Some(patch);
    assert_eq!(
        engine
            .scan(&cards, &options, &Silent)?
            .cards()
            .map(|card| (card.id, card.verdict))
            .collect::<Vec<_>>(),
        [("DSR-1", Verdict::Suppressed)]
    );
    Ok(())
}
