//! Finding a table's separator, header and first row, from its first records.

use std::cmp::Reverse;

use super::CsvOptions;
use super::numbers::{is_missing, is_number};
use super::records::{Record, Records};
use crate::io::problem::{Outcome, excerpt, malformed, require};

/// How many records are looked at.
const SAMPLE: usize = 200;

pub(super) struct Layout<'a> {
    /// Starts at or above the first row.
    pub(super) records: Records<'a>,
    pub(super) first_line: usize,
    /// One for each column. A column without a name has its position, from 0.
    pub(super) names: Vec<String>,
    /// The numbers of cells that a row may have: the header's, and that of most rows, which may end with a separator.
    pub(super) widths: [usize; 2],
}

pub(super) fn find<'a>(text: &'a str, options: &CsvOptions) -> Outcome<Layout<'a>> {
    let mut records = Records { rest: text, line: 1, separator: '\n' };
    let (mut separator, mut comment) = (options.separator, None);
    while !records.rest.is_empty() {
        let (line, rest) = records.rest.split_once('\n').unwrap_or((records.rest, ""));
        let mut declared = line.trim_matches('"').strip_prefix("sep=").unwrap_or_default().chars();
        if let (Some(declared), None) = (declared.next(), declared.next()) {
            separator.get_or_insert(declared);
        } else if let Some(lines) = options.skip_lines {
            if records.line > lines {
                break;
            }
        } else if line.starts_with("# ") || line == "#" {
            comment = Some((records.line, &line[1..]));
        } else {
            break;
        }
        (records.rest, records.line) = (rest, records.line + 1);
    }
    records.separator = separator.unwrap_or_else(|| guess_separator(&records));
    let sample = records.clone().take(SAMPLE).collect::<Outcome<Vec<_>>>()?;
    require!(!sample.is_empty(), "there is no table in the file");

    // `numpy.savetxt` writes its header as a comment.
    let comment = comment.and_then(|(line, rest)| Records { rest, line, ..records }.next()?.ok());
    let width = usual_width(&sample);
    let searching = options.header.is_none() && options.skip_lines.is_none();
    let top = if searching { first_full_record(&sample) } else { 0 };
    let has_header = options.header.map_or_else(|| is_header(&sample[top], &sample[top + 1..]), Ok)?;
    if let Some(above) = sample[..top].last().filter(|_| !has_header) {
        return Err(malformed!(
            "line {} fills {} of the {width} columns of line {}, so it could be a title, a header or a row; say which with \
             the options `skip_lines` and `header`, or set `separator` if {:?} does not separate the columns",
            above.line,
            above.cells.iter().filter(|cell| !cell.is_empty()).count(),
            sample[top].line,
            records.separator,
        ));
    }
    let header =
        if has_header { Some(&sample[top]) } else { comment.as_ref().filter(|names| names.cells.len() == width) };
    let filled = sample[top..].iter().filter(|row| row.cells.len() == width).map(Record::filled_width).max();
    let columns = header.map_or(0, Record::filled_width).max(filled.unwrap_or(0));
    if let Some(header) = header.filter(|header| header.cells.len() < columns) {
        return Err(malformed!(
            "the header on line {} has {} cells, but the rows have {columns}; set the option `skip_lines` or `separator`",
            header.line,
            header.cells.len()
        ));
    }
    let name = |column: usize| header.map(|header| header.cell(column)).filter(|name| !name.is_empty());
    Ok(Layout {
        records,
        first_line: sample[top].line + usize::from(has_header),
        names: (0..columns).map(|column| name(column).map_or_else(|| column.to_string(), str::to_owned)).collect(),
        widths: [header.map_or(width, |header| header.cells.len()), width],
    })
}

/// The later half of the sample, which has the rows rather than what stands above them.
fn body<'s, 'a>(sample: &'s [Record<'a>]) -> &'s [Record<'a>] {
    &sample[sample.len() / 2..]
}

fn count_width(records: &[Record], width: usize) -> usize {
    records.iter().filter(|record| record.cells.len() == width).count()
}

fn usual_width(sample: &[Record]) -> usize {
    let widths = body(sample).iter().map(|record| record.cells.len());
    widths.max_by_key(|&width| (count_width(body(sample), width), count_width(sample, width), width)).unwrap_or(0)
}

/// Chooses the separator that gives the most records one width. Commas and spaces lose a tie, since cells have them too.
fn guess_separator(records: &Records) -> char {
    let agreement = |separator: char| {
        let sample: Vec<_> = Records { separator, ..*records }.take(SAMPLE).map_while(Result::ok).collect();
        let width = usual_width(&sample);
        (width > 1).then(|| count_width(&sample, width))
    };
    let candidates =
        ['\t', ';', '|', ',', ' '].into_iter().filter_map(|separator| Some((separator, agreement(separator)?)));
    candidates.min_by_key(|&(_, agreement)| Reverse(agreement)).map_or('\n', |(separator, _)| separator)
}

/// Titles and notes leave cells empty that the rows fill. So does a header, but only above an index in the first column.
fn first_full_record(sample: &[Record]) -> usize {
    let width = usual_width(sample);
    let rows = || body(sample).iter().filter(|row| row.cells.len() == width);
    let used: Vec<usize> = (1..width).filter(|&column| rows().any(|row| !row.cell(column).is_empty())).collect();
    let is_full = |record: &Record| used.iter().all(|&column| !record.cell(column).is_empty());
    sample.iter().position(is_full).unwrap_or(0)
}

/// Tells names from values, or says that it cannot be done.
fn is_header(first: &Record, rows: &[Record]) -> Outcome<bool> {
    let Some(number) = first.cells.iter().position(|cell| is_number(cell)) else { return Ok(true) };
    let like_its_column = |(column, cell): (usize, &str)| {
        is_number(cell) || is_missing(cell) && column > 0 || rows.iter().any(|row| row.cell(column) == cell)
    };
    // pandas names columns 0, 1, 2 and so on when they have no names.
    let counts_up = first.cells.len() > 1 && first.cells.iter().zip(0..).all(|(cell, n)| cell.parse() == Ok(n));
    let above_fractions = rows.iter().any(|row| row.cells.iter().any(|cell| cell.contains('.')));
    require!(
        first.cells.iter().map(|cell| &**cell).enumerate().all(like_its_column) && !(counts_up && above_fractions),
        "line {}, column {}: {} is a number, so the line could be a header or a row; set the option `header` to true or false",
        first.line,
        number + 1,
        excerpt(first.cell(number))
    );
    Ok(false)
}
