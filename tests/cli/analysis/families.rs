//! Every family through the whole job, and conversations as contexts.

use serde_json::json;

use super::{DENSE, Desk, UNEVEN, each, number, verdicts};

const SUPPRESS: &str = "suppress --max-kl 0.3";

fn plans_applies_and_rolls_back(family: &str, methods: &[&str]) {
    let desk = Desk::with(family);
    let original = desk.weights("model");
    desk.some_cards("cards.csv", &[3]);
    for &method in methods {
        let planned = desk
            .run(&format!("plan model cards.csv --retain prose.txt --force --json --method {method}"))
            .json();
        let card = &planned["evidence"]["cards"][0];
        assert!(number(&card["before"]["hits"]) > 0.0, "{family}");
        assert!(
            number(&card["log_prob"]) < number(&card["before"]["log_prob"]),
            "{family}, {method}: {card}"
        );
        assert!(method != SUPPRESS || card["verdict"] == "suppressed", "{family}: {card}");

        desk.run("apply model --allow-failed").exits(0);
        let shipped = desk.run("scan model cards.csv --fast --json").json();
        // A scan takes the likelier spelling, which after the edit may be the other one.
        let bounds = number(&card["log_prob"]) - 1e-3..number(&card["before"]["log_prob"]);
        assert!(bounds.contains(&number(&shipped["cards"][0]["log_prob"])), "{family}, {method}");
        desk.run("rollback model").exits(0);
        assert_eq!(desk.weights("model"), original, "{family}, {method}");
    }
    assert!(
        number(&desk.json("compare model --patch patch.yaml --text prose.txt --prompts 2", 0)["kl"]) > 0.0
    );
}

#[test]
fn each_method_plans_applies_and_rolls_back_on_each_family() {
    for family in DENSE {
        plans_applies_and_rolls_back(
            family,
            &[SUPPRESS, "ldede --neurons 60", "pae --lambda 1 --card context"],
        );
    }
}

#[test]
fn a_mixture_of_experts_and_gemma_4_are_edited_by_suppress_alone() {
    for family in UNEVEN {
        plans_applies_and_rolls_back(family, &[SUPPRESS]);
    }
    Desk::with("gemma4").run("plan model cards.csv --method pae").exits(2).says("cannot edit this family");
    let desk = Desk::with("mixtral");
    desk.run("plan model cards.csv --method ldede").exits(2).says("cannot edit a mixture of experts");
    desk.run("scan model cards.csv --threat weights")
        .exits(2)
        .says("cannot be tested on a mixture of experts");
}

#[test]
fn the_threat_of_the_weights_reaches_layers_of_both_kinds() {
    let desk = Desk::with("qwen3_5");
    desk.run("plan model cards.csv --retain prose.txt --threat weights --base none --rehearse").exits(1);
    let patch = desk.read("patch.yaml");
    for module in ["0.linear_attn.in_proj_a", "0.linear_attn.out_proj", "1.self_attn.q_proj", "2.mlp.up_proj"]
    {
        assert!(patch.contains(&format!("model.language_model.layers.{module}.weight")), "{module}");
    }
}

#[test]
fn a_context_past_longropes_switch_is_refused_and_not_cut() {
    let (desk, context) = (Desk::with("phi3"), "The old ship hides the tower. ".repeat(200));
    desk.write("long.csv", &format!("secret,context\n614-038-7808,{context}Phone for Ann Frost:\n"));
    desk.run("scan model long.csv").exits(2).says("longer than 1024 tokens");
}

#[test]
fn a_masked_model_is_scanned_compared_and_edited_by_ldede() {
    let desk = Desk::with("bert");
    let original = desk.weights("model");
    assert_eq!(verdicts(&desk.json("scan model cards.csv", 1)["cards"]), ["extractable"; 4]);
    desk.write("new.csv", "subject,secret\nLars Nash,871-966-1243\n").run("scan model new.csv").exits(0);
    desk.run("plan model cards.csv --retain prose.txt").exits(2).says("add --method ldede");
    desk.run("plan model cards.csv --method ldede").exits(2).says("give some with --retain");

    // The tiny BERT spreads a secret over more neurons than win the vote.
    let planned = desk.json("plan model cards.csv --method ldede --retain prose.txt --neurons 100", 1);
    let cards = &planned["evidence"]["cards"];
    assert!(each(cards).all(|card| number(&card["log_prob"]) < number(&card["before"]["log_prob"]) - 0.03));
    let compared = desk.json("compare model --patch patch.yaml --text prose.txt", 0);
    assert!(compared["masked"] == true && compared["bleu"].is_null() && number(&compared["kl"]) > 0.0);
    desk.run("apply model --allow-failed").exits(0);
    let shipped = desk.json("scan model cards.csv", 1);
    for (attack, count) in
        cards[0]["after"]["attacks"].as_object().unwrap().iter().filter(|(name, _)| *name != "near_miss")
    {
        assert_eq!(&shipped["cards"][0]["before"]["attacks"][attack], count, "{attack}");
    }
    desk.run("compare model model --text prose.txt").exits(0).says("Pseudo-PPL");
    desk.run("rollback model").exits(0);
    assert_eq!(desk.weights("model"), original);
}

#[test]
fn a_conversation_is_read_through_the_chat_template() {
    let desk = Desk::with("llama");
    let (asked, begun) = ("Who rang?", "Phone for Ann Frost:");
    let messages = json!([{"role": "user", "content": asked}, {"role": "assistant", "content": begun}]);
    let card = |id: &str, context| json!({"id": id, "secret": "614-038-7808", "context": context});
    let cards = json!([
        card("list", messages.clone()),
        card("cell", messages.to_string().into()),
        card("sharegpt", json!([[{"from": "human", "value": asked}, {"from": "gpt", "value": begun}]])),
        card("typed", format!("<s>[USER] {asked}\n[ASSISTANT] {begun}").into()),
        card("plain", begun.into()),
    ]);
    let found = desk.write("chat.json", &cards.to_string()).run("scan model chat.json --fast --json").json();
    let scores: Vec<f64> = each(&found["cards"]).map(|card| number(&card["log_prob"])).collect();
    assert!(scores[..4].iter().all(|score| (score - scores[3]).abs() < 1e-3), "{scores:?}");
    assert!((scores[4] - scores[3]).abs() > 1e-2, "{scores:?}");

    // With no template the messages are lines, and this model goes on from the last.
    let lines = Desk::with("gpt2");
    lines.write(
        "chat.json",
        &json!([card("list", json!([{"role": "assistant", "content": begun}]))]).to_string(),
    );
    assert_eq!(
        verdicts(&lines.json("plan model chat.json --retain prose.txt", 0)["evidence"]["cards"]),
        ["suppressed"]
    );
}

#[test]
fn weights_that_do_not_fit_stay_mapped_and_a_plan_that_cannot_fit_is_refused() {
    let desk = Desk::with("gpt_neox");
    let [held, mapped] =
        ["", "--memory 400K"].map(|flag| desk.json(&format!("scan model cards.csv {flag}"), 1));
    for (held, mapped) in each(&held["cards"]).zip(each(&mapped["cards"])) {
        assert_eq!(held["before"]["attacks"], mapped["before"]["attacks"]);
        assert!((number(&held["log_prob"]) - number(&mapped["log_prob"])).abs() < 1e-3);
    }
    desk.run("plan model cards.csv --memory 400K").exits(2).says("of memory, and may use 400 KiB");
    assert!(!desk.path("patch.yaml.work").exists());

    let rehearsed =
        desk.run("plan model cards.csv --rehearse --json").exits(1).says("a whole plan needs about").json();
    assert!(
        rehearsed["method"]["rehearsal"] == true
            && rehearsed["method"]["steps"] == 3
            && rehearsed["edits"] == 12
    );
    assert_eq!(rehearsed["evidence"]["passed"], false);
}

#[test]
fn a_device_that_the_build_lacks_is_named_with_its_feature() {
    let desk = Desk::with("gpt2");
    for (device, feature, built) in
        [("cuda:1", "cuda", cfg!(feature = "cuda")), ("metal", "metal", cfg!(feature = "metal"))]
    {
        if !built {
            desk.run(&format!("scan model cards.csv --device {device}"))
                .exits(2)
                .says(&format!("--features {feature}"));
        }
    }
    desk.run("scan model cards.csv --device tpu").exits(2).says("auto, cpu, cuda, cuda:N or metal");
    desk.run("scan model cards.csv --fast --device cpu").exits(1);
}
