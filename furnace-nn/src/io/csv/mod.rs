//! CSV and TSV files. Whatever could be read in two ways is an error that names the option that settles it.

mod layout;
mod numbers;
mod records;
mod table;

use std::collections::VecDeque;
use std::path::Path;

use furnace_core::Int;
use furnace_core::Result;
use furnace_core::internal::at_least;
use furnace_core::internal::options;

pub use table::Table;

use self::layout::Layout;
use self::records::Record;
use super::problem::{Outcome, about, excerpt, malformed, require};
use super::text;

options! {
    /// Options of [`read_csv_with`]. Each settles something that is otherwise found from the file.
    CsvOptions {
        /// What separates the cells. A space stands for any run of spaces and tabs.
        separator: Option<char> = None, |separator: char| Some(separator);
        /// Whether the first line, after any that are skipped, names the columns. Setting it ends the search for a title.
        header: Option<bool> = None, |header: bool| Some(header);
        /// How many lines stand above the table. Setting it ends the search for a title.
        skip_lines: Option<usize> = None, |lines: impl Int| Some(at_least("skip_lines", "number of lines", 0, lines));
        /// How many rows below the header to leave out, such as one of units. The default is 0.
        skip_rows: usize = 0, |rows: impl Int| at_least("skip_rows", "number of rows", 0, rows);
        /// How many rows at the end to leave out, such as one of totals.
        skip_footer: Option<usize> = None, |rows: impl Int| Some(at_least("skip_footer", "number of rows", 0, rows));
        /// Whether numbers are written like `1.234,5` rather than `1,234.5`.
        decimal_comma: Option<bool> = None, |decimal_comma: bool| Some(decimal_comma);
        /// The value of a cell that is empty, or says `NA`, `n/a`, `null`, `none`, `?` or `-`. By default that is an error.
        missing: Option<f64> = None, |value: f64| Some(value);
    }
}

/// Reads a table whose cells are separated by commas, semicolons, tabs, bars or spaces.
///
/// The encoding, the separator, a title above the header and the decimal mark are found from the file. Cells become numbers
/// when their column is asked for, so columns of text do no harm.
///
/// ```
/// use furnace::{io, tensor};
///
/// let path = std::env::temp_dir().join("furnace-heights.csv");
/// std::fs::write(&path, "Class 3\r\n\r\nname;height\r\nAnn;1,5\r\nBo;1,25\r\n").unwrap();
/// assert_eq!(io::read_csv(&path)?.column("height")?, tensor([1.5f32, 1.25]));
/// # std::fs::remove_file(path).unwrap();
/// # furnace::Result::<()>::Ok(())
/// ```
pub fn read_csv(path: impl AsRef<Path>) -> Result<Table> {
    read_csv_with(path, CsvOptions::new())
}

/// [`read_csv`] with options.
pub fn read_csv_with(path: impl AsRef<Path>, options: CsvOptions) -> Result<Table> {
    about("read_csv", path.as_ref(), || read(path.as_ref(), options))
}

fn read(path: &Path, options: CsvOptions) -> Outcome<Table> {
    let text = text::read(path)?;
    let Layout { records, first_line, names, widths } = layout::find(&text, &options)?;
    let (columns, mut table) = (names.len(), Table::new(path, names, records.separator, options.clone()));
    let rows = records.filter(|record| !record.as_ref().is_ok_and(|record| record.line < first_line));
    // Rows wait here until it is known that they are not in the footer.
    let mut waiting = VecDeque::<Record>::new();
    for (number, record) in rows.enumerate() {
        waiting.extend(Some(record?).filter(|_| number >= options.skip_rows));
        if waiting.len() > options.skip_footer.unwrap_or(0) {
            let row = waiting.pop_front().expect("there is a row");
            let count = row.cells.len();
            require!(
                widths.contains(&count) && count >= columns && row.filled_width() <= columns,
                "line {} has {count} cells, but the table has {columns} columns; quote cells that contain the separator, \
                 or set the option `separator`, `skip_lines` or `skip_footer`",
                row.line
            );
            table.push(&row);
        }
    }
    if options.skip_footer.is_none() {
        refuse_totals(&table)?;
    }
    Ok(table)
}

/// A row of totals would pass for one more example.
fn refuse_totals(table: &Table) -> Outcome<()> {
    const LABELS: [&str; 12] = [
        "total",
        "totals",
        "grand total",
        "sum",
        "summe",
        "gesamt",
        "totale",
        "totaal",
        "somme",
        "average",
        "mean",
        "合计",
    ];
    let Some(last) = table.len().checked_sub(1) else { return Ok(()) };
    for column in 0..table.names().len() {
        let cell = table.cell(last, column);
        let labelled = LABELS.iter().any(|label| cell.trim_end_matches(':').eq_ignore_ascii_case(label));
        if labelled && (0..last).all(|row| table.cell(row, column) != cell) {
            return Err(malformed!(
                "{}: {} looks like the label of a row of totals; set the option `skip_footer` to 1 to leave it out, or to 0 \
                 to keep it",
                table.place(last, column),
                excerpt(cell)
            ));
        }
    }
    Ok(())
}
