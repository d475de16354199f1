//! Projects, on the tiny chat model and its tickets.

mod file;
mod review;
mod routine;

use std::collections::BTreeMap;
use std::fs;

use crate::bytes::keys;
use crate::bytes::scene::Scene;
use crate::run::{Ran, column, source};

const ANN: &str = "id,name,phone,received\nDSR-1,Ann Birch,594-097-6890,2026-05-04\n";
const CLARA: &str = "DSR-2,Clara Dunn,241-033-8376,2026-06-02\n";
const REVIEW: &str = "ldede-private/review.csv";

/// A new project with one request, in which Ada signs.
fn project() -> Scene {
    let scene = Scene::new();
    scene.copy_in(&source("tests/fixtures/chat/model"), "desk");
    scene.write("tickets.jsonl", fs::read(source("tests/fixtures/chat/tickets.jsonl")).unwrap());
    scene.write("requests.csv", ANN);
    scene.write("ada", keys::private("ada"));
    scene.write("ada.pub", keys::public("ada"));
    scene.write("signers", format!("ada@example.com {}\n", keys::public("ada")));
    scene.ok("init desk --corpus tickets.jsonl --requests requests.csv --signers signers");
    scene.append("ldede.yaml", "max_kl: 0.6\n");
    scene
}

impl Scene {
    fn append(&self, name: &str, text: &str) {
        self.write(name, self.text(name) + text);
    }

    /// Runs the four commands, each of which `status` must have named.
    #[track_caller]
    fn month(&self, plan: &str) {
        for line in [plan, "sign", "apply", "audit"] {
            assert_eq!(self.ok("status --json").json()["next"], line.split(' ').next().unwrap());
            self.ok(line);
        }
        self.ok("status").says("No command is due");
    }

    /// Each request's outcome, on which the report, `status` and the extracts must agree.
    #[track_caller]
    fn outcomes(&self) -> Vec<String> {
        let of = |ran: Ran| {
            let requests = &ran.json()["requests"];
            let pairs = column(requests, "id").into_iter().zip(column(requests, "outcome"));
            BTreeMap::from_iter(pairs.map(|(id, outcome)| (id.to_owned(), outcome.to_owned())))
        };
        let all = of(self.run("status --json"));
        assert_eq!(of(self.run("audit -o other.html --force --json")), all);
        assert_eq!(
            BTreeMap::from_iter(all.keys().flat_map(|id| of(self.run(&format!("audit --card {id} --json"))))),
            all
        );
        all.into_values().collect()
    }
}
