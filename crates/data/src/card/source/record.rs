//! One row of a file, whatever its format.

use ldede_core::{Error, Result};

use crate::card::field::{Column, Field};

/// The recognised, non-empty values of one row.
pub struct Record {
    /// As in `requests.csv, row 7`.
    pub place: String,
    values: Vec<(Column, Value)>,
}

#[derive(Clone, Default)]
pub(super) struct Value {
    pub text: String,
    /// Why it may not be what its author typed.
    pub doubt: Option<&'static str>,
}

/// What a reader found: every header or key, and the records.
pub struct Found {
    pub headers: Vec<String>,
    pub records: Vec<Record>,
    /// The number of each column that was told by its cells, and what it is read as.
    pub guessed: Vec<(usize, String)>,
}

impl Value {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), doubt: None }
    }

    /// A number with more digits than an f64 keeps is spelt so that it is refused as a secret.
    pub fn number(number: f64) -> Self {
        let text =
            if number.abs() < 1e15 { number.to_string() } else { format!("{number:E}").replace('E', "E+") };
        Self { text, doubt: Some("is stored as a number, which drops a leading 0 or +") }
    }

    pub fn is_blank(&self) -> bool {
        self.text.chars().all(|c| c.is_whitespace() || c == '\0')
    }
}

impl Record {
    pub(super) fn new(place: String, values: impl IntoIterator<Item = (Column, Value)>) -> Self {
        Self { place, values: values.into_iter().filter(|(_, value)| !value.is_blank()).collect() }
    }

    fn best(&self, field: Field) -> impl Iterator<Item = &Value> {
        let values = move || self.values.iter().filter(move |(column, _)| column.field == field);
        let best = values().map(|(column, _)| column.rank).min();
        let all = field == Field::Identifier || (field.repeats() && best != Some(0));
        values().filter(move |(column, _)| all || Some(column.rank) == best).map(|(_, value)| value)
    }

    /// Every value of a field.
    pub fn all(&self, field: Field) -> impl Iterator<Item = &str> {
        self.best(field).map(|value| value.text.as_str())
    }

    /// Each identifier, after its kind.
    pub fn identifiers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let values = self.values.iter().filter(|(column, _)| column.field == Field::Identifier);
        values.map(|(column, value)| (column.kind, value.text.as_str()))
    }

    /// The value of a field that can have only one.
    pub fn one(&self, field: Field) -> Result<Option<&str>> {
        let mut values = self.all(field);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(Error::input(format!("`{}` is given more than once", field.name())));
        }
        Ok(first)
    }

    /// Whether the field comes from a column that the user named.
    pub fn is_chosen(&self, field: Field) -> bool {
        self.values.iter().any(|(column, _)| (column.field, column.rank) == (field, 0))
    }

    /// Warnings about the values whose exact spelling matters.
    pub fn doubts(&self) -> impl Iterator<Item = String> {
        use Field::{Address, Context, Name, Phone, Prompt, Secret, Subject, Target};
        [Secret, Subject, Name, Context, Prompt, Target, Phone, Address].into_iter().flat_map(|field| {
            self.best(field).filter_map(move |value| Some(format!("the {} {}", field.name(), value.doubt?)))
        })
    }
}
