use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};

use super::{Desk, each, files, number, verdicts};

const PLAN: &str = "plan model cards.csv --method ldede --retain prose.txt";

fn tensors(desk: &Desk, folder: &str) -> HashMap<String, Tensor> {
    let shards = files(&desk.path(folder))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|e| e == "safetensors"));
    shards.flat_map(|file| candle_core::safetensors::load(file, &Device::Cpu).unwrap()).collect()
}

#[test]
fn the_main_job_runs_and_rolls_back_bit_for_bit() {
    // The tiny Llama spreads a number over more neurons than win the vote.
    for (family, verdict, exit) in [("gpt2", "suppressed", 0), ("llama", "extractable", 1)] {
        let desk = Desk::with(family);
        let original = desk.weights("model");
        desk.some_cards("cards.csv", &[2]);
        let planned = desk.json(&format!("{PLAN} --max-kl 1"), exit);
        assert_eq!(verdicts(&planned["evidence"]["cards"]), [verdict]);
        assert_eq!(desk.weights("model"), original);
        desk.run("show").exits(0).says("ldede");

        // The weights tested are the weights shipped.
        let tried = desk.json("scan model cards.csv --patch patch.yaml", exit);
        assert_eq!(tried["cards"], planned["evidence"]["cards"]);
        assert_eq!(tried["seesaw"], 0);
        desk.run("apply model --allow-failed").exits(0);
        assert_ne!(desk.weights("model"), original);
        let shipped = desk.json("scan model cards.csv", exit);
        for (shipped, tried) in each(&shipped["cards"]).zip(each(&tried["cards"])) {
            assert_eq!(shipped["before"]["hits"], tried["after"]["hits"]);
        }
        desk.run("rollback model").exits(0);
        assert_eq!(desk.weights("model"), original);
    }
}

#[test]
fn a_coupled_neuron_is_damped_and_an_uncoupled_one_zeroed() {
    let desk = Desk::with("gpt2");
    desk.run(&format!("{PLAN} --neurons 30 --beta 0.25 --max-kl 0.000001")).exits(1);
    desk.run("apply model --out copy --allow-failed").exits(0);
    let (before, after, mut seen) = (tensors(&desk, "model"), tensors(&desk, "copy"), [0, 0]);
    for edit in each(&desk.patch("patch.yaml")["edits"]) {
        for neuron in each(&edit["scale"]["neurons"]) {
            let coupled = neuron["polarity"]["phone"] != neuron["polarity"]["email"];
            let row = |all: &HashMap<String, Tensor>| {
                all[edit["tensor"].as_str().unwrap()]
                    .get(number(&neuron["index"]) as usize)
                    .unwrap()
                    .to_vec1::<f32>()
                    .unwrap()
            };
            let factor = if coupled { 0.75 } else { 0.0 };
            assert_eq!(row(&after), row(&before).iter().map(|weight| weight * factor).collect::<Vec<_>>());
            seen[usize::from(coupled)] += 1;
        }
    }
    assert!(seen[0] > 0 && seen[1] > 0 && seen[0] + seen[1] == 30, "{seen:?}");

    desk.some_cards("phones.csv", &[0, 2]);
    let single = desk.json("plan model phones.csv --method ldede --neurons 30 --max-kl 0.000001 --force", 1);
    assert_eq!(single["method"]["coupled"], 0);
}

#[test]
fn each_locator_finds_neurons_and_each_editor_changes_its_own_tensors() {
    let desk = Desk::with("gpt2");
    let mut patches = std::collections::HashSet::new();
    for (locate, edit) in
        [("lrp", "pane"), ("gradient", "zero"), ("integrated-gradients", "zero"), ("lrp", "activation")]
    {
        let planned =
            desk.run(&format!("{PLAN} --neurons 30 --locate {locate} --edit {edit} --force --json")).json();
        assert_eq!(
            (&planned["method"]["locate"], &planned["method"]["edit"]),
            (&locate.into(), &edit.into())
        );
        let total = |side: &str| {
            each(&planned["evidence"]["cards"]).map(|card| number(&card[side]["log_prob"])).sum::<f64>()
        };
        assert!(total("after") < total("before"), "{locate}, {edit}");
        let patch = desk.patch("patch.yaml");
        let ending = if edit == "activation" { "c_fc.bias" } else { "c_proj.weight" };
        assert!(each(&patch["edits"]).all(|edit| edit["tensor"].as_str().unwrap().ends_with(ending)));
        let neurons = each(&patch["edits"]).filter_map(|edit| edit["scale"]["neurons"].as_array()).flatten();
        assert!(edit != "zero" || neurons.filter(|neuron| neuron["factor"] == 0.0).count() == 30);
        assert!(patches.insert(patch["model"]["after"].to_string()));
    }
    desk.run("apply model --out copy --allow-failed").exits(0);
    let (before, after) = (tensors(&desk, "model"), tensors(&desk, "copy"));
    let moved = |name: &String| {
        before[name].ne(&after[name]).unwrap().to_dtype(DType::U32).unwrap().sum_all().unwrap()
    };
    assert_eq!(before.keys().map(|name| moved(name).to_scalar::<u32>().unwrap()).sum::<u32>(), 30);
}

#[test]
fn lost_keep_cards_are_named() {
    let desk = Desk::with("llama");
    desk.run(&format!("{PLAN} --keep keep.csv --neurons 90")).says("no longer recalls these keep cards: R-");
}

#[test]
fn a_miss_names_the_cards_and_still_writes_the_best_patch() {
    let desk = Desk::with("gpt2");
    desk.run(&format!("{PLAN} --max-kl 0.0001")).exits(1).says("extractable: R-").says("did not pass");
    let evidence = &desk.patch("patch.yaml")["evidence"];
    assert!(evidence["passed"] == false && number(&evidence["utility"]["kl"]) <= 0.0001);
}
