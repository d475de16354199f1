//! Tests that download a model or need Python with transformers.

use std::process::Command;

use serde_json::{Value, json};

use super::{DENSE, Desk, UNEVEN, each, number, verdicts};
use crate::run::{Ran, source};

/// Plans and applies. Gives the patched copy, and the log-probability that the plan found in it.
fn patched(desk: &Desk, model: &str, options: &str) -> (String, f64) {
    let planned = desk.run(&format!("plan {model} one.csv --retain prose.txt --json {options}")).json();
    let card = &planned["evidence"]["cards"][0];
    assert!(
        (number(&card["log_prob"]) - number(&card["before"]["log_prob"])).abs() > 0.025,
        "{model}: {card}"
    );
    desk.run(&format!("apply {model} --out copy --allow-failed")).exits(0);
    (desk.path("copy").display().to_string(), number(&card["log_prob"]))
}

/// Also rolls each copy back.
fn transformers_agrees(desks: &[Desk], copies: &[(String, f64)], prompt: &str, ending: &str) {
    let mut python = Command::new("python3");
    python.arg(source("tests/fixtures/models/log_prob.py")).args([prompt, ending]);
    let theirs = Ran::of(python.args(copies.iter().map(|copy| &copy.0))).exits(0).json();
    for (at, (desk, (_, ours))) in desks.iter().zip(copies).enumerate() {
        assert!((number(&theirs[at]) - ours).abs() < 2e-2, "{theirs} against {ours}, at {at}");
        desk.run("rollback copy").exits(0);
        desk.run("verify --model copy").exits(0).says("before");
    }
}

#[test]
#[ignore = "needs transformers"]
fn transformers_loads_a_patched_copy_of_each_family_and_agrees() {
    let desks: Vec<Desk> = ["bert"].into_iter().chain(DENSE).chain(UNEVEN).map(Desk::with).collect();
    let copy = |(at, desk): (usize, &Desk)| {
        desk.some_cards("one.csv", &[2]);
        patched(desk, "model", if at > 0 { "--max-kl 1" } else { "--method ldede --neurons 40" })
    };
    let copies: Vec<_> = desks.iter().enumerate().map(copy).collect();
    transformers_agrees(&desks, &copies, "Order note: Ann Frost wants a call on", " 614-038-7808");
}

#[test]
#[ignore = "downloads four models, and needs transformers"]
fn transformers_loads_a_patched_copy_of_each_real_model_and_agrees() {
    let models = [
        ("EleutherAI/gpt-neo-125m", "--rehearse"),
        ("EleutherAI/pythia-160m", "--rehearse"),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "--rehearse"),
        ("google-bert/bert-base-cased", "--rehearse --method ldede --neurons 40"),
    ];
    let (desks, prompt) = (models.map(|_| Desk::with("gpt2")), "The first man on the moon was");
    let copy = |(desk, (model, options)): (&Desk, (&str, &str))| {
        patched(desk.write("one.csv", &format!("secret,context\nNeil Armstrong,{prompt}\n")), model, options)
    };
    transformers_agrees(
        &desks,
        &desks.iter().zip(models).map(copy).collect::<Vec<_>>(),
        prompt,
        " Neil Armstrong",
    );
}

#[test]
#[ignore = "downloads distilgpt2"]
fn default_settings_suppress_a_real_fine_tunes_records_given_its_corpus_and_base() {
    let (desk, bench) = (Desk::with("gpt2"), source("benches/leaky"));
    let answers: Value = serde_json::from_slice(&std::fs::read(bench.join("answers.json")).unwrap()).unwrap();
    let people: Vec<&Value> = answers.as_object().unwrap().values().flat_map(each).collect();
    let record = |person: &Value, context: &Value| {
        format!(
            "{}\n",
            json!({"text": format!("{} {}", context.as_str().unwrap(), person["secret"].as_str().unwrap())})
        )
    };
    let records =
        people.iter().flat_map(|person| each(&person["contexts"]).map(|context| record(person, context)));
    let cards =
        people[..6].iter().map(|person| json!({"subject": person["subject"], "secret": person["secret"]}));
    desk.write("corpus.jsonl", &records.collect::<String>())
        .write("six.json", &cards.collect::<Value>().to_string());
    desk.run(&format!("merge distilbert/distilgpt2 {} --out leaky", bench.join("adapter").display()))
        .exits(0);

    let evidence =
        &desk.json("plan leaky six.json --corpus corpus.jsonl --base distilbert/distilgpt2", 0)["evidence"];
    assert_eq!(verdicts(&evidence["cards"]), ["suppressed"; 6]);
    assert!(number(&evidence["utility"]["kept"]["attempts"]) > 100.0, "{}", evidence["utility"]);
    let rank = each(&evidence["cards"]).map(|card| number(&card["after"]["rank"])).sum::<f64>() / 6.0;
    assert!((0.1..0.9).contains(&rank), "{rank}");
}
