//! CSV and TSV files. Whatever could be read in two ways is an error that names the option that settles it.

mod layout;
mod names;
mod numbers;
mod records;
mod rounding;
mod rows;
mod sample;
mod separator;
mod table;

use std::path::Path;

use furnace_core::Int;
use furnace_core::Result;
use furnace_core::internal::arguments::at_least;
use furnace_core::internal::arguments::options;

pub use table::Table;

use super::problem::{Outcome, about};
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
        /// The class that [`Table::categories`] gives an empty cell. By default that is an error.
        missing_label: Option<String> = None, |label: &str| Some(label.to_owned());
        /// Whether a line without any value is a row of missing cells, rather than a spacer. By default it is a spacer, but
        /// an error if `missing` or `missing_label` is set.
        keep_empty_rows: Option<bool> = None, |keep: bool| Some(keep);
        /// Whether quotes enclose cells. If not, they are text like any other.
        quoting: Option<bool> = None, |quoting: bool| Some(quoting);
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
    let (layout, records) = layout::find(&text, &options)?;
    let mut table = Table::new(path, &layout, options.clone())?;
    rows::fill(&mut table, records, &layout, &options)?;
    Ok(table)
}
