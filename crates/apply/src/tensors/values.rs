//! One stored tensor, read as numbers.

use std::sync::Arc;

use ldede_core::Result;

use super::quantised::Quantised;
use crate::checkpoint::Checkpoint;
use crate::patch::{Change, Float};

/// A clone shares the file.
#[derive(Clone)]
pub struct Values {
    file: Arc<Checkpoint>,
    pub name: String,
    /// That of the weights, even where the file packs them.
    pub shape: Vec<usize>,
    encoding: Encoding,
    /// Its bytes under a patch.
    edited: Option<Arc<Vec<u8>>>,
}

#[derive(Clone)]
enum Encoding {
    Float(Float),
    Quantised(Arc<Quantised>),
}

impl Values {
    /// The tensor as `apply` would leave it, if one of the `changes` is to it.
    pub fn of(file: &Arc<Checkpoint>, name: &str, changes: &[Change]) -> Result<Self> {
        let info = file.locate(name)?.0;
        let encoded = || match Quantised::of(file, name)? {
            Some((quantised, shape)) => Ok((Encoding::Quantised(Arc::new(quantised)), shape)),
            None => Result::<_>::Ok((Encoding::Float(Float::named(&info.dtype)?), info.shape.clone())),
        };
        let (encoding, shape) = encoded()
            .map_err(|error| error.at(format_args!("tensor {name} of {}", file.folder().display())))?;
        let change = changes.iter().find(|change| change.tensor == name);
        let edited = change.map(|change| change.edited(file).map(Arc::new)).transpose()?;
        Ok(Self { file: file.clone(), name: name.into(), shape, encoding, edited })
    }

    /// `None` if it is quantised.
    pub fn float(&self) -> Option<Float> {
        if let Encoding::Float(float) = self.encoding { Some(float) } else { None }
    }

    pub fn is_edited(&self) -> bool {
        self.edited.is_some()
    }

    fn bytes(&self) -> &[u8] {
        match &self.edited {
            Some(edited) => edited,
            None => self.file.bytes(&self.name).unwrap_or_default(),
        }
    }

    /// Fills `values` with the elements from `first` on.
    pub fn read(&self, first: usize, values: &mut [f32]) {
        match &self.encoding {
            Encoding::Float(float) => {
                float.decode(&self.bytes()[first * float.size()..][..values.len() * float.size()], values)
            }
            Encoding::Quantised(quantised) => quantised.decode(self.bytes(), first, values),
        }
    }

    pub fn some(&self, first: usize, count: usize) -> Vec<f32> {
        let mut values = vec![0.0; count];
        self.read(first, &mut values);
        values
    }

    pub fn all(&self) -> Vec<f32> {
        self.some(0, self.shape.iter().product())
    }

    /// Takes its pages out of this process's memory. It can still be read.
    pub fn release(&self) {
        self.file.release(&self.name);
    }
}

impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        self.float() == other.float() && self.shape == other.shape && self.bytes() == other.bytes()
    }
}
