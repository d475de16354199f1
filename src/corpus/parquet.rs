//! Parquet files, read as JSON Lines.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::rc::Rc;

use parquet::basic::Compression;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use serde_json::Value;

use crate::{Error, Result};

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread is about to be turned into an error, and so need not be printed.
pub(crate) fn expects_panic() -> bool {
    DECODING.get()
}

pub(super) struct Rows {
    rows: RowIter<'static>,
    line: Cursor<Vec<u8>>,
    /// Grows by a row's share of the file with each row.
    stored: Rc<Cell<u64>>,
    share: u64,
}

impl Rows {
    pub fn open(path: &Path, stored: Rc<Cell<u64>>) -> Result<Self> {
        let failed = |cause| Error::reading(path, cause);
        let file = File::open(path).map_err(failed)?;
        let size = file.metadata().map_err(failed)?.len();
        let reader = decoding(|| SerializedFileReader::new(file)).map_err(|e| e.at(path.display()))?;
        let mut columns = reader.metadata().row_groups().iter().flat_map(|group| group.columns());
        if !columns.all(|column| {
            use Compression::{GZIP, SNAPPY, UNCOMPRESSED, ZSTD};
            matches!(column.compression(), UNCOMPRESSED | SNAPPY | GZIP(_) | ZSTD(_))
        }) {
            return Err(Error::input("it is compressed with Brotli, LZ4 or LZO, which are not read")
                .at(path.display())
                .hint("save it with Snappy, Zstandard or gzip"));
        }
        let share = size / reader.metadata().file_metadata().num_rows().max(1) as u64;
        let rows = RowIter::from_file_into(Box::new(reader)).with_batch_size(64);
        Ok(Self { rows, line: Cursor::default(), stored, share })
    }
}

impl Read for Rows {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.line.position() == self.line.get_ref().len() as u64
            && let Some(row) = decoding(|| self.rows.next().transpose()).map_err(io::Error::other)?
        {
            self.line = Cursor::new(format!("{}\n", object(&row)).into_bytes());
            self.stored.update(|total| total + self.share);
        }
        self.line.read(buffer)
    }
}

/// The library panics on some damaged files, and its errors can quote their contents.
fn decoding<T>(decode: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    DECODING.set(true);
    let result = catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    result.ok().and_then(Result::ok).ok_or_else(|| {
        Error::input("the Parquet data is damaged, cut short, or of a type that is not read")
            .hint("fetch it again, or save its text columns as JSON Lines")
    })
}

fn object(row: &Row) -> Value {
    row.get_column_iter().map(|(name, field)| (name.clone(), value(field))).collect()
}

fn value(field: &Field) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::Str(text) => text.as_str().into(),
        // Old writers leave text unmarked. Images and sound are left out.
        Field::Bytes(bytes) => bytes.as_utf8().ok().into(),
        Field::Group(row) => object(row),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        Field::MapInternal(map) => {
            let name = |key| value(key).as_str().map_or_else(|| value(key).to_string(), str::to_owned);
            map.entries().iter().map(|(key, field)| (name(key), value(field))).collect()
        }
        // Spelling out a time can overflow, so these stay the numbers that are stored.
        Field::Date(number) | Field::TimeMillis(number) => (*number).into(),
        Field::TimeMicros(number) | Field::TimestampMillis(number) | Field::TimestampMicros(number) => {
            (*number).into()
        }
        number => {
            decoding(|| Ok(number.to_string())).ok().and_then(|text| text.parse().ok()).unwrap_or_default()
        }
    }
}
