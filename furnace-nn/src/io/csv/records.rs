//! Splitting text into records and cells.

use std::borrow::Cow;

use crate::io::problem::{Outcome, malformed};

pub(super) struct Record<'a> {
    /// The line on which it starts, counted from 1.
    pub(super) line: usize,
    /// Without quotes and surrounding spaces.
    pub(super) cells: Vec<Cow<'a, str>>,
}

impl Record<'_> {
    /// The number of cells up to the last that is not empty.
    pub(super) fn filled_width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub(super) fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }
}

/// Gives the records that are neither blank nor the fence of a Markdown code block.
#[derive(Clone)]
pub(super) struct Records<'a> {
    pub(super) rest: &'a str,
    pub(super) line: usize,
    /// A space stands for any run of spaces and tabs, and a line end for no separator at all.
    pub(super) separator: char,
}

impl<'a> Records<'a> {
    fn ends_cell(&self, character: char) -> bool {
        character == self.separator || character == '\n' || self.separator == ' ' && character == '\t'
    }

    fn skip_padding(&self, text: &'a str) -> &'a str {
        text.trim_start_matches(|c| c == ' ' || c == '\t' && self.separator != '\t')
    }

    /// Reads a cell, and stops at what ends it.
    fn cell(&mut self) -> Outcome<Cow<'a, str>> {
        self.rest = self.skip_padding(self.rest);
        if let Some(inside) = self.rest.strip_prefix('"') {
            let unclosed = || malformed!("line {}: a quote is never closed; the file may be cut short", self.line);
            let (quoted, after) = inside.split_at(closing_quote(inside).ok_or_else(unclosed)?);
            let after = if self.separator == ' ' { &after[1..] } else { self.skip_padding(&after[1..]) };
            // Otherwise the quote is part of the text, as in `"Big" data`.
            if after.chars().next().is_none_or(|next| self.ends_cell(next)) {
                (self.rest, self.line) = (after, self.line + quoted.matches('\n').count());
                let quoted = quoted.trim();
                return Ok(if quoted.contains('"') { quoted.replace("\"\"", "\"").into() } else { quoted.into() });
            }
        }
        let (cell, rest) = self.rest.split_at(self.rest.find(|c| self.ends_cell(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        Ok(cell.trim().into())
    }

    fn record(&mut self) -> Outcome<Record<'a>> {
        let mut record = Record { line: self.line, cells: Vec::new() };
        loop {
            record.cells.push(self.cell()?);
            let mut characters = self.rest.chars();
            let end = characters.next();
            self.rest = characters.as_str();
            if matches!(end, None | Some('\n')) {
                self.line += 1;
                if self.separator == ' ' {
                    record.cells.truncate(record.filled_width());
                }
                return Ok(record);
            }
        }
    }
}

/// Finds the first quote that is not doubled.
fn closing_quote(text: &str) -> Option<usize> {
    let mut start = 0;
    loop {
        let quote = start + text[start..].find('"')?;
        if !text[quote + 1..].starts_with('"') {
            return Some(quote);
        }
        start = quote + 2;
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Outcome<Record<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.record() {
                Ok(record) if record.filled_width() == 0 => {}
                Ok(record) if record.cells.len() == 1 && record.cell(0).starts_with("```") => {}
                Ok(record) => return Some(Ok(record)),
                Err(problem) => {
                    self.rest = "";
                    return Some(Err(problem));
                }
            }
        }
        None
    }
}
