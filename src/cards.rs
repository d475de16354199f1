//! `cards`, which decodes token ids if this build has tokenizers.

use std::path::Path;

use ldede_core::{Progress, Result};
use ldede_data::import::{self, CardsOptions, CardsReport};

/// Finds the people of some requests in a corpus, and writes their cards, as `ldede-patch cards` does.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let [sheet, corpus, cards] = ["requests.csv", "train.txt", "cards.yaml"].map(|name| folder.path().join(name));
/// std::fs::write(&sheet, "id,email\nDSR-1,zq@example.com")?;
/// std::fs::write(&corpus, "Please write to ZQ@example.com")?;
///
/// let mut options = ldede_patch::CardsOptions::default();
/// options.sheets = vec![sheet];
/// options.corpus = vec![corpus];
/// options.output = cards;
/// let report = ldede_patch::build_cards(&options, &ldede_patch::Silent)?;
/// assert_eq!(report.cards()[0].id(), "DSR-1-email");
/// assert!(report.findings().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn build_cards(options: &CardsOptions, progress: &dyn Progress) -> Result<CardsReport> {
    let codec = |path: &Path| {
        cfg_select! {
            feature = "engine" => ldede_eval::codec::named(path),
            _ => Err(ldede_core::Error::input("this build has no tokenizers").at(path.display())),
        }
    };
    import::build_cards(options, options.tokenizer.as_deref().map(codec).transpose()?, progress)
}
