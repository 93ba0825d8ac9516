//! Deciding which of the records below the header are rows. None is dropped or invented on a guess.

use std::collections::VecDeque;

use super::CsvOptions;
use super::layout::Layout;
use super::numbers::is_number;
use super::records::{Dialect, Record, Records, is_comment};
use super::table::Table;
use crate::io::memory;
use crate::io::problem::{Outcome, excerpt, malformed, require};

/// What a last row of totals is called. It would pass for one more example.
const TOTALS: [&str; 12] = [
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

pub(super) fn fill(table: &mut Table, records: Records, layout: &Layout, options: &CsvOptions) -> Outcome<()> {
    let mut rows = Rows { table, layout, options, swallowing: None, quotes_are_meant: layout.starts_quoted };
    let footer = options.skip_footer.unwrap_or(0);
    let mut to_skip = options.skip_rows;
    // Records wait here until it is known that they are not in the footer, each with the empty rows above it.
    let mut waiting = VecDeque::new();
    let mut empty = Vec::new();
    for record in records {
        let record = record?;
        if record.line < layout.first_line {
            continue;
        }
        if rows.is_empty_row(&record) {
            let is_blank = record.text.trim().is_empty() && record.cells.len() <= 1;
            memory::push(&mut empty, EmptyRow { line: record.line, is_blank })?;
        } else if record.is_empty() && !rows.is_quoted_gap(&record) {
            // A blank line between rows of several cells means nothing.
        } else if to_skip > 0 {
            to_skip -= 1;
            empty.clear();
        } else {
            waiting.try_reserve(1)?;
            waiting.push_back((std::mem::take(&mut empty), record));
        }
        if waiting.len() > footer {
            let (above, record) = waiting.pop_front().expect("a record is waiting");
            rows.add_empty(&above)?;
            rows.add(&record)?;
        }
    }
    if footer == 0 {
        // Editors leave blank lines at the end.
        rows.add_empty(&empty[..empty.iter().rposition(|row| !row.is_blank).map_or(0, |last| last + 1)])?;
    }
    rows.finish()
}

/// A line that could be a row whose cells are all missing, or a spreadsheet's spacer.
struct EmptyRow {
    line: usize,
    is_blank: bool,
}

struct Rows<'a> {
    table: &'a mut Table,
    layout: &'a Layout,
    options: &'a CsvOptions,
    /// The lines of the first record that could be several rows between two stray quotes.
    swallowing: Option<[usize; 2]>,
    /// Whether a cell has shown that the file's writer uses quotes.
    quotes_are_meant: bool,
}

impl Rows<'_> {
    fn columns(&self) -> usize {
        self.table.names().len()
    }

    /// CSV writers put `""` for a missing value in a table of one column, so that it cannot be taken for a blank line.
    fn is_quoted_gap(&self, record: &Record) -> bool {
        self.layout.widths == [1, 1] && record.cells.len() == 1 && record.has_quoted_cell
    }

    fn is_empty_row(&self, record: &Record) -> bool {
        record.is_empty() && record.cells.len() >= self.columns() && !self.is_quoted_gap(record)
    }

    fn fits(&self, record: &Record) -> bool {
        let (count, columns) = (record.cells.len(), self.columns());
        self.layout.widths.contains(&count) && count >= columns && record.filled_width() <= columns
    }

    /// Unless missing cells have a value, the caller expects none, and so the lines are spacers.
    fn add_empty(&mut self, rows: &[EmptyRow]) -> Outcome<()> {
        let expects_gaps = self.options.missing.is_some() || self.options.missing_label.is_some();
        match (self.options.keep_empty_rows, rows.first()) {
            (Some(true), _) => rows.iter().try_for_each(|row| self.table.push(row.line, &[])),
            (None, Some(row)) if expects_gaps => Err(malformed!(
                "line {} has no values, so it could be a spacer or a row of missing ones; set the option `keep_empty_rows` \
                 to true or false",
                row.line
            )),
            _ => Ok(()),
        }
    }

    fn add(&mut self, record: &Record) -> Outcome<()> {
        if is_comment(record.text) {
            if !self.fits(record) || self.layout.first_column_is_numeric {
                return Ok(());
            }
            require!(
                !self.layout.has_comments || self.options.skip_footer.is_some(),
                "line {} could be a comment or a row; set the option `skip_footer` to the number of such lines at the end, \
                 or to 0 to keep them",
                record.line
            );
        }
        require!(
            self.fits(record),
            "line {} has {} cells, but the table has {} columns; quote cells that contain the separator, or set the option \
             `separator`, `skip_lines`, `skip_footer` or `quoting`",
            record.line,
            record.cells.len(),
            self.columns()
        );
        if record.has_quoted_cell && !self.quotes_are_meant && self.options.quoting.is_none() {
            self.weigh_quotes(record)?;
        }
        self.table.push(record.line, &record.cells)
    }

    /// In a file that was written without quoting, a cell that starts with a quote swallows all rows up to the next.
    fn weigh_quotes(&mut self, record: &Record) -> Outcome<()> {
        if self.could_be_several_rows(record)? {
            self.swallowing.get_or_insert([record.line, record.last_line()]);
        } else {
            let needs_quotes = |cell: &str| cell.contains([self.layout.dialect.separator, '\n']);
            self.quotes_are_meant = record.cells.iter().any(|cell| needs_quotes(cell));
        }
        Ok(())
    }

    /// Whether, without quoting, each of its lines would be a row that has numbers where the record has them.
    fn could_be_several_rows(&self, record: &Record) -> Outcome<bool> {
        if !record.text.contains('\n') || self.columns() == 1 {
            return Ok(false);
        }
        for line in Records::new(record.text, record.line, Dialect { quoting: false, ..self.layout.dialect })? {
            let line = line?;
            let has_numbers =
                record.cells.iter().zip(&line.cells).all(|(ours, its)| !is_number(ours) || is_number(its));
            if !(line.is_empty() || self.fits(&line) && has_numbers) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn finish(self) -> Outcome<()> {
        if let Some([first, last]) = self.swallowing.filter(|_| !self.quotes_are_meant) {
            return Err(malformed!(
                "the quotes on lines {first} and {last} could enclose one cell, or be text in rows of their own; set the \
                 option `quoting` to true or false"
            ));
        }
        if self.options.skip_footer.is_none() { refuse_totals(self.table) } else { Ok(()) }
    }
}

fn refuse_totals(table: &Table) -> Outcome<()> {
    let Some(last) = table.len().checked_sub(1) else { return Ok(()) };
    for column in 0..table.names().len() {
        let cell = table.cell(last, column);
        let labelled = TOTALS.iter().any(|label| cell.trim_end_matches(':').eq_ignore_ascii_case(label));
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
