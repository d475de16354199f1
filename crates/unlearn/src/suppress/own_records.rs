//! The requesters' records as they were trained, each with all the secrets that it holds.
//!
//! The rows of one record begin alike, so together they cost no more than the longest.

use ldede_core::Result;
use ldede_model::random::Random;
use rand::seq::IndexedRandom;

use super::dataset::Dataset;
use super::rows::{Goal, Row};
use crate::PlanContext;

#[derive(Default)]
pub struct OwnRecords {
    /// Each row is the beginning of the one before it.
    records: Vec<Vec<Row>>,
    /// For each case, the positions of the records that hold it.
    of_case: Vec<Vec<usize>>,
}

impl OwnRecords {
    /// A row has at most `length` tokens before its secret.
    pub fn new(plan: PlanContext, data: &Dataset, length: usize) -> Result<Self> {
        let mut rows = Vec::new();
        for (case, fact) in plan.case_set.cases.iter().zip(&data.forget) {
            for context in &fact.contexts {
                let Some(prompt) = context.prompt(fact.value.reveal(), plan.tokenizer)? else { continue };
                let (value, goal) = (
                    (&case.form.value, &case.form.identifying[..]),
                    Goal::Forget { case: case.position, found: false },
                );
                let row = Row::identifying(&prompt, value, goal, plan.tokenizer)?;
                rows.extend(row.map(|row| row.cut_to(length + case.tokens)));
            }
        }
        Ok(Self::of(rows, data.forget.len()))
    }

    fn of(mut rows: Vec<Row>, cases: usize) -> Self {
        rows.sort_by(|a, b| b.tokens.cmp(&a.tokens));
        let records = rows.chunk_by(|longer, row| longer.tokens.starts_with(&row.tokens));
        let mut own =
            Self { records: records.map(<[Row]>::to_vec).collect(), of_case: vec![Vec::new(); cases] };
        for (position, rows) in own.records.iter().enumerate() {
            for row in rows {
                if let Goal::Forget { case, .. } = row.goal {
                    own.of_case[case].push(position);
                }
            }
        }
        own
    }

    /// The rows of one of the records that hold this case's secret, the longest first.
    pub fn holding(&self, case: usize, random: &mut Random) -> Vec<Row> {
        self.of_case[case].choose(random).map_or(Vec::new(), |&at| self.records[at].clone())
    }
}

#[cfg(test)]
mod tests {
    use ldede_model::random::random;

    use super::*;

    #[test]
    fn a_secret_brings_along_the_others_of_its_record_and_none_of_another() {
        let row = |(case, tokens): (usize, &[u32])| {
            Row::new(tokens.to_vec(), [tokens.len() - 1], Goal::Forget { case, found: false }).unwrap()
        };
        let rows = [(0, &[1, 2, 3][..]), (1, &[1, 4, 5]), (2, &[1, 2, 3, 6, 7]), (3, &[1, 2, 3, 6])].map(row);
        let own = OwnRecords::of(rows.to_vec(), 5);
        let lengths =
            |case| Vec::from_iter(own.holding(case, &mut random(0, "")).iter().map(|row| row.tokens.len()));
        assert_eq!([0, 1, 2, 4].map(lengths), [vec![5, 4, 3], vec![3], vec![5, 4, 3], vec![]]);
    }
}
