//! The YAML document of format 1, and the rules that need nothing else to check.

use std::collections::BTreeSet;

use ldede_core::digest::{self, Digest};
use ldede_core::evidence::{CardRecord, Evidence, MethodRecord};
use ldede_core::{Error, Result, files, yaml};
use serde::{Deserialize, Serialize};

use super::change::{Scale, matrix};
use super::float::Float;

pub(super) const FORMAT: &str = "ldede-patch/1";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Document {
    pub format: String,
    pub id: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    pub model: Model,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub method: Option<MethodRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cards: Vec<CardRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deltas: Option<DeltasFile>,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    #[serde(default)]
    pub name: String,
    pub before: Digest,
    pub after: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DeltasFile {
    pub file: String,
    pub sha256: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub tensor: String,
    pub dtype: String,
    pub shape: Vec<usize>,
    pub before: Digest,
    pub after: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub low_rank: Option<FactorNames>,
}

/// Tensors of the deltas file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FactorNames {
    pub left: String,
    pub right: String,
}

impl Document {
    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: Option<String>,
        }
        let text = files::without_bom(text);
        let document: Self = yaml::from_str(text).or_else(|error| {
            // In another format, or another kind of file, the field that failed is beside the point.
            if let Ok(Versioned { format }) = yaml::from_str(text) {
                check_format(format.as_deref())?;
            }
            Err(error)
        })?;
        document.check()?;
        Ok(document)
    }

    fn check(&self) -> Result<()> {
        check_format(Some(&self.format))?;
        if !digest::is_id(&self.id) {
            return Err(Error::input("the id must be 32 hex digits"));
        }
        if let Some(DeltasFile { file, .. }) = &self.deltas
            && (matches!(file.as_str(), "" | "." | "..") || file.contains(['/', '\\', '\0']))
        {
            return Err(Error::input("the deltas file must sit beside the patch, so its name has no folder"));
        }
        let mut seen = BTreeSet::new();
        for edit in &self.edits {
            let checked = if seen.insert(&edit.tensor) {
                edit.check(self.deltas.is_some())
            } else {
                Err(Error::input("it has two edits"))
            };
            checked.map_err(|error| error.at(format!("tensor {}", edit.tensor)))?;
        }
        Ok(())
    }
}

fn check_format(format: Option<&str>) -> Result<()> {
    match format {
        Some(FORMAT) => Ok(()),
        Some(other) if other.starts_with("ldede-patch/") => {
            Err(Error::input(format!("its format is {other}, and this version reads {FORMAT}"))
                .hint("upgrade ldede-patch"))
        }
        _ => Err(Error::input(format!("not a patch: it lacks `format: {FORMAT}`"))),
    }
}

impl Edit {
    fn check(&self, has_deltas: bool) -> Result<()> {
        Float::named(&self.dtype)?;
        let extents = matrix(&self.shape)?;
        match (&self.scale, &self.low_rank) {
            (None, None) => Err(Error::input("its edit has neither `scale` nor `low_rank`")),
            (_, Some(_)) if !has_deltas => Err(Error::input("`low_rank` needs a `deltas` file")),
            (Some(scale), _) => scale.check(extents),
            (None, Some(_)) => Ok(()),
        }
    }
}
