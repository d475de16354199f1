//! The LoRAs of a model that is a PEFT adapter, and the changes to their own factors.

use candle_core::Tensor;
use ldede_apply::patch::{Change, Factors};
use ldede_core::Result;

use super::site::Site;
use super::weights::{LowRank, Model};

/// The adapter's LoRA on one of a site's tensors.
#[derive(Clone)]
pub struct Trained {
    /// Its B is scaled, so that it gives what is added to the outputs. Under DoRA that holds to first order.
    pub lora: LowRank,
    /// Which of the site's outputs each of its own is.
    pub outputs: Vec<u32>,
    /// The tensors that hold A and B.
    names: [String; 2],
    /// What each output's part of the stored B is scaled by.
    gains: Vec<f32>,
}

impl Model {
    /// The adapter's LoRAs at each of the `sites`, after these `changes`. One that was never trained is left out.
    pub fn trained(&self, sites: &[Site], changes: &[Change]) -> Result<Vec<Vec<Trained>>> {
        let stored = self.stored.patched(changes)?;
        let at_site = |&site: &Site| {
            let (mut found, mut all_outputs) = (Vec::new(), self.stored_outputs(site).into_iter());
            for (module, width) in self.architecture.stored_as(site) {
                let outputs: Vec<u32> = all_outputs.by_ref().take(width).collect();
                let fold = stored.tensors()?.get(&self.tensor_name(site.layer, module, "weight"))?;
                let Some(own) = &fold.lora else { continue };
                let (rank, gains) = (own.a.shape[0], fold.lora_gains());
                let b: Vec<f32> =
                    own.b.all().iter().enumerate().map(|(at, b)| b * gains[at / rank]).collect();
                if b.iter().any(|&value| value != 0.0) {
                    let transposed = |values, shape: &[usize]| {
                        Tensor::from_vec(values, shape, self.device())?.t()?.contiguous()
                    };
                    let lora = LowRank {
                        lora_a: transposed(own.a.all(), &own.a.shape)?,
                        lora_b: transposed(b, &own.b.shape)?,
                    };
                    found.push(Trained {
                        lora,
                        outputs,
                        names: [&own.a.name, &own.b.name].map(String::clone),
                        gains,
                    });
                }
            }
            Ok(found)
        };
        sites.iter().map(at_site).collect()
    }
}

impl Trained {
    pub fn rank(&self) -> usize {
        self.lora.lora_a.dims()[1]
    }

    /// The change that adds `more`, `[inputs, rank]`, to its A.
    pub fn adding_to_a(&self, more: &Tensor) -> Result<Change> {
        let rank = self.rank();
        let left = (0..rank * rank).map(|at| f32::from(at % (rank + 1) == 0)).collect();
        let low_rank = Some(Factors { left, right: more.t()?.flatten_all()?.to_vec1()?, rank });
        Ok(Change { tensor: self.names[0].clone(), scale: None, low_rank })
    }

    /// The change that adds the product of `more`, `[rank, outputs]`, to its scaled B.
    pub fn adding_to_b(&self, more: &LowRank) -> Result<Change> {
        let [right, left] =
            [&more.lora_a, &more.lora_b].map(|factor| factor.t()?.flatten_all()?.to_vec1::<f32>());
        let (mut left, right, rank) = (left?, right?, more.lora_b.dim(0)?);
        for (row, &gain) in left.chunks_mut(rank).zip(&self.gains).filter(|(_, gain)| **gain != 0.0) {
            row.iter_mut().for_each(|value| *value /= gain);
        }
        Ok(Change {
            tensor: self.names[1].clone(),
            scale: None,
            low_rank: Some(Factors { left, right, rank }),
        })
    }
}
