//! Edits to a model's matrices, as the changes that a patch records.

use candle_core::Tensor;
use ldede_apply::patch::{Change, Factors, Neuron, Scale};
use ldede_core::Result;

use super::architecture::Layout;
use super::site::{Module, Site};
use super::weights::{LowRank, Model};

/// An adapter's LoRA on one of a site's tensors.
struct Trained {
    name_of_a: String,
    rank: usize,
    first_output: usize,
    /// `[outputs, rank]`, scaled.
    lora_b: Vec<f32>,
}

impl Model {
    /// Sets a temporary low-rank edit, like an unmerged LoRA. The final patch is measured through [`Self::patched`].
    pub fn try_out(&mut self, site: Site, edit: LowRank) {
        self.blocks[site.layer][site.module].pending = Some(edit);
    }

    pub fn is_trying_out(&self, site: Site) -> bool {
        self.blocks[site.layer][site.module].pending.is_some()
    }

    /// As [`Self::try_out`], on top of any edit that is being tried out there.
    pub fn try_out_too(&mut self, site: Site, edit: &LowRank) -> Result<()> {
        let pending = &mut self.blocks[site.layer][site.module].pending;
        *pending = Some(pending.as_ref().map_or(Ok(edit.clone()), |first| first.plus(edit))?);
        Ok(())
    }

    /// The change that scales these neurons' outputs.
    pub fn scaling(&self, layer: usize, neurons: Vec<Neuron>) -> Change {
        let axis = usize::from(self.architecture.layout == Layout::OutputsByInputs);
        let tensor = self.tensor_name(layer, self.architecture.names.mlp_out, "weight");
        Change { tensor, scale: Some(Scale { axis, neurons }), low_rank: None }
    }

    /// The changes that add `edit` to each tensor of a site, in the layout and order of the checkpoint.
    pub fn adding(&self, site: Site, edit: &LowRank) -> Result<Vec<Change>> {
        let (layer, mut lora_b) = (site.layer, edit.lora_b.clone());
        if let Some(order) = self.output_order(site) {
            let mut columns: Vec<u32> = (0..order.len() as u32).collect();
            columns.sort_by_key(|&column| order[column as usize]);
            lora_b = lora_b.index_select(&self.index(&columns)?, 1)?;
        }
        let mut start = 0;
        let change = |(name, outputs): (&str, usize)| {
            let factors = self.factors(&edit.lora_a, &lora_b.narrow(1, start, outputs)?)?;
            start += outputs;
            Ok(Change {
                tensor: self.tensor_name(layer, name, "weight"),
                scale: None,
                low_rank: Some(factors),
            })
        };
        self.architecture.stored_as(site).into_iter().map(change).collect()
    }

    fn output_order(&self, site: Site) -> Option<Vec<usize>> {
        self.architecture.projection_order(site.layer).filter(|_| site.module == Module::Projection)
    }

    /// The B of the adapter's own LoRAs at a site, `[rank, outputs]`, with the ranks of the site's tensors side by side.
    /// None if it has none there that was trained.
    pub fn lora_b(&self, site: Site) -> Result<Option<Tensor>> {
        let (width, mut blocks) = (self.architecture.outputs_of(site), Vec::new());
        for Trained { first_output, rank, lora_b, .. } in self.trained(site)? {
            let outputs = lora_b.len() / rank;
            let own = Tensor::from_vec(lora_b, (outputs, rank), self.device())?.t()?.contiguous()?;
            blocks.push(own.pad_with_zeros(1, first_output, width - first_output - outputs)?);
        }
        if blocks.is_empty() {
            return Ok(None);
        }
        let stored = Tensor::cat(&blocks, 0)?;
        let Some(order) = self.output_order(site) else { return Ok(Some(stored)) };
        Ok(Some(
            stored
                .index_select(&Tensor::from_iter(order.into_iter().map(|at| at as u32), self.device())?, 1)?,
        ))
    }

    /// The changes to the adapter's own A matrices that add `lora_a`, `[inputs, rank]`, times [`Self::lora_b`] to a site.
    pub fn refitting(&self, site: Site, lora_a: &Tensor) -> Result<Vec<Change>> {
        let mut start = 0;
        let change = |Trained { name_of_a, rank, .. }| {
            let right = lora_a.narrow(1, start, rank)?.t()?.flatten_all()?.to_vec1()?;
            let left = (0..rank * rank).map(|at| f32::from(at % (rank + 1) == 0)).collect();
            start += rank;
            Ok(Change { tensor: name_of_a, scale: None, low_rank: Some(Factors { left, right, rank }) })
        };
        self.trained(site)?.into_iter().map(change).collect()
    }

    fn trained(&self, site: Site) -> Result<Vec<Trained>> {
        let (mut found, mut first_output) = (Vec::new(), 0);
        for (module, outputs) in self.architecture.stored_as(site) {
            let fold = self.stored.tensors()?.get(&self.tensor_name(site.layer, module, "weight"))?;
            let lora_b = fold.lora_b().filter(|lora_b| lora_b.iter().any(|&value| value != 0.0));
            found.extend(fold.lora.as_ref().zip(lora_b).map(|(lora, lora_b)| Trained {
                name_of_a: lora.a.name.clone(),
                rank: lora.a.shape[0],
                first_output,
                lora_b,
            }));
            first_output += outputs;
        }
        Ok(found)
    }

    /// The patch factors of `lora_a · lora_b`, in the checkpoint's layout.
    fn factors(&self, lora_a: &Tensor, lora_b: &Tensor) -> Result<Factors> {
        let (left, right) = match self.architecture.layout {
            Layout::InputsByOutputs => (lora_a.clone(), lora_b.clone()),
            Layout::OutputsByInputs => (lora_b.t()?, lora_a.t()?),
        };
        let elements = |factor: &Tensor| factor.flatten_all()?.to_vec1();
        Ok(Factors { rank: left.dim(1)?, left: elements(&left)?, right: elements(&right)? })
    }

    /// The changes that add `shifts`, `[inner]`, to a layer's pre-activations through its biases.
    pub fn shifting(&self, layer: usize, shifts: &[f32]) -> Vec<Change> {
        let change = |(module, shifts): (&&str, &[f32])| Change {
            tensor: self.tensor_name(layer, module, "bias"),
            scale: None,
            low_rank: Some(Factors { left: vec![1.0], right: shifts.to_vec(), rank: 1 }),
        };
        self.architecture
            .names
            .mlp_in
            .iter()
            .zip(shifts.chunks(self.architecture.intermediate_size))
            .map(change)
            .collect()
    }

    pub(super) fn tensor_name(&self, layer: usize, module: &str, part: &str) -> String {
        format!("{}{}.{layer}.{module}.{part}", self.prefix, self.architecture.names.blocks)
    }
}
