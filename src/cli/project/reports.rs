//! `audit` and `status` in a project, and the line that ends its other commands.

use ldede_core::wording::counted;
use ldede_data::import::Register;
use serde_json::json;

use super::due::REPORT;
use super::folder::Project;
use crate::cli::Outcome;
use crate::cli::bytes::audit::{Audit, requests};
use crate::cli::bytes::open_model;
use crate::cli::bytes::status::Status;
use crate::{Conclusion, ErrorKind, Result};

impl Project<'_> {
    pub fn report(&self, mut command: Audit) -> Result<Outcome> {
        let register = self.register()?;
        if command.output.is_none() && command.model.is_none() {
            let plain = |id: &String| id.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
            command.output = Some(
                command
                    .card
                    .as_ref()
                    .map_or(REPORT.into(), |id| format!("extract-{}.html", plain(id)).into()),
            );
            command.force = true;
        }
        let model = command.model.take().unwrap_or_else(|| self.present());
        let options =
            self.audit_options(&register, &open_model(&model, self.console)?, command.card.is_some())?;
        command.model = Some(model);
        command.run_with(options, self.console)
    }

    pub fn status(&self, mut command: Status) -> Result<Outcome> {
        if command.model.is_some() {
            return command.run(self.console);
        }
        let register = self.register()?;
        let audit = self.audit(&register)?;
        command.model = Some(self.present());
        let mut outcome = command.run(self.console)?;
        let review = match register.rows {
            0 => String::new(),
            rows => format!(
                "{} has {}, of which {} need a decision.\n",
                register.review.display(),
                counted(rows, "row"),
                register.undecided
            ),
        };
        outcome.text = format!("{}\n\n{}{review}", outcome.text.trim_end(), requests(&audit));
        let more = [
            ("conclusion", json!(audit.conclusion)),
            ("actions", json!(audit.actions)),
            ("requests", json!(audit.requests)),
        ];
        outcome.fields.extend(more.map(|(name, value)| (name.to_owned(), value)));
        let outcome = self.with_next(outcome, &register, &audit)?;
        Ok(if audit.conclusion == Conclusion::Failed {
            outcome.failing(ErrorKind::Untrusted)
        } else {
            outcome
        })
    }

    /// Adds the command that comes next.
    pub(super) fn concluding(&self, outcome: Outcome) -> Result<Outcome> {
        self.copy_ledger()?;
        let register = self.register()?;
        self.with_next(outcome, &register, &self.audit(&register)?)
    }

    fn with_next(&self, mut outcome: Outcome, register: &Register, audit: &crate::Audit) -> Result<Outcome> {
        let next = self.next(register, audit)?;
        let why = self.why_afresh(register, audit)?.filter(|_| next == Some("plan"));
        let why = why.map(|why| format!("{why}, so the next patch starts afresh.\n")).unwrap_or_default();
        let line = match (next, audit.actions.first()) {
            (Some(next), _) => format!("{why}Next: ldede-patch {next}"),
            (None, Some(action)) => format!("Next, by hand: {action}"),
            (None, None) => "No command is due.".into(),
        };
        outcome.text = format!("{}\n{line}", outcome.text.trim_end());
        outcome.fields.insert("next".into(), json!(next));
        Ok(outcome)
    }
}
