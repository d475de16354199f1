//! Any edit, type and layout gives the scalar definition's bits at any thread count, and rolls back.

use std::fs;

use ldede_core::Silent;
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use rayon::ThreadPoolBuilder;
use tempfile::TempDir;

use super::fixture::{Edit, Model, Tensor};
use super::seeded;
use super::simulated::Simulated;
use crate::patch::CheckedPatch;
use crate::signature::Trust;
use crate::store::Options;
use crate::store::apply::apply_on;
use crate::store::rollback::rollback_on;

/// Half of the step above 1 in F32, F16 and BF16, so that sums of these land on ties.
const HALF_STEPS: [f32; 3] = [1.0 / 16_777_216.0, 1.0 / 2048.0, 1.0 / 256.0];

/// A short cycle of values to fill a matrix from: ordinary ones, ties, signed zeros and subnormals.
fn values() -> impl Strategy<Value = Vec<f32>> {
    let tie = (select(&HALF_STEPS[..]), -3..=3i8).prop_map(|(half, steps)| half * f32::from(steps));
    let value = prop_oneof![-4.0..4.0f32, tie, select(&[0.0, -0.0, 1.0, -1.0, 1e-40, 6e-8][..])];
    vec(value, 1..40)
}

fn filled(cycle: &[f32], count: usize) -> Vec<f32> {
    cycle.iter().copied().cycle().take(count).collect()
}

prop_compose! {
    /// Sizes reach past the kernel's tiles and tasks, and are mostly not multiples of them.
    fn edited_tensor()(
        dtype in select(&["F32", "F32", "F16", "BF16"][..]),
        shape in prop_oneof![(1..300usize).prop_map(|n| vec![n]), vec(1..12usize, 2), (30..70usize, 250..270usize).prop_map(|(r, c)| vec![r, c])],
        axis in 0..2usize,
        neurons in btree_map(0..300usize, prop_oneof![select(&[0.0, 0.5, 0.1, -1.0][..]), -2.0..2.0f64], 0..5),
        rank in 0..5usize,
        cycles in [values(), values(), values()],
    ) -> (Tensor, Edit) {
        let columns = *shape.last().unwrap();
        let rows = shape.iter().product::<usize>() / columns;
        let mut neurons: Vec<_> = neurons.into_iter().map(|(index, factor)| (index % [rows, columns][axis], factor)).collect();
        neurons.sort_by_key(|&(index, _)| std::cmp::Reverse(index));
        neurons.dedup_by_key(|&mut (index, _)| index);
        let rank = rank.max(neurons.is_empty().into());
        let (left, right) = (filled(&cycles[1], rows * rank), filled(&cycles[2], rank * columns));
        (Tensor::new(dtype, &shape, &filled(&cycles[0], rows * columns)), Edit { tensor: String::new(), axis, neurons, rank, left, right })
    }
}

/// Applies and rolls back on that many threads, comparing whole files each time.
fn round_trip(old: &Model, edits: &[Edit], shards: usize, threads: usize, quick: bool) -> Model {
    let folder = TempDir::new().unwrap();
    let root = folder.path().canonicalize().unwrap();
    let (model, options) = (root.join("model"), Options { quick, ..Options::default() });
    old.write_shards(&model, shards);
    let new = old.write_patch(&root.join("patch.yaml"), edits);
    let holds = |expected: &Model| {
        expected.shards(shards).iter().all(|(name, bytes)| fs::read(model.join(name)).unwrap() == *bytes)
    };
    ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
        let (disk, patch) = (
            Simulated::new(&root, None),
            CheckedPatch::read(root.join("patch.yaml"), &Trust::default()).unwrap(),
        );
        apply_on(&disk, &model, &patch, &options, &Silent).unwrap();
        assert!(holds(&new));
        rollback_on(&disk, &model, None, &options, &Silent).unwrap();
        assert!(holds(old));
    });
    new
}

proptest! {
    #![proptest_config(seeded(96))]

    #[test]
    fn any_edit_matches_the_scalar_definition_and_rolls_back(
        tensors in vec(edited_tensor(), 1..4), padding in 0..8usize, shards in 1..4usize, threads in 1..6usize, quick: bool,
    ) {
        let mut old = Model::of([("1.padding", Tensor { dtype: "U8", shape: vec![padding], bytes: vec![7; padding] })]);
        let mut edits = Vec::new();
        for (position, (tensor, edit)) in tensors.into_iter().enumerate() {
            old.0.insert(format!("{position}.weight"), tensor);
            edits.push(Edit { tensor: format!("{position}.weight"), ..edit });
        }
        round_trip(&old, &edits, shards, threads, quick);
    }
}

#[test]
fn ties_go_to_even_and_sums_keep_their_order() {
    let add = |dtype, weights: &[f32], left: &[f32], right: &[f32], expected: &[f32]| {
        let model = |values| Model::of([("w", Tensor::new(dtype, &[weights.len()], values))]);
        let edit = Edit {
            tensor: "w".into(),
            rank: left.len(),
            left: left.into(),
            right: right.into(),
            ..Edit::default()
        };
        assert_eq!(round_trip(&model(weights), &[edit], 1, 2, false), model(expected));
    };
    for (dtype, half) in ["F32", "F16", "BF16"].into_iter().zip(HALF_STEPS) {
        add(
            dtype,
            &[1.0, 1.0 + 2.0 * half, -0.0],
            &[1.0],
            &[half, half, -0.0],
            &[1.0, 1.0 + 4.0 * half, 0.0],
        );
    }
    // In this order f64 loses the 1; in most others it would keep it.
    add("F32", &[0.0], &[1e30, 1.0, -1e30], &[1.0; 3], &[0.0]);
    // Just above a BF16 tie, but rounding to f32 comes first and lands on it.
    add("BF16", &[1.0], &[1.0; 2], &[HALF_STEPS[2], 1e-10], &[1.0]);
}

#[test]
fn a_tensor_of_several_pieces_is_streamed_exactly() {
    let shape = [1100, 520];
    let edit = Edit { neurons: vec![(3, 0.5), (1099, 0.0)], ..Edit::low_rank("w", shape, 1) };
    round_trip(&Model::of([("w", Tensor::noisy("F32", &shape, 5))]), &[edit], 1, 3, false);
}
