//! The digest at the root of a ledger, which caches are keyed by.

use std::fs;

use ldede_core::Silent;

use super::fixture::{Edit, Model};
use crate::checkpoint::Checkpoint;
use crate::patch::CheckedPatch;
use crate::signature::Trust;
use crate::store::{Options, root_digest};

#[test]
fn the_root_outlasts_patches_but_not_a_new_model() {
    let folder = tempfile::tempdir().unwrap();
    let (model, patch) = (folder.path().join("model.safetensors"), folder.path().join("patch.yaml"));
    let root = || root_digest(&Checkpoint::open(&model).unwrap()).unwrap().to_string();
    let mut current = Model::sample();
    fs::write(&model, current.file()).unwrap();
    for quick in [false, true] {
        assert_eq!(root(), Model::sample().digest());
        current = current.write_patch(&patch, &Edit::sample());
        let patch = CheckedPatch::read(&patch, &Trust::default()).unwrap();
        crate::store::apply(&model, &patch, &Options { quick, ..Options::default() }, &Silent).unwrap();
    }
    assert_eq!(root(), Model::sample().digest());
    fs::write(&model, current.sibling().file()).unwrap();
    assert_eq!(root(), current.sibling().digest());
}
