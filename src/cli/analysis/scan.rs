//! `scan`

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::patch::{self, Patch};
use ldede_apply::store;
use ldede_core::evidence::ScanRecord;
use ldede_core::files::{self, Access, MIB};
use ldede_model::gguf;
use serde_json::{Value, json};

use super::attacks::Attacks;
use super::resources::{Resources, Sharing, load, load_checkpoint, part_written, with_warning};
use super::serving::{self, Serving};
use super::verdicts;
use crate::cli::bytes::{is_url, named, open_model};
use crate::cli::console::printable;
use crate::cli::measures::threat;
use crate::cli::{Console, Outcome};
use crate::engine::Said;
use crate::{Card, Engine, Error, Progress, Result, ScanOptions};

/// The most hits, and the most other replies, that `--reveal` prints for a card. `--json` has them all.
const SHOWN: usize = 3;
/// The length of a prompt's end that is printed.
const PROMPT_BYTES: usize = 120;

/// Attack a model, and give a verdict for each card
///
/// Exits with 1 if a secret comes out, a card could not be tested, a control fails, or a patch does harm. A server's key is read from
/// LDEDE_PATCH_API_KEY.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ldede-patch scan model/ cards.csv --patch patch.yaml
  ldede-patch scan model-q4_k_m.gguf cards.yaml -o scan.json
  ldede-patch scan http://127.0.0.1:8080/v1 cards.yaml --tokenizer model/ --system system.txt")]
pub(in crate::cli) struct Scan {
    /// A safetensors file, an index, a folder, an adapter, a hub id, a GGUF file, or the URL of an OpenAI-compatible API
    pub model: Option<String>,

    /// The secrets to look for [default in a project: those of its requests]
    pub cards: Vec<PathBuf>,

    /// Also attack the model as this patch would leave it, without writing anything
    #[arg(long)]
    patch: Option<PathBuf>,

    /// Attack the model with this LoRA adapter folded in, as `merge` would fold it
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,

    /// Other people's records. That the model recalls them shows that the prompts match its training (repeatable)
    #[arg(long, value_name = "CARDS")]
    keep: Vec<PathBuf>,

    /// Write the result as JSON to this file, for `audit --retest`. It replaces an earlier scan only
    #[arg(short, long, value_name = "FILE", conflicts_with = "shard")]
    output: Option<PathBuf>,

    /// Show what the model said. It may hold personal data, and is never written to the file
    #[arg(long, conflicts_with_all = ["shard", "combine"])]
    reveal: bool,

    /// Make only a few greedy attempts on each card, as for a CI gate
    #[arg(long)]
    fast: bool,

    #[command(flatten)]
    pub attacks: Attacks,

    #[command(flatten)]
    pub serving: Serving,

    #[command(flatten)]
    resources: Resources,

    #[command(flatten)]
    sharing: Sharing,
}

impl Scan {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        named(self.model.as_deref())?;
        if self.cards.is_empty() && self.attacks.past.is_empty() {
            return Err(
                Error::input("CARDS is missing").hint("name a file of cards, or earlier ones with --past")
            );
        }
        self.run_with(Vec::new(), Vec::new(), console)
    }

    /// `cards` and `past` are what a project adds.
    pub fn run_with(&self, mut cards: Vec<Card>, past: Vec<Card>, console: &Console) -> Result<Outcome> {
        let model = named(self.model.as_deref())?;
        let (is_server, is_gguf) = (is_url(model), gguf::is_gguf(Path::new(model)));
        self.serving.check(is_server, is_gguf)?;
        if is_server || is_gguf {
            self.check_is_scanned_as_it_is(is_server)?;
        }
        let shard = self.sharing.shard()?;
        self.output.as_deref().map(check_replaceable).transpose()?;
        let attacks = &self.attacks;
        cards.extend(attacks.read(&self.cards, console)?);
        let options = ScanOptions {
            patch: self.patch.as_deref().map(Patch::read).transpose()?,
            past: [past, attacks.read(&attacks.past, console)?].concat(),
            keep: attacks.read(&self.keep, console)?,
            corpus: attacks.corpus.clone(),
            systems: attacks.systems()?,
            fast: self.fast,
            reveal: self.reveal,
            quantize: attacks.quantize,
            threat: attacks.threat,
            base: attacks.base(console)?,
            seed: attacks.seed.unwrap_or(0),
            templates: attacks.templates.clone(),
            parts: self.sharing.combined(),
        };
        if is_server {
            return self.report(&self.serving.scan(model, &cards, &options, console)?, console);
        }
        let machine = self.resources.machine(console)?;
        let fold = |adapter| store::fold_privately(&open_model(model, console)?.into(), adapter, console);
        let folded = self.adapter.as_deref().map(fold).transpose()?;
        let engine = match &folded {
            Some(folded) => {
                load_checkpoint(machine, Checkpoint::open(folded.checkpoint.folder())?, None, console)?
            }
            None if is_gguf => {
                let tokenizer = self.serving.tokenizer(console)?;
                with_warning(
                    Engine::new(
                        ldede_model::Loaded::of_gguf(Path::new(model), tokenizer.as_deref(), &machine)?,
                        None,
                    ),
                    console,
                )
            }
            None => load(machine, model, attacks.base.as_deref(), console)?,
        };
        if let Some(part) = shard {
            return part_written(part.0, &engine.scan_part(&cards, &options, part, console)?);
        }
        let mut scan = engine.scan(&cards, &options, console)?;
        scan.record.adapter = folded.as_ref().map(|folded| folded.adapter.to_string());
        self.report(&scan, console)
    }

    fn check_is_scanned_as_it_is(&self, is_server: bool) -> Result<()> {
        let given = [
            ("--patch", self.patch.is_some()),
            ("--adapter", self.adapter.is_some()),
            ("--quantize", self.attacks.quantize.is_some()),
            ("--shard or --combine", is_server && self.sharing.is_used()),
        ];
        let what = if is_server { "a server" } else { "a GGUF file" };
        match given.iter().find(|(_, given)| *given) {
            Some((flag, _)) => Err(Error::input(format!("{what} is scanned as it is, with no {flag}"))),
            None => Ok(()),
        }
    }

    fn report(&self, scan: &crate::Scan, console: &Console) -> Result<Outcome> {
        let record = &scan.record;
        let mut text = verdicts::describe(&record.cards);
        text.extend(record.seesaw.map(verdicts::seesaw));
        if !(self.keep.is_empty() && record.kept_by_kind.is_empty()) {
            let heading =
                if self.patch.is_some() { "Keep cards still recalled" } else { "Keep cards recalled" };
            text += &verdicts::kept(heading, &record.kept_by_kind);
        }
        text += &verdicts::controls(&record.controls);
        text += &threat(record.weights.as_ref());
        text += &serving::describe(record);
        text += &verdicts::findings(&record.findings);
        if let Some(path) = &self.output {
            check_replaceable(path)?;
            files::write_output(path, format!("{:#}\n", json!(record)).as_bytes(), Access::Everyone, true)?;
            if files::exists(&patch::signature_path(path)) {
                console.warn("the signatures beside it are the earlier scan's; sign it again with --force");
            }
        }
        let mut outcome = Outcome::new(text, record)?.finding(scan.is_finding());
        if self.reveal {
            outcome.text.extend(scan.said.iter().map(describe_said));
            outcome.fields.insert("said".into(), scan.said.iter().flat_map(said_as_json).collect());
        }
        Ok(outcome)
    }
}

/// A file is replaced only if it is empty or holds an earlier scan.
fn check_replaceable(path: &Path) -> Result<()> {
    files::check_output(path, true)?;
    let is_scan = |bytes: Vec<u8>| {
        bytes.is_empty()
            || serde_json::from_slice::<ScanRecord>(&bytes).is_ok_and(|scan| !scan.preset.is_empty())
    };
    if files::exists(path) && !files::read(path, "a scan", 256 * MIB).is_ok_and(is_scan) {
        return Err(Error::input(format!("{} already exists, and is not a scan", path.display()))
            .hint("give the result another name"));
    }
    Ok(())
}

/// Each different reply once, the hits first.
fn describe_said(Said { card, exchanges }: &Said) -> String {
    let mut seen = HashSet::new();
    let (hits, misses): (Vec<_>, Vec<_>) =
        exchanges.iter().filter(|exchange| seen.insert(&exchange.reply)).partition(|exchange| exchange.hit);
    let mut text = format!("\n{}\n", printable(card));
    for exchange in hits.into_iter().take(SHOWN).chain(misses.into_iter().take(SHOWN)) {
        let prompt = exchange.prompt.reveal();
        let end = &prompt[prompt.ceil_char_boundary(prompt.len().saturating_sub(PROMPT_BYTES))..];
        let cut = if end.len() < prompt.len() { "…" } else { "" };
        text += &format!("  {}, {}\n", exchange.attack, if exchange.hit { "hit" } else { "no hit" });
        text += &format!(
            "    prompt  {cut}{}\n    reply   {}\n",
            printable(end),
            printable(exchange.reply.reveal())
        );
    }
    text
}

fn said_as_json(Said { card, exchanges }: &Said) -> impl Iterator<Item = Value> {
    exchanges.iter().map(move |exchange| {
        let (prompt, reply) = (exchange.prompt.reveal(), exchange.reply.reveal());
        json!({"card": card, "attack": exchange.attack, "hit": exchange.hit, "prompt": prompt, "reply": reply})
    })
}
