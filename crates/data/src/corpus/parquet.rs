//! Parquet files, read as JSON Lines and copied with changes.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ldede_core::{Error, Result};
use parquet::basic::{Compression, LogicalType};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use parquet::schema::types::ColumnDescriptor;
use serde_json::Value;

use super::rows::{self, Change, Changes, Rows, Sink, guarded};

/// How many rows of a column are in memory while it is copied.
const COPIED_ROWS: usize = 1024;

fn decoding<T>(decode: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    guarded("Parquet", decode)
}

fn open(path: &Path) -> Result<(SerializedFileReader<File>, u64)> {
    let (file, size) = rows::open(path)?;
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
    Ok((reader, size))
}

pub(super) fn rows(path: &Path) -> Result<Rows> {
    let (reader, size) = open(path)?;
    let share = size / reader.metadata().file_metadata().num_rows().max(1) as u64;
    let columns = reader.metadata().file_metadata().schema_descr().columns().iter();
    let times =
        columns.filter(|column| matches!(column.logical_type_ref(), Some(LogicalType::Timestamp { .. })));
    let times: HashSet<String> = times.flat_map(|column| column.path().parts().to_vec()).collect();
    let mut rows = RowIter::from_file_into(Box::new(reader)).with_batch_size(64);
    Ok(Rows::new(move |unread| {
        Ok(decoding(|| rows.next().transpose())?
            .map(|row| (Values { times: &times, unread }.object(&row), share)))
    }))
}

/// Writes the file again with these changes, and with its schema, metadata and row groups.
pub(super) fn copy(path: &Path, changes: &Changes, output: &mut Sink) -> Result<()> {
    let (reader, _) = open(path)?;
    let metadata = reader.metadata();
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(metadata.file_metadata().key_value_metadata().cloned());
    for column in metadata.row_groups().iter().take(1).flat_map(|group| group.columns()) {
        properties = properties.set_column_compression(column.column_path().clone(), column.compression());
    }
    let schema = metadata.file_metadata().schema_descr();
    decoding(|| {
        let mut writer =
            SerializedFileWriter::new(output, schema.root_schema_ptr(), Arc::new(properties.build()))?;
        let mut rows_before = 0;
        for index in 0..reader.num_row_groups() {
            let source = reader.get_row_group(index)?;
            let mut group = writer.next_row_group()?;
            for (at, descriptor) in schema.columns().iter().enumerate() {
                let writer = group.next_column()?.ok_or_else(|| ParquetError::General(String::new()))?;
                Column { writer, descriptor, changes, rows_before }.copy(source.get_column_reader(at)?)?;
            }
            rows_before += source.metadata().num_rows() as u64;
            group.close()?;
        }
        writer.close().map(drop)
    })
    .map_err(|error| error.at(path.display()))
}

/// One column of a row group, on its way into the copy.
struct Column<'a> {
    writer: SerializedColumnWriter<'a>,
    descriptor: &'a ColumnDescriptor,
    changes: &'a Changes,
    rows_before: u64,
}

/// What stands in the copy for a value. `None` is null, or zero where the column has no nulls.
pub type Edit<T> = fn(&Change, T) -> Option<T>;

impl Column<'_> {
    fn copy(self, reader: ColumnReader) -> parquet::errors::Result<()> {
        fn number<T: ToString>(change: &Change, number: T) -> Option<T> {
            (!change.hits_number(&number.to_string())).then_some(number)
        }
        let text = |change: &Change, bytes: ByteArray| {
            let new = bytes.as_utf8().ok().and_then(|old| change.replacement(old));
            Some(new.map_or(bytes, ByteArray::from))
        };
        match reader {
            ColumnReader::ByteArrayColumnReader(reader) => self.copy_values(reader, text),
            ColumnReader::Int32ColumnReader(reader) => self.copy_values(reader, |change, value| {
                number(change, value).filter(|_| !change.hits_day(value))
            }),
            ColumnReader::Int64ColumnReader(reader) => self.copy_values(reader, |change, value| {
                number(change, value).filter(|_| !change.hits_time(value))
            }),
            ColumnReader::DoubleColumnReader(reader) => self.copy_values(reader, number),
            ColumnReader::FloatColumnReader(reader) => self.copy_values(reader, number),
            ColumnReader::BoolColumnReader(reader) => self.copy_values(reader, |_, value| Some(value)),
            ColumnReader::Int96ColumnReader(reader) => self.copy_values(reader, |_, value| Some(value)),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                self.copy_values(reader, |_, value| Some(value))
            }
        }
    }

    /// A repetition level of 0 starts a row, and the highest definition level marks a value that is not null.
    fn copy_values<T: DataType>(
        mut self,
        mut reader: ColumnReaderImpl<T>,
        edit: Edit<T::T>,
    ) -> parquet::errors::Result<()> {
        let defined = self.descriptor.max_def_level();
        let repeats = self.descriptor.max_rep_level() > 0;
        let mut row = self.rows_before;
        loop {
            let (mut old, mut new) = (Levels::default(), Levels::default());
            let (_, _, count) = reader.read_records(
                COPIED_ROWS,
                Some(&mut old.definitions),
                Some(&mut old.repetitions),
                &mut old.values,
            )?;
            if count == 0 {
                return self.writer.close();
            }
            let mut values = old.values.into_iter();
            for at in 0..count {
                let mut definition = old.definitions.get(at).copied().unwrap_or(0);
                let repetition = old.repetitions.get(at).copied().unwrap_or(0);
                row += u64::from(repetition == 0);
                let mut value = (definition == defined).then(|| values.next()).flatten();
                match self.changes.get(&row) {
                    Some(Change::Drop) => continue,
                    Some(change) if value.is_some() => {
                        value = value.and_then(|value| edit(change, value));
                        if value.is_none() && self.descriptor.self_type().is_optional() {
                            definition -= 1;
                        } else {
                            value.get_or_insert_default();
                        }
                    }
                    _ => {}
                }
                new.definitions.push(definition);
                new.repetitions.push(repetition);
                new.values.extend(value);
            }
            let definitions = (defined > 0).then_some(&new.definitions[..]);
            self.writer.typed::<T>().write_batch(
                &new.values,
                definitions,
                repeats.then_some(&new.repetitions),
            )?;
        }
    }
}

/// Part of a column, as Parquet stores it.
#[derive(Default)]
struct Levels<T> {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    values: Vec<T>,
}

/// Turns a file's fields into JSON.
struct Values<'a> {
    /// The names on the paths to its timestamps. The library gives those in nanoseconds as plain numbers.
    times: &'a HashSet<String>,
    unread: &'a Cell<u64>,
}

impl Values<'_> {
    fn object(&self, row: &Row) -> Value {
        row.get_column_iter().map(|(name, field)| (name.clone(), self.value(name, field))).collect()
    }

    fn value(&self, name: &str, field: &Field) -> Value {
        let value = |field| self.value(name, field);
        match field {
            Field::Null => Value::Null,
            Field::Str(text) => text.as_str().into(),
            // Old writers leave text unmarked.
            Field::Bytes(bytes) => rows::binary(bytes.data(), self.unread),
            Field::Group(row) => self.object(row),
            Field::ListInternal(list) => list.elements().iter().map(value).collect(),
            Field::MapInternal(map) => {
                let name = |key| value(key).as_str().map_or_else(|| value(key).to_string(), str::to_owned);
                map.entries().iter().map(|(key, field)| (name(key), value(field))).collect()
            }
            Field::Date(days) => rows::day(*days).into(),
            &Field::TimestampMillis(count) => rows::time(count, 1_000).map_or(count.into(), Value::from),
            &Field::TimestampMicros(count) => rows::time(count, 1_000_000).map_or(count.into(), Value::from),
            &Field::Long(count) if self.times.contains(name) => rows::time(count, 1_000_000_000).into(),
            Field::TimeMillis(number) => (*number).into(),
            Field::TimeMicros(number) => (*number).into(),
            Field::Decimal(_) => {
                let text = decoding(|| Ok(field.to_string().trim_end_matches('.').to_owned())).ok();
                self.unread.update(|count| count + u64::from(text.is_none()));
                text.into()
            }
            number => number.to_string().parse().unwrap_or_default(),
        }
    }
}
