//! A disk that fails on cue, and that knows every state in which a power cut could leave it.
//!
//! Each call is made on the real files, since they are read through maps, and is logged. A logged
//! step is durable once the next sync of its file or folder succeeds. Any other step may be kept,
//! dropped or torn, whatever became of those around it.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use ldede_core::files::Access;
use ldede_core::{Error, ErrorKind, Result};

use super::fixture::snapshot;
use crate::store::disk::{Disk, Handle, RealDisk};

/// A line of the source that syncs.
pub type Site = &'static Location<'static>;
/// What lies under the root, by relative path. A folder has no bytes.
pub type Image = BTreeMap<PathBuf, Option<Vec<u8>>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// That call and all later ones do nothing, and what was written stays in the page cache.
    Killed,
    /// That call alone fails.
    Eio,
    /// From that call on, nothing can be created or written.
    Full,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Node {
    File(usize),
    Folder,
}

#[derive(Clone, PartialEq)]
enum Scope {
    File(usize),
    Folder(PathBuf),
}

enum Step {
    Write {
        offset: usize,
        bytes: Vec<u8>,
    },
    /// Made all at once.
    Names(Vec<(PathBuf, Option<Node>)>),
    Sync {
        succeeded: bool,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Kept,
    Dropped,
    FirstHalf,
    SecondHalf,
}

#[derive(Default)]
pub struct State {
    names_at_start: BTreeMap<PathBuf, Node>,
    files_at_start: Vec<Vec<u8>>,
    names: BTreeMap<PathBuf, Node>,
    log: Vec<(Scope, Step)>,
    calls: usize,
    fault: Option<(Fault, usize)>,
    struck: bool,
    sites: BTreeSet<Site>,
}

pub struct Simulated {
    root: PathBuf,
    /// Syncs from here do nothing, as if the line were deleted.
    without: Option<Site>,
    state: Mutex<State>,
}

impl Simulated {
    /// Takes all that is under `root` to be durable.
    pub fn new(root: &Path, without: Option<Site>) -> Self {
        let mut state = State::default();
        for (path, bytes) in snapshot(root) {
            let node = bytes.as_ref().map_or(Node::Folder, |_| Node::File(state.files_at_start.len()));
            state.files_at_start.extend(bytes);
            state.names.insert(root.join(path), node);
        }
        state.names_at_start = state.names.clone();
        Self { root: root.into(), without, state: Mutex::new(state) }
    }

    /// Begins a new process, whose call of that number meets that fault.
    pub fn restart(&self, fault: Option<(Fault, usize)>) {
        let mut state = self.state();
        (state.calls, state.fault, state.struck) = (0, fault, false);
    }

    pub fn struck(&self) -> bool {
        self.state().struck
    }

    pub fn calls(&self) -> usize {
        self.state().calls
    }

    pub fn steps(&self) -> usize {
        self.state().log.len()
    }

    pub fn sites(&self) -> BTreeSet<Site> {
        self.state().sites.clone()
    }

    /// What a power cut after that many steps could leave.
    pub fn images(&self, steps: usize) -> Vec<Image> {
        let state = self.state();
        let log = &state.log[..steps];
        let durable = |at: usize| {
            let mut later = log[at..].iter().filter(|(scope, _)| *scope == log[at].0);
            later.find_map(
                |(_, step)| if let Step::Sync { succeeded } = step { Some(*succeeded) } else { None },
            )
        };
        let pending: Vec<usize> =
            (0..steps).filter(|&at| durable(at).is_none_or(|durable| !durable)).collect();
        let pending: Vec<usize> =
            pending.into_iter().filter(|&at| !matches!(log[at].1, Step::Sync { .. })).collect();
        let mut choices: Vec<Vec<(usize, Fate)>> = (0..1usize << pending.len())
            .map(|dropped| {
                let chosen = pending.iter().enumerate().filter(|(bit, _)| dropped >> bit & 1 == 1);
                chosen.map(|(_, &at)| (at, Fate::Dropped)).collect()
            })
            .collect();
        for &at in pending.iter().filter(|&&at| matches!(log[at].1, Step::Write { .. })) {
            choices.extend([vec![(at, Fate::FirstHalf)], vec![(at, Fate::SecondHalf)]]);
        }
        choices.iter().map(|fates| self.image(&state, steps, fates)).collect()
    }

    fn image(&self, state: &State, steps: usize, fates: &[(usize, Fate)]) -> Image {
        let (mut names, mut files) = (state.names_at_start.clone(), state.files_at_start.clone());
        for (at, (scope, step)) in state.log[..steps].iter().enumerate() {
            let fate = fates.iter().find(|(chosen, _)| *chosen == at).map_or(Fate::Kept, |&(_, fate)| fate);
            match (scope, step) {
                _ if fate == Fate::Dropped => {}
                (Scope::File(file), Step::Write { offset, bytes }) => {
                    let start = if fate == Fate::SecondHalf { bytes.len() / 2 } else { 0 };
                    let end = if fate == Fate::FirstHalf { bytes.len() / 2 } else { bytes.len() };
                    let file = &mut files[*file];
                    file.extend(vec![0; (offset + end).saturating_sub(file.len())]);
                    file[offset + start..offset + end].copy_from_slice(&bytes[start..end]);
                }
                (_, Step::Names(changes)) => {
                    changes.iter().for_each(|(path, node)| rename(&mut names, path, *node))
                }
                _ => {}
            }
        }
        let mut image = Image::new();
        for (path, node) in names {
            let path = path.strip_prefix(&self.root).unwrap();
            if path.parent().is_some_and(|parent| parent.as_os_str().is_empty() || image.contains_key(parent))
            {
                image.insert(
                    path.into(),
                    if let Node::File(file) = node { Some(std::mem::take(&mut files[file])) } else { None },
                );
            }
        }
        image
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Counts a call, and fails it if its time has come.
    fn admit(&self, takes_space: bool) -> Result<()> {
        let mut state = self.state();
        state.calls += 1;
        match state.fault {
            Some((Fault::Eio, at)) if state.calls != at + 1 => Ok(()),
            Some((fault, at)) if state.calls > at && (takes_space || fault != Fault::Full) => {
                state.struck = true;
                Err(Error::new(ErrorKind::Io, format!("simulated: {fault:?}")))
            }
            _ => Ok(()),
        }
    }

    fn log_names(&self, changes: Vec<(PathBuf, Option<Node>)>) {
        let mut state = self.state();
        changes.iter().for_each(|(path, node)| rename(&mut state.names, path, *node));
        state.log.push((Scope::Folder(changes[0].0.parent().unwrap().into()), Step::Names(changes)));
    }

    fn scope_of(&self, file: &Handle) -> Scope {
        let Node::File(file) = self.state().names[&file.path] else { panic!("not a file") };
        Scope::File(file)
    }

    fn log_sync(&self, scope: Scope, site: Site) -> Result<()> {
        self.state().sites.insert(site);
        if self.without == Some(site) {
            return Ok(());
        }
        let result = self.admit(false);
        let mut state = self.state();
        if result.is_ok() || state.fault.is_some_and(|(fault, _)| fault == Fault::Eio) {
            state.log.push((scope, Step::Sync { succeeded: result.is_ok() }));
        }
        result
    }
}

fn rename(names: &mut BTreeMap<PathBuf, Node>, path: &Path, node: Option<Node>) {
    match node {
        Some(node) => names.insert(path.into(), node),
        None => names.remove(path),
    };
}

impl Disk for Simulated {
    fn create(&self, path: &Path, access: Access) -> Result<Handle> {
        self.admit(true)?;
        let handle = RealDisk.create(path, access)?;
        let file = self.state().files_at_start.len();
        self.state().files_at_start.push(Vec::new());
        self.log_names(vec![(path.into(), Some(Node::File(file)))]);
        Ok(handle)
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        self.admit(true)?;
        if !path.exists() {
            RealDisk.create_folder(path)?;
            self.log_names(vec![(path.into(), Some(Node::Folder))]);
        }
        Ok(())
    }

    /// The write that meets a fault gets half way.
    fn write(&self, to: &Handle, offset: usize, bytes: &[u8]) -> Result<()> {
        let (first, result) = (!self.struck(), self.admit(true));
        let bytes = &bytes[..if result.is_ok() { bytes.len() } else { bytes.len() / 2 }];
        if result.is_ok() || first {
            RealDisk.write(to, offset, bytes)?;
            let scope = self.scope_of(to);
            self.state().log.push((scope, Step::Write { offset, bytes: bytes.into() }));
        }
        result
    }

    fn sync(&self, file: &Handle) -> Result<()> {
        self.log_sync(self.scope_of(file), Location::caller())
    }

    fn sync_folder(&self, path: &Path) -> Result<()> {
        self.log_sync(Scope::Folder(path.into()), Location::caller())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.admit(false)?;
        RealDisk.rename(from, to)?;
        let node = self.state().names[from];
        self.log_names(vec![(from.into(), None), (to.into(), Some(node))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.admit(false)?;
        if path.exists() {
            RealDisk.remove(path)?;
            self.log_names(vec![(path.into(), None)]);
        }
        Ok(())
    }
}
