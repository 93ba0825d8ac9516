//! Finding a table's dialect, header and first row, from its first records.

use super::numbers::{is_missing, is_number};
use super::records::{Dialect, Record, Records, is_comment};
use super::sample::{Sample, is_numeric};
use super::{CsvOptions, separator};
use crate::io::memory;
use crate::io::problem::{Outcome, excerpt, malformed, require};

pub(super) struct Layout {
    pub(super) dialect: Dialect,
    pub(super) first_line: usize,
    /// One for each column. A column without a name has its position, from 0.
    pub(super) names: Vec<String>,
    /// Whether the names are from a comment, whose `#` may also be the start of the first.
    pub(super) named_by_comment: bool,
    /// Whether there are comments above the table.
    pub(super) has_comments: bool,
    /// Whether the header, or else the first row, has a quoted cell.
    pub(super) starts_quoted: bool,
    pub(super) first_column_is_numeric: bool,
    /// The numbers of cells that a row may have: the header's, and that of most rows, which may end with a separator.
    pub(super) widths: [usize; 2],
}

/// What stands above the table and is not split into cells.
struct Preamble<'a> {
    /// The text below it, and the number of that text's first line.
    rest: &'a str,
    line: usize,
    /// The separator that Excel's `sep=` declares.
    separator: Option<char>,
    /// The last comment's line, and its text after the `#`.
    comment: Option<(usize, &'a str)>,
}

impl<'a> Preamble<'a> {
    fn of(text: &'a str, skip_lines: Option<usize>) -> Preamble<'a> {
        let mut preamble = Preamble { rest: text, line: 1, separator: None, comment: None };
        while !preamble.rest.is_empty() {
            let (line, rest) = preamble.rest.split_once('\n').unwrap_or((preamble.rest, ""));
            let mut declared = line.trim_matches('"').strip_prefix("sep=").unwrap_or_default().chars();
            if let (Some(declared), None) = (declared.next(), declared.next()) {
                preamble.separator.get_or_insert(declared);
            } else if let Some(lines) = skip_lines {
                if preamble.line > lines {
                    break;
                }
            } else if is_comment(line) {
                preamble.comment = Some((preamble.line, &line[1..]));
            } else if !line.trim().is_empty() {
                break;
            }
            preamble.rest = rest;
            preamble.line += 1;
        }
        preamble
    }
}

/// Gives the layout, and the records from the first row or above it.
pub(super) fn find<'a>(text: &'a str, options: &CsvOptions) -> Outcome<(Layout, Records<'a>)> {
    let Preamble { rest, line, separator, comment } = Preamble::of(text, options.skip_lines);
    let quoting = options.quoting.unwrap_or(true);
    let separator = options.separator.or(separator).map_or_else(|| separator::find(rest, line, quoting), Ok)?;
    let dialect = Dialect { separator, quoting };
    let mut sample = Sample::of(Records::new(rest, line, dialect)?)?;
    if let Some(problem) = sample.failure.take() {
        return Err(problem);
    }
    require!(!sample.records.is_empty(), "there is no table in the file");

    let searching = options.header.is_none() && options.skip_lines.is_none();
    let (above, table) = sample.records.split_at(if searching { first_full_record(&sample) } else { 0 });
    let (first, rows) = (&table[0], &table[1..]);
    let has_header = options.header.map_or_else(|| is_header(first, rows), Ok)?;
    let surely_header = has_header && names_numbers(first, rows);
    if let Some(above) = above.last().filter(|above| !(surely_header || has_header && stands_apart(above, first))) {
        return Err(malformed!(
            "line {} fills {} of the {} columns of line {}, so it could be a title, a header or a row; say which with \
             the options `skip_lines` and `header`, or set `separator` if {separator:?} does not separate the columns",
            above.line,
            above.cells.iter().filter(|cell| !cell.is_empty()).count(),
            sample.width,
            first.line,
        ));
    }

    // `numpy.savetxt` writes its header as a comment.
    let comment_names = match comment {
        Some((line, text)) => Records::new(text, line, dialect)?.next().and_then(Result::ok),
        None => None,
    };
    let comment_names = comment_names.filter(|names| names.cells.len() == sample.width && !names.is_empty());
    if let Some(comment) = comment_names.as_ref().filter(|_| has_header && !surely_header && above.is_empty()) {
        return Err(malformed!(
            "line {} could be a comment or the header; set the option `skip_lines` to {} if it is the header, or to {} if not",
            comment.line,
            comment.line - 1,
            comment.line
        ));
    }
    let header = if has_header { Some(first) } else { comment_names.as_ref() };
    let layout = Layout {
        dialect,
        first_line: first.line + usize::from(has_header),
        names: names(header, sample.fitting(table).map(Record::filled_width).max().unwrap_or(0))?,
        named_by_comment: !has_header && header.is_some(),
        has_comments: comment.is_some(),
        starts_quoted: first.has_quoted_cell && !first.text.contains('\n'),
        first_column_is_numeric: is_numeric(table[usize::from(has_header)..].iter().map(|row| row.cell(0))),
        widths: [header.map_or(sample.width, |header| header.cells.len()), sample.width],
    };
    Ok((layout, Records::new(rest, line, dialect)?))
}

/// `filled` is the number of columns that the rows use.
fn names(header: Option<&Record>, filled: usize) -> Outcome<Vec<String>> {
    let columns = header.map_or(0, Record::filled_width).max(filled);
    if let Some(header) = header {
        require!(
            header.cells.len() >= columns,
            "the header on line {} has {} cells, but the rows have {columns}; set the option `skip_lines` or `separator`",
            header.line,
            header.cells.len()
        );
        memory::expect_room(header.text.len())?;
    }
    let name = |column: usize| header.map(|header| header.cell(column)).filter(|name| !name.is_empty());
    memory::collect((0..columns).map(|column| name(column).map_or_else(|| column.to_string(), str::to_owned)))
}

/// Titles and notes leave cells empty that the rows fill. So does a header above an index in the first column.
fn first_full_record(sample: &Sample) -> usize {
    let is_used = |column: usize| sample.fitting(sample.body()).any(|row| !row.cell(column).is_empty());
    let is_full = |record: &Record| (1..sample.width).all(|column| !record.cell(column).is_empty() || !is_used(column));
    sample.records.iter().position(is_full).unwrap_or(0)
}

/// Whether a record above the table is plainly a title or a note: a blank line follows it, and it is no row with gaps.
fn stands_apart(above: &Record, first: &Record) -> bool {
    above.last_line() + 1 < first.line && (above.filled_width() == 1 || above.cells.len() != first.cells.len())
}

/// Whether a word stands above a column of numbers, which only a header explains.
fn names_numbers(first: &Record, rows: &[Record]) -> bool {
    let is_word = |cell: &str| !is_number(cell) && !is_missing(cell);
    (0..first.cells.len())
        .any(|column| is_word(first.cell(column)) && is_numeric(rows.iter().map(|row| row.cell(column))))
}

/// Whether two cells are the same but for their digits, as two dates or the names of two photographs are.
fn are_alike(one: &str, other: &str) -> bool {
    let parts = |cell| str::split(cell, |character: char| character.is_ascii_digit()).filter(|part| !part.is_empty());
    let has_digit = |cell: &str| cell.contains(|character: char| character.is_ascii_digit());
    has_digit(one) == has_digit(other) && parts(one).eq(parts(other))
}

/// Tells names from values, or says that it cannot be done.
fn is_header(first: &Record, rows: &[Record]) -> Outcome<bool> {
    let column = |column: usize| rows.iter().map(move |row| row.cell(column));
    let undecided = |position: usize, reason: &str| {
        Err(malformed!(
            "line {}, column {}: {} {reason}, so the line could be a header or a row; set the option `header` to true or false",
            first.line,
            position + 1,
            excerpt(first.cell(position))
        ))
    };
    let Some(number) = first.cells.iter().position(|cell| is_number(cell)) else {
        let recurs = |&at: &usize| !first.cell(at).is_empty() && column(at).any(|cell| are_alike(cell, first.cell(at)));
        return match (0..first.cells.len()).find(recurs) {
            Some(at) if !names_numbers(first, rows) => undecided(at, "is like a cell below it"),
            _ => Ok(true),
        };
    };
    let is_like_its_column = |at: usize| match first.cell(at) {
        cell if is_number(cell) => column(at).all(is_missing) || column(at).any(is_number),
        cell => is_missing(cell) && at > 0 || column(at).any(|below| below == cell),
    };
    if !(0..first.cells.len()).all(is_like_its_column) || could_be_pandas_numbering(first, rows) {
        return undecided(number, "is a number");
    }
    Ok(false)
}

/// pandas names columns 0, 1, 2 and so on when they have no names. Above fractions, that is as likely as a row.
fn could_be_pandas_numbering(first: &Record, rows: &[Record]) -> bool {
    let counts_up = first.cells.iter().zip(0..).all(|(cell, position)| cell.parse() == Ok(position));
    let cells = || rows.iter().flat_map(|row| &row.cells);
    // A lone 0 is a common first value. But pandas writes a whole float as `1.0`, so a bare integer shows that it is one.
    let has_integer = first.cells.len() == 1 && cells().any(|cell| cell.parse::<i64>().is_ok());
    counts_up && !has_integer && cells().any(|cell| cell.contains(['.', ',']))
}
