//! Every reader, given damaged copies of a sound file: it may refuse them, and may not panic.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use ldede_core::Silent;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use tempfile::TempDir;

use super::fixture::{Edit, Model, sha256};
use super::seeded;
use crate::checkpoint::{Checkpoint, Header};
use crate::patch::{CheckedPatch, Patch};
use crate::signature::Trust;
use crate::store::undo::Undo;
use crate::store::{Ledger, Options};

/// Splices that keep a file nearly valid get further into a reader than random bytes do.
const WORDS: [&str; 22] = [
    "",
    "0",
    "1",
    "-1",
    "7",
    "1e999",
    ".nan",
    "4294967296",
    "18446744073709551615",
    "null",
    "[]",
    "{}",
    "[0,0]",
    "\"\"",
    "\"../x\"",
    "\"F16\"",
    "\"rollback\"",
    "\"finalize\"",
    "\"merge\"",
    "*a",
    "\u{0}",
    "\u{e9}\r\n",
];

#[derive(Clone, Debug)]
enum Damage {
    Byte(Index, u8),
    Cut(Index),
    /// Replaces a number, a string or a list.
    Value(Index, &'static str),
}

fn damage() -> impl Strategy<Value = Vec<Damage>> {
    let one = prop_oneof![
        2 => any::<(Index, u8)>().prop_map(|(at, byte)| Damage::Byte(at, byte)),
        1 => any::<Index>().prop_map(Damage::Cut),
        8 => (any::<Index>(), select(&WORDS[..])).prop_map(|(at, word)| Damage::Value(at, word)),
    ];
    vec(one, 1..3)
}

fn damaged(sound: &[u8], damage: &[Damage]) -> Vec<u8> {
    static VALUE: LazyLock<regex::bytes::Regex> =
        LazyLock::new(|| regex::bytes::Regex::new(r#"[:,\[]\s*([0-9.]+|"[^"\\]*"|\[[0-9,\s]*\])"#).unwrap());
    let mut bytes = sound.to_vec();
    for one in damage {
        let values: Vec<_> = VALUE.captures_iter(&bytes).map(|found| found.get(1).unwrap().range()).collect();
        match *one {
            Damage::Byte(at, byte) if !bytes.is_empty() => *at.get_mut(&mut bytes) = byte,
            Damage::Cut(at) => bytes.truncate(at.index(bytes.len() + 1)),
            Damage::Value(at, word) if !values.is_empty() => {
                drop(bytes.splice(at.get(&values).clone(), word.bytes()))
            }
            _ => {}
        }
    }
    bytes
}

/// Damages a safetensors file's header and, as a forger would, mends its length.
fn with_damaged_header(file: &[u8], damage: &[Damage]) -> Vec<u8> {
    let (header, data) = file[8..].split_at(u64::from_le_bytes(*file.first_chunk().unwrap()) as usize);
    let header = damaged(header, damage);
    [&(header.len() as u64).to_le_bytes()[..], &header, data].concat()
}

fn sample(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/samples/v1").join(name)).unwrap()
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn headers(damage in damage()) {
        let sound = Model::sample().file();
        for file in [damaged(&sound, &damage), with_damaged_header(&sound, &damage)] {
            for tensor in Header::parse(&file).unwrap_or_default().tensors.values() {
                prop_assert!(file.get(tensor.range.clone()).is_some());
            }
        }
    }

    #[test]
    fn indexes(damage in damage()) {
        let folder = TempDir::new().unwrap();
        Model::sample().write_shards(folder.path(), 2);
        let index = folder.path().join("model.safetensors.index.json");
        fs::write(&index, damaged(&fs::read(&index).unwrap(), &damage)).unwrap();
        if let Ok(checkpoint) = Checkpoint::open(folder.path()) {
            prop_assert_eq!(checkpoint.digest().unwrap().to_string(), Model::sample().digest());
        }
    }

    #[test]
    fn patches(damage in damage()) {
        let folder = TempDir::new().unwrap();
        let (model, path) = (folder.path().join("model.safetensors"), folder.path().join("patch.yaml"));
        fs::write(&model, Model::sample().file()).unwrap();
        let new = Model::sample().write_patch(&path, &Edit::sample());
        fs::write(&path, damaged(&fs::read(&path).unwrap(), &damage)).unwrap();
        let options = Options { dry_run: true, ..Options::default() };
        let applied = CheckedPatch::read(&path, &Trust::default()).and_then(|patch| crate::store::apply(&model, &patch, &options, &Silent));
        if let Ok(receipt) = applied {
            prop_assert_eq!(receipt.digest.unwrap().to_string(), new.digest());
        }
    }

    #[test]
    fn undo_files(damage in damage()) {
        static PATCH: LazyLock<Patch> = LazyLock::new(|| Patch::parse(String::from_utf8(sample("patch.yaml")).unwrap(), Path::new("")).unwrap());
        let (file, sound) = (tempfile::NamedTempFile::new().unwrap(), sample("patch.undo"));
        for bytes in [damaged(&sound, &damage), with_damaged_header(&sound, &damage)] {
            fs::write(file.path(), &bytes).unwrap();
            if let Ok(undo) = Undo::open(file.path(), &PATCH) {
                for edit in PATCH.edits() {
                    prop_assert_eq!(sha256(&bytes[undo.header.tensors[&edit.tensor].range.clone()]), edit.before.to_string());
                }
            }
        }
    }

    #[test]
    fn ledgers(damage in damage()) {
        let sound = sample("ledger");
        let bytes = damaged(&sound, &damage);
        prop_assert_eq!(Ledger::parse(&bytes, Path::new("")).is_ok(), sound.starts_with(&bytes) && bytes.last().is_none_or(|&end| end == b'\n'));
        // A forger would mend the digest and drop the signature, which takes the damage past those checks.
        let rest = [damaged(sound.split(|&byte| byte == b'\t').nth(1).unwrap(), &damage), b"\tnull".into()].concat();
        if let Ok(ledger) = Ledger::parse(&[sha256(&rest).as_bytes(), b"\t", &rest, b"\n"].concat(), Path::new("")) {
            prop_assert!(ledger.history.applied.iter().all(|applied| applied.patch.text().as_bytes() == sample("patch.yaml")));
        }
    }
}
