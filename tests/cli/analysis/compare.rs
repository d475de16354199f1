use super::{Desk, number};

#[test]
fn a_model_equals_itself_and_a_patch_equals_its_copy() {
    let desk = Desk::with("llama");
    let same = desk.json("compare model model --prompts 4", 0);
    assert!(
        same["kl"] == 0.0 && same["bleu"] == 1.0 && same["identical"] == 1.0 && same["text"] == "samples",
        "{same}"
    );

    let planned =
        desk.json("plan model cards.csv --method ldede --neurons 60 --retain prose.txt --max-kl 0.000001", 1);
    desk.run("apply model --out copy --allow-failed").exits(0);
    let tried = desk.json("compare model --patch patch.yaml --text prose.txt", 0);
    assert_eq!(tried, desk.json("compare model copy --text prose.txt", 0));
    assert!((number(&tried["kl"]) / number(&planned["evidence"]["utility"]["kl_text"]) - 1.0).abs() < 1e-3);
    // A line of the prose is over soon after the prompt, while the model's own samples run on into its records.
    let sampled = desk.json("compare model copy", 0);
    assert!(
        ["bleu", "meteor", "rouge_l"].iter().all(|measure| (0.0..1.0).contains(&number(&sampled[measure]))),
        "{sampled}"
    );
    assert!(tried["examples"].is_null() && tried["continuations"] == 32);
    desk.run("compare model copy --text prose.txt --reveal").exits(0).says("\nbefore  ");
}

#[test]
fn models_with_other_vocabularies_are_refused() {
    let (desk, other) = (Desk::with("llama"), Desk::with("gpt2"));
    desk.run(&format!("compare model {}", other.path("model").display()))
        .exits(2)
        .says("different vocabularies");
}
