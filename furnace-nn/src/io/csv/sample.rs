//! A table's first records, from which its separator and its header are found.

use std::collections::BTreeMap;

use super::numbers::{is_missing, is_number};
use super::records::{Record, Records, is_comment};
use crate::io::memory;
use crate::io::problem::{Outcome, Problem};

/// How many records are looked at.
const MOST_RECORDS: usize = 200;

/// The first records that are neither empty nor, below the first, comments.
pub(super) struct Sample<'a> {
    pub(super) records: Vec<Record<'a>>,
    /// The number of cells that most rows have.
    pub(super) width: usize,
    /// What kept it from going on.
    pub(super) failure: Option<Problem>,
}

impl<'a> Sample<'a> {
    pub(super) fn of(all: Records<'a>) -> Outcome<Sample<'a>> {
        let mut sample = Sample { records: Vec::new(), width: 0, failure: None };
        for record in all {
            match record {
                Ok(record) if record.is_empty() || is_comment(record.text) && !sample.records.is_empty() => {}
                Ok(record) => memory::push(&mut sample.records, record)?,
                Err(problem) if problem.is_out_of_memory() => return Err(problem),
                Err(problem) => sample.failure = Some(problem),
            }
            if sample.records.len() == MOST_RECORDS {
                break;
            }
        }
        let in_body = count_widths(sample.body());
        let in_all = count_widths(&sample.records);
        sample.width = in_body.keys().copied().max_by_key(|width| (in_body[width], in_all[width])).unwrap_or(0);
        Ok(sample)
    }

    /// The later half, which has the rows rather than what stands above them.
    pub(super) fn body(&self) -> &[Record<'a>] {
        &self.records[self.records.len() / 2..]
    }

    /// Those of the records that have the usual width.
    pub(super) fn fitting<'s>(&self, records: &'s [Record<'a>]) -> impl Iterator<Item = &'s Record<'a>> + Clone {
        let width = self.width;
        records.iter().filter(move |record| record.cells.len() == width)
    }
}

fn count_widths(records: &[Record]) -> BTreeMap<usize, usize> {
    let mut counts = BTreeMap::new();
    for record in records {
        *counts.entry(record.cells.len()).or_default() += 1;
    }
    counts
}

/// Whether the cells that have a value are mostly numbers.
pub(super) fn is_numeric<'c>(cells: impl Iterator<Item = &'c str>) -> bool {
    let (mut values, mut numbers) = (0, 0);
    for cell in cells.filter(|cell| !is_missing(cell)) {
        values += 1;
        numbers += usize::from(is_number(cell));
    }
    values > 0 && 2 * numbers >= values
}
