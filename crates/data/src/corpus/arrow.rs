//! Arrow files, such as those of `save_to_disk`, read as JSON Lines and copied with changes.

use std::cell::Cell;
use std::io::{BufReader, BufWriter, Read, Seek};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Date32Type, Date64Type, Decimal128Type, Float64Type, Int16Type, Int32Type, Int64Type, UInt16Type,
    UInt32Type, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, LargeBinaryArray, LargeStringArray, OffsetSizeTrait,
    RecordBatch, RecordBatchReader, RecordBatchWriter, StringArray, StringViewArray, StructArray, make_array,
};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use ldede_core::{Error, Result, files};
use serde_json::Value;

use super::rows::{self, Change, Changes, Rows, Sink, guarded};

/// Whether a file is one of those in which `save_to_disk` describes a data set.
pub(super) fn is_description(path: &Path) -> bool {
    let has = |name| files::folder_of(path).join(name).is_file();
    match files::name_of(path).as_str() {
        "state.json" => has("dataset_info.json"),
        name => matches!(name, "dataset_info.json" | "dataset_dict.json"),
    }
}

/// The reader, and whether the file has Arrow's format for random access, as opposed to that for streams.
fn open(path: &Path) -> Result<(Box<dyn RecordBatchReader>, bool)> {
    let mut file = BufReader::new(rows::open(path)?.0);
    let mut magic = [0; 6];
    // A file that is too short fails again below, with a better message.
    let is_indexed = file.read_exact(&mut magic).is_ok() && magic == *b"ARROW1";
    file.rewind().map_err(|cause| Error::reading(path, cause))?;
    let reader = guarded("Arrow", || -> Result<Box<dyn RecordBatchReader>, ArrowError> {
        Ok(if is_indexed {
            Box::new(FileReader::try_new(file, None)?)
        } else {
            Box::new(StreamReader::try_new(file, None)?)
        })
    });
    Ok((reader.map_err(|error| error.at(path.display()))?, is_indexed))
}

pub(super) fn rows(path: &Path) -> Result<Rows> {
    let (mut reader, _) = open(path)?;
    let (mut batch, mut next, mut share) = (StructArray::new_empty_fields(0, None), 0, 0);
    Ok(Rows::new(move |unread| {
        guarded("Arrow", || -> Result<_, ArrowError> {
            while next == batch.len() {
                let Some(read) = reader.next().transpose()? else { return Ok(None) };
                batch = read.into();
                next = 0;
                share = batch.to_data().get_slice_memory_size()? / batch.len().max(1);
            }
            next += 1;
            Ok(Some((value(&batch, next - 1, unread)?, share as u64)))
        })
    }))
}

/// The items that the list or map at `at` has in its array's child.
fn items(array: &dyn Array, at: usize) -> Option<(&dyn Array, Range<usize>)> {
    fn range<O: OffsetSizeTrait>(offsets: &[O], at: usize) -> Range<usize> {
        offsets[at].as_usize()..offsets[at + 1].as_usize()
    }
    Some(match array.data_type() {
        DataType::List(_) => {
            (array.as_list::<i32>().values(), range(array.as_list::<i32>().value_offsets(), at))
        }
        DataType::LargeList(_) => {
            (array.as_list::<i64>().values(), range(array.as_list::<i64>().value_offsets(), at))
        }
        DataType::Map(..) => (array.as_map().entries(), range(array.as_map().value_offsets(), at)),
        &DataType::FixedSizeList(_, size) => {
            (array.as_fixed_size_list().values(), at * size as usize..(at + 1) * size as usize)
        }
        _ => return None,
    })
}

fn value(array: &dyn Array, at: usize, unread: &Cell<u64>) -> Result<Value, ArrowError> {
    if array.is_null(at) {
        return Ok(Value::Null);
    }
    if let Some((child, range)) = items(array, at) {
        return range.map(|item| value(child, item, unread)).collect();
    }
    Ok(match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(at).into(),
        DataType::LargeUtf8 => array.as_string::<i64>().value(at).into(),
        DataType::Utf8View => array.as_string_view().value(at).into(),
        DataType::Binary => rows::binary(array.as_binary::<i32>().value(at), unread),
        DataType::LargeBinary => rows::binary(array.as_binary::<i64>().value(at), unread),
        DataType::BinaryView => rows::binary(array.as_binary_view().value(at), unread),
        DataType::FixedSizeBinary(_) => rows::binary(array.as_fixed_size_binary().value(at), unread),
        DataType::Int16 => array.as_primitive::<Int16Type>().value(at).into(),
        DataType::UInt16 => array.as_primitive::<UInt16Type>().value(at).into(),
        DataType::Decimal128(..) => array.as_primitive::<Decimal128Type>().value_as_string(at).into(),
        DataType::Date64 => rows::time(array.as_primitive::<Date64Type>().value(at), 1_000).into(),
        DataType::Timestamp(unit, _) => {
            let per_second = match unit {
                TimeUnit::Second => 1,
                TimeUnit::Millisecond => 1_000,
                TimeUnit::Microsecond => 1_000_000,
                TimeUnit::Nanosecond => 1_000_000_000,
            };
            rows::time(array.to_data().buffer::<i64>(0)[at], per_second).into()
        }
        DataType::Int32 => array.as_primitive::<Int32Type>().value(at).into(),
        DataType::Int64 => array.as_primitive::<Int64Type>().value(at).into(),
        DataType::UInt32 => array.as_primitive::<UInt32Type>().value(at).into(),
        DataType::UInt64 => array.as_primitive::<UInt64Type>().value(at).into(),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(at).into(),
        DataType::Date32 => rows::day(array.as_primitive::<Date32Type>().value(at)).into(),
        DataType::Struct(fields) => {
            let columns = fields.iter().zip(array.as_struct().columns());
            columns
                .map(|(field, column)| Ok((field.name(), value(column, at, unread)?)))
                .collect::<Result<_, ArrowError>>()?
        }
        DataType::Dictionary(..) => {
            let entry = array.slice(at, 1);
            value(entry.as_any_dictionary().values(), entry.as_any_dictionary().normalized_keys()[0], unread)?
        }
        // These are too small to hold a personal value.
        DataType::Null
        | DataType::Boolean
        | DataType::Int8
        | DataType::UInt8
        | DataType::Float16
        | DataType::Float32 => Value::Null,
        DataType::Time32(_) | DataType::Time64(_) | DataType::Duration(_) | DataType::Interval(_) => {
            Value::Null
        }
        _ => {
            unread.update(|count| count + 1);
            Value::Null
        }
    })
}

/// Writes the file again with these changes, and with its schema and batches.
pub(super) fn copy(path: &Path, changes: &Changes, output: &mut Sink) -> Result<()> {
    let (reader, is_indexed) = open(path)?;
    let (schema, output) = (reader.schema(), BufWriter::new(output));
    guarded("Arrow", || match is_indexed {
        true => write(reader, FileWriter::try_new(output, &schema)?, changes),
        false => write(reader, StreamWriter::try_new(output, &schema)?, changes),
    })
    .map_err(|error| error.at(path.display()))
}

fn write(
    reader: Box<dyn RecordBatchReader>,
    mut writer: impl RecordBatchWriter,
    changes: &Changes,
) -> Result<(), ArrowError> {
    let mut rows = 1..;
    for batch in reader {
        let batch = batch?;
        let of_rows: Vec<_> = rows.by_ref().take(batch.num_rows()).map(|row| changes.get(&row)).collect();
        let columns =
            batch.columns().iter().map(|column| changed(column, &of_rows)).collect::<Result<_, _>>()?;
        let stays: BooleanArray =
            of_rows.iter().map(|change| Some(!matches!(change, Some(Change::Drop)))).collect();
        let batch = RecordBatch::try_new(batch.schema(), columns)?;
        writer.write(&arrow_select::filter::filter_record_batch(&batch, &stays)?)?;
    }
    writer.close()
}

/// `array` with its replacements made. `changes[i]` is the change to the row that item `i` belongs to.
///
/// A row that is dropped later is changed too, if its values would stay behind in a shared buffer.
fn changed(array: &ArrayRef, changes: &[Option<&Change>]) -> Result<ArrayRef, ArrowError> {
    fn edited<'a, A: FromIterator<Option<&'a str>>>(
        old: impl IntoIterator<Item = Option<&'a str>>,
        changes: &[Option<&'a Change>],
    ) -> A {
        let new = |(old, change): (Option<&'a str>, &Option<&'a Change>)| match change {
            Some(Change::Drop) => old.map(|_| ""),
            _ => old.map(|old| change.and_then(|change| change.replacement(old)).unwrap_or(old)),
        };
        old.into_iter().zip(changes).map(new).collect()
    }
    fn edited_bytes<'a, A: FromIterator<Option<&'a [u8]>>>(
        old: impl IntoIterator<Item = Option<&'a [u8]>>,
        changes: &[Option<&'a Change>],
    ) -> A {
        let new = |(old, change): (Option<&'a [u8]>, &Option<&'a Change>)| {
            old.map(|old| {
                change
                    .and_then(|change| change.replacement(str::from_utf8(old).ok()?))
                    .map_or(old, str::as_bytes)
            })
        };
        old.into_iter().zip(changes).map(new).collect()
    }
    if changes.iter().all(Option::is_none) {
        return Ok(Arc::clone(array));
    }
    let with_children = |children: Vec<ArrayRef>| {
        let children = children.iter().map(|child| child.to_data()).collect();
        array.to_data().into_builder().child_data(children).build().map(make_array)
    };
    if let Some((child, _)) = items(array, 0) {
        let mut of_items = vec![None; child.len()];
        for (at, &change) in changes.iter().enumerate() {
            of_items[items(array, at).ok_or(ArrowError::NotYetImplemented(String::new()))?.1].fill(change);
        }
        return with_children(vec![changed(&make_array(child.to_data()), &of_items)?]);
    }
    Ok(match array.data_type() {
        DataType::Utf8 => Arc::new(edited::<StringArray>(array.as_string::<i32>(), changes)),
        DataType::LargeUtf8 => Arc::new(edited::<LargeStringArray>(array.as_string::<i64>(), changes)),
        DataType::Utf8View => Arc::new(edited::<StringViewArray>(array.as_string_view(), changes)),
        DataType::Binary => Arc::new(edited_bytes::<BinaryArray>(array.as_binary::<i32>(), changes)),
        DataType::LargeBinary => {
            Arc::new(edited_bytes::<LargeBinaryArray>(array.as_binary::<i64>(), changes))
        }
        DataType::Struct(_) => {
            let columns = array.as_struct().columns().iter().map(|column| changed(column, changes));
            with_children(columns.collect::<Result<_, _>>()?)?
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let mut of_entries = vec![Some(&Change::Drop); dictionary.values().len()];
            for (key, &change) in dictionary.normalized_keys().into_iter().zip(changes) {
                if matches!(of_entries[key], Some(Change::Drop)) || matches!(change, Some(Change::Replace(_)))
                {
                    of_entries[key] = change;
                }
            }
            dictionary.with_values(changed(dictionary.values(), &of_entries)?)
        }
        _ => without_numbers(array, changes)?,
    })
}

/// `array` with null for each number or date that is to be replaced. The bytes under a null are zeroed too.
fn without_numbers(array: &ArrayRef, changes: &[Option<&Change>]) -> Result<ArrayRef, ArrowError> {
    let hit = |(at, change): (usize, &Option<&Change>)| {
        let Some(change) = change else { return Ok(Some(false)) };
        Ok(Some(match value(array, at, &Cell::default())? {
            Value::String(day) => change.replacement(&day).is_some(),
            number => change.hits_number(&number.to_string()),
        }))
    };
    let hits: BooleanArray = changes.iter().enumerate().map(hit).collect::<Result<_, ArrowError>>()?;
    if hits.true_count() == 0 {
        return Ok(Arc::clone(array));
    }
    arrow_select::zip::zip(&hits, &arrow_array::new_null_array(array.data_type(), array.len()), array)
}
