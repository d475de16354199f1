//! What a project keeps in its private folder, and which model is the present one.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ldede_apply::audit::conditions::{self, Condition};
use ldede_apply::checkpoint::{Checkpoint, Layout};
use ldede_apply::scan_file::ScanFile;
use ldede_apply::store::{Ledger, destination};
use ldede_core::files::{self, Access};
use ldede_data::import::{Inputs, Register};

use super::file::{FILE, File, PRIVATE};
use crate::cli::Console;
use crate::cli::analysis::scan::Scan;
use crate::cli::bytes::{open_with_base, tokenizer_of};
use crate::{Audit, AuditOptions, Error, Patch, Result, Silent};

pub(in crate::cli) struct Project<'a> {
    pub(super) file: File,
    pub(super) console: &'a Console,
    /// Whether `model` has other weights than were patched, once that has been looked at.
    pub(super) was_retrained: OnceCell<bool>,
}

pub(super) fn private(name: &str) -> PathBuf {
    Path::new(PRIVATE).join(name)
}

/// The files in a private folder that are named by a number, in order.
pub(super) fn numbered(folder: &str, extension: &str) -> Vec<(u32, PathBuf)> {
    let number = |path: &Path| files::name_of(path).strip_suffix(extension)?.strip_suffix('.')?.parse().ok();
    let found: BTreeSet<_> =
        files::list(&private(folder)).into_iter().filter_map(|path| Some((number(&path)?, path))).collect();
    found.into_iter().collect()
}

pub(super) fn next_numbered(folder: &str, extension: &str) -> PathBuf {
    let last = numbered(folder, extension).last().map_or(0, |&(number, _)| number);
    private(folder).join(format!("{}.{extension}", last.saturating_add(1)))
}

impl<'a> Project<'a> {
    pub fn open(file: File, console: &'a Console) -> Result<Self> {
        if !Path::new(PRIVATE).is_dir() {
            return Err(Error::input(format!("{FILE} is here, but its folder {PRIVATE} is not"))
                .hint("it has the cards, decisions and patches so far, so move the two together")
                .hint(format!("to begin with none, run `mkdir -m 700 {PRIVATE}`")));
        }
        if !files::exists(&private(".gitignore")) {
            files::write_output(&private(".gitignore"), b"*\n", Access::Owner, true)?;
        }
        for folder in ["patches", "prompts", "scans"].map(private) {
            std::fs::create_dir_all(&folder).map_err(|cause| Error::io("create", &folder, cause))?;
        }
        Ok(Self { file, console, was_retrained: OnceCell::new() })
    }

    /// The model as it was trained.
    pub(super) fn unpatched(&self) -> String {
        self.file.model().into()
    }

    /// Where the tokenizer of the present model is.
    pub(super) fn tokenizer(&self) -> Result<PathBuf> {
        tokenizer_of(&self.present(), self.file.one("base"), self.console)
    }

    /// The patched model, once there is one.
    pub(super) fn served(&self) -> Option<String> {
        let out = self.file.out();
        // A run that was killed may have moved it aside.
        if let Some(aside) = destination::previous(out).filter(|folder| folder != out) {
            std::fs::rename(aside, out).ok();
        }
        Layout::find(out).is_ok().then(|| out.display().to_string())
    }

    pub(super) fn present(&self) -> String {
        self.served().unwrap_or_else(|| self.unpatched())
    }

    /// Searches again if the sheets or the corpus have changed, and takes in the review's decisions.
    pub(super) fn register(&self) -> Result<Register> {
        let attacks = self.file.arguments::<Scan>("scan", &[])?.attacks;
        let codec = || ldede_eval::codec::named(&self.tokenizer()?);
        let (sheets, corpus, columns) =
            (&self.file.paths("requests"), &attacks.corpus, &attacks.columns.pairs);
        Register::update(PRIVATE.as_ref(), &Inputs { sheets, corpus, columns, codec: &codec }, self.console)
    }

    /// The ledger of the patched model, or the project's copy of it if that model has gone.
    pub(super) fn ledger(&self) -> Result<Ledger> {
        let own = self.served().map(|served| Layout::find(served.as_ref())).transpose()?;
        Ledger::read(&own.map_or(private("ledger"), |layout| layout.ledger()))
    }

    /// Copies the ledger, unless it has lost entries. Then the copy stays, and the audit fails.
    pub(super) fn copy_ledger(&self) -> Result<()> {
        let (ledger, copy) = (self.ledger()?, Ledger::read(&private("ledger"))?);
        if ledger.extends(&copy) && ledger.head() != copy.head() {
            files::write_output(&copy.path, ledger.text().as_bytes(), Access::Owner, true)?;
        }
        Ok(())
    }

    pub(super) fn newest_patch(&self) -> Result<Option<Patch>> {
        numbered("patches", "yaml").pop().map(|(_, path)| Patch::read(path)).transpose()
    }

    /// The newest patch, if it has never been applied.
    pub(super) fn pending_patch(&self) -> Result<Option<Patch>> {
        let ledger = self.ledger()?;
        Ok(self.newest_patch()?.filter(|patch| !ledger.patches().any(|applied| applied.id() == patch.id())))
    }

    /// The scans that no ledger has yet, and that bear on these weights.
    pub(super) fn loose_scans(&self, checkpoint: &Checkpoint) -> Result<Vec<PathBuf>> {
        let mut scans = Vec::new();
        for (_, path) in numbered("scans", "json") {
            scans.extend(ScanFile::read(&path)?.check_weights(checkpoint.digest()?).is_ok().then_some(path));
        }
        Ok(scans)
    }

    /// What the project file asks every test to have, and what its scans of other weights had.
    fn conditions(&self) -> Result<BTreeSet<Condition>> {
        let attacks = self.file.arguments::<crate::cli::analysis::plan::Plan>("plan", &[])?.attacks;
        let given = crate::engine::given(&attacks.systems()?, &attacks.templates)?;
        let mut all =
            conditions::of(&given, Some(attacks.threat), attacks.quantize.map(|quantize| quantize.name()));
        for (_, path) in numbered("scans", "json") {
            let scan = ScanFile::read(&path)?.record;
            let has_leak = scan.cards.iter().any(|card| card.verdict.leaks());
            all.extend(conditions::of(
                &scan.given,
                scan.threat,
                scan.quantize.as_deref().filter(|_| has_leak),
            ));
        }
        Ok(all)
    }

    pub(super) fn has_lost_its_model(&self) -> bool {
        self.served().is_none() && files::exists(&private("ledger"))
    }

    /// All that an audit of `checkpoint` must take into account.
    pub(super) fn audit_options(
        &self,
        register: &Register,
        checkpoint: &Checkpoint,
        is_extract: bool,
    ) -> Result<AuditOptions> {
        let mut options = AuditOptions::default();
        let gaps = register.gaps.iter().filter(|_| !is_extract);
        options.findings.extend(
            gaps.map(|gap| (format!("a search that passed over {gap}"), "Mend the sheet or the corpus")),
        );
        options.searches.clone_from(&register.searches);
        options.retests = self.loose_scans(checkpoint)?;
        options.conditions = self.conditions()?;
        if self
            .served()
            .is_some_and(|served| files::resolved(served.as_ref()) == files::resolved(checkpoint.folder()))
        {
            let copy = Ledger::read(&private("ledger"))?;
            options.head = copy.head().filter(|_| !self.ledger().is_ok_and(|ledger| ledger.extends(&copy)));
        }
        if self.has_lost_its_model() {
            let finding = format!("that the patched model in {} has gone", self.file.out().display());
            options.findings.push((finding, "Plan and apply again, which goes on with its ledger"));
        }
        let model = self.file.model();
        options.name = Some(if Path::new(model).exists() {
            files::name_of(&files::resolved(model.as_ref()))
        } else {
            model.into()
        });
        Ok(options)
    }

    /// The audit of the present model, as `audit` would make it.
    pub(super) fn audit(&self, register: &Register) -> Result<Audit> {
        let checkpoint = open_with_base(&self.present(), self.file.one("base"), self.console)?;
        let mut options = self.audit_options(register, &checkpoint, false)?;
        options.trust = self.file.arguments::<crate::cli::bytes::audit::Audit>("audit", &[])?.trust.read()?;
        Audit::of(&checkpoint, &options, false, crate::retests::BIND_GGUF, &Silent)
    }
}
