//! Writes cards to a file that may hold some of them already.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use ldede_core::files::{self, Access};
use ldede_core::personal::Personal;
use ldede_core::{Error, Result, Silent};

use super::definition::Card;
use super::ids::Ids;
use super::layout::{Layout, is_own_output};
use super::limits::{MAX_BYTES, MAX_CARDS};
use super::{entry, file};

/// Cards can be the only record of what was suppressed, so not even `--force` puts something else in their place.
pub fn check_holds_none(path: &Path) -> Result<()> {
    if holds_cards(path) {
        return Err(Error::input(format!("{} holds cards", path.display())).hint("write to another file"));
    }
    Ok(())
}

/// Whether the file holds cards, even if some of them are invalid.
fn holds_cards(path: &Path) -> bool {
    let has_secrets = |entries: Vec<entry::Entry>| entries.iter().any(|entry| !entry.secrets.is_empty());
    is_own_output(path) || (path.is_file() && entry::read(path, &[], &Silent).is_ok_and(has_secrets))
}

/// The cards of a file that `--force` is to replace. It replaces nothing else, not even a sheet of requests.
fn replaceable(path: &Path) -> Result<Vec<Card>> {
    let is_cards = |entries: Vec<entry::Entry>| entries.iter().all(|entry| !entry.is_request);
    if path.metadata().is_ok_and(|file| file.len() == 0) {
        return Ok(Vec::new());
    }
    if !is_own_output(path) && !entry::read(path, &[], &Silent).is_ok_and(is_cards) {
        return Err(Error::input(format!(
            "{} is not a file of cards, so it is not replaced",
            path.display()
        ))
        .hint("give the cards another name"));
    }
    file::read(path, &[], &Silent)
        .map_err(|error| error.hint("mend the file, so that its cards keep their ids and keys, or delete it"))
}

/// What to do with a file that exists and lacks some of the cards.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Add,
    Replace,
}

/// A file of cards to be written.
pub struct Output {
    pub path: PathBuf,
    /// What it holds, and after [`Self::prepare`] what it will hold.
    pub cards: Vec<Card>,
    /// How many of those it does not hold yet.
    pub new: usize,
    /// How many of its cards stay plain text, although the corpus has their conversations.
    pub flattened: usize,
    layout: Layout,
    existing: Existing,
    contents: Option<Vec<u8>>,
}

impl Output {
    /// Fails now if `path` can never be written.
    pub fn open(path: &Path, existing: Existing) -> Result<Self> {
        let mut layout = Layout::of(path)?;
        files::check_output(path, true)?;
        let cards = match existing {
            _ if !files::exists(path) => Vec::new(),
            Existing::Refuse => file::read(path, &[], &Silent).map_err(|_| files::already_exists(path))?,
            Existing::Add => {
                layout = layout.for_adding_to(path);
                file::read(path, &[], &Silent)?
            }
            Existing::Replace => replaceable(path)?,
        };
        Ok(Self { path: path.to_owned(), cards, new: 0, flattened: 0, layout, existing, contents: None })
    }

    /// Gives each card its id and key, and decides what to write. A secret that the file already
    /// holds keeps both, since patches record them. No new card gets the id of a `past` one. Returns the ids
    /// of the cards that the file will lose.
    pub fn prepare(&mut self, cards: &mut [Card], past: &[Card]) -> Result<Vec<String>> {
        let held: HashMap<_, _> = self.cards.iter().map(|card| (card.fact(), card)).collect();
        let mut ids = Ids::default();
        self.cards.iter().chain(past).for_each(|card| ids.reserve(&card.id));
        let mut new = Vec::new();
        let mut rebuilt = HashMap::new();
        for card in cards.iter_mut() {
            let old = held.get(&card.fact());
            card.id = old.map_or_else(|| ids.take(&card.id), |old| old.id.clone());
            card.request = old.and_then(|old| old.request.clone()).or(card.request.take());
            card.key = old.and_then(|old| old.key.clone()).or(card.key.take());
            card.ensure_key();
            new.extend(old.is_none().then(|| card.clone()));
            if let Some(old) = old.filter(|old| !old.has_conversation() && card.has_conversation()) {
                let contexts =
                    crate::card::contexts::merged(old.context_texts(), &Vec::from_iter(card.context_texts()));
                let contexts = contexts.into_iter().map(|context| Personal::new(context.to_owned()));
                rebuilt.insert(card.id.clone(), contexts.collect());
            }
        }
        self.new = new.len();
        self.flattened = rebuilt.len();
        let (exists, mut dropped) = (files::exists(&self.path), Vec::new());
        let contents = match self.existing {
            Existing::Replace if exists && cards.is_empty() => {
                let message = format!("there are no cards to replace {} with", self.path.display());
                return Err(Error::input(message).hint("delete the file if it is no longer wanted"));
            }
            Existing::Replace if exists => {
                self.flattened = 0;
                let staying: HashSet<_> = cards.iter().map(Card::fact).collect();
                let old = std::mem::replace(&mut self.cards, cards.to_vec()).into_iter();
                dropped.extend(old.filter(|card| !staying.contains(&card.fact())).map(|card| card.id));
                self.layout.text(&self.cards, true)?.into_bytes()
            }
            Existing::Add if !rebuilt.is_empty() && self.is_unedited(&self.cards)? => {
                for card in &mut self.cards {
                    card.contexts = rebuilt.remove(&card.id).unwrap_or(std::mem::take(&mut card.contexts));
                }
                self.flattened = 0;
                self.cards.extend(new);
                self.layout.text(&self.cards, true)?.into_bytes()
            }
            _ if new.is_empty() => return Ok(dropped),
            Existing::Refuse if exists => {
                let message =
                    format!("{} already exists, and lacks {} of the cards", self.path.display(), new.len());
                return Err(
                    Error::input(message).hint("pass --add to add them to it, or --force to replace it")
                );
            }
            _ => {
                self.cards.extend(new);
                if exists { self.extended()? } else { self.layout.text(&self.cards, true)?.into_bytes() }
            }
        };
        if self.cards.len() > MAX_CARDS || contents.len() as u64 > MAX_BYTES {
            let message = format!("a file holds at most {MAX_CARDS} cards and {} MiB", MAX_BYTES >> 20);
            return Err(Error::input(message)
                .at(self.path.display())
                .hint("lower --contexts, or use --sample"));
        }
        self.contents = Some(contents);
        Ok(dropped)
    }

    /// Whether the file holds these cards and nothing else, such as a comment, that writing it again would lose.
    fn is_unedited(&self, cards: &[Card]) -> Result<bool> {
        Ok(files::read(&self.path, "a file of cards", MAX_BYTES)?
            == self.layout.text(cards, true)?.as_bytes())
    }

    /// The file's own bytes, with its comments and extra columns, and the new cards after them.
    fn extended(&self) -> Result<Vec<u8>> {
        let mut bytes = files::read(&self.path, "a file of cards", MAX_BYTES)?;
        let (old, new) = self.cards.split_at(self.cards.len() - self.new);
        let whole = self.layout.text(&self.cards, true)?;
        if self.is_unedited(old)? {
            return Ok(whole.into());
        }
        bytes.extend((!bytes.ends_with(b"\n")).then_some(b'\n'));
        bytes.extend(self.layout.text(new, false)?.bytes());
        // The file may be laid out in another way, so only reading it back shows that this worked.
        let failed = |cause| Error::io("write", &self.path, cause);
        let name = format!("-{}", files::name_of(&self.path));
        let trial = files::scratch_in(files::folder_of(&self.path), &name, Access::Owner).map_err(failed)?;
        let _draft = ldede_core::interrupt::PROCESS.draft(trial.path());
        std::fs::write(trial.path(), &bytes).map_err(failed)?;
        match file::read(trial.path(), &[], &Silent) {
            Ok(cards) if self.layout.text(&cards, true)? == whole => Ok(bytes),
            _ => Err(Error::input(
                "its layout is not the one that `cards` writes, so nothing can be added to it",
            )
            .at(self.path.display())
            .hint("write the new cards to another file")),
        }
    }

    /// Makes `path` hold just these cards, unless it does.
    pub(crate) fn mirror(path: &Path, cards: &[Card]) -> Result<()> {
        let text = Layout::of(path)?.text(cards, true)?;
        match files::read(path, "a file of cards", MAX_BYTES) {
            Ok(held) if held == text.as_bytes() => Ok(()),
            _ => files::write_output(path, text.as_bytes(), Access::Owner, true),
        }
    }

    /// Writes what [`Self::prepare`] decided on. False if that was nothing.
    pub fn write(&self) -> Result<bool> {
        let Some(contents) = &self.contents else { return Ok(false) };
        files::write_output(&self.path, contents, Access::Owner, self.existing != Existing::Refuse)?;
        Ok(true)
    }
}
