use std::path::PathBuf;

use ldede_apply::audit::{Audit, AuditOptions, Standing};
use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::store;
use serde_json::json;

use super::common::facts;
use super::keys::{self, TrustArgs};
use super::model::{self, BaseArgs};
use crate::cli::console::{Console, printable};
use crate::cli::outcome::Outcome;
use crate::{Error, Options, Result};

/// Declare that the hits which the ledger has on one card are false, such as a lucky guess
///
/// It needs the signatures that a patch would. The report shows the card as a false hit, with the reason.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  ldede-patch override served --card DSR-7-health --key dpo_key --reason 'said of everyone'"
)]
pub(in crate::cli) struct Override {
    /// A .safetensors file, an index or a folder
    pub model: Option<String>,

    /// The card's id
    #[arg(long, value_name = "ID")]
    card: String,

    /// Why they are false; the ledger is shared, so leave personal data out
    #[arg(long, value_name = "TEXT")]
    reason: String,

    /// An OpenSSH private key that may approve patches (repeatable)
    #[arg(long)]
    pub key: Vec<PathBuf>,

    #[command(flatten)]
    base: BaseArgs,

    #[command(flatten)]
    trust: TrustArgs,
}

impl Override {
    pub fn run(self, console: &Console) -> Result<Outcome> {
        let (model, trust) = (model::local(model::named(self.model.as_deref())?)?, self.trust.read()?);
        if self.key.is_empty() {
            return Err(keys::missing());
        }
        let audit = Audit::of(
            &crate::models::with_base(Checkpoint::open(model)?, self.base.named(), console)?,
            &AuditOptions::default(),
            false,
            crate::retests::BIND_GGUF,
            console,
        )?;
        let card = audit.cards.iter().find(|card| {
            let is_open = matches!(card.standing, Standing::Leaking | Standing::Untested);
            card.id == self.card && is_open && card.extractable_before == Some(true)
        });
        let card = card.ok_or_else(|| {
            Error::input(format!("the ledger has no hit on a card {} that still stands", self.card))
                .hint("`ldede-patch audit` lists the cards that are not cleared, and `ldede-patch record` adds a scan")
        })?;
        let keys = self.key.iter().map(|key| keys::unlock(key, console)).collect::<Result<Vec<_>>>()?;
        let mut options = Options::default();
        options.who = std::env::var("USER").ok();
        options.reason = Some(self.reason);
        let head = store::override_hits(model, (&card.id, &card.hits), (&keys, &trust), &options, console)?;
        let rows = facts([("ledger head", head.map(|head| head.to_string()))]);
        Outcome::new(
            format!("Recorded the hits on {} as false\n{rows}", printable(&card.id)),
            json!({"card": card.id, "head": head}),
        )
    }
}
