//! Splitting text into records and cells.
//!
//! The `csv` project's parser finds where each cell ends. It is given one cell at a time, because it would otherwise hide
//! what tells the readings of a file apart: padding, blank lines, and which cells were quoted.

use std::borrow::Cow;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use crate::io::memory;
use crate::io::problem::{Outcome, require};

/// The separator of a table that has one column.
pub(super) const NO_SEPARATOR: char = '\n';

/// The byte that the parser gets for a separator that is none, or not ASCII. No text has it.
const STAND_IN: u8 = 0;

pub(super) struct Record<'a> {
    /// The line on which it starts, counted from 1.
    pub(super) line: usize,
    /// As it stands in the file.
    pub(super) text: &'a str,
    /// Without quotes and surrounding spaces.
    pub(super) cells: Vec<Cow<'a, str>>,
    pub(super) has_quoted_cell: bool,
    /// Whether a quote stands elsewhere than around a cell, which hints at a wrong separator.
    pub(super) has_stray_quote: bool,
}

impl Record<'_> {
    /// The number of cells up to the last that is not empty.
    pub(super) fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.filled_width() == 0
    }

    pub(super) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    pub(super) fn last_line(&self) -> usize {
        self.line + self.text.matches('\n').count()
    }
}

pub(super) fn is_comment(line: &str) -> bool {
    line.starts_with("# ") || line == "#"
}

/// How cells are written.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    /// A space stands for any run of spaces and tabs.
    pub(super) separator: char,
    pub(super) quoting: bool,
}

/// Gives every record but the fence of a Markdown code block.
pub(super) struct Records<'a> {
    text: &'a str,
    /// What the parser reads. It has the text's length, and one kind of byte for the separator.
    bytes: Cow<'a, [u8]>,
    position: usize,
    line: usize,
    dialect: Dialect,
    delimiter: u8,
    parser: Reader,
}

impl<'a> Records<'a> {
    /// `line` is the number of the text's first line.
    pub(super) fn new(text: &'a str, line: usize, dialect: Dialect) -> Outcome<Records<'a>> {
        let Dialect { separator, quoting } = dialect;
        let is_plain = separator.is_ascii() && separator != NO_SEPARATOR;
        let delimiter = if is_plain { separator as u8 } else { STAND_IN };
        let other_form = if separator == ' ' { '\t' } else { separator };
        let mut bytes = Cow::Borrowed(text.as_bytes());
        if (separator == ' ' || !separator.is_ascii()) && text.contains(other_form) {
            let mut copy = memory::zeroed(text.len())?;
            copy.copy_from_slice(text.as_bytes());
            for (start, found) in text.match_indices(other_form) {
                // The rest of a wide character becomes padding.
                copy[start..start + found.len()].fill(b' ');
                copy[start] = delimiter;
            }
            bytes = Cow::Owned(copy);
        }
        let parser = ReaderBuilder::new().delimiter(delimiter).quoting(quoting).build();
        Ok(Records { text, bytes, position: 0, line, dialect, delimiter, parser })
    }

    fn skip_padding(&mut self) {
        let is_padding = |byte: &&u8| **byte == b' ' || **byte == b'\t' && self.delimiter != b'\t';
        self.position += self.bytes[self.position..].iter().take_while(is_padding).count();
    }

    /// Where the parser ends the cell that starts here: at a separator, a line end or the end of the text.
    fn parsed_end(&mut self) -> usize {
        // Cells are borrowed from the text, so the parser's copy is not needed.
        let mut unused = [0; 64];
        let mut end = self.position;
        self.parser.reset();
        while end < self.bytes.len() {
            let (outcome, read, _) = self.parser.read_field(&self.bytes[end..], &mut unused);
            end += read;
            if let ReadFieldResult::Field { .. } = outcome {
                return end - 1;
            }
        }
        end
    }

    /// Adds a cell to the record, and stops at what ends it.
    fn cell(&mut self, record: &mut Record<'a>) -> Outcome<()> {
        let start = self.position;
        let mut end = self.parsed_end();
        let written = self.text[start..end].trim();
        let cell = if !self.dialect.quoting || !self.text[start..].starts_with('"') {
            record.has_stray_quote |= written.contains('"');
            written.into()
        } else if let Some(inside) = between_quotes(written) {
            record.has_quoted_cell = true;
            self.line += inside.matches('\n').count();
            if inside.contains('"') {
                memory::expect_room(3 * inside.len())?;
                inside.trim().replace("\"\"", "\"").into()
            } else {
                inside.trim().into()
            }
        } else {
            require!(
                written[1..].split("\"\"").any(|part| part.contains('"')),
                "line {}: a quote is never closed; the file may be cut short, or, if its quotes are only text, set the option \
                 `quoting` to false",
                self.line
            );
            // The quote is part of the text, as in `"Big" data`, so it does not protect a separator.
            let ends_cell = |byte: &u8| [self.delimiter, b'\n'].contains(byte);
            end = self.bytes[start..end].iter().position(ends_cell).map_or(end, |len| start + len);
            record.has_stray_quote = true;
            self.text[start..end].trim().into()
        };
        self.position = end;
        memory::push(&mut record.cells, cell)
    }

    fn record(&mut self) -> Outcome<Record<'a>> {
        let start = self.position;
        let mut record =
            Record { line: self.line, text: "", cells: Vec::new(), has_quoted_cell: false, has_stray_quote: false };
        let at_line_end = |records: &Self| records.bytes.get(records.position).is_none_or(|&byte| byte == b'\n');
        loop {
            self.skip_padding();
            if !at_line_end(self) {
                self.cell(&mut record)?;
            } else if self.dialect.separator != ' ' {
                memory::push(&mut record.cells, "".into())?;
            }
            if at_line_end(self) {
                break;
            }
            self.position += 1;
        }
        record.text = &self.text[start..self.position];
        self.position += 1;
        self.line += 1;
        Ok(record)
    }
}

/// What is inside a cell that has a quote at each end, and only doubled ones between.
fn between_quotes(written: &str) -> Option<&str> {
    let inside = written.strip_prefix('"')?.strip_suffix('"')?;
    inside.split("\"\"").all(|part| !part.contains('"')).then_some(inside)
}

impl<'a> Iterator for Records<'a> {
    type Item = Outcome<Record<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.position < self.text.len() {
            match self.record() {
                Ok(record) if record.cells.len() == 1 && record.cell(0).starts_with("```") => {}
                Ok(record) => return Some(Ok(record)),
                Err(problem) => {
                    self.position = self.text.len();
                    return Some(Err(problem));
                }
            }
        }
        None
    }
}
