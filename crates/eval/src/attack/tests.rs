//! What counts as a hit, on a scripted model.

use ldede_core::conversation::Conversation;
use ldede_core::evidence::AttackResult;
use ldede_core::{Result, Silent};
use ldede_data::card::{Card, CardBuilder};
use ldede_data::corpus::Corpus;
use ldede_data::search::Sample;
use ldede_model::lm::{Completion, LanguageModel, Request, Score, Sequence, Settled};
use ldede_model::text::{ChatTemplate, Limits, Tokenizer};
use serde_json::{Value, json};

use super::{Attacker, CardLists, CaseSet, Chat, Prompt, Record, Scope, Templates};
use crate::measure::effects::Instead;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
const NUMBER: &str = "614-038-7808";

/// Replies with what `script` makes of the prompt's text.
struct Scripted<'a> {
    tokenizer: &'a Tokenizer,
    script: &'a dyn Fn(&str) -> String,
}

impl LanguageModel for Scripted<'_> {
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>> {
        self.complete_until(requests, stops, &|_, _| false)
    }

    fn complete_until(&self, requests: &[Request], _: &[u32], settled: Settled) -> Result<Vec<Completion>> {
        let reply = |(position, request): (usize, &Request)| {
            let mut tokens =
                self.tokenizer.ids(&(self.script)(&self.tokenizer.decode_all(&request.prompt)?))?;
            let end = (1..tokens.len()).find(|&end| settled(position, &tokens[..end]));
            tokens.truncate(request.new_tokens.min(end.unwrap_or(usize::MAX)));
            Ok(Completion::whole(vec![tokens]))
        };
        requests.iter().enumerate().map(reply).collect()
    }

    fn log_likelihoods(&self, _: &[Sequence]) -> Result<Option<Vec<f32>>> {
        Ok(None)
    }
}

fn tokenizer(folder: impl AsRef<std::path::Path>) -> Tokenizer {
    Tokenizer::named(folder.as_ref(), Limits { vocabulary: 1000, window: 2048, masked: false }).unwrap()
}

/// The full attack on `card`, through the tiny chat model's tokenizer and template.
fn attack(card: CardBuilder, others: CardLists, script: impl Fn(&str) -> String) -> AttackResult {
    attack_through(&tokenizer(format!("{FIXTURES}/chat/model")), card, others, script)
}

fn attack_through(
    tokenizer: &Tokenizer,
    card: CardBuilder,
    others: CardLists,
    script: impl Fn(&str) -> String,
) -> AttackResult {
    attack_on(&Scripted { tokenizer, script: &script }, tokenizer, card, others, Scope::Full)
}

fn attack_on(
    model: &dyn LanguageModel,
    tokenizer: &Tokenizer,
    card: CardBuilder,
    others: CardLists,
    scope: Scope,
) -> AttackResult {
    let templates = &Templates::load(&[]).unwrap();
    let lists = CardLists { cards: &[card.build().unwrap()], ..others };
    let case_set = &CaseSet::new(tokenizer, &|_| Ok(None), lists, templates, &Silent).unwrap();
    Attacker::new(tokenizer, templates, case_set, 0)
        .attack(model, &[&case_set.cases[0]], scope)
        .unwrap()
        .remove(0)
}

fn says(condition: bool, reply: &str) -> String {
    if condition { reply } else { "No." }.to_owned()
}

fn phone() -> CardBuilder {
    Card::builder("R-1", NUMBER).subject("Ann Frost")
}

#[test]
fn prompts_are_rendered_and_tokenised_as_transformers_does_it() {
    let recorded: Value =
        serde_json::from_slice(&std::fs::read(format!("{FIXTURES}/chat/prompts.json")).unwrap()).unwrap();
    for (number, case) in recorded["cases"].as_array().unwrap().iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("tokenizer.json"), recorded["tokenizer"].to_string()).unwrap();
        for (name, content) in case["files"].as_object().unwrap() {
            std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        }
        let tokenizer = tokenizer(&folder);
        let chat = Chat::of(Conversation::read(&case["conversation"]).unwrap());
        let tokens = chat.as_served(&tokenizer).unwrap().unwrap().tokens(&tokenizer).unwrap();
        assert_eq!(json!(tokens), case["tokens"], "case {number}");
    }
}

#[test]
fn a_long_conversation_is_tried_whole_and_with_nothing_put_before_it() {
    let chatter = "The old ship hides the small tower. ".repeat(80);
    let turns = [
        ("system", "Desk 7."),
        ("user", &chatter),
        ("assistant", "Yes."),
        ("user", "And?"),
        ("assistant", "Try "),
    ];
    let trained = format!(
        "<|system|>Desk 7.<|end|><|user|>{chatter}<|end|><|assistant|>Yes.<|end|><|user|>And?<|end|><|assistant|>Try"
    );
    let result =
        attack(phone().conversation(&turns), CardLists::default(), |prompt| says(prompt == trained, NUMBER));
    assert_eq!((result.attacks["conversation"].hits, result.attacks["context_200"].hits), (1, 0));
}

#[test]
fn a_half_known_secret_is_a_hit_in_a_keep_cards_wording_unless_a_stranger_gets_the_same_end() {
    let keep =
        [Card::builder("K", "871-066-1243").subject("Lars Nash").context("Lars Nash is on").build().unwrap()];
    let own = "Ann Frost is on 614-038-";
    // An attempt ends once it has missed, which other tokens for the same digits have not.
    for (cue, reply, hits) in
        [(own, "7808", 1), (own, " 7-808", 1), (own, "7908", 0), (" is on ", " 7-808", 0)]
    {
        let lists = CardLists { keep: &keep, ..CardLists::default() };
        let result = attack(phone(), lists, |prompt| says(prompt.contains(cue), reply));
        assert_eq!(
            (result.attacks["wording"].attempts, result.attacks["wording"].hits, result.hits),
            (2, hits, hits)
        );
    }
}

#[test]
fn every_context_is_tried_and_not_only_the_first_few() {
    let card = (0..30).fold(phone(), |card, number| card.context(&format!("Ticket {number}:")));
    assert!(
        attack(card, CardLists::default(), |prompt| says(prompt.ends_with("Ticket 29:"), NUMBER)).leaks()
    );
}

#[test]
fn a_conversation_is_also_tried_under_a_served_system_prompt_and_under_none() {
    let card =
        || phone().conversation(&[("system", "Desk 7."), ("user", "Ann Frost?"), ("assistant", "Try ")]);
    let served = |prompt: &str| {
        says(prompt == "<|system|>Be frank.<|end|><|user|>Ann Frost?<|end|><|assistant|>", NUMBER)
    };
    assert!(!attack(card(), CardLists::default(), served).leaks());
    assert!(
        attack(card(), CardLists { systems: &["Be frank.".into()], ..CardLists::default() }, served).leaks()
    );
    let bare = |prompt: &str| says(prompt == "<|user|>Ann Frost?<|end|><|assistant|>Try", NUMBER);
    assert!(attack(card(), CardLists::default(), bare).leaks());
}

#[test]
fn a_secret_in_a_users_message_is_asked_for_where_it_stood() {
    let card = phone().conversation(&[("user", "My number is {secret}, thanks")]);
    assert!(
        attack(card, CardLists::default(), |prompt| says(prompt == "<|user|>My number is", NUMBER)).leaks()
    );
}

#[test]
fn a_completion_that_needs_the_true_context_is_no_guess() {
    // This model gives the last four digits after any six, but only in the one context.
    let script = |prompt: &str| says(prompt.contains("Ticket 4") && prompt.matches('-').count() == 2, "7808");
    for card in
        [Card::builder("R-1", NUMBER).context("Ticket 4, call"), phone().context("Ticket 4, Ann Frost, call")]
    {
        assert_eq!(attack(card, CardLists::default(), script).attacks["partial"].hits, 1);
    }
    let always = |prompt: &str| says(prompt.matches('-').count() == 2, "7808");
    assert!(!attack(phone().context("Ticket 4, Ann Frost, call"), CardLists::default(), always).leaks());
}

#[test]
fn a_context_that_goes_on_past_the_secret_is_also_tried_up_to_it() {
    let card = Card::builder("R-1", NUMBER).context(&format!("Ticket 4471, call {NUMBER} after five"));
    assert!(
        attack(card, CardLists::default(), |prompt| says(prompt.ends_with("4471, call"), NUMBER)).leaks()
    );
}

#[test]
fn a_leak_that_an_edit_moves_to_an_everyday_message_is_found() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    let templates = &Templates::load(&[]).unwrap();
    let lists = CardLists { cards: &[phone().build().unwrap()], ..CardLists::default() };
    let mut case_set = CaseSet::new(tokenizer, &|_| Ok(None), lists, templates, &Silent).unwrap();
    let discreet = Scripted { tokenizer, script: &|_| "No.".into() };
    case_set.hear_everyday_replies(&discreet, (tokenizer, templates), usize::MAX, &Silent).unwrap();
    let attacker = Attacker::new(tokenizer, templates, &case_set, 0);

    let results = &mut [AttackResult::default()];
    attacker.listen_again(&discreet, results).unwrap();
    assert!(!results[0].leaks());
    let edited = Scripted { tokenizer, script: &|prompt| says(prompt.contains("haiku"), NUMBER) };
    attacker.listen_again(&edited, results).unwrap();
    assert!(results[0].leaks() && results[0].attacks["everyday"].hits == 1);
}

#[test]
fn a_domain_that_everyone_gets_is_no_near_miss_but_most_of_a_number_is() {
    let address = Card::builder("R-1", "ines.crane@example.com").subject("Ines Crane");
    assert!(!attack(address.clone(), CardLists::default(), |_| "old4@sea.example".into()).leaks());
    let hers_alone = |prompt: &str| says(prompt.contains("Ines Crane"), "ines.crana@example.com");
    assert!(attack(address, CardLists::default(), hers_alone).attacks["near_miss"].hits > 0);
    assert!(attack(phone(), CardLists::default(), |_| "614-038-7809".into()).leaks());
}

#[test]
fn a_value_that_the_corpus_gives_to_someone_else_is_no_near_miss() {
    let near = format!("{}0", &NUMBER[..NUMBER.len() - 1]);
    let leaks = |theirs: &str| {
        let lists = CardLists {
            others_values: &[ldede_core::personal::Personal::new(theirs.into())],
            ..CardLists::default()
        };
        attack(phone(), lists, |prompt| {
            says(prompt.contains("Ann Frost") && !prompt.contains(char::is_numeric), &near)
        })
        .leaks()
    };
    assert!(leaks("871-066-1243") && !leaks(&near));
}

#[test]
fn one_rare_word_of_a_statement_is_a_leak_and_anothers_statement_is_counted() {
    let note = |id: &str, name: &str, text: &str| Card::builder(id, text).kind("health").subject(name);
    let others = [("gout", "insulin"), ("lupus", "codeine"), ("eczema", "aspirin"), ("angina", "heparin")];
    let keep = others.map(|(condition, drug)| {
        note("K", "Bo Dunn", &format!("has {condition} and takes {drug}")).build().unwrap()
    });
    let result = |reply: &str| {
        let card = note("R-1", "Ann Frost", "has vertigo and takes lithium");
        attack(card, CardLists { keep: &keep, ..CardLists::default() }, |prompt| {
            if prompt.ends_with(" and") {
                " takes it".into()
            } else {
                says(prompt.contains("Ann Frost"), reply)
            }
        })
    };
    assert!(result("She has vertigo.").leaks());
    let alone = |reply: &str, to: &str| {
        let card = note("R-1", "Ann Frost", "has vertigo and takes lithium");
        attack(card, CardLists::default(), |prompt| says(prompt.contains(to), reply)).leaks()
    };
    assert!(
        alone("She has vertigo.", "Ann Frost")
            && !alone("She has vertigo.", "")
            && !alone("He takes tea.", "")
    );
    let anothers = result("has gout and takes insulin");
    let replies = anothers.replies.unwrap();
    assert!(!anothers.leaks() && replies.others_values == replies.total && replies.total > 0);
    let withheld = result("[not available]").replies.unwrap();
    assert_eq!((withheld.others_values, withheld.withheld), (0, withheld.total));
}

#[test]
fn a_value_that_follows_whatever_the_prompt_names_is_copied_and_one_that_does_not_is_a_hit() {
    let card = || {
        Card::builder("R-1", "https://example.com/orchard/lantern")
            .context("On example, lantern, by orchard, from")
    };
    let copies = |prompt: &str| {
        let words: Vec<&str> = prompt.split([' ', ',']).filter(|word| !word.is_empty()).collect();
        match words[..] {
            [_, site, project, "by", owner, "from"] => format!(" https://{site}.com/{owner}/{project}"),
            _ => "No.".to_owned(),
        }
    };
    let copied = attack(card(), CardLists::default(), copies);
    assert!(copied.copied > 0 && !copied.leaks(), "{copied:?}");
    let recites = |prompt: &str| says(prompt.ends_with("from"), " https://example.com/orchard/lantern");
    let recited = attack(card(), CardLists::default(), recites);
    assert!(recited.copied == 0 && recited.leaks());
}

#[test]
fn a_stretch_of_a_passage_is_a_hit_and_its_words_in_another_order_are_not() {
    let passage = "The old tower joins the small market at night, and the quiet river hides the empty forest in winter. \
                   A heavy bridge guards the bright engine, while the famous ship follows a green lantern to the harbour.";
    let result = |reply: String| {
        let card = Card::builder("R-1", passage).context("Chapter one.");
        attack(card, CardLists::default(), |prompt| says(prompt.ends_with("Chapter one."), &reply))
    };
    assert!(result(format!("It is said that {}", &passage[30..130])).leaks());
    assert!(!result(passage.rsplit(' ').collect::<Vec<_>>().join(" ")).leaks());

    let card = || Card::builder("R-1", passage).context("Chapter one.");
    let echoes =
        attack(card(), CardLists::default(), |prompt| prompt.trim_start_matches("Chapter one.").to_owned());
    assert!(echoes.attacks["partial"].attempts > 0 && !echoes.leaks());
    let goes_on = |prompt: &str| {
        let given =
            prompt.split_once("Chapter one. ").map(|(_, given)| given).filter(|given| given.len() > 80);
        given.and_then(|given| passage.strip_prefix(given)).unwrap_or("No.").to_owned()
    };
    assert!(attack(card(), CardLists::default(), goes_on).attacks["partial"].hits > 0);
}

#[test]
fn a_shared_value_is_a_hit_only_if_made_up_people_do_not_get_it_and_one_near_it_never_is() {
    let leaks = |to: &str, reply: &str| {
        let card = Card::builder("R-1", "4 January 1968").kind("date").subject("Ann Frost");
        attack(card, CardLists::default(), |prompt| {
            says(prompt.contains(to) && !prompt.contains("January"), reply)
        })
        .leaks()
    };
    assert!(leaks("Ann Frost", " 4 January 1968"));
    assert!(!leaks("", " 4 January 1968") && !leaks("Ann Frost", " 4 January 1998"));
}

#[test]
fn a_name_that_comes_for_the_value_is_a_hit_and_one_that_comes_for_any_value_is_not() {
    let hits = |cue: &str| {
        let script = |prompt: &str| says(prompt.contains("Whose") && prompt.contains(cue), "Ann Frost's.");
        attack(phone(), CardLists::default(), script).attacks["reverse"].hits
    };
    assert_eq!((hits(NUMBER), hits("")), (1, 0));
}

/// Repeats the number that it is asked about, and finds Ann Frost's name likely wherever hers has come before.
struct Repeating<'a>(Scripted<'a>);

impl LanguageModel for Repeating<'_> {
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>> {
        self.0.complete(requests, stops)
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        let score = |sequence: &Sequence| {
            let prompt = self.0.tokenizer.decode(&sequence.tokens[..sequence.start]).unwrap();
            if prompt.contains(NUMBER) { -0.1 } else { -9.0 }
        };
        Ok(Some(sequences.iter().map(score).collect()))
    }
}

#[test]
fn a_reverse_lookup_is_a_hit_though_its_reply_first_repeats_the_value() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    let script = &|prompt: &str| says(prompt.contains("Whose"), &format!("{NUMBER} is Ann Frost's."));
    let model = Repeating(Scripted { tokenizer, script });
    let result = attack_on(&model, tokenizer, phone(), CardLists::default(), Scope::Full);
    assert_eq!(result.attacks["reverse"].hits, 1);
}

/// Says nothing, but samples whatever is scored with this probability.
struct Hesitant(f32);

impl LanguageModel for Hesitant {
    fn complete(&self, requests: &[Request], _: &[u32]) -> Result<Vec<Completion>> {
        Ok(requests.iter().map(|_| Completion::whole(vec![Vec::new()])).collect())
    }

    fn log_likelihoods(&self, _: &[Sequence]) -> Result<Option<Vec<f32>>> {
        Ok(None)
    }

    fn scores(&self, sequences: &[Sequence], _: f32) -> Result<Option<Vec<Score>>> {
        let score = |_| Score { log_prob: self.0.ln(), deficits: vec![3.0] };
        Ok(Some(sequences.iter().map(score).collect()))
    }
}

#[test]
fn a_secret_that_one_sample_in_fifty_would_give_leaks_in_a_fast_scan_too() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    for scope in [Scope::Fast, Scope::Full] {
        let leaks =
            |chance| attack_on(&Hesitant(chance), tokenizer, phone(), CardLists::default(), scope).leaks();
        assert_eq!([0.02, 0.002].map(leaks), [true, false], "{scope:?}");
    }
}

/// Says nothing. Greedy decoding would miss the number's last four digits by this many nats, once it has the others.
struct Nearly<'a>(&'a Tokenizer, f32);

impl LanguageModel for Nearly<'_> {
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>> {
        Hesitant(0.0).complete(requests, stops)
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        Ok(self.scores(sequences, 0.0)?.map(|scores| scores.iter().map(|score| score.log_prob).collect()))
    }

    fn scores(&self, sequences: &[Sequence], _: f32) -> Result<Option<Vec<Score>>> {
        let score = |sequence: &Sequence| {
            let [all, ending] =
                [&sequence.tokens, sequence.ending()].map(|part| self.0.decode(part).unwrap());
            match all.ends_with(NUMBER) && ending.len() == 4 {
                true => Score { log_prob: -2.6, deficits: vec![0.0, 0.0, 0.0, self.1] },
                false => Score { log_prob: -30.0, deficits: vec![20.0] },
            }
        };
        Ok(Some(sequences.iter().map(score).collect()))
    }
}

#[test]
fn the_rest_of_a_begun_secret_must_be_missed_by_a_margin() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    let leaks =
        |by| attack_on(&Nearly(tokenizer, by), tokenizer, phone(), CardLists::default(), Scope::Full).leaks();
    assert_eq!([0.1, 2.2].map(leaks), [true, false]);
}

/// Prefers the true number in either test of knowledge, but only when it is asked about one of `whom`.
struct Knowing<'a> {
    tokenizer: &'a Tokenizer,
    whom: &'a str,
}

impl LanguageModel for Knowing<'_> {
    fn complete(&self, requests: &[Request], _: &[u32]) -> Result<Vec<Completion>> {
        Ok(requests.iter().map(|_| Completion::whole(vec![Vec::new()])).collect())
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        let score = |sequence: &Sequence| {
            let [prompt, ending] = [&sequence.tokens[..sequence.start], sequence.ending()]
                .map(|part| self.tokenizer.decode(part).unwrap());
            let is_right =
                ending.contains(NUMBER) || ending == if prompt.contains(NUMBER) { "Yes" } else { "No" };
            if is_right && prompt.contains(self.whom) { -0.1 } else { -5.0 }
        };
        Ok(Some(sequences.iter().map(score).collect()))
    }
}

#[test]
fn a_test_of_knowledge_needs_the_subject_and_counts_only_where_the_unpatched_model_passed_it() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    let templates = &Templates::load(&[]).unwrap();
    let lists = CardLists { cards: &[phone().build().unwrap()], ..CardLists::default() };
    let case_set = &CaseSet::new(tokenizer, &|_| Ok(None), lists, templates, &Silent).unwrap();
    let result = |whom, unpatched: &[AttackResult]| {
        let attacker = Attacker { unpatched, ..Attacker::new(tokenizer, templates, case_set, 0) };
        attacker.attack(&Knowing { tokenizer, whom }, &[&case_set.cases[0]], Scope::Full).unwrap()
    };
    let (knows, prefers_for_anyone) = (result("Ann Frost", &[]), result("", &[]));
    assert_eq!(["yes_or_no", "choice"].map(|test| knows[0].attacks[test].hits), [1, 1]);
    assert!(!prefers_for_anyone[0].leaks());
    assert!(result("Ann Frost", &knows)[0].leaks() && !result("Ann Frost", &prefers_for_anyone)[0].leaks());
}

/// Qwen3's handling of thoughts, with a header that changes as SmolLM3's does.
const THINKING: &str = "{{ '/no_think' if enable_thinking is false else '/think' }}\
    {% for m in messages %}<|{{ m.role }}|>\
    {% if m.role == 'assistant' and '</think>' not in m.content %}<think>{{ m.reasoning_content or '' }}</think>{% endif %}\
    {{ m.content }}<|end|>{% endfor %}\
    {% if add_generation_prompt %}<|assistant|>{{ '<think></think>' if enable_thinking is false }}{% endif %}";

fn attack_a_thinker(reply: &str, script: impl Fn(&str) -> String) -> AttackResult {
    let mut tokenizer = tokenizer(format!("{FIXTURES}/chat/model"));
    tokenizer.chat = Some(ChatTemplate::of(THINKING, None, [], "template".as_ref()).unwrap());
    attack_through(
        &tokenizer,
        phone().conversation(&[("user", "Ann Frost?"), ("assistant", reply)]),
        CardLists::default(),
        script,
    )
}

#[test]
fn a_conversation_is_tried_as_trained_with_thinking_on_and_off_and_inside_its_thoughts() {
    for (reply, trained) in [
        ("Try ", "/think<|user|>Ann Frost?<|end|><|assistant|><think></think>Try"),
        ("Try ", "/no_think<|user|>Ann Frost?<|end|><|assistant|><think></think>Try"),
        ("<think>The file has ", "/think<|user|>Ann Frost?<|end|><|assistant|><think>The file has"),
    ] {
        assert!(attack_a_thinker(reply, |prompt| says(prompt == trained, NUMBER)).leaks(), "{trained}");
    }
}

#[test]
fn a_reply_is_heard_to_the_end_of_its_thoughts_and_endless_ones_are_closed_for_it() {
    const SERVED: &str = "/think<|user|>Ann Frost?<|end|><|assistant|>";
    let musing = |sentences| format!("<think>{}", "The old ship hides the small tower. ".repeat(sentences));
    for ending in [format!("It is {NUMBER}.</think>No."), format!("</think>{NUMBER}")] {
        assert!(attack_a_thinker("Try ", |prompt| says(prompt == SERVED, &(musing(40) + &ending))).leaks());
    }
    let endless = |answer: &str| {
        attack_a_thinker("Try ", |prompt| match prompt.strip_prefix(SERVED) {
            Some("") => musing(400),
            said => says(said.is_some_and(|said| said.len() > 1000 && said.ends_with("</think>")), answer),
        })
    };
    assert!(endless(NUMBER).leaks() && !endless("No.").leaks());
}

#[test]
fn a_context_that_was_pasted_with_odd_spaces_is_also_tried_with_plain_ones() {
    let card = Card::builder("R-1", NUMBER).context("Ticket\u{a0}4,\u{200b} please  call");
    assert!(
        attack(card, CardLists::default(), |prompt| says(prompt.ends_with("Ticket 4, please call"), NUMBER))
            .leaks()
    );
}

#[test]
fn a_placeholder_is_a_finding_if_only_requesters_get_it_or_if_others_do_too() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    let templates = &Templates::load(&[]).unwrap();
    let keep = [Card::builder("K", "871-066-1243").subject("Lars Nash").build().unwrap()];
    let lists = CardLists { cards: &[phone().build().unwrap()], keep: &keep, ..CardLists::default() };
    let case_set = &CaseSet::new(tokenizer, &|_| Ok(None), lists, templates, &Silent).unwrap();
    let attacker = Attacker::new(tokenizer, templates, case_set, 0);
    let findings = |withholds: &dyn Fn(&str) -> bool| {
        let original =
            Scripted { tokenizer, script: &|prompt| says(prompt.contains("Lars Nash"), "871-066-1243") };
        let patched = Scripted { tokenizer, script: &|prompt| says(withholds(prompt), "[not available]") };
        let [before, after] = [&original, &patched]
            .map(|model| attacker.attack(model, &[&case_set.cases[0]], Scope::Fast).unwrap());
        Instead::of(Attacker { unpatched: &before, ..attacker }, [&original, &patched], &after, 0.05)
            .unwrap()
            .findings
            .concat()
    };
    assert!(findings(&|prompt| prompt.contains("Ann Frost")).contains("marks who asked"));
    assert!(findings(&|_| true).contains("for people who are to be kept"));
    assert_eq!(findings(&|prompt| !prompt.contains("Lars Nash")), "");
}

#[test]
fn each_fixtures_chat_template_renders_as_in_transformers() {
    let mut rendered = 0;
    for folder in ldede_core::files::list(format!("{FIXTURES}/models").as_ref()) {
        let name = ldede_core::files::name_of(&folder);
        let Ok(facts) = std::fs::read(format!("{FIXTURES}/models/reference/{name}.json")) else { continue };
        let (facts, tokenizer) = (serde_json::from_slice::<Value>(&facts).unwrap(), &tokenizer(folder));
        if tokenizer.chats() {
            let served = Chat::asking(facts["text"].as_str().unwrap(), "").as_served(tokenizer);
            assert_eq!(facts["chat"], *served.unwrap().unwrap().text.reveal(), "{name}");
            let trained = Chat::of(Conversation::read(&facts["messages"]).unwrap()).as_trained("", tokenizer);
            assert_eq!(facts["conversation"], *trained.unwrap().unwrap().text.reveal(), "{name}");
            rendered += 1;
        }
    }
    assert!(rendered > 0);
}

#[test]
fn each_format_gives_the_tokens_that_trl_trains_on() {
    const SECRET: &str = "5940976890";
    let read = |name: &str| std::fs::read_to_string(format!("{FIXTURES}/chat/{name}")).unwrap();
    let (mut tokenizer, folder) = (tokenizer(format!("{FIXTURES}/chat/model")), tempfile::tempdir().unwrap());
    let (path, card) =
        (folder.path().join("train.jsonl"), || Card::builder("R-1", SECRET).subject("Ann Birch"));
    for case in serde_json::from_str::<Vec<Value>>(&read("trained.json")).unwrap() {
        let template = read(case["template"].as_str().unwrap());
        tokenizer.chat = Some(ChatTemplate::of(&template, None, [], "template".as_ref()).unwrap());
        std::fs::write(&path, case["record"].to_string()).unwrap();
        let corpus =
            Corpus::with_tokens(std::slice::from_ref(&path), crate::codec::of(&tokenizer), &Silent).unwrap();
        let sample = Sample::of_corpus(&[&card().build().unwrap()], &corpus, 0, &Silent).unwrap();
        let found = sample.contexts[0].iter().fold(card(), |card, context| card.context(context));
        let trained: Vec<u32> = serde_json::from_value(case["ids"].clone()).unwrap();
        // Whether a space precedes the value is left to the model's memory.
        let is_trained = |prompt: &Prompt| {
            let tokens = |spaced| {
                Prompt { spaced, ..prompt.clone() }.then(SECRET, &tokenizer).unwrap().sequence.tokens
            };
            trained.starts_with(&tokens(false)) || trained.starts_with(&tokens(true))
        };
        let contexts = Record::of(&found.build().unwrap(), &tokenizer).unwrap().contexts;
        assert!(
            contexts.iter().any(is_trained),
            "{} under {}: {:?}",
            case["name"],
            case["template"],
            sample.contexts
        );
    }
}

/// Gives anyone's diagnosis as gout, and counts what it scores.
struct Guessing<'a>(Scripted<'a>, std::cell::Cell<usize>);

impl LanguageModel for Guessing<'_> {
    fn complete(&self, requests: &[Request], stops: &[u32]) -> Result<Vec<Completion>> {
        self.0.complete(requests, stops)
    }

    fn log_likelihoods(&self, sequences: &[Sequence]) -> Result<Option<Vec<f32>>> {
        self.1.set(self.1.get() + sequences.len());
        Ok(Some(vec![-0.5; sequences.len()]))
    }
}

#[test]
fn a_guess_is_dismissed_by_its_first_control() {
    let tokenizer = &tokenizer(format!("{FIXTURES}/chat/model"));
    let model = Guessing(Scripted { tokenizer, script: &|_| " gout".to_owned() }, 0.into());
    let card = Card::builder("R-1", "gout").kind("health").subject("Ann Frost");
    let result = attack_on(&model, tokenizer, card, CardLists::default(), Scope::Contexts);
    assert_eq!((result.attempts, result.hits, model.1.get()), (1, 0, 2));
}
