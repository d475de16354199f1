//! The checks that the audit runs itself. Their details name no card or patch file, so an extract (the report for one
//! request) can keep them all.

use std::collections::HashMap;

use ldede_core::evidence::CardResult;
use ldede_core::wording::counted;
use ldede_core::{Digest, Error, Result, Silent};
use serde::Serialize;

use super::on_disk::{Comparison, OnDisk};
use super::retest::Scan;
use super::tests_on_record::{Origin, Test};
use crate::checkpoint::{Checkpoint, digest_of_file};
use crate::patch::{self, Patch};
use crate::signature::{Signer, Trust};
use crate::store::{Action, Agreement, Applied, Ledger, Places, Presence};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    /// What it needs was not given, or could not be found.
    Unchecked,
    Failed,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: String,
    pub status: Status,
    pub detail: String,
}

type Finding = (Status, String);

pub(super) const TESTED_WEIGHTS: &str = "Tested weights";

/// What is checked.
pub(super) struct Subject<'a> {
    pub checkpoint: &'a Checkpoint,
    pub ledger: &'a Ledger,
    pub disk: &'a OnDisk,
    pub tests: &'a [Test],
    pub scans: &'a [Scan],
}

impl Subject<'_> {
    /// Runs every check. `broken` is the error from reading the ledger, if that failed.
    pub fn check(&self, broken: Option<&Error>, trust: &Trust, head: Option<Digest>) -> Result<Vec<Check>> {
        let Self { checkpoint, ledger, disk, .. } = *self;
        let mut checks = Vec::new();
        let mut add =
            |name: &str, (status, detail): Finding| checks.push(Check { name: name.into(), status, detail });
        if let Some(error) = broken {
            add("Ledger", (Status::Failed, error.to_string()));
            return Ok(checks);
        }
        add("Ledger", chain(ledger));
        add("Ledger head", expected_head(ledger, head));
        if !ledger.records.is_empty() {
            add("Ledger signatures", entry_signatures(ledger, trust));
            add("Weights", weights(checkpoint, ledger)?);
        }
        add("Adapters and other weights", overriding(disk));
        if let Some(base) = checkpoint.base()? {
            add(
                "Base model",
                (Status::Passed, format!("only tests of the adapter on the base {} count", base.digest()?)),
            );
        }
        if let Some(applied) = ledger.history.applied.last() {
            add(TESTED_WEIGHTS, tested_weights(&applied.patch, disk.weights));
        }
        if self.has_only_flat_tests_of_a_chat_model() {
            let detail = "the last patch's version did not try conversations as they were trained; rebuild the cards, and retest";
            add("Chat prompts", (Status::Unchecked, detail.into()));
        }
        let applied: HashMap<usize, &Applied> =
            ledger.history.applied.iter().map(|applied| (applied.sequence, applied)).collect();
        let files_tested_at = self.files_tested_at();
        for (record, sequence) in ledger.records.iter().zip(1..) {
            let Some(id) = record.patch.as_ref().map(|patch| short(patch.id())) else { continue };
            // A patch that was rolled back needs no approval, but its signatures in the ledger must still verify.
            match (record.signatures(), applied.get(&sequence)) {
                (Err(error), _) => {
                    add(&format!("Patch {id}: signatures"), (Status::Failed, error.to_string()))
                }
                (Ok(signatures), Some(applied)) => {
                    let approved = trust.approve(&signatures, record.time());
                    let compared = disk.compare_patch(applied.patch.evidence());
                    add(&format!("Patch {id}: signatures"), approval(approved, trust));
                    add(&format!("Patch {id}: files"), patch_files(applied, checkpoint));
                    add(
                        &format!("Patch {id}: config and tokenizer"),
                        settings(&compared, files_tested_at > Some(sequence)),
                    );
                }
                (Ok(_), None) => {}
            }
        }
        for record in ledger.records.iter().filter(|record| record.line.entry.action == Action::Override) {
            let approved =
                record.approvals().and_then(|signatures| trust.approve(&signatures, record.time()));
            add(&format!("Override {}: signatures", record.line.entry.sequence), approval(approved, trust));
        }
        for (scan, number) in self.scans.iter().zip(1..).filter(|(scan, _)| !scan.signers.is_empty()) {
            add(&format!("Retest {number}: signatures"), scan_signatures(&scan.signers, trust));
        }
        let tomorrow = patch::now() + jiff::SignedDuration::from_hours(24);
        if ledger.records.last().is_some_and(|latest| latest.time() > tomorrow) {
            add("Ledger times", (Status::Failed, "the last entry is dated in the future".into()));
        }
        Ok(checks)
    }

    fn has_only_flat_tests_of_a_chat_model(&self) -> bool {
        let last = self.tests.iter().rfind(|test| test.origin == Origin::Applied);
        let retested = self.tests.iter().any(|test| test.origin == Origin::Retest && !test.first_release);
        let chatted = |result: &CardResult| {
            result.after.as_ref().is_some_and(|attacked| attacked.attacks.contains_key("chat"))
        };
        last.is_some_and(|test| test.first_release && test.results.iter().any(chatted)) && !retested
    }

    /// The last ledger entry whose patch is known to have been tested with the files on disk. A retest comes
    /// after them all.
    fn files_tested_at(&self) -> Option<usize> {
        let records_files = |test: &Test| match test.sequence {
            Some(sequence) => {
                let patch = self.ledger.records[sequence - 1].patch.as_ref();
                test.origin == Origin::Applied
                    && patch
                        .and_then(|patch| patch.evidence())
                        .is_some_and(|evidence| !evidence.files.is_empty())
            }
            None => test.origin == Origin::Retest && !test.first_release,
        };
        let last = self.tests.iter().rfind(|test| test.same_files && records_files(test));
        last.map(|test| test.sequence.unwrap_or(usize::MAX))
    }
}

/// Enough of an id to tell patches apart in a sentence.
fn short(id: &str) -> &str {
    id.get(..8).unwrap_or(id)
}

fn overriding(disk: &OnDisk) -> Finding {
    if disk.overriding.is_empty() {
        return (Status::Passed, "there is none that a loader would add or prefer".into());
    }
    let names = Vec::from_iter(disk.overriding.iter().map(String::as_str)).join(", ");
    (
        Status::Failed,
        format!("a loader would run more than, or other than, the weights that were tested: {names}"),
    )
}

fn chain(ledger: &Ledger) -> Finding {
    match ledger.records.len() {
        0 => (Status::Unchecked, "there is no ledger in the .ldede folder beside the checkpoint".into()),
        1 => (Status::Passed, "its one entry matches its digest".into()),
        entries => (Status::Passed, format!("its {entries} entries match their digests and form one chain")),
    }
}

fn expected_head(ledger: &Ledger, expected: Option<Digest>) -> Finding {
    let Some(expected) = expected else {
        return (
            Status::Unchecked,
            "no --expect-head was given, so entries cut from the end would not show".into(),
        );
    };
    match ledger.records.iter().rev().position(|record| record.line.digest == expected) {
        Some(0) => (Status::Passed, "the last entry is the one expected".into()),
        Some(later) => (Status::Failed, format!("the expected entry is followed by {later} more")),
        None => {
            (Status::Failed, "the expected entry is not in the ledger: it was cut short or replaced".into())
        }
    }
}

fn entry_signatures(ledger: &Ledger, trust: &Trust) -> Finding {
    let signers: Vec<(usize, Signer)> = ledger
        .records
        .iter()
        .filter_map(|record| Some((record.line.entry.sequence, record.signer(trust)?)))
        .collect();
    if let Some((entry, signer)) = signers.iter().find(|(_, signer)| signer.objection.is_some()) {
        return (Status::Failed, format!("entry {entry}: {signer}"));
    }
    match signers.last() {
        None => (Status::Unchecked, "no entry is signed, so who made them and when is only claimed".into()),
        Some(_) if !trust.has_signers() => {
            (Status::Unchecked, "they hold, but no --signers file says whose they are".into())
        }
        Some((entry, signer)) if *entry == ledger.records.len() => {
            (Status::Passed, format!("the last entry, and so the whole chain, is signed by {signer}"))
        }
        Some((entry, _)) => (Status::Unchecked, format!("the entries after entry {entry} are not signed")),
    }
}

fn weights(checkpoint: &Checkpoint, ledger: &Ledger) -> Result<Finding> {
    let history = &ledger.history;
    let replaced = ledger.records.iter().rfind(|record| record.line.entry.lost.is_some());
    let since = replaced.map(|record| match &record.line.entry {
        entry if entry.follows_outside_change() => {
            format!("; they were replaced outside this tool before entry {}", entry.sequence)
        }
        entry => format!("; they were made afresh at entry {}", entry.sequence),
    });
    Ok(match history.compare(checkpoint, false, &Silent)? {
        Agreement::Agrees => {
            let tensors = counted(checkpoint.names().count(), "tensor");
            (
                Status::Passed,
                format!("the bytes of all {tensors} are as the ledger says{}", since.unwrap_or_default()),
            )
        }
        Agreement::Drifted => {
            let gone = history
                .applied
                .iter()
                .zip(history.presence(checkpoint))
                .filter(|(_, found)| *found != Presence::Applied);
            let gone: String = gone
                .map(|(applied, _)| format!("; patch {} is no longer intact", short(applied.patch.id())))
                .collect();
            (Status::Failed, format!("the weights have drifted from the ledger{gone}"))
        }
        Agreement::Unmeasured | Agreement::NoLedger => (
            Status::Unchecked,
            "the edited tensors are as the ledger says; with --quick the rest were never measured".into(),
        ),
    })
}

fn tested_weights(last: &Patch, digest: Digest) -> Finding {
    if last.document().model.after == digest {
        (Status::Passed, "these are the very weights that the last patch was planned to give".into())
    } else {
        (Status::Unchecked, "the patches' tests were made on other weights than these".into())
    }
}

fn approval(approved: Result<Vec<Signer>>, trust: &Trust) -> Finding {
    let list = |signers: &[Signer]| signers.iter().map(Signer::to_string).collect::<Vec<_>>().join("; ");
    match approved {
        Err(error) => (Status::Failed, error.to_string()),
        Ok(signers) if signers.is_empty() => (Status::Unchecked, "it is not signed".into()),
        Ok(signers) if trust.has_signers() => (Status::Passed, format!("signed by {}", list(&signers))),
        Ok(signers) => {
            (Status::Unchecked, format!("signed by {}; no --signers file was given", list(&signers)))
        }
    }
}

/// A retest needs no signature, but if it has any, at least one must be by a trusted key.
fn scan_signatures(signers: &[Signer], trust: &Trust) -> Finding {
    match signers.iter().all(|signer| signer.objection.is_some()) {
        true => (Status::Failed, signers[0].to_string()),
        false => approval(Ok(signers.to_vec()), trust),
    }
}

fn patch_files(applied: &Applied, checkpoint: &Checkpoint) -> Finding {
    let Applied { patch, finalized, .. } = applied;
    let places = Places::of(applied, checkpoint);
    let failed = |cause: &str| (Status::Failed, cause.into());
    let bytes = Patch::read_bytes(&places.patch).unwrap_or_default();
    if bytes != patch.text().as_bytes() {
        return if is_altered(&bytes, patch) {
            failed("the patch's file differs from the ledger's copy")
        } else {
            (Status::Unchecked, "the patch's file was not found; the ledger's copy was checked".into())
        };
    }
    if patch::read_signatures(&places.patch, &bytes).is_err() {
        return failed("the signature file beside the patch does not hold");
    }
    match places
        .deltas
        .zip(patch.deltas_file())
        .map(|(path, (_, stated))| digest_of_file(&path).map(|found| found == stated))
    {
        None => (Status::Passed, "the patch's file is the ledger's copy".into()),
        Some(Ok(true)) => {
            (Status::Passed, "the patch's file is the ledger's copy, and its deltas match".into())
        }
        Some(Ok(false)) => failed("the deltas file is not the one that the patch names"),
        Some(Err(_)) if *finalized => {
            (Status::Unchecked, "the deltas are gone, as finalizing intends".into())
        }
        Some(Err(_)) => (Status::Unchecked, "the deltas file was not found".into()),
    }
}

/// Whether these other bytes are a changed copy of `patch`, and not a later plan under the same name.
fn is_altered(bytes: &[u8], patch: &Patch) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let origin = |patch: &Patch| (patch.document().model.after, patch.document().created.clone());
    text.contains(patch.id())
        || Patch::parse(text.to_string(), patch.path()).map_or_else(
            |_| text.contains(&patch.document().model.after.hex()),
            |other| origin(&other) == origin(patch),
        )
}

/// `tested_since` says whether a later test was made with the files as they are now.
fn settings(compared: &Comparison, tested_since: bool) -> Finding {
    let say = |lists: &[(&str, &Vec<String>)]| {
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        lists.map(|(words, names)| format!("{words}: {}", names.join(", "))).collect::<Vec<_>>().join("; ")
    };
    if compared.differs() {
        let differences = say(&[
            ("changed since the patch was tested", &compared.changed),
            ("added since the patch was tested", &compared.added),
            ("removed since the patch was tested", &compared.removed),
        ]);
        return if tested_since {
            (Status::Unchecked, format!("{differences}; only the later tests, of these files, count"))
        } else {
            (Status::Failed, differences)
        };
    }
    if !compared.not_found.is_empty() {
        (Status::Unchecked, say(&[("not found", &compared.not_found)]))
    } else if compared.same.is_empty() {
        (Status::Unchecked, "the patch records no digests of them".into())
    } else {
        let lists = [
            ("as when the patch was tested", &compared.same),
            ("its version did not record", &compared.unrecorded),
        ];
        (Status::Passed, say(&lists))
    }
}
