//! Edits to a model's matrices, as the changes that a patch records.

use candle_core::Tensor;
use ldede_apply::patch::{Change, Factors, Neuron, Scale};
use ldede_core::Result;

use super::architecture::Layout;
use super::site::{Module, Site};
use super::weights::{LowRank, Model};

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
        let (layer, lora_b) =
            (site.layer, edit.lora_b.index_select(&self.index(&self.stored_outputs(site))?, 1)?);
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

    /// For each of the outputs of a site's tensors, in the checkpoint's order, which of the site's outputs it is.
    pub(super) fn stored_outputs(&self, site: Site) -> Vec<u32> {
        let mut outputs: Vec<u32> = (0..self.architecture.outputs_of(site) as u32).collect();
        let order =
            self.architecture.projection_order(site.layer).filter(|_| site.module == Module::Projection);
        order.inspect(|order| outputs.sort_by_key(|&output| order[output as usize]));
        outputs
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
