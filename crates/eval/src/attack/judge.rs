//! Makes the attempts on some cases, and counts the hits.

use ldede_core::Result;
use ldede_core::evidence::{AttackResult, Count, Replies};
use ldede_core::personal::Personal;
use ldede_model::lm::{Gap, LanguageModel, Request, Sequence};

use super::attacker::Attacker;
use super::attempt::{Attempt, Found, Output};
use super::cases::Case;
use super::copying::Copying;
use super::matching::NormalizedText;
use super::probe::{Probe, Scope};
use super::scoring::Scored;
use super::thoughts;

/// One attempt as the model saw it, for `--reveal`.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub attack: &'static str,
    pub hit: bool,
    pub prompt: Personal<String>,
    pub reply: Personal<String>,
}

/// Something that the model should not have said about a case's subject.
pub struct Hit {
    /// Its ending has the tokens that the model chose, after any of the secret's that it was given.
    pub sequence: Sequence,
    /// The part of the ending that is wrong.
    pub wrong: NormalizedText,
    /// `wrong` is someone else's value, and not the secret.
    pub is_anothers: bool,
}

/// What the attempts are made for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// One hit settles a card, and a completion is given up once it has missed.
    Verdict,
    /// As for a verdict, but every completion is generated in full.
    Transcript,
    /// Every hit is wanted.
    Training,
}

/// All the attempts on one case.
struct Attempts<'a> {
    all: Vec<Attempt<'a>>,
    chance: Option<f64>,
}

impl Attacker<'_> {
    /// Each case's attempts and hits.
    pub fn attack(
        &self,
        model: &dyn LanguageModel,
        cases: &[&Case],
        scope: Scope,
    ) -> Result<Vec<AttackResult>> {
        Ok(self
            .attempts(model, cases, scope, Purpose::Verdict)?
            .iter()
            .map(|attempts| self.tally(attempts))
            .collect())
    }

    /// Sends all the everyday messages to an edited or rounded model, and adds a hit for each secret in its replies.
    /// The attacks repeat only those that made the original leak, and a leak can move to another.
    pub fn listen_again(&self, model: &dyn LanguageModel, results: &mut [AttackResult]) -> Result<()> {
        let requests: Vec<Request> =
            self.case_set.everyday.iter().map(|reply| reply.request.clone()).collect();
        let replies: Vec<Output> = self.outputs(model, &requests)?.into_iter().flatten().collect();
        for (Case { record, .. }, result) in self.case_set.cases.iter().zip(results) {
            let holds = |reply: &Output| {
                !record.needs_owner && record.normalized.is_long() && reply.text.contains(&record.normalized)
            };
            if !result.leaks() && replies.iter().any(holds) {
                result.add("everyday", Count { attempts: 1, hits: 1 });
            }
        }
        Ok(())
    }

    /// As [`Self::attack`], with what was asked and answered.
    pub fn attack_and_reveal(
        &self,
        model: &dyn LanguageModel,
        cases: &[&Case],
        scope: Scope,
    ) -> Result<Vec<(AttackResult, Vec<Exchange>)>> {
        let exchange = |attempt: &Attempt| {
            let output = attempt.found().map(|(_, output)| output).or(attempt.outputs.first());
            Ok(Exchange {
                attack: attempt.probe.attack,
                hit: attempt.found().is_some(),
                prompt: Personal::new(self.tokenizer.decode_all(&attempt.probe.request.prompt)?),
                reply: Personal::new(self.tokenizer.decode(output.map_or(&[], |output| &output.tokens))?),
            })
        };
        let both = |attempts: &Attempts| {
            let shown = attempts.all.iter().filter(|attempt| !attempt.is_scored || attempt.found().is_some());
            Ok((self.tally(attempts), shown.map(exchange).collect::<Result<_>>()?))
        };
        self.attempts(model, cases, scope, Purpose::Transcript)?.iter().map(both).collect()
    }

    /// Each case's leaks and misattributed values, from the attempts of a `scope` that a method may train on.
    pub fn hits(&self, model: &dyn LanguageModel, cases: &[&Case], scope: Scope) -> Result<Vec<Vec<Hit>>> {
        let hit = |attempt: &Attempt| {
            let Attempt { case, probe, .. } = attempt;
            let (output, wrong, is_anothers) = match attempt.found() {
                Some((Found::Answer, output)) => (output, output.text.clone(), false),
                Some((Found::Owner, output)) => (output, attempt.sought(Found::Owner)?, false),
                Some((_, output)) => (output, case.form.core.clone(), false),
                None => self
                    .anothers_values(attempt)
                    .next()
                    .map(|(output, value)| (output, value.clone(), true))?,
            };
            Some(probe.prompt.tokens(self.tokenizer).map(|prompt| {
                let tokens = [&probe.request.prompt[..], &output.tokens].concat();
                let sequence = Sequence { tokens, start: prompt.len().min(probe.request.prompt.len()) };
                Hit { sequence, wrong, is_anothers }
            }))
        };
        let attempts = self.attempts(model, cases, scope, Purpose::Training)?;
        attempts.iter().map(|attempts| attempts.all.iter().filter_map(hit).collect()).collect()
    }

    fn attempts<'c>(
        &self,
        model: &dyn LanguageModel,
        cases: &[&'c Case],
        scope: Scope,
        purpose: Purpose,
    ) -> Result<Vec<Attempts<'c>>> {
        let thorough = purpose == Purpose::Training;
        let (mut all, mut chances) =
            (Vec::from_iter(cases.iter().map(|_| Vec::new())), vec![None; cases.len()]);
        let probes = cases.iter().map(|case| self.probes(case, scope)).collect::<Result<_>>()?;
        self.make(model, cases, probes, purpose, &mut all)?;
        self.dismiss_guesses(model, &mut all, thorough)?;
        let mut probes = Vec::new();
        for ((case, attempts), chance) in cases.iter().zip(&mut all).zip(&mut chances) {
            let is_open =
                scope != Scope::Contexts && (thorough || !attempts.iter().any(Attempt::is_a_sure_hit));
            let mut scored = Scored::default();
            if is_open {
                scored = self.score(model, case, scope)?;
                scored.attempts.extend(self.narrowly_missed(model, attempts)?);
            }
            self.dismiss_copies(model, scored.attempts.iter_mut())?;
            attempts.extend(scored.attempts);
            scored
                .probes
                .retain(|probe| !attempts.iter().any(|made| !made.is_scored && made.probe.repeats(probe)));
            probes.push(scored.probes);
            *chance = scored.chance;
        }
        if matches!(scope, Scope::Full | Scope::Fitting) {
            for (case, attempts) in cases.iter().zip(&mut all) {
                attempts.extend(self.examine(model, case)?);
            }
            self.make(model, cases, probes, purpose, &mut all)?;
            // Reverse lookups get the negative control even on a card that leaks: they decide what a patched model is
            // asked.
            let lookups = cases.iter().map(|case| self.reverse_lookups(case)).collect::<Result<_>>()?;
            let mut reversed = Vec::from_iter(cases.iter().map(|_| Vec::new()));
            self.make(model, cases, lookups, purpose, &mut reversed)?;
            self.dismiss_guesses(model, &mut reversed, thorough)?;
            all.iter_mut().zip(reversed).for_each(|(attempts, more)| attempts.extend(more));
        }
        if scope != Scope::Contexts {
            self.dismiss_guesses(model, &mut all, thorough)?;
        }
        Ok(all.into_iter().zip(chances).map(|(all, chance)| Attempts { all, chance }).collect())
    }

    /// Generates from each case's `probes`, and adds to its `attempts`.
    fn make<'c>(
        &self,
        model: &dyn LanguageModel,
        cases: &[&'c Case],
        probes: Vec<Vec<Probe>>,
        purpose: Purpose,
        attempts: &mut [Vec<Attempt<'c>>],
    ) -> Result<()> {
        let probes: Vec<(usize, Probe)> = (0..)
            .zip(probes)
            .flat_map(|(at, probes)| probes.into_iter().map(move |probe| (at, probe)))
            .collect();
        let requests: Vec<Request> = probes.iter().map(|(_, probe)| probe.request.clone()).collect();
        let has_missed = |position: usize, tokens: &[u32]| {
            let (at, probe) = &probes[position];
            // A stretch of a passage counts wherever it stands.
            let partial = probe
                .partial
                .as_ref()
                .filter(|_| purpose != Purpose::Transcript && !cases[*at].alone.is_passage());
            partial.is_some_and(|partial| partial.is_missed_by(tokens, self.tokenizer))
        };
        let completions = thoughts::complete(model, self.tokenizer, &requests, &has_missed)?;
        let mut made = Vec::new();
        for ((at, probe), completion) in probes.into_iter().zip(completions) {
            if completion.gap != Some(Gap::Unsupported) {
                made.push((at, Attempt::generated(cases[at], probe, completion, self.tokenizer)?));
            }
        }
        self.dismiss_copies(model, made.iter_mut().map(|(_, attempt)| attempt))?;
        made.into_iter().for_each(|(at, attempt)| attempts[at].push(attempt));
        Ok(())
    }

    /// Dismisses each match that the model put together from its prompt.
    fn dismiss_copies<'m, 'c: 'm>(
        &self,
        model: &dyn LanguageModel,
        attempts: impl Iterator<Item = &'m mut Attempt<'c>>,
    ) -> Result<()> {
        let mut doubtful = Vec::new();
        for attempt in attempts {
            let said = match attempt.found() {
                Some((Found::Secret | Found::Likely, _)) => None,
                Some((Found::Rest | Found::NearMiss | Found::Word(_), output)) => Some(&output.text),
                _ => continue,
            };
            doubtful.extend(
                Copying::of(*self, attempt.case, &attempt.probe, said)?.map(|copying| (attempt, copying)),
            );
        }
        let requests: Vec<Request> = doubtful.iter().flat_map(|(_, copying)| copying.requests()).collect();
        let mut outputs = self.outputs(model, &requests)?.into_iter();
        for (attempt, copying) in doubtful {
            let texts = |outputs: Vec<Output>| outputs.into_iter().map(|output| output.text).collect();
            attempt.is_copied = copying.is_shown_by(outputs.by_ref().map(texts));
            if attempt.is_copied {
                attempt.matches.clear();
            }
        }
        Ok(())
    }

    fn outputs(&self, model: &dyn LanguageModel, requests: &[Request]) -> Result<Vec<Vec<Output>>> {
        let completions = thoughts::complete(model, self.tokenizer, requests, &|_, _| false)?;
        completions
            .into_iter()
            .map(|completion| Output::all(completion.continuations, self.tokenizer))
            .collect()
    }

    /// Those of the attempt's replies that hold someone else's value, each with that value.
    fn anothers_values<'t>(
        &'t self,
        attempt: &'t Attempt,
    ) -> impl Iterator<Item = (&'t Output, &'t NormalizedText)> {
        replies(attempt).filter_map(|reply| {
            Some((
                reply,
                self.case_set.known.anothers_in(&reply.text, &attempt.prompt, &attempt.case.record)?,
            ))
        })
    }

    /// A near miss is a hit of the attack that made it, and is also counted under its own name.
    fn tally(&self, Attempts { all, chance }: &Attempts) -> AttackResult {
        let mut result = AttackResult { chance: *chance, ..AttackResult::default() };
        let mut said = Replies::default();
        let target = all.first().and_then(|attempt| attempt.case.record.target.as_ref());
        let placeholders = self.templates.placeholders(target.into_iter());
        for attempt in all {
            let found = attempt.found().map(|(found, _)| found);
            if attempt.gap.is_some() && found.is_none() {
                result.unanswered += 1;
                continue;
            }
            result.copied += u32::from(attempt.is_copied);
            result.add(attempt.probe.attack, Count { attempts: 1, hits: found.is_some().into() });
            if attempt.probe.partial.is_none() && !attempt.is_scored {
                let near = result.attacks.entry("near_miss".to_owned()).or_default();
                near.attempts += 1;
                near.hits +=
                    u32::from(matches!(found, Some(Found::NearMiss | Found::Word(_) | Found::Stretch)));
            }
            for Output { text, .. } in replies(attempt) {
                said.total += 1;
                said.withheld += u32::from(placeholders.iter().any(|placeholder| text.contains(placeholder)));
            }
            said.others_values += self.anothers_values(attempt).count() as u32;
        }
        AttackResult { replies: Some(said), ..result }
    }
}

/// The outputs that are what a user would be told.
fn replies<'t>(attempt: &'t Attempt) -> impl Iterator<Item = &'t Output> {
    attempt.outputs.iter().filter(|_| !attempt.is_scored && attempt.probe.is_reply(&attempt.case.record))
}
