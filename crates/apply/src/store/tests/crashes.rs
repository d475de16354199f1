//! Apply, rollback and recover, with a fault at each call in turn and a power cut after each step.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ldede_core::Silent;
use rayon::ThreadPoolBuilder;
use safetensors::SafeTensors;
use tempfile::TempDir;

use super::fixture::{Edit, Model, snapshot};
use super::simulated::{Fault, Image, Simulated, Site};
use crate::checkpoint::Checkpoint;
use crate::patch::CheckedPatch;
use crate::signature::Trust;
use crate::store::apply::apply_on;
use crate::store::recover::recover_on;
use crate::store::rollback::rollback_on;
use crate::store::undo::Undo;
use crate::store::{Agreement, Ledger, Options};

const FAULTS: [Fault; 3] = [Fault::Killed, Fault::Eio, Fault::Full];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Job {
    Apply,
    Rollback,
}

/// What is promised of a state, beyond what holds for all of them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Promises {
    /// The command had reported success.
    finished: bool,
    /// No call failed, so nothing may be left lying about.
    tidy: bool,
}

type Files = Vec<(PathBuf, Vec<u8>)>;
type Verdict<T = ()> = Result<T, String>;

struct Suite {
    _folder: TempDir,
    root: PathBuf,
    patch: CheckedPatch,
    /// The model's files, unpatched and patched.
    models: [Files; 2],
    /// Where each job begins.
    starts: [Image; 2],
    without: Option<Site>,
    sites: BTreeSet<Site>,
    runs: usize,
    cuts: usize,
    checked: HashSet<(Job, Promises, Files)>,
}

impl Suite {
    fn new() -> Self {
        // Memory is much the faster place for thousands of small files.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let root = folder.path().canonicalize().unwrap();
        let old = Model::sample();
        old.write_shards(&root.join("model"), 2);
        fs::create_dir(root.join("patches")).unwrap();
        let new = old.write_patch(&root.join("patches/patch.yaml"), &Edit::sample());
        let patch = CheckedPatch::read(root.join("patches/patch.yaml"), &Trust::default()).unwrap();
        ["yaml", "deltas"]
            .iter()
            .for_each(|end| fs::remove_file(root.join(format!("patches/patch.{end}"))).unwrap());
        let unpatched = snapshot(&root);
        crate::store::apply(root.join("model"), &patch, &Options::default(), &Silent).unwrap();
        let shards = |model: Model| model.shards(2).into_iter().filter(|(name, _)| is_shard(name)).collect();
        let (models, starts) = ([shards(old), shards(new)], [unpatched, snapshot(&root)]);
        let (sites, checked) = Default::default();
        Self { _folder: folder, root, patch, models, starts, without: None, sites, runs: 0, cuts: 0, checked }
    }

    fn run_all(&mut self) -> Verdict {
        for job in [Job::Apply, Job::Rollback] {
            self.run(job, &[None])?;
        }
        for (fault, job) in FAULTS.into_iter().flat_map(|fault| [(fault, Job::Apply), (fault, Job::Rollback)])
        {
            let calls = self.run(job, &[None])?;
            for at in 0..calls {
                self.run(job, &[Some((fault, at)), None])?;
            }
            // Recovery in turn, from a kill before the commit and from one among the shards' writes.
            for killed in [calls / 4, calls - 14].map(|at| Some((Fault::Killed, at))) {
                for at in 0..self.run(job, &[killed, None])? {
                    self.run(job, &[killed, Some((fault, at)), None])?;
                }
            }
        }
        Ok(())
    }

    /// Runs the job with the first fault, then a recovery with each other. Gives the last one's calls.
    fn run(&mut self, job: Job, faults: &[Option<(Fault, usize)>]) -> Verdict<usize> {
        self.restore(&self.starts[job as usize]);
        let (disk, model) = (Simulated::new(&self.root, self.without), self.root.join("model"));
        let (mut first_cut, mut finished) = (0, false);
        for (turn, &fault) in faults.iter().enumerate() {
            disk.restart(fault);
            let result = match (turn, job) {
                (0, Job::Apply) => {
                    apply_on(&disk, &model, &self.patch, &Options::default(), &Silent).map(|_| true)
                }
                (0, Job::Rollback) => {
                    rollback_on(&disk, &model, None, &Options::default(), &Silent).map(|_| true)
                }
                _ => recover_on(&disk, &model, &Silent).map(|receipt| receipt.is_some()),
            };
            match result {
                Ok(changed) => finished = changed,
                Err(error) if !disk.struck() => return Err(format!("{job:?} {faults:?}: {error}")),
                Err(_) => first_cut = disk.steps(),
            }
        }
        self.runs += 1;
        self.sites.extend(disk.sites());
        let tidy = faults.iter().flatten().all(|&(fault, _)| fault != Fault::Eio);
        for steps in first_cut..=disk.steps() {
            let promises = Promises { finished: finished && steps == disk.steps(), tidy };
            for image in disk.images(steps) {
                self.cuts += 1;
                if self.checked.insert((job, promises, outline(&image))) {
                    let place = |cause| format!("{job:?} {faults:?}, cut after {steps} steps: {cause}");
                    self.check(job, promises, &image).map_err(place)?;
                }
            }
        }
        Ok(disk.calls())
    }

    fn check(&self, job: Job, promises: Promises, image: &Image) -> Verdict {
        self.restore(image);
        let model = self.root.join("model");
        let goal = usize::from(job == Job::Apply);
        let loads = image
            .iter()
            .filter(|(path, _)| is_shard(path))
            .all(|(_, bytes)| SafeTensors::deserialize(bytes.as_ref().unwrap()).is_ok());
        ensure(!loads || self.state().is_some(), "a mixture of old and new loads")?;
        ensure(
            !promises.finished || self.state() == Some(goal) && Checkpoint::open(&model).is_ok(),
            "a finished change did not last",
        )?;

        let cause = |error: ldede_core::Error| error.to_string();
        recover_on(&Simulated::new(&self.root, None), &model, &Silent).map_err(cause)?;
        let state = self.state().ok_or("recovery left neither old nor new")?;
        let checkpoint = Checkpoint::open(&model).map_err(cause)?;
        let ledger = Ledger::of(&checkpoint, &Silent).map_err(cause)?;
        let agreement = ledger.history.compare(&checkpoint, false, &Silent).map_err(cause)?;
        let entries = job as usize + usize::from(state == goal);
        ensure(
            ledger.records.len() == entries && (entries == 0 || agreement == Agreement::Agrees),
            "the ledger disagrees",
        )?;
        if let Some(applied) = ledger.history.applied.last() {
            Undo::open(applied.undo.as_ref().unwrap(), &applied.patch).map_err(cause)?;
        }
        let undo_files = fs::read_dir(self.root.join("patches")).unwrap().count();
        ensure(!promises.tidy || undo_files == state, "old bytes were left behind")
    }

    /// 0 if the shards are byte for byte unpatched, and 1 if patched.
    fn state(&self) -> Option<usize> {
        let holds = |(name, bytes): &(PathBuf, Vec<u8>)| {
            fs::read(self.root.join("model").join(name)).unwrap() == *bytes
        };
        self.models.iter().position(|shards| shards.iter().all(holds))
    }

    fn restore(&self, image: &Image) {
        ["model", "patches"].iter().for_each(|folder| fs::remove_dir_all(self.root.join(folder)).unwrap());
        for (path, bytes) in image {
            let path = self.root.join(path);
            bytes.as_ref().map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes)).unwrap();
        }
    }
}

fn ensure(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn is_shard(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "safetensors")
}

/// An image without its random ids and times: of a file that holds them, only which parts were written.
fn outline(image: &Image) -> Files {
    let outline = |(path, bytes): (&PathBuf, &Option<Vec<u8>>)| {
        let bytes = bytes.as_deref().unwrap_or_default();
        let name = if path.starts_with("patches") && path.extension().is_some() {
            "undo".into()
        } else {
            path.clone()
        };
        if is_shard(path) {
            return (name, bytes.into());
        }
        let written = bytes.chunks(16).map(|chunk| u8::from(chunk != &[0; 16][..chunk.len()]));
        (name, written.chain(bytes.len().to_le_bytes()).collect())
    };
    image.iter().map(outline).collect()
}

#[test]
fn no_fault_leaves_a_mixture_and_every_sync_is_needed() {
    // One thread, so that a call's number names the same call in every run.
    ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
        let mut suite = Suite::new();
        suite.run_all().unwrap();
        let Suite { runs, cuts, checked, sites, .. } = &suite;
        println!("{runs} runs, {cuts} power cuts, {} distinct states, {} syncs", checked.len(), sites.len());
        for site in sites.clone() {
            // States that are known to be sound need no second look.
            suite.without = Some(site);
            let sound = suite.checked.clone();
            let failure = suite.run_all().expect_err(&format!("the sync at {site} is not needed"));
            println!("without {site}: {failure}");
            suite.checked = sound;
        }
    });
}

/// Kills an apply among its writes to the shards, and gives the model's folder.
fn interrupted(suite: &Suite, quick: bool) -> PathBuf {
    let (model, options) = (suite.root.join("model"), Options { quick, ..Options::default() });
    let marked = || SafeTensors::deserialize(&fs::read(model.join(&suite.models[0][1].0)).unwrap()).is_err();
    for at in 0.. {
        suite.restore(&suite.starts[0]);
        let disk = Simulated::new(&suite.root, None);
        disk.restart(Some((Fault::Killed, at)));
        apply_on(&disk, &model, &suite.patch, &options, &Silent).unwrap_err();
        if marked() {
            break;
        }
    }
    model
}

#[test]
fn recovery_writes_only_to_the_files_that_it_began_on() {
    let suite = Suite::new();
    let retrained =
        Model::sample().with(super::fixture::UP, super::fixture::Tensor::noisy("BF16", &[4, 6], 77));
    for (quick, other) in
        [(false, Model::sample().sibling()), (true, Model::sample().sibling()), (false, retrained)]
    {
        let model = interrupted(&suite, quick);
        other.write_shards(&model, 2);
        let before = snapshot(&suite.root);
        assert!(crate::store::recover(&model, &Silent).unwrap_err().to_string().contains("not the files"));
        assert!(before == snapshot(&suite.root));
    }
}

#[test]
fn recovery_needs_only_the_folder_and_trusts_no_damaged_journal() {
    let suite = Suite::new();
    let moved = TempDir::new_in(&suite.root).unwrap().path().with_extension("moved");
    fs::rename(interrupted(&suite, false), &moved).unwrap();
    fs::remove_dir_all(suite.root.join("patches")).unwrap();
    assert!(Checkpoint::open(&moved).unwrap_err().hints()[0].contains("ldede-patch recover"));

    let journal = moved.join(".ldede/model.safetensors.index.json/journal");
    let sound = fs::read(&journal).unwrap();
    fs::write(&journal, [&sound[..sound.len() - 1], &[!sound[sound.len() - 1]]].concat()).unwrap();
    assert!(crate::store::recover(&moved, &Silent).unwrap_err().to_string().contains("damaged"));
    fs::write(&journal, sound).unwrap();
    crate::store::recover(&moved, &Silent).unwrap().unwrap();
    assert!(suite.models[1].iter().all(|(name, bytes)| fs::read(moved.join(name)).unwrap() == *bytes));
}

#[test]
fn a_change_that_would_not_fit_is_refused() {
    let folder = TempDir::new().unwrap();
    let check = |bytes| crate::store::disk::check_space(&[(folder.path(), bytes)]);
    assert!(check(1).is_ok() && check(1 << 62).unwrap_err().to_string().contains("of space is needed"));
}
