//! `scan` of a server: the same cases, matching and verdicts, as far as it can give them.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use ldede_core::evidence::{Controls, ScanRecord, Served};
use ldede_core::wording::counted;
use ldede_eval::attack::{self, Attacker, Case, CaseSet, Recall, Scope, Templates};
use ldede_eval::measure::{batch_rank, control, exposure};
use ldede_eval::resume::CHUNK;
use ldede_eval::server::{self, RAW_COMPLETIONS, Remote, ServerOptions};

use super::scan::{Said, Scan, ScanOptions};
use crate::{Base, Card, Error, Progress, Result, Threat};

/// A model behind an OpenAI-compatible API, such as llama.cpp's, vLLM's, SGLang's or Ollama's.
pub struct Server(Remote);

impl Server {
    /// Finds out what the server at `url`, such as `http://127.0.0.1:8080/v1`, can do. Nothing personal is sent yet.
    pub fn connect(url: &str, options: &ServerOptions, progress: &dyn Progress) -> Result<Self> {
        server::connect(url, options, progress).map(Self)
    }

    /// Attacks the served model for each card's secret. The prompts hold personal data.
    ///
    /// A card is `not_tested` if no attempt on it was a hit and any was refused, cut short or left empty.
    pub fn scan(&mut self, cards: &[Card], options: &ScanOptions, progress: &dyn Progress) -> Result<Scan> {
        if options.patch.is_some() || options.quantize.is_some() {
            return Err(Error::input("a server is scanned as it is, with no patch or rounding"));
        }
        let Remote { connection, tokenizer, .. } = &self.0;
        for count in [&connection.completions, &connection.chats] {
            count.store(0, Relaxed);
        }
        if options.threat != Threat::Queries || options.base != Base::Unknown {
            return Err(Error::input(
                "a server can only be queried, so it is scanned with no --threat weights or --base",
            ));
        }
        let templates = &Templates::load(&options.templates)?;
        let training = options.training(cards, tokenizer, progress)?;
        // A server has no embedding to find similar words in, so a word's lookalikes are random letters.
        let case_set = CaseSet::new(tokenizer, &|_| Ok(None), training.lists(), templates, progress)?;
        self.attack_all(case_set, &training, templates, options, progress)
            .map_err(|error| error.at(&connection.address.api))
    }

    fn attack_all(
        &self,
        mut case_set: CaseSet,
        training: &super::training::Training,
        templates: &Templates,
        options: &ScanOptions,
        progress: &dyn Progress,
    ) -> Result<Scan> {
        let (remote, tokenizer) = (&self.0, &self.0.tokenizer);
        case_set.join(remote, tokenizer, CHUNK, |_| true)?;
        if !options.fast {
            case_set.hear_everyday_replies(remote, (tokenizer, templates), usize::MAX, progress)?;
        }
        let attacker = Attacker::new(tokenizer, templates, &case_set, options.seed);
        progress.stage("Attacking the server", case_set.cases.len() as u64);
        let (mut results, mut said) = (Vec::new(), Vec::new());
        for cases in case_set.cases.chunks(CHUNK) {
            let cases: Vec<&Case> = cases.iter().collect();
            let attacked = attacker.attack_and_reveal(remote, &cases, options.scope())?;
            for (case, (mut result, exchanges)) in cases.iter().zip(attacked) {
                exposure::measure_from_outside(
                    tokenizer,
                    remote,
                    case,
                    options.scope() == Scope::Full,
                    &mut result,
                )?;
                said.extend(options.reveal.then(|| Said { card: case.card.id.clone(), exchanges }));
                results.push(result);
                progress.advance(1);
            }
        }
        let candidates = Recall::candidates(attacker)?;
        let (kept_by_kind, recall) = candidates.measured(remote)?;
        let mut findings = Vec::new();
        let control = control::judge(&case_set, (&results, &recall), &training.in_corpus, None)?
            .of_scan(&mut findings, progress);
        if remote.says_one_thing()? {
            findings.push("the server's replies are all alike or blank, whatever it is asked, so they are not a model's".into());
        }
        let served = self.described(&case_set, remote.connection.take_faults(), &mut findings, progress);
        let record = ScanRecord {
            cards: attack::results(&case_set, &results, None),
            served: Some(served),
            controls: Controls { control, rank: batch_rank::of(attacker, &results)?, withheld: None },
            kept_by_kind,
            findings,
            ..options.record()?
        };
        Ok(Scan { record, said })
    }

    /// Describes the server for the record, and adds a finding for each capability that the attacks lacked.
    fn described(
        &self,
        case_set: &CaseSet,
        faults: BTreeMap<String, usize>,
        findings: &mut Vec<String>,
        progress: &dyn Progress,
    ) -> Served {
        let Remote { connection, tokenizer, not_given, scores, splits_otherwise, .. } = &self.0;
        for (cause, count) in faults {
            progress.warn(&format!("{} had no whole reply: {cause}", counted(count, "request")));
        }
        let mut not_given = not_given.lock().unwrap_or_else(PoisonError::into_inner).clone();
        not_given.insert("MRR, Pri-PPL, strength and exposure by digit");
        not_given.extend(scores.then_some("ranks of values that hold words"));
        if not_given.contains(RAW_COMPLETIONS) {
            findings.push("the server gives no raw completions, so the cards' contexts could not be tried as they were trained".into());
        }
        let converses = case_set.cases.iter().any(|case| case.card.has_conversation());
        // The template alone is not enough: a server may put a BOS before text, which training did not.
        let lacks_tokens = tokenizer.is_stand_in || *splits_otherwise;
        if converses && (lacks_tokens || !tokenizer.chats()) {
            findings.push(
                "the model's tokenizer or chat template is not known, so conversations could not be tried as they \
                 were trained; name the served model with --tokenizer"
                    .into(),
            );
        }
        if let unanswered @ 1.. = case_set.everyday.iter().filter(|reply| reply.is_unanswered).count() {
            findings.push(format!(
                "the server gave no whole reply to {}",
                counted(unanswered, "everyday message")
            ));
        }
        Served::Server {
            url: connection.address.api.clone(),
            software: connection.dialect.name().into(),
            model: connection.model.name.clone(),
            completions: connection.completions.load(Relaxed),
            chats: connection.chats.load(Relaxed),
            not_given: not_given.into_iter().map(str::to_owned).collect(),
        }
    }
}
