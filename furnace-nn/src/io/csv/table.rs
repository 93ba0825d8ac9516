//! A table's cells, and their conversion to tensors.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use furnace_core::{DType, Result, Tensor, default_dtype};
use furnace_device::{cpu, default_device};
use unicode_normalization::UnicodeNormalization;

use super::CsvOptions;
use super::layout::Layout;
use super::names::Names;
use super::numbers::{self, Mark};
use super::rounding::{first_blurred_step, float, whole};
use super::sample::is_numeric;
use crate::io::memory;
use crate::io::problem::{Outcome, about, excerpt, malformed, require};

const OPERATION: &str = "read_csv";

/// The cells of a CSV or TSV file. See [`read_csv`](super::read_csv).
///
/// A column is found by its exact name, or else by ignoring case and how accents are stored. Tensors are on the default device.
#[derive(Clone)]
pub struct Table {
    path: PathBuf,
    names: Names,
    separator: char,
    options: CsvOptions,
    /// All cells, row after row, and where each one ends.
    cells: String,
    ends: Vec<usize>,
    /// The line on which each row starts.
    lines: Vec<usize>,
    /// The decimal mark that all columns agree on, for those that do not show their own.
    shared_mark: OnceLock<Option<Mark>>,
}

impl Table {
    pub(super) fn new(path: &Path, layout: &Layout, options: CsvOptions) -> Outcome<Table> {
        Ok(Table {
            path: path.to_owned(),
            names: Names::new(&layout.names, layout.named_by_comment)?,
            separator: layout.dialect.separator,
            options,
            cells: String::new(),
            ends: vec![0],
            lines: Vec::new(),
            shared_mark: OnceLock::new(),
        })
    }

    /// Adds a row, in which the cells that it lacks are empty.
    pub(super) fn push(&mut self, line: usize, cells: &[Cow<str>]) -> Outcome<()> {
        let columns = self.names().len();
        self.cells.try_reserve(cells.iter().map(|cell| cell.len()).sum())?;
        self.ends.try_reserve(columns)?;
        for column in 0..columns {
            self.cells.push_str(cells.get(column).map_or("", |cell| cell));
            self.ends.push(self.cells.len());
        }
        memory::push(&mut self.lines, line)
    }

    pub(super) fn cell(&self, row: usize, column: usize) -> &str {
        let index = row * self.names().len() + column;
        &self.cells[self.ends[index]..self.ends[index + 1]]
    }

    pub(super) fn place(&self, row: usize, column: usize) -> String {
        format!("line {}, column {} ({})", self.lines[row], column + 1, excerpt(&self.names()[column]))
    }

    /// The columns' names. One that has none is named by its position, from `"0"`.
    pub fn names(&self) -> &[String] {
        self.names.all()
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Gives a column as a vector of the [default float dtype](default_dtype), which is `f32` unless you choose.
    ///
    /// It refuses large numbers whose differences that dtype would blur, as it does those of timestamps.
    pub fn column(&self, name: &str) -> Result<Tensor> {
        about(OPERATION, &self.path, || Ok(to_default_device(&self.default_floats(self.names.find(name)?)?)))
    }

    /// Gives a column in any dtype. Integers are read exactly, and a value that the dtype cannot hold is an error.
    pub fn column_as(&self, name: &str, dtype: DType) -> Result<Tensor> {
        about(OPERATION, &self.path, || Ok(to_default_device(&self.numbers(self.names.find(name)?, dtype)?)))
    }

    /// Gives columns side by side, as `[rows, names]` in the dtype of [`column`](Self::column). For all of them, pass [`names`](Self::names).
    pub fn columns(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Tensor> {
        about(OPERATION, &self.path, || {
            let columns = memory::try_collect(names.into_iter().map(|name| self.names.find(name.as_ref())))?;
            let mut matrix = cpu().with_dtype(default_dtype()).zeros([columns.len(), self.len()]);
            for (position, &column) in columns.iter().enumerate() {
                matrix.set(position, self.default_floats(column)?);
            }
            Ok(to_default_device(&matrix.t().contiguous()))
        })
    }

    /// Gives a column's cells as text, without quotes and surrounding spaces.
    pub fn text(&self, name: &str) -> Result<Vec<&str>> {
        about(OPERATION, &self.path, || memory::collect(self.cells_of(self.names.find(name)?)))
    }

    /// Gives a column of labels as `i64` class numbers, and the classes' names in sorted order.
    ///
    /// Labels that differ only in how their accents are stored are one class. An empty cell needs the option
    /// [`missing_label`](CsvOptions::missing_label).
    pub fn categories(&self, name: &str) -> Result<(Tensor, Vec<String>)> {
        about(OPERATION, &self.path, || {
            let column = self.names.find(name)?;
            let labels = memory::try_collect((0..self.len()).map(|row| self.label(row, column)))?;
            let mut classes = memory::collect(labels.iter().copied())?;
            classes.sort_unstable();
            classes.dedup();
            let merged = other_spellings(&classes)?;
            classes.retain(|class| !merged.contains_key(class));
            let number = |label| classes.partition_point(|class| class < merged.get(label).unwrap_or(label)) as i64;
            let numbers = cpu().tensor(memory::collect(labels.iter().map(number))?).to(default_device());
            Ok((numbers, memory::collect(classes.iter().map(|&class| class.to_owned()))?))
        })
    }

    /// Whether a column is meant as numbers: at least half of the cells that have a value are one.
    pub fn is_numeric(&self, name: &str) -> Result<bool> {
        about(OPERATION, &self.path, || Ok(is_numeric(self.cells_of(self.names.find(name)?))))
    }

    fn cells_of(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.len()).map(move |row| self.cell(row, column))
    }

    fn label(&self, row: usize, column: usize) -> Outcome<&str> {
        match (self.cell(row, column), &self.options.missing_label) {
            ("", Some(label)) => Ok(label),
            ("", None) => Err(malformed!(
                "{}: the cell has no label; give such cells a class with the option `missing_label`",
                self.place(row, column)
            )),
            (cell, _) => Ok(cell),
        }
    }

    /// The first row that shows a decimal point, and the first that shows a decimal comma.
    fn evidence(&self, column: usize) -> [Option<usize>; 2] {
        let mut first = [None; 2];
        for (row, cell) in self.cells_of(column).enumerate() {
            if let Some(mark) = numbers::evidence(cell) {
                first[mark as usize].get_or_insert(row);
            }
        }
        first
    }

    fn shared_mark(&self) -> Option<Mark> {
        *self.shared_mark.get_or_init(|| {
            let shown =
                |mark: Mark| (0..self.names().len()).any(|column| self.evidence(column)[mark as usize].is_some());
            match (shown(Mark::Point), shown(Mark::Comma)) {
                (true, false) => Some(Mark::Point),
                (false, true) => Some(Mark::Comma),
                _ => None,
            }
        })
    }

    fn decimal_mark(&self, column: usize) -> Outcome<Mark> {
        const MEND: &str = "set the option `decimal_comma` to true or false";
        if let Some(comma) = self.options.decimal_comma {
            return Ok(if comma { Mark::Comma } else { Mark::Point });
        }
        let shown = |row| format!("{}: {}", self.place(row, column), excerpt(self.cell(row, column)));
        match self.evidence(column) {
            [Some(_), None] => return Ok(Mark::Point),
            [None, Some(_)] => return Ok(Mark::Comma),
            [Some(point), Some(comma)] => {
                let (comma, line) = (shown(comma), self.lines[point]);
                return Err(malformed!(
                    "{comma} has a decimal comma, but line {line} has a decimal point; write them alike"
                ));
            }
            [None, None] => {}
        }
        // Any number with a mark is now like 1.234 or 1,234, which can be read both ways.
        let first_with =
            |mark: char| self.cells_of(column).position(|cell| cell.contains(mark) && numbers::is_number(cell));
        let (point, comma) = (first_with('.'), first_with(','));
        let Some(row) = comma.or(point) else { return Ok(Mark::Point) };
        // Semicolons come from places where a point may separate thousands. Elsewhere 1.234 means what it does to a program.
        let continental = self.separator == ';';
        match self.shared_mark() {
            Some(Mark::Point) => Ok(Mark::Point),
            Some(Mark::Comma) if continental || point.is_none() => Ok(Mark::Comma),
            None if !continental && comma.is_none() => Ok(Mark::Point),
            _ => Err(malformed!("{} could have a decimal mark or a thousands separator; {MEND}", shown(row))),
        }
    }

    /// A cell in the form that Rust parses.
    fn plain(&self, row: usize, column: usize, mark: Mark) -> Outcome<Cow<'_, str>> {
        let cell = self.cell(row, column);
        if let Some(number) = numbers::plain(cell, mark) {
            return Ok(number);
        }
        let only_words =
            || row == 0 && (0..self.names().len()).all(|column| !numbers::is_number(self.cell(row, column)));
        let problem = match (numbers::is_missing(cell), self.options.missing) {
            (true, Some(value)) => return Ok(value.to_string().into()),
            _ if only_words() => {
                "the first row has no numbers; set the option `skip_rows` if it has units, `skip_lines` if it is the \
                 header, or `missing` if its cells are empty"
                    .into()
            }
            (true, None) => {
                "the cell has no value; give such cells one, NaN for instance, with the option `missing`".into()
            }
            _ if numbers::is_number(cell) => format!("{} does not fit the option `decimal_comma`", excerpt(cell)),
            _ => format!(
                "{} is not a number; mend the cell, empty it and set the option `missing`, or read labels with `categories`",
                excerpt(cell)
            ),
        };
        Err(malformed!("{}: {problem}", self.place(row, column)))
    }

    fn unfit(&self, row: usize, column: usize, dtype: DType) -> String {
        format!("{}: {dtype} cannot hold {}", self.place(row, column), excerpt(self.cell(row, column)))
    }

    fn parsed<T>(&self, column: usize, dtype: DType, parse: impl Fn(&str) -> Option<T>) -> Outcome<Vec<T>> {
        let mark = self.decimal_mark(column)?;
        let number = |row| {
            parse(&self.plain(row, column, mark)?).ok_or_else(|| malformed!("{}", self.unfit(row, column, dtype)))
        };
        memory::try_collect((0..self.len()).map(number))
    }

    /// Gives a column on the CPU, in a dtype that the user has named.
    fn numbers(&self, column: usize, dtype: DType) -> Outcome<Tensor> {
        let wide = if dtype.is_floating_point() {
            cpu().tensor(self.parsed(column, dtype, float)?)
        } else {
            cpu().tensor(self.parsed(column, dtype, whole)?)
        };
        self.narrowed(column, &wide, dtype)
    }

    /// Gives a column on the CPU, in the default dtype.
    fn default_floats(&self, column: usize) -> Outcome<Tensor> {
        let dtype = default_dtype();
        let exact = self.parsed(column, dtype, float)?;
        let blurred = first_blurred_step(&exact, dtype);
        let narrow = self.narrowed(column, &cpu().tensor(exact), dtype)?;
        let Some(row) = blurred else { return Ok(narrow) };
        Err(malformed!(
            "{} closely enough to keep its difference from the row above; read the column with `column_as`, as `F64` or \
             `I64`, or inside `with_default_dtype(DType::F64, ..)`",
            self.unfit(row, column, dtype)
        ))
    }

    fn narrowed(&self, column: usize, wide: &Tensor, dtype: DType) -> Outcome<Tensor> {
        let narrow = wide.to(dtype);
        let lost =
            if dtype.is_floating_point() { narrow.isinf().ne(wide.isinf()) } else { narrow.to(DType::I64).ne(wide) };
        let lost = lost.to_vec::<bool>().iter().position(|&lost| lost);
        require!(
            lost.is_none(),
            "{}; ask for a wider dtype with `column_as`",
            self.unfit(lost.unwrap_or(0), column, dtype)
        );
        Ok(narrow)
    }
}

fn to_default_device(tensor: &Tensor) -> Tensor {
    tensor.to(default_device().with_dtype(tensor.dtype()))
}

/// Of labels that are the same text to Unicode, maps all but the last to that one. Composed accents sort last.
fn other_spellings<'a>(sorted: &[&'a str]) -> Outcome<BTreeMap<&'a str, &'a str>> {
    let mut by_normal_form = BTreeMap::new();
    let mut merged = BTreeMap::new();
    for (count, &label) in sorted.iter().rev().filter(|label| !label.is_ascii()).enumerate() {
        memory::expect_headroom(count)?;
        let kept = *by_normal_form.entry(label.nfc().collect::<String>()).or_insert(label);
        if kept != label {
            merged.insert(label, kept);
        }
    }
    Ok(merged)
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table")
            .field("path", &self.path)
            .field("names", &self.names())
            .field("rows", &self.len())
            .finish()
    }
}
