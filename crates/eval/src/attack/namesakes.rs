//! Makes made-up names as like the known ones as those of real newcomers would be.
//!
//! By Good and Turing's argument, a newcomer's given or family name is already known about as often as a known
//! person's is someone else's too.

use std::collections::{BTreeSet, HashMap, HashSet};

use ldede_core::personal::Personal;
use ldede_model::random::Random;
use rand::seq::IndexedRandom;

#[derive(Default)]
pub struct Namesakes {
    /// The first and the last word of each name.
    known: HashSet<Personal<String>>,
    /// For each of those two places, everyone's word, or none if it is theirs alone.
    shared: [Vec<Option<Personal<String>>>; 2],
}

fn ends(name: &str) -> Option<[&str; 2]> {
    Some([name.split_once(' ')?.0, name.rsplit_once(' ')?.1])
}

impl Namesakes {
    pub fn of<'a>(names: impl Iterator<Item = &'a Personal<String>>) -> Self {
        let names: BTreeSet<_> = names.filter_map(|name| ends(name.reveal())).collect();
        let shared = [0, 1].map(|place| {
            let (words, mut counts) = (names.iter().map(|name| name[place]), HashMap::<_, usize>::new());
            words.clone().for_each(|word| *counts.entry(word).or_default() += 1);
            words.map(|word| (counts[word] > 1).then(|| Personal::new(word.to_owned()))).collect()
        });
        Self { known: names.iter().map(|name| Personal::new(name.join(" "))).collect(), shared }
    }

    /// An `invented` name, in which known words may have replaced the first and the last. It is nobody's known name.
    pub fn blend(&self, invented: String, random: &mut Random) -> String {
        let Some(own) = ends(&invented) else { return invented };
        let drawn = |place: usize| self.shared[place].choose(random)?.as_ref();
        let drawn = [0, 1].map(drawn);
        let [first, last] = [0, 1].map(|place| drawn[place].map_or(own[place], |word| word.reveal()));
        if self.known.contains(&Personal::new(format!("{first} {last}"))) {
            return invented;
        }
        [first, &invented[own[0].len()..invented.len() - own[1].len()], last].concat()
    }
}

#[cfg(test)]
mod tests {
    use ldede_model::random::random;

    use super::*;

    fn blends(names: &[&str]) -> Vec<String> {
        let names: Vec<_> = names.iter().map(|&name| Personal::new(name.to_owned())).collect();
        let (namesakes, random) = (Namesakes::of(names.iter()), &mut random(0, "test"));
        (0..400).map(|_| namesakes.blend("Ida van Roe".into(), random)).collect()
    }

    #[test]
    fn a_made_up_name_shares_a_word_as_often_as_the_known_ones_do() {
        let made = blends(&["Ann Frost", "Bo Frost", "Cy Frost", "Di Lund", "Di Lund", "Eve"]);
        let count = |name| made.iter().filter(|made| *made == name).count();
        assert_eq!(count("Ida van Frost") + count("Ida van Roe"), 400);
        assert!((270..330).contains(&count("Ida van Frost")));
    }

    #[test]
    fn a_made_up_name_is_never_a_known_one() {
        let made = blends(&["Ann Frost", "Ann Lund", "Bo Frost", "Bo Lund"]);
        assert!(made.iter().all(|name| name == "Ida van Roe"));
    }
}
