//! Which scans of served copies still count. A GGUF file is known by its digest, and a server by its address and model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use ldede_core::digest::Hasher;
use ldede_core::evidence::{Binding, BindingStatus, CardResult, ScanRecord};
use ldede_core::files;

use super::conditions;
use super::ids::is_row_number;
use super::retest::Scan;
use crate::checkpoint::{Intent, Mapped};

/// Drops each scan that a later one has mended, and each of earlier weights that found no leak in a copy that is gone.
/// Of the others, those that no longer describe what is served are marked as stale.
pub(super) fn settle(scans: Vec<Scan>, withdrawn: &BTreeSet<&String>) -> Vec<Scan> {
    let on_disk = files_on_disk(&scans);
    let is_there = |scan: &Scan| on_disk.values().any(|digest| *digest == scan.record.digest);
    let is_scanned = |digest: &String| scans.iter().any(|scan| scan.record.digest == *digest);
    let settled = |(at, scan): (usize, &Scan)| {
        if scan.record.served.is_none() {
            return Some(scan.clone());
        }
        if scans[at + 1..].iter().any(|later| mends(later, scan, is_there(scan), withdrawn)) {
            return None;
        }
        let stale = |detail| Some(Scan { binding: Some(Binding::stale(detail)), ..scan.clone() });
        match scan.file.as_ref().and_then(|file| on_disk.get(file)) {
            _ if scan.is_current && is_stale(scan) => Some(scan.clone()),
            Some(now) if !is_scanned(now) => {
                stale("another file, which has not been scanned, is now in its place")
            }
            _ if scan.is_current => Some(scan.clone()),
            _ if is_there(scan) || has_leak(&scan.record) => {
                stale("the checkpoint has changed since it was scanned")
            }
            _ => None,
        }
    };
    scans.iter().enumerate().filter_map(settled).collect()
}

fn is_stale(scan: &Scan) -> bool {
    scan.binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Stale)
}

fn has_leak(scan: &ScanRecord) -> bool {
    scan.cards.iter().any(|card| card.verdict.leaks())
}

/// The digest of what is now at each scanned path. Where a file leaked, also of the files beside it, in case it was renamed.
fn files_on_disk(scans: &[Scan]) -> BTreeMap<PathBuf, String> {
    let leaked = scans.iter().filter(|scan| has_leak(&scan.record)).flat_map(|scan| &scan.file);
    let beside = leaked.flat_map(|file| files::list(files::folder_of(file)));
    let paths: BTreeSet<PathBuf> = beside
        .filter(|path| path.extension().is_some_and(|extension| extension == "gguf"))
        .chain(scans.iter().filter_map(|scan| scan.file.clone()))
        .collect();
    paths.into_iter().filter_map(|path| digest_of(&path).map(|digest| (path, digest))).collect()
}

/// Of a file, or of all the parts that it is the first of.
fn digest_of(path: &Path) -> Option<String> {
    let name = files::name_of(path);
    let split = name.rsplit_once("-00001-of-").and_then(|(stem, end)| {
        let count: u16 = end.strip_suffix(".gguf")?.parse().ok()?;
        Some((1..=count).map(|part| path.with_file_name(format!("{stem}-{part:05}-of-{end}"))).collect())
    });
    let mut hasher = Hasher::default();
    for part in split.unwrap_or_else(|| vec![path.to_owned()]) {
        let mapped = Mapped::open(&part, Intent::Read).ok()?;
        let add = |_, piece: &[u8]| {
            hasher.update(piece);
            Ok(())
        };
        mapped.stream(0..mapped.bytes().len(), add).ok()?;
    }
    Some(hasher.finish().to_string())
}

/// Whether `later` is a full scan of what has taken the place of `earlier`'s copy, and repeats all that showed a fault in it.
fn mends(later: &Scan, earlier: &Scan, is_still_there: bool, withdrawn: &BTreeSet<&String>) -> bool {
    let (now, then) = (&later.record, &earlier.record);
    let is_bound = later.binding.as_ref().is_some_and(|binding| binding.status == BindingStatus::Bound);
    let takes_its_place = match (&later.file, &earlier.file) {
        (Some(_), Some(_)) if now.digest == then.digest => {
            !has_leak(then) && (is_bound || !is_stale(earlier))
        }
        (Some(_), Some(_)) => !is_still_there,
        _ => now.served.as_ref().map(ToString::to_string) == then.served.as_ref().map(ToString::to_string),
    };
    let repeats = |again: &CardResult, card: &CardResult| {
        let is_comparable = then.given.templates.is_some();
        let mut hits = card.before.iter().flat_map(conditions::hits);
        (&again.id, &again.kind, &again.hmac) == (&card.id, &card.kind, &card.hmac)
            && (!card.verdict.leaks() || card.hmac.is_some() || !is_row_number(&card.id))
            && hits.all(|hit| {
                again.before.as_ref().is_some_and(|again| conditions::repeats(again, hit, is_comparable))
            })
    };
    let is_asked_alike = now.seed == then.seed
        && now.findings.is_empty()
        && conditions::of_scan(then).is_subset(&conditions::of_scan(now));
    takes_its_place
        && now.preset == "full"
        && now.created >= then.created
        && then
            .cards
            .iter()
            .all(|card| withdrawn.contains(&card.id) || now.cards.iter().any(|again| repeats(again, card)))
        && (!has_leak(then) || is_asked_alike)
}
