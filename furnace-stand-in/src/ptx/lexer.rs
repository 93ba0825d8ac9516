//! Splits PTX into words and punctuation, leaving out comments and line information.

use crate::error::{Result, fail, require};

/// The statement at the start of `text`, on one line.
pub(super) fn quote(text: &str) -> String {
    text.split(';').next().unwrap_or_default().split_whitespace().take(16).collect::<Vec<_>>().join(" ")
}

/// The bits of an integer, or of a float written in hexadecimal.
pub(super) fn literal(word: &str) -> Option<u64> {
    let digits = word.strip_suffix('U').unwrap_or(word);
    match digits.as_bytes() {
        [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..] => u64::from_str_radix(&digits[2..], 16).ok(),
        [b'0', ..] => u64::from_str_radix(digits, 8).ok(),
        _ => digits.parse().ok(),
    }
}

/// A cursor over the source. At the end, every token is empty.
#[derive(Clone)]
pub(super) struct Tokens<'a> {
    source: &'a str,
    start: usize,
    end: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Self {
        let mut tokens = Self { source, start: 0, end: 0 };
        tokens.next();
        tokens
    }

    pub fn position(&self) -> usize {
        self.start
    }

    pub fn peek(&self) -> &'a str {
        &self.source[self.start..self.end]
    }

    pub fn next(&mut self) -> &'a str {
        let token = self.peek();
        loop {
            let rest = self.source[self.end..].trim_ascii_start();
            self.start = self.source.len() - rest.len();
            let through = |close: &str| rest[1..].find(close).map_or(rest.len(), |at| 1 + at + close.len());
            let (length, is_skipped) = match rest.as_bytes() {
                [b'/', b'/', ..] | [b'.', b'l', b'o', b'c', b' ' | b'\t', ..] => (through("\n"), true),
                [b'.', b'f', b'i', b'l', b'e', ..] => (through("\n"), true),
                [b'/', b'*', ..] => (through("*/"), true),
                [b'"', ..] => (through("\""), false),
                bytes => (word_length(bytes).max(rest.chars().next().map_or(0, char::len_utf8)), false),
            };
            self.end = self.start + length;
            if !is_skipped {
                return token;
            }
        }
    }

    pub fn take(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        if found {
            self.next();
        }
        found
    }

    pub fn expect(&mut self, token: &str) -> Result {
        require!(self.take(token), InvalidPtx, "expected `{token}` but found `{}`", self.peek());
        Ok(())
    }

    pub fn number(&mut self) -> Result<u64> {
        let is_negative = self.take("-");
        let word = self.next();
        let Some(bits) = literal(word) else { fail!(InvalidPtx, "expected a number but found `{word}`") };
        Ok(if is_negative { bits.wrapping_neg() } else { bits })
    }

    /// Reads items separated by commas, and then the token that closes them.
    pub fn list<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Passes over a block in braces.
    pub fn skip_block(&mut self) -> Result {
        self.expect("{")?;
        let mut depth = 1;
        while depth > 0 {
            match self.next() {
                "{" => depth += 1,
                "}" => depth -= 1,
                "" => fail!(InvalidPtx, "a brace is never closed"),
                _ => {}
            }
        }
        Ok(())
    }
}

fn word_length(bytes: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match bytes[length..] {
            [b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | b'%' | b'.', ..] => length += 1,
            [b':', b':', ..] => length += 2,
            _ => return length,
        }
    }
}
