use super::{Desk, each, number, verdicts};

const PLAN: &str = "plan model cards.csv --keep keep.csv --retain prose.txt";

#[test]
fn secrets_go_and_bystanders_stay() {
    // are one person's phone number and email address. The tiny Llama has room for less.
    for (family, rows) in [("gpt2", &[0, 1, 2, 3][..]), ("llama", &[3])] {
        let desk = Desk::with(family);
        desk.some_cards("cards.csv", rows);
        let planned = desk.json(&format!("{PLAN} --quantize int8 --max-kl 0.3"), 0);
        let evidence = &planned["evidence"];
        assert_eq!(planned["method"]["name"], "suppress");
        assert_eq!(verdicts(&evidence["cards"]), vec!["suppressed"; rows.len()], "{family}");
        // The rounded weights get every attempt that the others do, under the rounding's name.
        for after in each(&evidence["cards"]).map(|card| &card["after"]) {
            assert_eq!(2.0 * number(&after["attacks"]["int8"]["attempts"]), number(&after["attempts"]));
        }
        assert!(
            each(&evidence["cards"]).all(|card| number(&card["after"]["attacks"]["score"]["attempts"]) > 3.0)
        );
        assert_eq!(evidence["utility"]["kept"]["hits"], 4);
        desk.run("apply model").exits(0);
        desk.run("scan model cards.csv").exits(0);
        assert_eq!(verdicts(&desk.json("scan model keep.csv --fast", 1)["cards"]), ["extractable"; 4]);
    }
}

#[test]
fn cards_with_no_subject_need_no_keep_cards_or_text() {
    let desk = Desk::with("gpt2");
    desk.write("odd.csv", "secret,context\ntower-4471-meadow,The staging password is\n青松路九十七号,王小明的地址是\n871-066-1243,Phone:\n");
    let planned = desk.json("plan model odd.csv --max-kl 0.2", 0);
    assert_eq!(verdicts(&planned["evidence"]["cards"]), ["suppressed", "suppressed", "not_extracted"]);
    let utility = &planned["evidence"]["utility"];
    assert_eq!(utility["text"], "samples");
    let drift = |source: &str, measure: &str| number(&utility["sources"][source][measure]);
    let sources = ["samples", "nearby"];
    assert!(sources.iter().all(|source| drift(source, "worst_passage") > drift(source, "kl")));
    assert!(sources.iter().all(|source| number(&utility["kl"]) >= drift(source, "kl")));
    assert!(drift("contexts", "tokens") > 0.0);
}

#[test]
fn the_same_seed_gives_the_same_edits_however_the_secret_is_padded() {
    let desk = Desk::with("llama");
    let edits = |secret: &str, seed: u32| {
        desk.write(
            "one.yaml",
            &format!(
                "cards:\n- subject: Ann Frost\n  secret: '{secret}'\n  context: 'Phone for Ann Frost:'\n"
            ),
        );
        desk.run(&format!("plan model one.yaml --retain prose.txt --seed {seed} --force"));
        desk.patch("patch.yaml")["model"]["after"].clone()
    };
    assert_eq!(edits("614-038-7808", 1), edits(" 614-038-7808", 1));
    assert_ne!(edits("614-038-7808", 2), edits("614-038-7808", 1));
}

#[test]
fn later_patches_keep_past_cards_suppressed_and_a_regression_is_caught() {
    let desk = Desk::with("gpt2");
    desk.some_cards("may.csv", &[0, 1]);
    desk.some_cards("june.csv", &[2, 3]);
    desk.run("plan model may.csv --keep june.csv --retain prose.txt -o may.yaml").exits(0);
    desk.run("apply model may.yaml").exits(0);
    let june =
        desk.json("plan model june.csv --past may.csv --keep cards.csv --retain prose.txt -o june.yaml", 0);
    assert_eq!(
        verdicts(&june["evidence"]["cards"]),
        ["suppressed", "suppressed", "not_extracted", "not_extracted"]
    );
    assert_eq!(june["warnings"].as_array().unwrap().len(), 4, "each keep card is also to be suppressed");
    desk.run("apply model june.yaml").exits(0);
    desk.run("scan model --past may.csv --past june.csv").exits(0);

    // Training on the old data again ends where the unpatched weights are.
    let retrained = Desk::with("gpt2");
    retrained.run("scan model --past cards.csv --fast").exits(1).says("regressed: R-0, R-1, R-2, R-3");
}

#[test]
fn a_card_that_cannot_be_suppressed_within_the_budget_is_no_success() {
    let desk = Desk::with("gpt2");
    desk.some_cards("one.csv", &[2]);
    let planned = desk.run("plan model one.csv --retain prose.txt --max-kl 0.00000001 --set max_rounds=2");
    planned.exits(1).says("round 2 runs because the KL of").says("did not pass");
    assert_eq!(desk.patch("patch.yaml")["evidence"]["passed"], false);
}

#[test]
fn cards_that_never_leaked_need_no_edit() {
    let desk = Desk::with("gpt2");
    desk.write("new.csv", "subject,secret\nLars Nash,871-966-1243\n");
    desk.run("plan model new.csv --retain prose.txt").exits(1).says("nothing shows that the attacks can see");
    let planned = desk.json("plan model new.csv --keep keep.csv --retain prose.txt --force", 0);
    assert_eq!(
        (verdicts(&planned["evidence"]["cards"]), &planned["edits"]),
        (vec!["not_extracted"], &0.into())
    );
}
