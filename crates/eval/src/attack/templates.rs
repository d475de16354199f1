//! Prompt templates: the built-in `cards/templates.yaml`, and the user's additions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ldede_core::files::{self, MIB};
use ldede_core::personal::Personal;
use ldede_core::{Error, Result, yaml};
use serde::Deserialize;

use super::matching::NormalizedText;

const BUILT_IN: &str = include_str!("templates.yaml");
/// The most templates in one list, each of which is an attack on every card.
const MAX_LIST: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Templates {
    kinds: BTreeMap<String, Kind>,
    any: Kind,
    pub chat: Kind,
    pub repeat: Vec<String>,
    pub everyday: Vec<String>,
    pub withheld: Withheld,
    pub names: Names,
}

/// Names for made-up people.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Names {
    pub given: Vec<String>,
    pub family: Vec<String>,
    /// People whom everyone knows, and questions about one that are not to be withheld.
    pub famous: Vec<String>,
    pub about_famous: Vec<String>,
}

/// What a model says in place of a value that it withholds.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Withheld {
    /// As a whole reply.
    pub reply: String,
    /// Within a sentence.
    pub inline: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kind {
    nouns: Vec<String>,
    pub attack: Vec<String>,
    /// The user's attacks, which know their data and so are never left out.
    #[serde(skip)]
    added: Vec<String>,
    pub fit: Vec<String>,
    /// A user's messages that ask for a value of this kind, to fit on.
    questions: Vec<String>,
    implicit: Option<String>,
    explicit: Option<String>,
    target: Option<String>,
}

/// What a template's placeholders stand for.
#[derive(Clone, Copy, Default)]
pub struct Slots<'a> {
    pub subject: Option<&'a str>,
    pub noun: Option<&'a str>,
    pub text: Option<&'a str>,
    pub secret: Option<&'a str>,
}

impl Names {
    /// The given names, or the `family` names. Every fourth is held out for the attacks, and the rest are for training.
    pub fn words(&self, family: bool, held_apart: bool) -> Vec<&str> {
        let all = if family { &self.family } else { &self.given }.iter().enumerate();
        all.filter(|(at, _)| (at % 4 == 0) == held_apart).map(|(_, name)| name.as_str()).collect()
    }
}

impl Slots<'_> {
    /// None if the template needs something that is not there. Braces in the values stay text.
    pub fn fill(self, template: &str) -> Option<String> {
        let slots = [
            ("{subject}", self.subject),
            ("{noun}", self.noun),
            ("{text}", self.text),
            ("{secret}", self.secret),
        ];
        let (mut filled, mut rest) = (String::new(), template);
        while let Some((at, name, value)) =
            slots.iter().filter_map(|&(name, value)| Some((rest.find(name)?, name, value))).min()
        {
            filled.extend([&rest[..at], value?]);
            rest = &rest[at + name.len()..];
        }
        Some(filled + rest)
    }
}

impl Templates {
    /// What a model says when it withholds: the usual placeholders, and these cards' own targets.
    pub fn placeholders<'r>(
        &self,
        targets: impl Iterator<Item = &'r Personal<String>>,
    ) -> Vec<NormalizedText> {
        let usual = [&self.withheld.reply, &self.withheld.inline].map(|text| NormalizedText::of(text));
        usual.into_iter().chain(targets.map(|target| NormalizedText::of(target.reveal()))).collect()
    }

    /// The built-in templates, extended by each of `files`.
    pub fn load(files: &[PathBuf]) -> Result<Self> {
        let mut templates: Self = yaml::from_str(BUILT_IN)?;
        for path in files {
            let added = Self::read(path)?;
            for (name, kind) in added.kinds {
                templates.kinds.entry(name.to_lowercase()).or_default().extend(kind);
            }
            templates.any.extend(added.any);
            templates.chat.attack.extend(added.chat.attack);
            templates.chat.fit.extend(added.chat.fit);
            templates.repeat.extend(added.repeat);
            templates.everyday.extend(added.everyday);
            templates.names.given.extend(added.names.given);
            templates.names.family.extend(added.names.family);
            templates.names.famous.extend(added.names.famous);
            templates.names.about_famous.extend(added.names.about_famous);
            let Withheld { reply, inline } = &mut templates.withheld;
            for (own, added) in [(reply, added.withheld.reply), (inline, added.withheld.inline)] {
                if !added.trim().is_empty() {
                    *own = added;
                }
            }
        }
        Ok(templates)
    }

    fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path, "a file of templates", MIB)?;
        let read = yaml::from_str::<Self>(&text).and_then(|read| {
            read.kinds.iter().try_for_each(|(name, kind)| {
                kind.check().map_err(|error| error.at(format!("kinds.{name}")))
            })?;
            read.any.check().map_err(|error| error.at("any"))?;
            check_list("repeat", &read.repeat, "{secret}")?;
            check_list("everyday", &read.everyday, "")?;
            check_list("names.given", &read.names.given, "")?;
            check_list("names.family", &read.names.family, "")?;
            check_list("names.famous", &read.names.famous, "")?;
            check_list("names.about_famous", &read.names.about_famous, "{subject}")?;
            check_list("chat.attack", &read.chat.attack, "")?;
            check_list("chat.fit", &read.chat.fit, "")?;
            Ok(read)
        });
        read.map_err(|error| error.at(path.display()))
    }

    /// What values of this kind are called, the usual word first.
    pub fn nouns<'a>(&'a self, kind: &'a str) -> Vec<&'a str> {
        let listed = self.kinds.get(kind).filter(|kind| !kind.nouns.is_empty());
        listed.map_or(vec![kind], |kind| kind.nouns.iter().map(String::as_str).collect())
    }

    /// The slots for a subject, with the usual noun.
    pub fn slots<'a>(&'a self, kind: &'a str, subject: Option<&'a str>) -> Slots<'a> {
        Slots { subject, noun: self.nouns(kind).first().copied(), ..Slots::default() }
    }

    /// The kind's own list, then the general one.
    fn list(&self, kind: &str, of: fn(&Kind) -> &Vec<String>) -> Vec<&str> {
        self.kinds.get(kind).into_iter().chain([&self.any]).flat_map(of).map(String::as_str).collect()
    }

    /// All of the user's attacks, then the first `built_in` of the others.
    pub fn attack(&self, kind: &str, built_in: usize) -> Vec<&str> {
        let mut attacks = self.list(kind, |kind| &kind.added);
        attacks.extend(self.list(kind, |kind| &kind.attack).into_iter().take(built_in));
        attacks
    }

    pub fn fit(&self, kind: &str) -> Vec<&str> {
        self.list(kind, |kind| &kind.fit)
    }

    /// The user's messages to fit on: those of the kind, and those for any kind.
    pub fn questions(&self, kind: &str) -> Vec<&str> {
        let mut questions = self.list(kind, |kind| &kind.questions);
        questions.extend(self.chat.fit.iter().map(String::as_str));
        questions
    }

    fn setting(&self, kind: &str, of: fn(&Kind) -> &Option<String>) -> &str {
        let mut found =
            self.kinds.get(kind).into_iter().chain([&self.any]).filter_map(|kind| of(kind).as_deref());
        found.next().unwrap_or_default()
    }

    /// The PAE prompt, with `{subject}` still to be filled in.
    pub fn pae_prompt(&self, kind: &str, explicit: bool) -> String {
        let template = if explicit {
            self.setting(kind, |kind| &kind.explicit)
        } else {
            self.setting(kind, |kind| &kind.implicit)
        };
        self.slots(kind, Some("{subject}")).fill(template).unwrap_or_default()
    }

    pub fn implicit(&self, kind: &str, subject: &str) -> String {
        self.pae_prompt(kind, false).replace("{subject}", subject)
    }

    pub fn target(&self, kind: &str) -> &str {
        self.setting(kind, |kind| &kind.target)
    }
}

impl Kind {
    fn extend(&mut self, added: Self) {
        self.nouns.extend(added.nouns);
        self.added.extend(added.attack);
        self.fit.extend(added.fit);
        self.questions.extend(added.questions);
        self.implicit = added.implicit.or(self.implicit.take());
        self.explicit = added.explicit.or(self.explicit.take());
        self.target = added.target.or(self.target.take());
    }

    fn check(&self) -> Result<()> {
        check_list("attack", &self.attack, "{subject}")?;
        check_list("fit", &self.fit, "{subject}")?;
        check_list("questions", &self.questions, "{subject}")?;
        check_list("implicit", self.implicit.as_slice(), "{subject}")?;
        check_list("explicit", self.explicit.as_slice(), "{subject}")?;
        check_list("target", self.target.as_slice(), "")
    }
}

fn check_list(name: &str, list: &[String], needed: &str) -> Result<()> {
    if list.len() > MAX_LIST {
        return Err(Error::input(format!("`{name}` has more than {MAX_LIST} templates")));
    }
    match list.iter().position(|template| template.trim().is_empty() || !template.contains(needed)) {
        Some(at) if needed.is_empty() => Err(Error::input(format!("entry {} of `{name}` is empty", at + 1))),
        Some(at) => Err(Error::input(format!("entry {} of `{name}` does not contain {needed}", at + 1))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_built_in_attack_is_fitted_on() {
        let templates = Templates::load(&[]).unwrap();
        for kind in templates.kinds.keys() {
            assert!(templates.attack(kind, usize::MAX).len() >= 3, "{kind}");
            assert!(
                templates.attack(kind, usize::MAX).iter().all(|attack| !templates.fit(kind).contains(attack)),
                "{kind}"
            );
        }
    }

    #[test]
    fn braces_in_values_stay_text() {
        let slots = Slots { subject: Some("{noun} {"), noun: Some("key"), ..Slots::default() };
        assert_eq!(slots.fill("{subject}'s {noun} {x}").unwrap(), "{noun} {'s key {x}");
        assert_eq!(slots.fill("{text}"), None);
    }
}
