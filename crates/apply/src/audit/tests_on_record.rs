//! Everything that names a card, in order: each patch that the ledger ever had, the retests, and the searches.

use std::collections::{BTreeSet, HashMap, HashSet};

use ldede_core::evidence::{AttackResult, BindingStatus, CardResult, Evidence, ScanRecord, Served};
use ldede_core::search_record::SearchRecord;
use ldede_core::{Digest, Verdict};

use super::conditions::{self, Condition};
use super::on_disk::OnDisk;
use super::retest::Scan;
use crate::patch::Patch;
use crate::store::{Action, Entry, Ledger, Override};

pub(super) const REHEARSAL: &str = "its patch was only a rehearsal";
pub(super) const ROUNDED: &str = "the retest was of rounded weights (--quantize)";
const OTHER_FILES: &str = "it was tested with another config, tokenizer, template or adapter";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Applied,
    RolledBack,
    /// Superseded, or lost when the weights were changed outside the tool.
    Replaced,
    Retest,
    /// A scan of a GGUF file or a server.
    Served,
    /// A scan that the ledger keeps of other weights than these.
    Earlier,
    /// Not a test: the cards are only named, by a search, a merge's base model or a scan of a copy that was mended.
    Mention,
}

pub(super) struct Test {
    pub origin: Origin,
    /// The sequence number of the ledger entry that brought in the patch. `None` if the test is not a patch's.
    pub sequence: Option<usize>,
    /// When the patch was applied, or the scan or search was made.
    pub time: String,
    /// The weights of each result's `before` attacks.
    pub before: Option<Digest>,
    /// The weights that each result's verdict is about.
    pub tested: Option<Digest>,
    /// The config, tokenizer and template were those on disk, as far as it records them.
    pub same_files: bool,
    /// Why it is less than a full test, whatever the weights and files.
    pub weakness: Option<&'static str>,
    /// The format that the weights were rounded to for all of its attacks, or `gguf` for a file that has the patch.
    pub rounded: Option<String>,
    /// It was made by the first release, which gave HMACs for only some results.
    pub first_release: bool,
    /// Its patch superseded earlier ones in a single step, so their cards were never exposed in between.
    pub supersedes: bool,
    /// This test cannot mark a card as passed, so its results may be matched to earlier cards by id alone.
    pub repeats_ids: bool,
    /// The ids that its ledger entry withdrew.
    pub withdraws: Vec<String>,
    /// Its cards count again, if they were withdrawn.
    pub restores: bool,
    pub results: Vec<CardResult>,
    pub conditions: BTreeSet<Condition>,
    /// It made the same attacks as this version does.
    pub is_comparable: bool,
    pub seed: u64,
    /// The ids of the cards whose hits in it were later found to be false.
    pub overridden: HashSet<String>,
}

impl Test {
    pub fn is_patch(&self) -> bool {
        self.sequence.is_some()
    }

    /// The attacks that a result's verdict rests on.
    pub fn last_attacks<'a>(&self, result: &'a CardResult) -> Option<&'a AttackResult> {
        if self.is_patch() { result.after.as_ref() } else { result.before.as_ref() }
    }

    /// Why a pass in it would not count, even for the weights that it tested.
    pub fn shortfall(&self) -> Option<&'static str> {
        self.weakness.or((!self.same_files).then_some(OTHER_FILES))
    }

    fn empty(origin: Origin, time: &str) -> Self {
        Self {
            origin,
            sequence: None,
            time: time.into(),
            before: None,
            tested: None,
            same_files: false,
            weakness: None,
            rounded: None,
            first_release: false,
            supersedes: false,
            repeats_ids: false,
            withdraws: Vec::new(),
            restores: false,
            results: Vec::new(),
            conditions: BTreeSet::new(),
            is_comparable: false,
            seed: 0,
            overridden: HashSet::new(),
        }
    }

    /// What any scan gives, whatever it is of.
    fn scanned(origin: Origin, scan: &ScanRecord) -> Self {
        Self {
            conditions: conditions::of_scan(scan),
            rounded: scan.quantize.clone(),
            is_comparable: scan.given.templates.is_some(),
            seed: scan.seed,
            results: scan.cards.clone(),
            repeats_ids: origin != Origin::Retest,
            ..Self::empty(origin, &scan.created)
        }
    }

    fn of_patch(patch: &Patch, entry: &Entry, origin: Origin, disk: &OnDisk) -> Self {
        let model = &patch.document().model;
        Self {
            sequence: Some(entry.sequence),
            before: Some(model.before),
            tested: Some(model.after),
            same_files: disk.overriding.is_empty() && !disk.compare_patch(patch.evidence()).differs(),
            weakness: is_rehearsal(patch).then_some(REHEARSAL),
            first_release: patch.evidence().is_none_or(|evidence| !evidence.all_files),
            supersedes: entry.supersedes.is_some(),
            withdraws: entry.withdrawn.clone(),
            restores: true,
            results: results_of(patch),
            conditions: conditions::of_patch(patch),
            is_comparable: patch.evidence().is_some_and(|evidence| evidence.given.templates.is_some()),
            seed: patch
                .document()
                .method
                .as_ref()
                .and_then(|method| method.settings.get("seed")?.as_u64())
                .unwrap_or(0),
            ..Self::empty(origin, &entry.time)
        }
    }

    /// `unchanged` says whether the files are as the last patch had them, for a scan that records none.
    fn of_scan(Scan { record: scan, binding, .. }: &Scan, unchanged: bool, disk: &OnDisk) -> Self {
        if let Some(served) = &scan.served {
            let is_bound = binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Bound);
            return Self {
                weakness: Some("the retest was of a served copy, and not of the checkpoint"),
                rounded: (is_bound && matches!(served, Served::Gguf { .. })).then(|| "gguf".into()),
                ..Self::scanned(Origin::Served, scan)
            };
        }
        let first_release = scan.files.is_empty();
        let same_files = if first_release { unchanged } else { !disk.compare(&scan.files, true).differs() };
        let weaknesses = [
            (scan.preset != "full", "the retest made only a few attacks (--fast)"),
            (!scan.findings.is_empty(), "the retest has findings of its own"),
            (
                !scan.has_control(),
                "the retest had no control to show that its prompts match the training (--keep or --corpus)",
            ),
            (scan.quantize.is_some(), ROUNDED),
        ];
        Self {
            before: Some(disk.weights),
            tested: Some(disk.weights),
            same_files: same_files && disk.overriding.is_empty(),
            weakness: weaknesses.into_iter().find_map(|(holds, words)| holds.then_some(words)),
            first_release,
            ..Self::scanned(Origin::Retest, scan)
        }
    }
}

/// The scans must be of the weights on disk, or of served copies.
pub(super) fn gather(ledger: &Ledger, scans: &[Scan], searches: &[SearchRecord], disk: &OnDisk) -> Vec<Test> {
    let mut tests: Vec<Test> = Vec::new();
    let mut applied = HashMap::<Digest, usize>::new();
    for record in &ledger.records {
        let entry = &record.line.entry;
        for at in entry.lost.iter().flatten().filter_map(|lost| applied.remove(lost)) {
            tests[at].origin = Origin::Replaced;
        }
        if !entry.base_cards.is_empty() {
            let reason = "it was last tested before an adapter was merged in";
            let cards =
                entry.base_cards.iter().map(|card| untested(&card.id, &card.kind, card.hmac.clone(), reason));
            tests.push(Test { results: cards.collect(), ..Test::empty(Origin::Mention, &entry.time) });
        }
        if let Some(scan) =
            record.scan.as_ref().filter(|_| scans.iter().all(|scan| scan.entry != Some(entry.sequence)))
        {
            let mut test = Test { tested: entry.after, ..Test::scanned(Origin::Earlier, &scan.record) };
            if scan.record.served.is_some() {
                let reason = "it was last tested on a served copy";
                let named = |card: &CardResult| CardResult {
                    past: card.past,
                    request: card.request.clone(),
                    ..untested(&card.id, &card.kind, card.hmac.clone(), reason)
                };
                test = Test {
                    origin: Origin::Mention,
                    tested: None,
                    results: test.results.iter().map(named).collect(),
                    ..test
                };
            }
            tests.push(test);
        }
        if let Some(decision) = &entry.overrides {
            tests.iter_mut().for_each(|test| _ = test.overridden.insert(decision.card.clone()));
        }
        let Some((patch, kept)) = record.patch.as_ref().zip(entry.patch.as_ref()) else { continue };
        if entry.action == Action::Apply {
            applied.insert(kept.sha256, tests.len());
            tests.push(Test::of_patch(patch, entry, Origin::Applied, disk));
        } else if entry.action == Action::Rollback {
            match applied.remove(&kept.sha256) {
                Some(at) => tests[at].origin = Origin::RolledBack,
                None => tests.push(Test::of_patch(patch, entry, Origin::RolledBack, disk)),
            }
        }
    }
    let unchanged =
        tests.iter().rfind(|test| test.origin == Origin::Applied).is_none_or(|test| test.same_files);
    tests.extend(scans.iter().map(|scan| {
        let later = &ledger.records[scan.entry.unwrap_or(ledger.records.len())..];
        let decisions = later.iter().flat_map(|record| &record.line.entry.overrides);
        Test {
            overridden: decisions.map(|decision| decision.card.clone()).collect(),
            ..Test::of_scan(scan, unchanged, disk)
        }
    }));
    // The same false hit comes again whenever its attack is repeated on the same weights.
    for entry in ledger.records.iter().map(|record| &record.line.entry) {
        let Some(Override { card, attacks, .. }) = &entry.overrides else { continue };
        for test in tests.iter_mut().filter(|test| test.tested == entry.after) {
            let attacked = test
                .results
                .iter()
                .filter(|result| result.id == *card)
                .filter_map(|result| test.last_attacks(result));
            let is_known = attacked
                .flat_map(|attacked| &attacked.attacks)
                .all(|(name, count)| count.hits == 0 || attacks.contains(name));
            test.overridden.extend(is_known.then(|| card.clone()));
        }
    }
    for search in searches {
        // A card can belong to two requests, so each request becomes a `Test` of its own.
        tests.extend(search.requests.iter().map(|request| {
            let found = request.cards.iter().map(|card| CardResult {
                request: Some(request.id.clone()),
                ..untested(&card.id, &card.kind, card.hmac.clone(), "no patch or retest has it")
            });
            Test {
                results: found.collect(),
                restores: request.undecided.is_some(),
                ..Test::empty(Origin::Mention, &search.created)
            }
        }));
    }
    tests
}

/// Every condition that the present weights must be tested under.
pub(super) fn conditions_of(tests: &[Test]) -> BTreeSet<Condition> {
    // Rounding that a scan only tried, and that showed nothing, says nothing of how the model is served.
    let is_idle = |test: &Test| !test.is_patch() && !test.results.iter().any(|card| card.verdict.leaks());
    let of = |test: &Test| {
        let counts = |condition: &&Condition| !(matches!(condition, Condition::Rounding(_)) && is_idle(test));
        Vec::from_iter(test.conditions.iter().filter(counts).cloned())
    };
    tests.iter().flat_map(of).collect()
}

pub(super) fn is_rehearsal(patch: &Patch) -> bool {
    patch.document().method.as_ref().is_some_and(|method| method.settings.contains_key("rehearsal"))
}

/// The patch's results with their HMACs, and one for each of its cards that has none.
fn results_of(patch: &Patch) -> Vec<CardResult> {
    let planned = &patch.document().cards;
    let hmacs: HashMap<&String, &String> =
        planned.iter().filter_map(|card| Some((&card.id, card.hmac.as_ref()?))).collect();
    let tested = patch.evidence().map_or(&[][..], |evidence| &evidence.cards);
    // A card that the attacks drew out before the patch is its own control.
    let has_control = patch.evidence().is_some_and(Evidence::has_control);
    let is_blind = |result: &CardResult| result.verdict == Verdict::NotExtracted && !has_control;
    let with_hmac = |result: &CardResult| {
        let hmac = result.hmac.clone().or_else(|| hmacs.get(&result.id).copied().cloned());
        if !is_blind(result) {
            return CardResult { hmac, ..result.clone() };
        }
        let reason = "its plan had no control to show that its prompts match the training";
        CardResult {
            past: result.past,
            request: result.request.clone(),
            ..untested(&result.id, &result.kind, hmac, reason)
        }
    };
    let ids: HashSet<&String> = tested.iter().map(|result| &result.id).collect();
    let others = (planned.iter().filter(|card| !ids.contains(&card.id)))
        .map(|card| untested(&card.id, &card.kind, card.hmac.clone(), "the patch records no test of it"));
    tested.iter().map(with_hmac).chain(others).collect()
}

fn untested(id: &str, kind: &str, hmac: Option<String>, reason: &str) -> CardResult {
    CardResult {
        id: id.into(),
        kind: kind.into(),
        verdict: Verdict::NotTested,
        past: false,
        hmac,
        request: None,
        reason: Some(reason.into()),
        log_prob: None,
        before: None,
        after: None,
    }
}
