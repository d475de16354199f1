use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rand::{Rng, SeedableRng};

use super::Gguf;
use crate::Loaded;
use crate::fixtures::cpu;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/gguf").join(name)
}

/// Two rows of 256 random weights, as `llama-quantize` stored them in this format.
pub fn matrix(format: &str) -> Vec<f32> {
    let gguf = Gguf::open(&fixture("blocks.gguf")).unwrap();
    let (tensor, mut weights) = (gguf.tensor(format).unwrap(), vec![0.0; 512]);
    assert_eq!(tensor.format.name(), format);
    for (row, values) in weights.chunks_mut(256).enumerate() {
        tensor.format.decode_row(gguf.bytes(tensor), row, values).unwrap();
    }
    weights
}

#[test]
fn each_format_is_decoded_as_the_gguf_package_decodes_it() {
    let expected: BTreeMap<String, Vec<f32>> =
        serde_json::from_slice(&std::fs::read(fixture("blocks.json")).unwrap()).unwrap();
    assert_eq!(expected.len(), 10);
    for (format, theirs) in expected {
        let ours = matrix(&format).into_iter().skip(256).step_by(17);
        assert!(ours.zip(theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-6), "{format}");
    }
}

#[test]
fn a_damaged_file_gives_a_model_or_a_message() {
    let folder = tempfile::tempdir().unwrap();
    let names = [1, 2, 3].map(|part| format!("chat-q8_0-0000{part}-of-00003.gguf"));
    for name in &names {
        std::fs::copy(fixture(name), folder.path().join(name)).unwrap();
    }
    let (sound, path) = (std::fs::read(fixture(&names[0])).unwrap(), folder.path().join(&names[0]));
    let header = memchr::memmem::rfind(&sound, b".weight").unwrap() + 40;
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(0);
    let mut refused = 0;
    for round in 0..600 {
        // The sizes come first and the tensors last, with the long vocabulary between them.
        let at = random.random_range([0..900, 0..header, header - 1400..header][round % 3].clone());
        let mut damaged = sound.clone();
        damaged[at] = [0, 1, 0xff, random.random()][round % 4];
        damaged.truncate(if round % 25 == 0 { at } else { sound.len() });
        std::fs::write(&path, damaged).unwrap();
        refused += usize::from(Loaded::of_gguf(&path, None, &cpu()).is_err());
    }
    assert!((100..600).contains(&refused), "{refused}");
}
