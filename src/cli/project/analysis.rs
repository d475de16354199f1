//! `scan` and `plan` in a project.

use std::collections::BTreeSet;

use clap::ValueEnum;
use ldede_apply::audit::conditions::{self, Condition};
use ldede_apply::checkpoint::Checkpoint;
use ldede_core::evidence::ScanRecord;
use ldede_core::files::{self, Access, MIB};
use ldede_data::import::Register;
use ldede_model::gguf::is_gguf;
use serde_json::{Value, json};

use super::due::{Work, by_id};
use super::folder::{Project, next_numbered, private};
use crate::cli::Outcome;
use crate::cli::analysis::attacks::Attacks;
use crate::cli::analysis::plan::Plan;
use crate::cli::analysis::scan::Scan;
use crate::cli::bytes::{is_url, open_model};
use crate::{Card, Conclusion, Error, Options, Progress, Quantize, Result, Silent, Threat};

impl Project<'_> {
    pub fn plan(&self, mut command: Plan) -> Result<Outcome> {
        if !command.cards.is_empty() {
            return command.run(self.console);
        }
        let _lock = files::lock_folder(&private("patches"))?;
        let register = self.register()?;
        let audit = self.audit(&register)?;
        if audit.conclusion == Conclusion::Failed {
            return Err(Error::untrusted(audit.summary));
        }
        let pending = self.pending_patch()?;
        let continued = pending.as_ref().filter(|_| command.continues);
        let is_afresh = match (&command.model, continued) {
            (Some(model), _) => open_model(model, self.console)?.digest()? != audit.digest,
            (None, Some(patch)) => patch.document().model.before != audit.digest,
            (None, None) => false,
        };
        let work = if is_afresh { Work::afresh(&register) } else { self.work(&register, &audit)? };
        if work.cards.is_empty() {
            let nothing =
                Outcome::new("No card needs a patch.", json!({"patch": null, "file": null, "edits": 0}))?;
            return self.concluding(with_findings(nothing, &register));
        }
        if register.rows > 0 {
            self.console.note(&format!(
                "{} lists what else the corpus says of the requesters",
                register.review.display()
            ));
        }
        register.findings().iter().for_each(|finding| self.console.note(finding));

        let conditions = &audit.conditions | &continued.map(conditions::of_patch).unwrap_or_default();
        let attacks = &mut command.attacks;
        carry(attacks, &conditions)?.iter().for_each(|missing| self.console.warn(missing));
        attacks.quantize = attacks.quantize.or(roundings(&conditions).next());
        // With the seed of a hit, the plan meets that hit again.
        attacks.seed = attacks.seed.or(audit.cards.iter().find_map(|card| card.seed_of_hit));
        // The project's own model is planned on as it stands now.
        if command.model.as_ref().is_none_or(|model| model == self.file.model()) {
            command.model = Some(if work.is_afresh { self.unpatched() } else { self.present() });
        }
        if command.output.is_none() {
            command.output =
                Some(pending.map_or_else(|| next_numbered("patches", "yaml"), |patch| patch.path().into()));
            command.force = true;
        }
        self.concluding(with_findings(command.run_with(work.cards, work.past, self.console)?, &register))
    }

    pub fn scan(&self, mut command: Scan) -> Result<Outcome> {
        if !(command.cards.is_empty() && command.attacks.past.is_empty()) {
            command.model = Some(command.model.unwrap_or_else(|| self.present()));
            return command.run(self.console);
        }
        let register = self.register()?;
        if register.cards.is_empty() {
            let nothing =
                Outcome::new("No request has a card, so there is nothing to scan.", json!({"cards": []}))?;
            return self.concluding(with_findings(nothing, &register));
        }
        self.concluding(with_findings(self.retest(command, &register)?, &register))
    }

    /// Scans for all the project's cards, and keeps the result.
    pub(super) fn retest(&self, mut command: Scan, register: &Register) -> Result<Outcome> {
        let (audit, present) = (self.audit(register)?, self.present());
        let mut conditions = audit.conditions.clone();
        let model = command.model.get_or_insert(present);
        if is_url(model) || is_gguf(model.as_ref()) {
            conditions.remove(&Condition::Weights);
            command.attacks.seed =
                command.attacks.seed.or(audit.cards.iter().find_map(|card| card.seed_of_hit));
        }
        if is_url(model) && command.serving.tokenizer.is_none() {
            command.serving.tokenizer = Some(self.tokenizer()?.display().to_string());
        }
        let missing = carry(&mut command.attacks, &conditions)?;
        missing.iter().for_each(|missing| self.console.warn(missing));
        let audited = by_id(&audit);
        let was_suppressed = |card: &Card| audited.get(&card.id).is_some_and(|card| card.was_suppressed);
        let (past, cards) = register.cards.iter().cloned().partition(was_suppressed);
        let outcome = command.run_with(cards, past, self.console)?;

        // A shard's part is no scan, and what `--reveal` adds is no part of one.
        let record: ScanRecord =
            serde_json::from_value(Value::Object(outcome.fields.clone())).unwrap_or_default();
        let has_leak = record.cards.iter().any(|card| card.verdict.leaks());
        if record.patch.is_none() && (record.preset == "full" || has_leak) {
            files::write_output(
                &next_numbered("scans", "json"),
                format!("{:#}\n", json!(record)).as_bytes(),
                Access::Owner,
                false,
            )?;
        }
        self.record_scans()?;
        let is_finding = outcome.exit > 0 || !missing.is_empty();
        Ok(outcome.finding(is_finding))
    }

    /// Moves into the patched model's ledger the scans that belong there.
    fn record_scans(&self) -> Result<()> {
        let Some(served) = self.served() else { return Ok(()) };
        let mut options = Options::default();
        options.who = std::env::var("USER").ok();
        let scans = self.loose_scans(&Checkpoint::open(served.as_ref())?)?;
        for scan in scans {
            crate::record(&served, &scan, &options, &Silent)?;
            std::fs::remove_file(&scan).map_err(|cause| Error::io("remove", &scan, cause))?;
        }
        Ok(())
    }
}

pub(super) fn roundings(conditions: &BTreeSet<Condition>) -> impl Iterator<Item = Quantize> {
    conditions.iter().filter_map(|condition| match condition {
        Condition::Rounding(name) => Quantize::from_str(name, true).ok(),
        _ => None,
    })
}

/// Keeps a copy of each prompt that `attacks` has, under its digest, and gives it the earlier ones and the threat on record.
/// Says which of those it has no copy of.
fn carry(attacks: &mut Attacks, conditions: &BTreeSet<Condition>) -> Result<Vec<String>> {
    let kept = |digest: &str| private("prompts").join(digest.trim_start_matches("sha256:"));
    let given = crate::engine::given(&attacks.systems()?, &attacks.templates)?;
    let digests = given.systems.iter().chain(given.templates.iter().flatten());
    for (digest, path) in digests.zip(attacks.system.iter().chain(&attacks.templates)) {
        files::write_output(&kept(digest), &files::read(path, "a prompt", MIB)?, Access::Owner, true)?;
    }
    let mut missing = Vec::new();
    for condition in conditions.difference(&conditions::of(&given, None, None)) {
        match condition {
            Condition::System(digest) if kept(digest).exists() => attacks.system.push(kept(digest)),
            Condition::Templates(digest) if kept(digest).exists() => attacks.templates.push(kept(digest)),
            Condition::Weights => attacks.threat = Threat::Weights,
            Condition::Rounding(_) => {}
            _ => missing
                .push(format!("the record has {condition}, and the project lacks its file; give that once")),
        }
    }
    Ok(missing)
}

/// A search that is not final is a finding of whatever rests on it.
fn with_findings(mut outcome: Outcome, register: &Register) -> Outcome {
    let findings = register.findings();
    outcome.text = [outcome.text.trim_end().to_owned()]
        .into_iter()
        .chain(findings.clone())
        .collect::<Vec<_>>()
        .join("\n");
    outcome.exit = outcome.exit.max((!findings.is_empty()).into());
    outcome.fields.insert("search_findings".into(), json!(findings));
    outcome
}
