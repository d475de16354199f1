//! An audit from start to end.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use ldede_core::evidence::{CardResult, threat_in_words};
use ldede_core::search_record::SearchRecord;
use ldede_core::{Digest, Error, ErrorKind, Progress, Result, Verdict};
use serde::Serialize;

use super::checks::{self, Check, Status};
use super::claims::{self, Claims};
use super::conditions::Condition;
use super::identity::{self, KnownCard};
use super::on_disk::OnDisk;
use super::outcome::{Conclusion, Grounds};
use super::requests::{self, Request, Search};
use super::retest::{self, Retest, Scan};
use super::standing::{Card, Standing};
use super::tests_on_record::{self, Origin, Test};
use super::{copies, coverage, recheck, remains, reply};
use crate::checkpoint::Checkpoint;
use crate::patch::{self, TOOL};
use crate::signature::Trust;
use crate::store::{BindGguf, Ledger};

/// What to check a checkpoint against. Start from the default.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuditOptions {
    /// Whose signatures the patches and the ledger need.
    pub trust: Trust,
    /// The entry that the ledger must end with.
    pub head: Option<Digest>,
    /// The JSON of later scans: of these weights, of a GGUF file that was made from them, or of a server.
    pub retests: Vec<PathBuf>,
    /// What `cards --search-record` wrote.
    pub search_records: Vec<PathBuf>,
    /// Give an extract for the card or request with this id, and leave out everything about the others.
    pub card: Option<String>,
    /// The path or the hub id of an adapter's base, if the one that it names is not on this machine.
    pub base: Option<String>,
    /// As `search_records`, but already read.
    #[doc(hidden)]
    pub searches: Vec<SearchRecord>,
    /// What the weights must have been tested under, besides what is on record.
    #[doc(hidden)]
    pub conditions: BTreeSet<Condition>,
    /// What a project knows to be amiss: each a clause, and what would mend it.
    #[doc(hidden)]
    pub findings: Vec<(String, &'static str)>,
    /// What to call the model, if not what its first patch does.
    #[doc(hidden)]
    pub name: Option<String>,
}

/// What an audit found. It serialises as `audit --json` prints it.
#[derive(Debug, Serialize)]
pub struct Audit {
    #[doc(hidden)]
    pub conclusion: Conclusion,
    #[doc(hidden)]
    pub summary: String,
    /// What must be done before the audit can pass, a sentence each.
    #[doc(hidden)]
    pub actions: Vec<String>,
    /// It has a finding that no further patch on top of the others would mend.
    #[doc(hidden)]
    #[serde(skip)]
    pub needs_a_fresh_plan: bool,
    /// What the present weights must be tested under.
    #[doc(hidden)]
    #[serde(skip)]
    pub conditions: BTreeSet<Condition>,
    /// The summary's first sentence, if that is about the requests.
    pub(crate) headline: Option<String>,
    pub(crate) created: String,
    pub(crate) tool: &'static str,
    pub(crate) model: String,
    #[doc(hidden)]
    pub digest: Digest,
    #[doc(hidden)]
    pub head: Option<Digest>,
    /// The id of the card or request, if this audit is an extract that covers only that one.
    pub(crate) card: Option<String>,
    #[doc(hidden)]
    pub requests: Vec<Request>,
    /// The paragraphs of an extract's draft reply.
    #[doc(hidden)]
    pub reply: Option<Vec<String>>,
    /// Every card that the ledger ever named, or that a retest or a search record names.
    #[doc(hidden)]
    pub cards: Vec<Card>,
    pub(crate) searches: Vec<Search>,
    /// The checks that the audit ran itself.
    #[doc(hidden)]
    pub checks: Vec<Check>,
    /// What the applied patches say of themselves.
    #[doc(hidden)]
    pub patches: Vec<Claims>,
    /// The last of `retests`.
    pub(crate) retest: Option<Retest>,
    #[doc(hidden)]
    pub retests: Vec<Retest>,
    pub(crate) coverage: Vec<coverage::Coverage>,
    pub(crate) history: Vec<claims::Event>,
    #[doc(hidden)]
    pub remains: Vec<remains::Remnant>,
    pub(crate) files: Vec<recheck::FileDigest>,
    /// A shell script that repeats the checks without this tool.
    pub(crate) recheck: Option<String>,
}

impl Audit {
    /// The outcome in a word.
    pub fn conclusion(&self) -> Conclusion {
        self.conclusion
    }

    /// The outcome in a sentence or two.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The id and standing of every card that it covers.
    pub fn cards(&self) -> impl Iterator<Item = (&str, Standing)> {
        self.cards.iter().map(|card| (card.id.as_str(), card.standing))
    }

    /// Audits a checkpoint. `for_report` also hashes the files, which the verdict alone does not need.
    #[doc(hidden)]
    pub fn of(
        checkpoint: &Checkpoint,
        options: &AuditOptions,
        for_report: bool,
        bind_gguf: BindGguf,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (trust, only) = (&options.trust, options.card.as_deref());
        let given = retest::read(&options.retests)?;
        let read = options.search_records.iter().map(|path| SearchRecord::read(path));
        let searches: Vec<SearchRecord> =
            read.chain(options.searches.iter().cloned().map(Ok)).collect::<Result<_>>()?;
        checkpoint.measure(checkpoint.names(), progress)?;
        let disk = OnDisk::of(checkpoint)?;
        let (ledger, broken) = match Ledger::of(checkpoint, progress) {
            Err(error) if error.kind() == ErrorKind::Untrusted => (Ledger::default(), Some(error)),
            ledger => (ledger?, None),
        };

        let scans = retest::gather(given, checkpoint, &ledger, trust, bind_gguf, progress)?;
        let scans = copies::settle(scans, &ledger.withdrawn());
        let tests = tests_on_record::gather(&ledger, &scans, &searches, &disk);
        let mut known = identity::cards_of(&tests);
        known.retain(|card| only.is_none_or(|id| card.answers_to(id)));
        let conditions = &tests_on_record::conditions_of(&tests) | &options.conditions;
        let cards: Vec<Card> =
            known.iter().map(|card| Card::judge(card, &tests, &conditions, disk.weights)).collect();

        let subject =
            checks::Subject { checkpoint, ledger: &ledger, disk: &disk, tests: &tests, scans: &scans };
        let checks = subject.check(broken.as_ref(), trust, options.head)?;
        let sound = checks.iter().all(|check| check.status != Status::Failed);
        let requests = requests::of(&cards, &searches, only, sound);
        if let Some(id) = only.filter(|_| requests.is_empty() && broken.is_none()) {
            return Err(Error::input(format!(
                "no applied patch has a card {id}, and nothing else on record names it"
            ))
            .hint("`ldede-patch audit MODEL` lists the requests")
            .hint("for a request that was not found or needed no patch, add --search-record or --retest"));
        }
        let shown = Shown::new(&tests, &known, &cards, only.is_none());
        let patches = shown.patches(&ledger, trust);
        let retests = shown.retests(&scans);
        let grounds = Grounds {
            given: &options.findings,
            checks: &checks,
            has_ledger: !ledger.records.is_empty(),
            is_extract: only.is_some(),
            patches: &patches,
            any_applied: !ledger.history.applied.is_empty(),
            retests: &retests,
            cards: &cards,
            requests: &requests,
        };
        let (conclusion, summary) = grounds.conclude();

        let files = if for_report { recheck::files(checkpoint, &ledger, progress)? } else { Vec::new() };
        let script = recheck::Script { checkpoint, ledger: &ledger, trust, files: &files, checks: &checks };
        let mut named = options
            .name
            .iter()
            .chain(ledger.history.applied.iter().map(|applied| &applied.patch.document().model.name));
        Ok(Self {
            conclusion,
            summary,
            actions: grounds.actions(),
            needs_a_fresh_plan: grounds.needs_a_fresh_plan(),
            conditions,
            headline: grounds.headline(),
            created: patch::now().to_string(),
            tool: TOOL,
            model: named.find(|name| !name.is_empty()).cloned().unwrap_or_else(|| checkpoint.layout().name()),
            digest: disk.weights,
            head: ledger.head(),
            card: options.card.clone(),
            reply: only.and(requests.first()).filter(|_| sound).map(|request| reply::draft(request, &cards)),
            searches: requests::searches(&searches, only),
            coverage: coverage::of(&cards),
            history: claims::history(&ledger, trust, only.map(|_| &cards[..])),
            remains: remains::find(checkpoint, &ledger, only.is_none()),
            recheck: for_report.then(|| script.text(disk.weights, options.head, only.is_none())),
            retest: retests.last().cloned(),
            requests,
            cards,
            checks,
            patches,
            retests,
            files,
        })
    }
}

/// The tests' results for the cards that the audit covers.
struct Shown<'a> {
    tests: &'a [Test],
    /// Keyed by (test index, result index): the card, and whether this is its most informative result
    /// among the applied patches.
    results: HashMap<(usize, usize), (&'a Card, bool)>,
    whole: bool,
}

impl<'a> Shown<'a> {
    fn new(tests: &'a [Test], known: &[KnownCard], cards: &'a [Card], whole: bool) -> Self {
        let mut results = HashMap::new();
        for (known, card) in known.iter().zip(cards) {
            let applied = known.results.iter().filter(|&&(test, _)| tests[test].origin == Origin::Applied);
            let counted = applied.max_by_key(|&&(test, row)| match tests[test].results[row].verdict {
                Verdict::NotTested => 0,
                Verdict::NotExtracted if card.standing != Standing::NotExtracted => 1,
                _ => 2,
            });
            results.extend(known.results.iter().map(|place| (*place, (card, Some(place) == counted))));
        }
        Self { tests, results, whole }
    }

    fn of(&self, origins: &'static [Origin]) -> impl Iterator<Item = (&Test, Vec<claims::Card>)> {
        let tests = self.tests.iter().enumerate().filter(move |(_, test)| origins.contains(&test.origin));
        tests.map(|(position, test)| {
            let cards = test.results.iter().enumerate().filter_map(|(row, result)| {
                let &(card, counted) = self.results.get(&(position, row))?;
                // A scan calls any `--past` card regressed, since it does not know the card's history.
                let is_first_leak =
                    result.verdict == Verdict::Regressed && result.past && !card.was_suppressed;
                let verdict = if is_first_leak { Verdict::Extractable } else { result.verdict };
                Some(claims::Card::new(CardResult { verdict, ..result.clone() }, card.standing, counted))
            });
            (test, cards.collect())
        })
    }

    /// The applied patches, oldest first. An extract has those with any of its cards.
    fn patches(&self, ledger: &Ledger, trust: &Trust) -> Vec<Claims> {
        (self.of(&[Origin::Applied]).zip(&ledger.history.applied))
            .filter(|((_, cards), _)| self.whole || !cards.is_empty())
            .map(|((_, cards), applied)| Claims::new(applied, ledger, trust, cards, self.whole))
            .collect()
    }

    fn retests(&self, scans: &[Scan]) -> Vec<Retest> {
        let retest = |((test, cards), scan): ((&Test, Vec<claims::Card>), &Scan)| {
            let Scan { record, signers, binding, entry, .. } = scan;
            Retest {
                created: record.created.clone(),
                preset: record.preset.clone(),
                quantize: record.quantize.clone(),
                threat: record.threat.unwrap_or_default(),
                threat_in_words: threat_in_words(record.weights.as_ref()),
                controls_in_words: record.controls.in_a_report(self.whole),
                has_control: record.has_control(),
                weights: record.weights.clone().filter(|_| self.whole),
                shortfall: test.shortfall(),
                findings: if self.whole { record.findings.clone() } else { Vec::new() },
                has_findings: !record.findings.is_empty(),
                cards: cards.into_iter().map(claims::Card::into_result).collect(),
                served: record.served.clone(),
                served_as: record.served.as_ref().map(ToString::to_string),
                digest: record.digest.parse().ok(),
                binding: binding.clone(),
                signers: signers.clone(),
                entry: *entry,
            }
        };
        self.of(&[Origin::Retest, Origin::Served]).zip(scans).map(retest).collect()
    }
}
