//! Shards, and plans that were cut short. `tests/slurm` does the same on a real Slurm.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use ldede_patch::{Card, Engine, PlanOptions, Progress, Silent};

use super::{Desk, each, files, number};
use crate::run::{Ran, command};

/// Three lots of cards, of which the first four leak.
fn crowded() -> Desk {
    let desk = Desk::with("gpt2");
    let others = (100..126)
        .map(|n| format!("N-{n},Lars Nash {n},phone,{n}-071-{},Phone for Lars Nash {n}:\n", n * 17));
    desk.write("cards.csv", &others.fold(desk.read("cards.csv"), |text, row| text + &row));
    desk
}

fn run_shards(desk: &Desk, line: &str, count: usize) {
    for shard in 1..=count {
        assert_eq!(desk.json(&format!("{line} --shard {shard}/{count}"), 0)["shard"], shard);
    }
}

#[test]
fn a_scans_parts_add_up_to_the_whole_and_to_nothing_else() {
    let (desk, scan) = (crowded(), "scan model cards.csv");
    let combine = format!("{scan} --combine");
    desk.run(&combine).exits(2).says("no finished parts");
    run_shards(&desk, scan, 4);
    assert_eq!(desk.json(&combine, 1)["cards"], desk.json(scan, 1)["cards"]);

    let (part, moved) = (desk.path("parts/part-2-of-4"), desk.path("aside"));
    std::fs::rename(&part, &moved).unwrap();
    desk.run(&combine).exits(2).says("missing or unfinished parts: 2/4");
    std::os::unix::fs::symlink(&moved, &part).unwrap();
    std::os::unix::fs::symlink(&moved, desk.path("parts/again")).unwrap();
    desk.run(&combine).exits(2).says("part 2/4 is there twice");
    std::fs::remove_file(desk.path("parts/again")).unwrap();

    desk.run(&format!("{combine} --seed 1")).exits(2).says("made for another command");
    desk.run(&format!("{scan} --fast --shard 1/4")).exits(2).says("made for another command");
    desk.write("edited.csv", &desk.read("cards.csv").replace("614-038-7808", "614-038-7809"));
    desk.run("scan model edited.csv --combine").exits(2).says("made for another command");

    let chunk = moved.join("before-1.step");
    let mut bytes = std::fs::read(&chunk).unwrap();
    *bytes.iter_mut().rfind(|byte| **byte == b'1').unwrap() = b'2';
    std::fs::write(chunk, bytes).unwrap();
    desk.run(&combine).exits(2).says("before-1.step: it is damaged");
    desk.run(&format!("{scan} --shard 2/4")).exits(0);
    desk.run(&combine).exits(1);
    desk.run(&format!("{scan} --shard 1/2")).exits(0);
    desk.run(&combine).exits(2).says("of another split");
}

#[test]
fn a_plans_parts_give_the_edits_of_one_process() {
    for method in ["ldede --neurons 30", "pae --lambda 10", "suppress --max-kl 1"] {
        let desk = crowded();
        let plan = format!("plan model cards.csv --keep keep.csv --retain prose.txt --method {method}");
        run_shards(&desk, &plan, 2);
        let combined = desk.run(&format!("{plan} --combine --json"));
        assert!(!combined.stderr.contains("Measuring the covariance"), "{combined:?}");
        std::fs::remove_dir_all(desk.path("cache")).ok();
        let (combined, single) = (combined.json(), desk.run(&format!("{plan} -o single.yaml --json")).json());
        if method.starts_with("ldede") {
            assert_eq!(desk.patch("patch.yaml")["edits"], desk.patch("single.yaml")["edits"]);
        }
        // Covariance is summed in another order, which moves the last bits of an edit.
        for (combined, single) in each(&combined["evidence"]["cards"]).zip(each(&single["evidence"]["cards"]))
        {
            assert_eq!(
                (&combined["before"], &combined["verdict"]),
                (&single["before"], &single["verdict"]),
                "{method}"
            );
            assert!(
                method.starts_with("suppress")
                    || (number(&combined["log_prob"]) - number(&single["log_prob"])).abs() < 0.1
            );
        }
    }
}

#[test]
fn a_shard_is_read_from_a_job_array() {
    let desk = Desk::with("gpt2");
    let task = |values: [u32; 5]| {
        let names = ["ID", "MIN", "MAX", "STEP", "COUNT"].map(|name| format!("SLURM_ARRAY_TASK_{name}"));
        let mut scan = command(desk.0.path());
        scan.args("scan model cards.csv --fast --shard auto".split(' '));
        Ran::of(scan.envs(names.into_iter().zip(values.map(|value| value.to_string()))))
    };
    task([0, 0, 3, 1, 4]).exits(0).says("part 1/4");
    task([30, 10, 30, 10, 3]).exits(0).says("part 3/3");
    task([5, 1, 5, 1, 3]).exits(2).says("have gaps");
    desk.run("scan model cards.csv --shard auto").exits(2).says("sbatch --array");
    desk.run("scan model cards.csv --shard 0/4").exits(2).says("from 1 to N");
}

/// Keeps what it is told, with a `+` for each advance, and stops the plan dead once that ends with `.1`.
struct Watcher(Mutex<String>, Option<&'static str>);

impl Progress for Watcher {
    fn stage(&self, name: &str, _: u64) {
        self.note(name);
    }

    fn advance(&self, _: u64) {
        self.note("+");
    }

    fn note(&self, message: &str) {
        let mut heard = self.0.lock().unwrap();
        heard.push_str(message);
        if self.1.is_some_and(|stop| heard.ends_with(stop)) {
            drop(heard);
            std::panic::resume_unwind(Box::new(()));
        }
    }
}

#[test]
fn a_plan_that_was_cut_short_goes_on_to_the_same_patch() {
    let desk = Desk::with("gpt2");
    let engine = Engine::open(desk.path("model")).unwrap();
    let cards = Card::read_all(desk.path("cards.csv"), &Silent).unwrap();
    let mut options = PlanOptions::default();
    (options.retain, options.max_kl) = (Some(desk.path("prose.txt")), 0.5);
    let plan = |name: &str, stop| {
        let watcher = Watcher(Mutex::default(), stop);
        let ended = catch_unwind(AssertUnwindSafe(|| {
            engine.plan(&cards, &options, desk.path(name), &watcher).unwrap()
        }));
        assert_eq!(ended.is_ok(), stop.is_none());
        watcher.0.into_inner().unwrap()
    };
    let fitting = "Fitting, round 1";
    let whole = plan("whole.yaml", None);
    plan("cut.yaml", Some("Fitting, round 1++++++"));
    plan("cut.yaml", Some("Attacking the patched model+"));
    for file in files(&desk.path("cut.yaml.work")) {
        let text = String::from_utf8_lossy(&std::fs::read(&file).unwrap()).into_owned();
        assert!(super::privacy::PLANTED.iter().all(|value| !text.contains(value)), "{}", file.display());
    }
    let resumed = plan("cut.yaml", None);
    assert!(
        resumed.contains("going on from")
            && resumed.contains(&format!("{fitting}+Measuring"))
            && whole.contains(&format!("{fitting}++++++"))
    );
    for section in ["model", "evidence"] {
        assert_eq!(desk.patch("cut.yaml")[section], desk.patch("whole.yaml")[section]);
    }
    assert!(!desk.path("cut.yaml.work").exists());
}
