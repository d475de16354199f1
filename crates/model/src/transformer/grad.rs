//! Backpropagation: a forward pass that saves its activations, and the backward pass over them.
//!
//! A caller reads [`Tape::features`], computes its loss's gradient with respect to them, and passes that back.

use candle_core::Tensor;
use ldede_core::Result;

use super::block::{Place, Trace};
use super::ops::Rule;
use super::rows::Rows;
use super::site::{Module, Site};
use super::weights::Model;

/// A recorded forward pass.
pub struct Tape<'a> {
    model: &'a Model,
    rows: &'a Rows,
    chosen: &'a [u32],
    traces: Vec<Trace>,
    /// The last layer's output.
    hidden: Tensor,
    /// The head's input at the chosen rows: `[chosen, hidden_size]`.
    pub features: Tensor,
}

impl Model {
    /// Takes `input` from layer `from` to the head's input at the `chosen` rows.
    pub fn record<'a>(
        &'a self,
        rows: &'a Rows,
        input: Tensor,
        from: usize,
        chosen: &'a [u32],
    ) -> Result<Tape<'a>> {
        let mut traces = Vec::new();
        let hidden = self.run(rows, input, from..self.architecture.layers, |trace| {
            traces.push(trace);
            Ok(())
        })?;
        let features = self.features(&hidden, chosen)?;
        Ok(Tape { model: self, rows, chosen, traces, hidden, features })
    }
}

impl Tape<'_> {
    /// The gradient at the input that was recorded.
    pub fn input_gradient(self, grad_features: &Tensor, rule: Rule) -> Result<Tensor> {
        self.backward(grad_features, rule, true, |_, _, _| Ok(()))
    }

    /// Hands `visit` the gradient at each recorded layer's MLP activations, the last layer first.
    pub fn each_layer(
        self,
        grad_features: &Tensor,
        rule: Rule,
        mut visit: impl FnMut(&Trace, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let watch = |trace: &Trace, place, grad: &Tensor| {
            if place == Place::Activations { visit(trace, grad) } else { Ok(()) }
        };
        self.backward(grad_features, rule, false, watch).map(drop)
    }

    /// Calls `visit` with each site's index and the gradient at its outputs, last site first. `sites` must be sorted.
    pub fn each_site(
        self,
        grad_features: &Tensor,
        sites: &[Site],
        mut visit: impl FnMut(usize, &Trace, &Tensor) -> Result<()>,
    ) -> Result<()> {
        let to_input = sites.first().is_some_and(|site| site.module != Module::MlpOut);
        let watch = |trace: &Trace, place, grad: &Tensor| {
            let Place::OutputsOf(module) = place else { return Ok(()) };
            sites
                .binary_search(&Site { layer: trace.layer, module })
                .map_or(Ok(()), |at| visit(at, trace, grad))
        };
        self.backward(grad_features, Rule::Gradient, to_input, watch).map(drop)
    }

    fn backward(
        self,
        grad_features: &Tensor,
        rule: Rule,
        to_input: bool,
        mut watch: impl FnMut(&Trace, Place, &Tensor) -> Result<()>,
    ) -> Result<Tensor> {
        let Self { model, rows, chosen, mut traces, hidden, .. } = self;
        let mut gradient = model.features_back(&hidden, chosen, grad_features, rule)?;
        while let Some(trace) = traces.pop() {
            model.machine.stop.heed();
            let watch = &mut |place, grad: &Tensor| watch(&trace, place, grad);
            gradient =
                model.block_back((rows, &trace), &gradient, (rule, to_input || !traces.is_empty()), watch)?;
        }
        Ok(gradient)
    }
}
