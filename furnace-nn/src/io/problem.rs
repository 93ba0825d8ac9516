//! What can go wrong with a file, and the boundary at which the file's name is added.

use std::fmt::Display;
use std::io;
use std::path::Path;

use furnace_core::{Error, ErrorKind, Result, catch};

/// A failure that does not yet say which file it is about.
#[derive(Debug)]
pub(crate) struct Problem {
    kind: ErrorKind,
    text: String,
}

pub(crate) type Outcome<T> = std::result::Result<T, Problem>;

impl Problem {
    pub(crate) fn new(kind: ErrorKind, text: impl Display) -> Problem {
        Problem { kind, text: text.to_string() }
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.kind == ErrorKind::OutOfMemory
    }

    /// Says which part of the file the problem is in.
    pub(crate) fn within(self, part: impl Display) -> Problem {
        Problem { text: format!("{part}: {}", self.text), ..self }
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl From<io::Error> for Problem {
    fn from(error: io::Error) -> Problem {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                Problem::new(ErrorKind::Format, "the file ends too early; it may have been cut short in copying")
            }
            io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => {
                Problem::new(ErrorKind::Format, format_args!("the file is damaged: {error}"))
            }
            io::ErrorKind::OutOfMemory => Problem::new(ErrorKind::OutOfMemory, error),
            _ => Problem::new(ErrorKind::Io, error),
        }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Problem {
        Problem::new(error.kind(), error)
    }
}

/// Makes the problem that a file's contents are not what they should be.
macro_rules! malformed {
    ($($text:tt)+) => {
        $crate::io::problem::Problem::new(furnace_core::ErrorKind::Format, format_args!($($text)+))
    };
}

/// Returns a `malformed!` problem unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::io::problem::malformed!($($text)+)),
        }
    };
}
pub(crate) use {malformed, require};

/// Runs `work`, and gives any failure, out of memory included, as an error that names the operation and the file.
pub(crate) fn about<T>(operation: &str, path: &Path, work: impl FnOnce() -> Outcome<T>) -> Result<T> {
    let outcome = catch(work).unwrap_or_else(|error| Err(error.into()));
    outcome.map_err(|Problem { kind, text }| match (path.as_os_str().is_empty(), kind) {
        (true, ErrorKind::Io) => Error::new(kind, operation, "the path is empty"),
        (true, _) => Error::new(kind, operation, text),
        (false, _) => Error::new(kind, operation, format_args!("{}: {text}", path.display())),
    })
}

/// A piece of a file, shortened and escaped so that it can stand in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 120;
    let mut shown = String::new();
    for character in text.chars().take(LONGEST) {
        if character.is_control() { shown.extend(character.escape_default()) } else { shown.push(character) }
    }
    if text.chars().nth(LONGEST).is_some() { format!("`{shown}..`") } else { format!("`{shown}`") }
}
