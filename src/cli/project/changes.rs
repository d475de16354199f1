//! `sign`, `apply`, `rollback` and `override` in a project.

use std::path::{Path, PathBuf};

use ldede_apply::audit::Remedy;
use ldede_apply::audit::conditions;
use ldede_core::files::{self, MIB};
use serde_json::json;

use super::analysis::roundings;
use super::folder::{Project, private};
use crate::cli::Outcome;
use crate::cli::bytes::apply::Apply;
use crate::cli::bytes::overrides::Override;
use crate::cli::bytes::rollback::Rollback;
use crate::cli::bytes::sign::Sign;
use crate::{Conclusion, Error, Patch, Result};

impl Project<'_> {
    pub fn sign(&self, mut command: Sign) -> Result<Outcome> {
        command.key = command.key.or_else(|| self.own_key());
        if command.patch.is_none() {
            let Some(patch) = self.newest_patch()? else { return self.without_a_patch() };
            command.patch = Some(patch.path().into());
        }
        self.concluding(command.run(self.console)?)
    }

    pub fn apply(&self, mut command: Apply) -> Result<Outcome> {
        if command.model.is_some()
            || command
                .out
                .as_ref()
                .is_some_and(|out| files::resolved(out) != files::resolved(self.file.out()))
        {
            command.model = Some(command.model.unwrap_or_else(|| self.present()));
            command.patch = command.patch.or(self.newest_patch()?.map(|patch| patch.path().into()));
            return command.run(self.console);
        }
        let _lock = files::lock_folder(&private("patches"))?;
        let Some(patch) = self.newest_patch()? else { return self.without_a_patch() };
        let register = self.register()?;
        let audit = self.audit(&register)?;
        if audit.conclusion == Conclusion::Failed {
            return Err(Error::untrusted(audit.summary));
        }
        let ends = &patch.document().model;
        command.out = None;
        command.model = self.served().filter(|_| [ends.before, ends.after].contains(&audit.digest));
        if command.model.is_none() {
            (command.model, command.out, command.force) =
                (Some(self.unpatched()), Some(self.file.out().into()), true);
            command.supersede = Some(private("ledger")).filter(|copy| copy.exists());
        }
        if self.pending_patch()?.is_some() {
            let rejected = self.to_withdraw(&register, &audit)?;
            if !rejected.is_empty() {
                command.change.entry.reason.get_or_insert("the review rejected cards".into());
            }
            command.withdraw.extend(rejected);
        }
        command.patch = Some(patch.path().into());
        command.require_passed = !command.allow_failed;
        let is_dry = command.change.dry_run;
        let outcome = command.run(self.console)?;
        self.copy_ledger()?;
        if is_dry { Ok(outcome) } else { self.concluding(self.retested(outcome, &patch)?) }
    }

    /// Adds to an `apply`'s outcome a scan with another seed than the plan's, unless there is no need for another.
    fn retested(&self, mut outcome: Outcome, patch: &Patch) -> Result<Outcome> {
        let register = self.register()?;
        let audit = self.audit(&register)?;
        let is_retested = audit.retests.iter().any(|retest| retest.served.is_none());
        if is_retested && !audit.cards.iter().any(|card| card.remedy == Some(Remedy::Retest)) {
            return Ok(outcome.finding(audit.conclusion != Conclusion::Consistent));
        }
        let seed = patch.document().method.as_ref().and_then(|method| method.settings.get("seed")?.as_u64());
        let seed = format!("--seed={}", seed.unwrap_or(0).wrapping_add(1));
        let unmet = &audit.conditions - &conditions::of_patch(patch);
        let rounded =
            roundings(&unmet).map(|quantize| vec![seed.clone(), format!("--quantize={}", quantize.name())]);
        for words in [vec![seed.clone()]].into_iter().chain(rounded) {
            let retest = self.retest(self.file.arguments("scan", &words)?, &register)?;
            outcome.text += &format!("\nRetest\n{}", retest.text);
            outcome.exit = outcome.exit.max(retest.exit);
            outcome.fields.entry("retest").or_insert(retest.fields.into());
        }
        let head = self.ledger()?.head();
        outcome
            .text
            .extend(head.map(|head| format!("The ledger keeps the retest, and its head is now {head}.")));
        outcome.fields.insert("head".into(), json!(head));
        Ok(outcome)
    }

    pub fn rollback(&self, mut command: Rollback) -> Result<Outcome> {
        command.model = Some(command.model.map_or_else(|| self.patched(), Ok)?);
        self.concluding(command.run(self.console)?)
    }

    pub fn override_hits(&self, mut command: Override) -> Result<Outcome> {
        command.model = Some(command.model.map_or_else(|| self.patched(), Ok)?);
        if command.key.is_empty() {
            command.key.extend(self.own_key());
        }
        self.concluding(command.run(self.console)?)
    }

    fn patched(&self) -> Result<String> {
        self.served()
            .ok_or_else(|| Error::input("no patch has been applied yet").at(self.file.out().display()))
    }

    /// There is nothing to sign or apply, which is an error only if a patch is due.
    fn without_a_patch(&self) -> Result<Outcome> {
        let register = self.register()?;
        if !self.work(&register, &self.audit(&register)?)?.cards.is_empty() {
            return Err(Error::input("there is no patch yet").hint("run `ldede-patch plan`"));
        }
        self.concluding(Outcome::new("No card needs a patch.", json!({"patch": null, "changed": false}))?)
    }

    /// The first key in this folder or in `~/.ssh` whose `.pub` file the project's signers list.
    fn own_key(&self) -> Option<PathBuf> {
        let read = |path: &Path| files::read_text(path, "a public key", MIB).ok();
        let signers = read(self.file.one("signers")?.as_ref())?;
        let listed: Vec<&str> = signers
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .flat_map(str::split_whitespace)
            .collect();
        let is_listed = |path: &PathBuf| {
            read(path)
                .is_some_and(|text| text.split_whitespace().nth(1).is_some_and(|key| listed.contains(&key)))
        };
        let folders = [Some(".".into()), std::env::home_dir().map(|home| home.join(".ssh"))];
        let public = folders
            .into_iter()
            .flatten()
            .flat_map(|folder| files::list(&folder))
            .filter(|path| path.extension() == Some("pub".as_ref()));
        public.filter(is_listed).map(|path| path.with_extension("")).find(|key| key.is_file())
    }
}
