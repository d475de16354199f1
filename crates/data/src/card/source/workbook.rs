//! xlsx workbooks.

use std::io::Cursor;

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use ldede_core::{Error, Result};

use super::record::{Found, Value};
use super::table::{self, Row};
use crate::card::field::Headers;
use crate::card::limits::{MAX_BYTES, MAX_ROWS, too_large, too_many_rows};

/// The most cells to read. Empty cells in a row count, so that a few far-flung cells cannot fill the memory.
const MAX_CELLS: usize = 10_000_000;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// Reads the visible sheet whose header names the most fields.
pub fn read(bytes: &[u8], headers: &Headers, warn: &dyn Fn(&str)) -> Result<Found> {
    check_unpacked_size(bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(damaged)?;
    let (mut sheets, mut cells) = (Vec::new(), 0);
    // Sheets go by number in messages, since one can be named after a person.
    for (sheet, number) in workbook.sheets_metadata().to_vec().into_iter().zip(1..) {
        if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
            let rows = rows(&mut workbook, &sheet.name, &mut cells)?;
            let fields = table::find_header(&rows, headers).map_or(0, |(_, (fields, _))| fields);
            sheets.extend((!rows.is_empty()).then_some((fields, number, rows)));
        }
    }
    sheets.sort_by_key(|&(fields, ..)| std::cmp::Reverse(fields));
    let mut sheets = sheets.into_iter();
    let (fields, number, rows) = sheets.next().ok_or_else(|| Error::input("the workbook is empty"))?;
    for (others, other, _) in sheets.filter(|&(fields, ..)| fields > 0) {
        if others == fields {
            return Err(Error::input(format!("sheets {number} and {other} both hold a table of people"))
                .hint("hide the sheets that are not meant, or save one as its own file"));
        }
        warn(&format!("sheet {number} is read, and sheet {other} is not"));
    }
    table::read(rows, headers, false)
}

/// The error for a damaged workbook. It drops the library's own message, which can quote a cell.
fn damaged<E>(_: E) -> Error {
    Error::input("it is not an xlsx workbook, or it is damaged").hint("save it again as xlsx or CSV")
}

/// Unpacks every part once, since the sizes that an archive states can be false.
fn check_unpacked_size(bytes: &[u8]) -> Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(bytes)).map_err(damaged)?;
    let mut left = MAX_BYTES;
    for index in 0..archive.len() {
        let mut part = std::io::Read::take(archive.by_index(index).map_err(damaged)?, left + 1);
        let size = std::io::copy(&mut part, &mut std::io::sink()).map_err(damaged)?;
        left = left.checked_sub(size).ok_or_else(too_large)?;
    }
    Ok(())
}

fn rows(workbook: &mut Workbook, sheet: &str, cells: &mut usize) -> Result<Vec<Row>> {
    let mut reader = workbook.worksheet_cells_reader(sheet).map_err(damaged)?;
    let (mut rows, mut text_bytes) = (Vec::<Row>::new(), 0);
    while let Some(cell) = reader.next_cell().map_err(damaged)? {
        let (number, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
        let value = value(cell.get_value());
        if value.is_blank() {
            continue;
        }
        table::check_width(column)?;
        let mut row = rows.pop_if(|row| row.number == number).unwrap_or(Row { number, cells: Vec::new() });
        if column >= row.cells.len() {
            *cells += column + 1 - row.cells.len();
            row.cells.resize(column + 1, Value::default());
        }
        // Many cells can share one long string.
        text_bytes += value.text.len() as u64;
        row.cells[column] = value;
        rows.push(row);
        if rows.len() > MAX_ROWS {
            return Err(too_many_rows());
        }
        if *cells > MAX_CELLS || text_bytes > MAX_BYTES {
            return Err(too_large());
        }
    }
    Ok(rows)
}

fn value(data: &DataRef) -> Value {
    let text = |text: &str| Value::text(crate::encoding::with_lf(text.to_owned()));
    match data {
        DataRef::String(string) | DataRef::DateTimeIso(string) | DataRef::DurationIso(string) => text(string),
        DataRef::SharedString(string) => text(string),
        DataRef::Int(number) => Value::number(*number as f64),
        DataRef::Float(number) => Value::number(*number),
        DataRef::Bool(flag) => Value::text(flag.to_string()),
        DataRef::DateTime(moment) if (0.0..3e6).contains(&moment.as_f64()) => {
            let (year, month, day, ..) = moment.to_ymd_hms_milli();
            let doubt = Some("is stored as a date, and is read as year-month-day");
            Value { text: format!("{year:04}-{month:02}-{day:02}"), doubt }
        }
        DataRef::DateTime(moment) => Value::number(moment.as_f64()),
        DataRef::Error(_) | DataRef::Empty => Value::default(),
    }
}
