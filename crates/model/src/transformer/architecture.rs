//! What sets one model family apart from another, as data.

use super::site::{Module, Site};
use crate::transformer::ops::{DeltaHeads, Heads, Mlp};

/// Everything that the forward and backward passes need besides the weights.
#[derive(Clone, Debug)]
pub struct Architecture {
    pub layers: usize,
    pub hidden_size: usize,
    /// The neurons of a layer's dense MLP.
    pub intermediate_size: usize,
    pub vocabulary: usize,
    /// The most tokens in a sequence.
    pub max_positions: usize,
    /// Whether this is a masked language model, with bidirectional attention.
    pub masked: bool,
    pub wiring: Wiring,
    /// Those of the layers with full attention.
    pub heads: Heads,
    /// Each head has a learned score that takes part in the softmax and has no value, as in gpt-oss.
    pub sinks: bool,
    pub sharing: Sharing,
    /// The width of the embedding that each layer adds after its MLP, as in the small Gemma 4 models.
    pub per_layer_input: Option<usize>,
    /// Logits are squashed to within this by a tanh.
    pub logit_cap: Option<f64>,
    pub local: Option<Local>,
    pub delta_net: Option<DeltaNet>,
    /// Layer `n` divides its attention scores by `n + 1` as well.
    pub scale_by_depth: bool,
    /// Layer norm with a bias, rather than RMS norm.
    pub centred_norm: bool,
    pub norm_epsilon: f32,
    /// Norms multiply by `1 + weight`, as in Gemma.
    pub norm_offset: bool,
    /// The query and key norms span all heads together, rather than each head separately.
    pub norms_across_heads: bool,
    /// RoPE settings. None means learned position embeddings.
    pub rotary: Option<Rotary>,
    /// The layers that apply RoPE, if the model has it.
    pub turning: Layers,
    pub mlp: Mlp,
    pub experts: Option<Experts>,
    pub multipliers: Multipliers,
    pub biases: Biases,
    /// The embedding doubles as the head, unless the checkpoint has one of its own.
    pub tied: bool,
    pub layout: Layout,
    pub order: Order,
    pub names: Names,
}

/// Where a layer's norms stand, and what its MLP reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wiring {
    /// Pre-norm: attention and then the MLP each read a normalised copy of the residual stream, and add to the stream.
    Sequential,
    /// Pre-norm, but attention and the MLP both read the layer's input, as in GPT-J.
    Parallel,
    /// Attention and then the MLP read the residual stream with no input norm, as in OLMo 2.
    Unnormed,
    /// The residual stream is normalised after each addition, as in BERT. That norm runs at the next sublayer's start.
    PostNorm,
}

/// The layers with sliding-window attention.
#[derive(Clone, Debug)]
pub struct Local {
    pub span: usize,
    pub layers: Layers,
    /// RoPE settings for these layers, if they differ from the other layers'.
    pub rotary: Option<Rotary>,
    /// Their heads, if those differ too.
    pub heads: Option<Heads>,
}

/// The keys and values that are not projected, as in Gemma 4.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sharing {
    /// The layers from this one on reuse the keys and values of the last earlier layer with the same kind of attention.
    pub from: Option<usize>,
    /// Those layers have an MLP of twice the width.
    pub doubles_mlp: bool,
    /// In a layer with full attention, one projection gives both the keys and the values.
    pub values_are_keys: bool,
}

/// Some of a model's layers.
#[derive(Clone, Debug)]
pub enum Layers {
    From(usize),
    /// The last of every `n` layers. `AllButLastOf` is the complement.
    LastOf(usize),
    AllButLastOf(usize),
    Flagged(Vec<bool>),
}

/// The layers that have a Gated DeltaNet (Yang et al., 2025) in place of attention.
#[derive(Clone, Debug)]
pub struct DeltaNet {
    pub layers: Layers,
    pub heads: DeltaHeads,
    /// The kernel size of the causal convolution.
    pub taps: usize,
    pub names: DeltaNames,
}

#[derive(Clone, Copy, Debug)]
pub struct DeltaNames {
    /// The projections for: queries, keys and values; the output gate; each head's update strength β; and its decay.
    pub projections: [&'static str; 4],
    pub convolution: &'static str,
    /// Two tensors: the log of each head's rate of decay, and the bias of its projection.
    pub decay: [&'static str; 2],
    pub norm: &'static str,
    pub out: &'static str,
}

/// Mixture-of-experts settings, for every layer.
#[derive(Clone, Copy, Debug)]
pub struct Experts {
    pub count: usize,
    pub chosen: usize,
    /// The neurons of one expert.
    pub width: usize,
    /// The chosen experts' weights add up to 1.
    pub renormalised: bool,
    pub beside: Beside,
    /// gpt-oss's experts, which also have biases and are stored `[inputs, outputs]`.
    pub clamp: Option<Clamp>,
    /// What precedes the router's name and `experts`, under any of its spellings.
    pub modules: &'static [&'static str],
    pub router: &'static str,
    /// An expert's gate, up and down matrices, where they are stored apart.
    pub matrices: [&'static str; 3],
}

/// The dense MLP that every token passes through beside its experts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beside {
    Nothing,
    /// A shared expert, weighted by the sigmoid of a linear layer, as in Qwen3.5.
    Gated,
    /// The dense MLP and the experts each have norms of their own, as in Gemma 4.
    Normed,
}

/// `g · sigmoid(alpha · g) · (u + 1)`, where the gate `g` and `u` alternate and are clamped to the `limit`.
#[derive(Clone, Copy, Debug)]
pub struct Clamp {
    pub alpha: f64,
    pub limit: f64,
}

/// Constant factors on the token embeddings, on what each sublayer adds to the residual stream, and on the logits.
#[derive(Clone, Copy, Debug)]
pub struct Multipliers {
    pub embedding: f64,
    pub residual: f64,
    pub logits: f64,
}

impl Default for Multipliers {
    fn default() -> Self {
        Self { embedding: 1.0, residual: 1.0, logits: 1.0 }
    }
}

#[derive(Clone, Debug)]
pub struct Rotary {
    /// The angle per position of each rotated pair (`inv_freq` in transformers).
    pub frequencies: Vec<f32>,
    /// Multiplies the cosines and sines (`attention_factor` in transformers).
    pub gain: f64,
    /// The longest sequence supported. LongRoPE switches to other frequencies beyond it, so longer ones are refused.
    pub reach: usize,
    /// `(β, span)`: a query is multiplied by `1 + β · ln(1 + ⌊position / span⌋)`, as in Ministral 3.
    pub query_growth: Option<(f64, usize)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Biases {
    pub projections: bool,
    pub attention_out: bool,
    pub mlp: bool,
}

/// How a family stores a linear layer's matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    InputsByOutputs,
    OutputsByInputs,
}

/// How a family orders the outputs of its attention projections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// All queries, then all keys, then all values: the order that the forward pass uses.
    Plain,
    /// A head's query, key and value, and then the next head's.
    ByHead,
    /// Plain, but the two elements of a rotary pair are neighbours.
    Paired,
    /// Each head's query is followed by gates for its output. Loading moves the gates to the end.
    Gated,
}

/// Module names in the checkpoint. Matrices listed together are concatenated along the output dimension.
#[derive(Clone, Copy, Debug)]
pub struct Names {
    /// One of these is before every name but the head's, unless the bare model was saved.
    pub prefixes: &'static [&'static str],
    pub embedding: &'static str,
    pub positions: &'static str,
    /// The token-type embedding, whose first row is added at every position.
    pub segments: Option<&'static str>,
    pub blocks: &'static str,
    pub attention_norm: &'static str,
    pub projections: &'static [&'static str],
    /// The query norm and the key norm.
    pub head_norms: Option<[&'static str; 2]>,
    /// The values are normalised too, with no weights.
    pub value_norm: bool,
    pub attention_out: &'static str,
    pub mlp_norm: &'static str,
    pub mlp_in: &'static [&'static str],
    pub mlp_out: &'static str,
    /// The norms on the attention output and the MLP output, before each is added to the residual stream.
    pub output_norms: Option<[&'static str; 2]>,
    /// A number that multiplies the residual stream at the end of the layer.
    pub layer_scalar: Option<&'static str>,
    /// The norm that belongs to no layer: the last, or with [`Wiring::PostNorm`] the first.
    pub outer_norm: &'static str,
    /// A linear layer and a norm, with the activation between them, before the head.
    pub transform: Option<[&'static str; 2]>,
    /// The head's matrix and its bias, each under any of its spellings.
    pub head: &'static [&'static str],
    pub head_bias: &'static [&'static str],
}

impl Layers {
    pub fn has(&self, layer: usize) -> bool {
        match self {
            Self::From(first) => layer >= *first,
            Self::LastOf(run) => (layer + 1).is_multiple_of(*run),
            Self::AllButLastOf(run) => !(layer + 1).is_multiple_of(*run),
            Self::Flagged(flags) => flags[layer],
        }
    }
}

impl Architecture {
    pub fn local_at(&self, layer: usize) -> Option<&Local> {
        self.local.as_ref().filter(|local| local.layers.has(layer))
    }

    pub fn delta_net_at(&self, layer: usize) -> Option<&DeltaNet> {
        self.delta_net.as_ref().filter(|delta_net| delta_net.layers.has(layer))
    }

    /// The shape of a layer's attention.
    pub fn heads_of(&self, layer: usize) -> Heads {
        let depth = if self.scale_by_depth { layer + 1 } else { 1 };
        let local = self.local_at(layer);
        let heads = local.and_then(|local| local.heads).unwrap_or(self.heads);
        Heads {
            scale: heads.scale / depth as f32,
            span: local.map_or(usize::MAX, |local| local.span),
            ..heads
        }
    }

    /// The earlier layer whose keys and values this one reuses.
    pub fn lender_to(&self, layer: usize) -> Option<usize> {
        let first = self.sharing.from.filter(|&first| layer >= first)?;
        (0..first).rfind(|&earlier| self.local_at(earlier).is_some() == self.local_at(layer).is_some())
    }

    /// How many of its queries, keys and values a layer projects.
    pub fn projections_of(&self, layer: usize) -> usize {
        match self.lender_to(layer) {
            Some(_) => 1,
            None if self.sharing.values_are_keys && self.local_at(layer).is_none() => 2,
            None => 3,
        }
    }

    pub fn has_dense_mlps(&self) -> bool {
        self.experts.is_none_or(|experts| experts.beside != Beside::Nothing)
    }

    /// Whether the layers have one MLP each, all alike, and pass on nothing but the residual stream to a linear head.
    /// LDEDE and PAE rest on that.
    pub fn is_uniform(&self) -> bool {
        self.experts.is_none()
            && self.sharing.from.is_none()
            && self.per_layer_input.is_none()
            && self.logit_cap.is_none()
            && self.names.layer_scalar.is_none()
    }

    /// The gates that attention projects besides its queries, keys and values.
    pub fn attention_gates(&self) -> usize {
        if self.order == Order::Gated { self.heads.query_width() } else { 0 }
    }

    /// For each column of a layer's QKV projection, its output index in the checkpoint. None if no reordering is
    /// needed.
    pub fn projection_order(&self, layer: usize) -> Option<Vec<usize>> {
        let Heads { queries, keys, size, .. } = self.heads;
        let pairs = self.rotary.as_ref().map_or(0, |rotary| rotary.frequencies.len());
        let stored = |column: usize| {
            let (head, at) = (column / size, column % size);
            match self.order {
                Order::ByHead => (head % queries * 3 + head / queries) * size + at,
                Order::Gated if head < queries => 2 * head * size + at,
                Order::Gated => match head.checked_sub(queries + 2 * keys) {
                    Some(gated) => (2 * gated + 1) * size + at,
                    None => column + queries * size,
                },
                _ if head < queries + keys && at < 2 * pairs => head * size + at % pairs * 2 + at / pairs,
                _ => column,
            }
        };
        let is_plain = self.order == Order::Plain || self.delta_net_at(layer).is_some();
        (!is_plain).then(|| (0..self.heads.projected_width() + self.attention_gates()).map(stored).collect())
    }

    /// The most tokens in a prompt and its ending. A masked model reserves two for a full stop and a separator.
    pub fn room(&self) -> usize {
        self.max_positions - if self.masked { 2 } else { 0 }
    }

    /// The outputs of an MLP's first matrix.
    pub fn inner(&self) -> usize {
        self.intermediate_size * (1 + usize::from(self.mlp.gated))
    }

    /// The inputs and outputs, besides the residual stream, of all the matrices that a token passes through in a layer.
    pub fn active_width(&self, layer: usize) -> usize {
        let inside = |site: Site| match site.module {
            Module::Projection | Module::MlpIn => self.outputs_of(site),
            Module::AttentionOut | Module::MlpOut => self.inputs_of(site),
        };
        self.sites_in(vec![layer]).into_iter().map(inside).sum::<usize>()
            + self.experts.map_or(0, |experts| 3 * experts.chosen * experts.width)
    }

    /// The number of weights in the layers' matrices that one token uses, counting only its active experts.
    pub fn active_weights(&self) -> u64 {
        (0..self.layers).map(|layer| self.hidden_size as u64 * self.active_width(layer) as u64).sum()
    }

    pub fn head_weights(&self) -> u64 {
        self.hidden_size as u64 * self.vocabulary as u64
    }
}

impl Architecture {
    /// The matrices of a block that can be edited. An expert's cannot: most tokens never reach it, and a patch has no
    /// way to say which slice of a fused tensor is meant.
    pub fn modules(&self) -> &'static [Module] {
        &Module::ALL[..if self.has_dense_mlps() { 4 } else { 2 }]
    }

    /// Every matrix of these layers that can be edited, in order.
    pub fn sites_in(&self, layers: Vec<usize>) -> Vec<Site> {
        Site::all_in(layers).into_iter().filter(|site| self.modules().contains(&site.module)).collect()
    }

    /// The last of a layer's matrices that can be edited.
    pub fn last_site(&self, layer: usize) -> Site {
        Site { layer, module: if self.has_dense_mlps() { Module::MlpOut } else { Module::AttentionOut } }
    }

    pub fn inputs_of(&self, Site { layer, module }: Site) -> usize {
        match module {
            Module::Projection | Module::MlpIn => self.hidden_size,
            Module::AttentionOut => self
                .delta_net_at(layer)
                .map_or(self.heads_of(layer).query_width(), |net| net.heads.value_width()),
            Module::MlpOut => {
                self.intermediate_size
                    * (1 + usize::from(self.sharing.doubles_mlp && self.lender_to(layer).is_some()))
            }
        }
    }

    pub fn outputs_of(&self, site: Site) -> usize {
        self.stored_as(site).iter().map(|(_, outputs)| outputs).sum()
    }

    /// The checkpoint's modules that are concatenated into a site's matrix, each with its number of outputs.
    pub(super) fn stored_as(&self, Site { layer, module }: Site) -> Vec<(&'static str, usize)> {
        let (Self { names, hidden_size, .. }, heads) = (self, self.heads_of(layer));
        let hidden_size = *hidden_size;
        let paired = |names: &[&'static str], outputs: &[usize]| {
            names.iter().copied().zip(outputs.iter().copied()).collect()
        };
        match (module, self.delta_net_at(layer)) {
            (Module::Projection, Some(&DeltaNet { names, heads, .. })) => paired(
                &names.projections,
                &[heads.mixed_width(), heads.value_width(), heads.values, heads.values],
            ),
            (Module::Projection, None) if names.projections.len() == 1 => {
                paired(names.projections, &[heads.projected_width()])
            }
            (Module::Projection, None) => {
                let queries = heads.query_width() + self.attention_gates();
                paired(
                    names.projections,
                    &[queries, heads.key_width(), heads.key_width()][..self.projections_of(layer)],
                )
            }
            (Module::AttentionOut, net) => {
                vec![(net.map_or(names.attention_out, |net| net.names.out), hidden_size)]
            }
            (Module::MlpIn, _) => {
                let outputs = self.inputs_of(Site::mlp_out(layer)) * (1 + usize::from(self.mlp.gated));
                paired(names.mlp_in, &[outputs / names.mlp_in.len(); 2])
            }
            (Module::MlpOut, _) => vec![(names.mlp_out, hidden_size)],
        }
    }
}
