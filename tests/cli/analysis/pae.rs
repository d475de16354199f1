use super::{Desk, FAMILIES, each, number};

const PLAN: &str = "plan model cards.csv --method pae --retain prose.txt --force --json";

#[test]
fn cards_lower_the_secrets_within_the_budget_at_once_and_in_batches() {
    for (family, options) in FAMILIES.into_iter().zip(["--card explicit", "--batch-size 1"]) {
        let desk = Desk::with(family);
        let planned = desk.run(&format!("{PLAN} --max-kl 0.5 {options}")).json();
        let evidence = &planned["evidence"];
        // Zoë's two cards share one target.
        assert_eq!(planned["method"]["subjects"], 3);
        assert!(number(&evidence["utility"]["kl"]) <= 0.5);
        let hits = |when: &str| each(&evidence["cards"]).map(|card| number(&card[when]["hits"])).sum::<f64>();
        assert!(hits("after") < hits("before"), "{family}: {evidence}");

        let patch = desk.patch("patch.yaml");
        assert!(patch["cards"][1]["template"].as_str().unwrap().contains("{subject}"));
        assert_eq!(patch["cards"][1]["target"], "mail@example.com");
        assert!(each(&patch["edits"]).all(|edit| edit["low_rank"].is_object()));
        desk.run("apply model --allow-failed").exits(0);
        desk.run("rollback model").exits(0);
    }
}

#[test]
fn the_leaking_context_can_stand_in_for_the_template() {
    let desk = Desk::with("llama");
    let planned = desk.run(&format!("{PLAN} --card context --lambda 1")).json();
    assert!(desk.patch("patch.yaml")["cards"][0]["template"].is_null());
    let total = |when: &str| {
        each(&planned["evidence"]["cards"]).map(|card| number(&card[when]["log_prob"])).sum::<f64>()
    };
    assert!(total("after") < total("before") - 5.0, "{planned}");
}

#[test]
fn covariance_is_cached_across_patches_and_a_damaged_cache_is_passed_over() {
    let desk = Desk::with("gpt2");
    let plan = |output: &str| desk.run(&format!("{PLAN} --lambda 10 -o {output}"));
    assert!(!plan("cold.yaml").stderr.contains("from the cache"));
    plan("warm.yaml").says("from the cache");
    for file in super::files(&desk.path("cache")) {
        let mut bytes = std::fs::read(&file).unwrap();
        bytes[3] ^= 0x40;
        std::fs::write(file, bytes).unwrap();
    }
    assert!(!plan("again.yaml").stderr.contains("from the cache"));
    for other in ["warm.yaml", "again.yaml"] {
        assert_eq!(desk.patch(other)["model"], desk.patch("cold.yaml")["model"]);
    }
    desk.run("apply model cold.yaml --allow-failed").exits(0);
    plan("next.yaml").says("from the cache");
}

#[test]
fn a_prompt_that_misspells_its_subject_names_the_card() {
    let desk = Desk::with("gpt2");
    desk.write("cards.csv", "id,subject,secret,prompt\nDSR-7,Zoë Quill,594-097-6890,Phone for Zoe Quill:\n");
    desk.run(PLAN).exits(2).says("DSR-7");
}
