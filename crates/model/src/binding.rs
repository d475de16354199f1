//! Compares a GGUF file's MLP tensors with a checkpoint's, as they are and as they were before its last patch.
//!
//! Quantisation moves each weight much further than a patch does, but its error is unrelated to the patch. So over a
//! whole tensor, the GGUF file is still closer to the weights that it was converted from.

use std::path::Path;
use std::sync::LazyLock;

use ldede_apply::checkpoint::Checkpoint;
use ldede_apply::patch::Float;
use ldede_apply::scan_file::ScanFile;
use ldede_apply::store::undo::Undo;
use ldede_apply::store::{Applied, Ledger, Places};
use ldede_core::evidence::Binding;
use ldede_core::pattern::pattern;
use ldede_core::wording::counted;
use ldede_core::{Progress, Result, files};
use regex::Regex;

use crate::gguf::{Format, Gguf, is_gguf};

/// Rows sampled from each tensor to check that the GGUF file is this model at all.
const SAMPLED_ROWS: usize = 16;
/// Relative distance above which the file is another model. Q2_K, the coarsest format, moves weights by about 0.3.
const ANOTHER_MODEL: f64 = 0.7;
/// The least ratio of an edit's norm to one weight's rounding error that tells the patched model from the original.
const CLEAR_EDIT: f64 = 8.0;

/// Checks if the scanned GGUF file was converted from this checkpoint. `recorded` is its path at scan time.
pub fn bind(
    scan: &ScanFile,
    recorded: &Path,
    checkpoint: &Checkpoint,
    ledger: &Ledger,
    progress: &dyn Progress,
) -> Result<Binding> {
    progress.stage("Comparing the GGUF file with the checkpoint", 1);
    let name = files::name_of(recorded);
    let places = [
        recorded.into(),
        files::folder_of(&scan.path).join(recorded),
        scan.path.with_file_name(&name),
        checkpoint.folder().join(&name),
        name.into(),
    ];
    let mut found =
        places.iter().filter(|path| is_gguf(path)).filter_map(|path| Gguf::open(path).ok()).peekable();
    if found.peek().is_none() {
        return Ok(Binding::unchecked("the file was not found where it was scanned, or beside the scan"));
    }
    let Some(gguf) =
        found.find(|gguf| gguf.digest().is_ok_and(|digest| digest.to_string() == scan.record.digest))
    else {
        return Ok(Binding::stale("the file of that name is no longer the one that was scanned"));
    };
    if checkpoint.layout().is_adapter() {
        return Ok(Binding::unchecked(
            "a GGUF file is not compared with an adapter; record it on the merged model",
        ));
    }
    let last = ledger.history.applied.last();
    let distance = relative_distance(&gguf, checkpoint, last)?;
    let Some(distance) = distance.filter(|&distance| distance < ANOTHER_MODEL) else {
        return Ok(Binding::stale("its tensors are those of another model"));
    };
    let alike = format!("its MLP weights differ from this checkpoint's by {:.1}%", 100.0 * distance);
    let binding = match last {
        Some(applied) => by_edits(&gguf, applied, checkpoint, &alike)?,
        None => Binding::unchecked(format!("{alike}, and there is no patch to tell it from a like model")),
    };
    progress.advance(1);
    Ok(binding)
}

fn by_edits(gguf: &Gguf, applied: &Applied, checkpoint: &Checkpoint, alike: &str) -> Result<Binding> {
    let undo = Places::of(applied, checkpoint).undo.and_then(|path| Undo::open(&path, &applied.patch).ok());
    let Some(undo) = undo else {
        return Ok(Binding::unchecked(format!("{alike}, and the last patch's undo file is gone")));
    };
    let (mut nearer, mut clear) = (0, 0);
    for edit in applied.patch.edits() {
        let Some(pair) = Pair::of(gguf, checkpoint, &edit.tensor) else { continue };
        let unpatched = &undo.mapped.bytes()[undo.header.tensors[&edit.tensor].range.clone()];
        let sides = [checkpoint.bytes(&edit.tensor)?, unpatched];
        let [mut to_patched, mut to_unpatched, mut edited] = [0.0; 3];
        for row in 0..pair.rows {
            let (served, [patched, unpatched]) =
                (pair.served(row)?, sides.map(|bytes| pair.original(bytes, row)));
            to_patched += squared_distance(&served, &patched);
            to_unpatched += squared_distance(&served, &unpatched);
            edited += squared_distance(&patched, &unpatched);
        }
        if edited > CLEAR_EDIT.powi(2) * to_patched.min(to_unpatched) / (pair.rows * pair.columns) as f64 {
            clear += 1;
            nearer += usize::from(to_patched < to_unpatched);
        }
    }
    let of_edited = |count| format!("{count} of {}", counted(clear, "edited tensor"));
    Ok(if clear == 0 {
        Binding::unchecked(format!("{alike}, and the last patch is too small to be seen in it"))
    } else if nearer == clear {
        Binding::bound(format!(
            "it lies nearer the patched weights than the unpatched in {}; {alike}",
            of_edited(nearer)
        ))
    } else {
        Binding::stale(format!("it lies nearer the unpatched weights in {}", of_edited(clear - nearer)))
    })
}

/// Relative L2 distance over sampled MLP rows; None if the GGUF file lacks one of the tensors. Tensors edited by the
/// `last` patch count only if it edited all of them: a large edit would make the unpatched model look like another.
fn relative_distance(gguf: &Gguf, checkpoint: &Checkpoint, last: Option<&Applied>) -> Result<Option<f64>> {
    let is_edited =
        |name: &&str| last.is_some_and(|last| last.patch.edits().iter().any(|edit| edit.tensor == *name));
    let names = checkpoint.names().filter(|name| name.ends_with(".weight") && counterpart(name).is_some());
    let (edited, untouched): (Vec<&str>, Vec<&str>) = names.partition(is_edited);
    if edited.iter().any(|name| Pair::of(gguf, checkpoint, name).is_none()) {
        return Ok(None);
    }
    let (mut distance, mut size) = (0.0, 0.0);
    for name in if untouched.is_empty() { edited } else { untouched } {
        let Some(pair) = Pair::of(gguf, checkpoint, name) else { return Ok(None) };
        for row in (0..pair.rows).step_by(pair.rows.div_ceil(SAMPLED_ROWS)) {
            let original = pair.original(checkpoint.bytes(name)?, row);
            distance += squared_distance(&pair.served(row)?, &original);
            size += squared_distance(&vec![0.0; original.len()], &original);
        }
    }
    Ok((size > 0.0).then(|| (distance / size).sqrt()))
}

/// One tensor in both files. Its rows and columns are the GGUF file's.
struct Pair<'a> {
    bytes: &'a [u8],
    format: Format,
    rows: usize,
    columns: usize,
    /// The dtype in the checkpoint.
    float: Float,
    is_transposed: bool,
}

impl<'a> Pair<'a> {
    fn of(gguf: &'a Gguf, checkpoint: &Checkpoint, name: &str) -> Option<Self> {
        let (served_name, is_transposed) = counterpart(name)?;
        let (served, original) = (gguf.tensor(&served_name)?, checkpoint.tensor(name)?);
        let mut shape = original.shape.clone();
        if is_transposed {
            shape.reverse();
        }
        let (&columns, rows) = shape.split_last().filter(|_| shape == served.shape)?;
        let (bytes, float) = (gguf.bytes(served), Float::named(&original.dtype).ok()?);
        Some(Self {
            bytes,
            format: served.format,
            rows: rows.iter().product(),
            columns,
            float,
            is_transposed,
        })
    }

    fn served(&self, row: usize) -> Result<Vec<f32>> {
        let mut values = vec![0.0; self.columns];
        self.format.decode_row(self.bytes, row, &mut values).map(|()| values)
    }

    /// Reads the weights that match a GGUF `row` from `bytes`, which have the checkpoint's layout.
    fn original(&self, bytes: &[u8], row: usize) -> Vec<f32> {
        let (first, step) = if self.is_transposed { (row, self.rows) } else { (row * self.columns, 1) };
        let size = self.float.size();
        let element = |column: usize| &bytes[(first + column * step) * size..][..size];
        let stored: Vec<u8> = (0..self.columns).flat_map(element).copied().collect();
        let mut values = vec![0.0; self.columns];
        self.float.decode(&stored, &mut values);
        values
    }
}

/// The name that llama.cpp's converter gives an MLP's tensor, and whether it transposes it.
fn counterpart(name: &str) -> Option<(String, bool)> {
    static MLP: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.(\d+)\.mlp\.(\w+)\.(weight|bias)$"));
    let (_, [layer, module, part]) = MLP.captures(name)?.extract();
    let role = match module {
        "gate_proj" => "gate",
        "up_proj" | "c_fc" | "dense_h_to_4h" => "up",
        "down_proj" | "c_proj" | "dense_4h_to_h" => "down",
        _ => return None,
    };
    Some((format!("blk.{layer}.ffn_{role}.{part}"), module.starts_with("c_")))
}

fn squared_distance(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(a, b)| f64::from(a - b).powi(2)).sum()
}
