//! Finding what separates a table's cells.

use super::numbers::is_number;
use super::records::{Dialect, NO_SEPARATOR, Records};
use super::sample::{Sample, is_numeric};
use crate::io::problem::{Outcome, malformed};

/// In the order in which they win a tie. Commas and spaces come last, since cells have them too.
const SEPARATORS: [char; 5] = ['\t', ';', '|', ',', ' '];

/// How the first records look under one separator.
struct Reading<'a> {
    separator: char,
    sample: Sample<'a>,
}

/// Chooses the separator that gives the most records one width. `line` is the number of the text's first line.
pub(super) fn find(text: &str, line: usize, quoting: bool) -> Outcome<char> {
    let mut readings = Vec::new();
    for separator in SEPARATORS {
        let sample = Sample::of(Records::new(text, line, Dialect { separator, quoting })?)?;
        if sample.width > 1 && (separator != ' ' || spaces_make_columns(&sample)) {
            readings.push(Reading { separator, sample });
        }
    }
    let best = readings.iter().map(Reading::agreement).max();
    readings.retain(|reading| Some(reading.agreement()) == best);
    match &readings[..] {
        [] => Ok(NO_SEPARATOR),
        [first, second, ..] if first.separator != '\t' && second.separator != ' ' => settle(first, second),
        [first, ..] => Ok(first.separator),
    }
}

/// Sentences have spaces too. So they separate only in a table with numbers, or one whose rows all have the same width.
fn spaces_make_columns(sample: &Sample) -> bool {
    let rows = sample.fitting(sample.body());
    let has_numbers = (0..sample.width).any(|column| is_numeric(rows.clone().map(|row| row.cell(column))));
    has_numbers || sample.fitting(&sample.records[1..]).count() == sample.records.len() - 1
}

/// Of two separators that fit equally well, one may be just punctuation in the other's cells.
fn settle(first: &Reading, second: &Reading) -> Outcome<char> {
    match (first.has_only_as_punctuation(second.separator), second.has_only_as_punctuation(first.separator)) {
        (true, false) => Ok(first.separator),
        (false, true) => Ok(second.separator),
        _ => Err(malformed!(
            "line {}: either {:?} or {:?} could separate the columns; set the option `separator`",
            first.sample.records[0].line,
            first.separator,
            second.separator
        )),
    }
}

impl Reading<'_> {
    /// The records of the usual width. Those without stray quotes count first, as a wrong separator cuts quoted cells apart.
    fn agreement(&self) -> (usize, usize) {
        let fitting = self.sample.fitting(&self.sample.records);
        (fitting.clone().filter(|record| !record.has_stray_quote).count(), fitting.count())
    }

    /// Whether, in the rows' cells, the mark is always part of a number or followed by a space.
    fn has_only_as_punctuation(&self, mark: char) -> bool {
        let mut cells = self.sample.body().iter().flat_map(|row| &row.cells);
        cells.all(|cell| is_number(cell) || cell.split(mark).skip(1).all(|after| after.starts_with(' ')))
    }
}
