//! The dialect of a CSV file or one of its relatives, for sheets and corpora alike.

use std::ops::Range;
use std::sync::LazyLock;

use csv::ByteRecord;
use ldede_core::pattern::bytes_pattern;
use regex::bytes::Regex;

#[derive(Clone, Copy)]
pub struct Dialect {
    pub separator: u8,
    /// False when quotes are only text, as in most files with tabs.
    pub quoting: bool,
}

impl Dialect {
    /// The dialect with the best `fit` on `sample`, such as the most known headers. Ties go to the last of the
    /// `separators`. `is_cut` says that the file goes on after the sample.
    pub fn sniff<F: Ord>(sample: &[u8], is_cut: bool, separators: &[u8], fit: impl Fn(Self) -> F) -> Self {
        let with = |&separator: &u8| {
            let quoted = Self { separator, quoting: true };
            Self { quoting: separator != b'\t' || quoted.is_well_quoted(sample, is_cut), ..quoted }
        };
        separators.iter().map(with).max_by_key(|&dialect| fit(dialect)).unwrap_or_else(|| with(&b','))
    }

    /// Whether each cell of a table with tabs that starts with a quote also ends with one.
    fn is_well_quoted(self, sample: &[u8], is_cut: bool) -> bool {
        static ROW: LazyLock<Regex> = LazyLock::new(|| {
            let cell = r#"("([^"]|"")*"|[^"\t][^\t]*|)"#;
            bytes_pattern(&format!(r"^{cell}(\t{cell})*[\r\n]*$"))
        });
        let may_be_cut =
            |row: &Range<usize>| is_cut && row.start > sample.len() / 2 && row.end == sample.len();
        self.rows(sample).all(|(row, _)| may_be_cut(&row) || ROW.is_match(&sample[row]))
    }

    /// Each row with the bytes that it takes.
    pub fn rows(self, bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, ByteRecord)> {
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .quoting(self.quoting)
            .delimiter(self.separator)
            .from_reader(bytes);
        std::iter::from_fn(move || {
            let (start, mut row) = (reader.position().byte() as usize, ByteRecord::new());
            // Reading bytes from memory, with rows of any width, has no way to fail.
            reader.read_byte_record(&mut row).unwrap_or(false).then(|| {
                let blank = bytes[start..].iter().take_while(|b| matches!(b, b'\r' | b'\n')).count();
                (start + blank..reader.position().byte() as usize, row)
            })
        })
    }
}
