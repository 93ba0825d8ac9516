//! Failures, and the boundary that turns them into values.

use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe, Location};

/// The result of something that depends on the outside world, or of [`catch`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that treat some failures differently from others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes or dimensions that do not fit the operation.
    Shape,
    /// A dtype that the operation does not take.
    DType,
    /// Tensors on different devices, or a device that is missing or has failed.
    Device,
    /// An index out of range.
    Index,
    /// Another argument outside its range.
    Value,
    /// Memory that could not be had.
    OutOfMemory,
    /// A singular matrix, a failure to converge, or a NaN found by NaN detection.
    Numerical,
    /// A misuse of differentiation, `vmap` or `compile`.
    Transform,
    /// A primitive that the backend does not have.
    Unsupported,
    /// A file or connection that could not be read or written.
    Io,
    /// A file whose contents are damaged, or not what was asked for.
    Format,
}

/// A Furnace failure. It prints as the operation, the problem and, where there is one, the mend.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    location: Option<&'static Location<'static>>,
    /// Whether the message names the location.
    is_placed: bool,
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

impl Error {
    /// Makes an error that prints as `operation: problem`.
    #[cold]
    pub fn new(kind: ErrorKind, operation: &str, problem: impl fmt::Display) -> Self {
        Self(Box::new(Details { kind, message: format!("{operation}: {problem}"), location: None, is_placed: false }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line that made the failing call, if this error came through [`catch`].
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.location
    }

    /// Blames the line that a program recorded the failing operation from, unless a line inside that has been blamed already.
    pub(crate) fn at(mut self, location: &'static Location<'static>) -> Error {
        if !self.0.is_placed {
            self.0.message += &format!(" (compiled from {location})");
            self.0.location = Some(location);
            self.0.is_placed = true;
        }
        self
    }

    /// Says in which step of a loop it happened.
    pub(crate) fn in_step(mut self, step: usize, name: &str) -> Error {
        self.0.message += &format!(", in step {step} of `{name}`");
        self
    }

    /// Panics with this error at the caller's line, in the way that [`catch`] understands.
    #[cold]
    #[track_caller]
    pub fn raise(mut self) -> ! {
        if cfg!(panic = "unwind") && CATCHING.get() {
            self.0.location.get_or_insert(Location::caller());
            // Unlike `panic!`, this does not run the panic hook, which would print.
            panic::resume_unwind(Box::new(self));
        }
        panic!("{self}")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The same text as `Display`, because this is what `unwrap` and a failing `main` show.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// This lets `?` work in a data set or a backend of your own.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error::new(ErrorKind::Io, "io", error)
    }
}

/// Runs `f`, and turns any Furnace failure on this thread, out of memory included, into an [`Error`].
///
/// Nothing is printed, and the library stays usable. Other panics pass through. It relies on unwinding, so it
/// catches nothing in a program built with `panic = "abort"`.
///
/// ```
/// use furnace::{ErrorKind, catch, zeros};
///
/// let error = catch(|| zeros([2, 3]) + zeros([4])).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::Shape);
/// ```
pub fn catch<T>(f: impl FnOnce() -> T) -> Result<T> {
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(f));
    CATCHING.set(outer);
    outcome.map_err(|payload| match payload.downcast::<Error>() {
        Ok(error) => *error,
        Err(other) => panic::resume_unwind(other),
    })
}

/// `unwrap` for Furnace errors.
pub trait OrRaise<T> {
    /// Gives the value, or raises the error at the caller's line.
    fn or_raise(self) -> T;
}

impl<T> OrRaise<T> for Result<T> {
    #[inline]
    #[track_caller]
    fn or_raise(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => error.raise(),
        }
    }
}

/// Raises an error of the given kind, for the given operation, with a formatted problem.
#[doc(hidden)]
#[macro_export]
macro_rules! __fail {
    ($kind:ident, $operation:expr, $($problem:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, $operation, format_args!($($problem)+)).raise()
    };
}

/// Raises an error as `fail!` does, unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! __ensure {
    ($condition:expr, $($error:tt)+) => {
        match $condition {
            true => {}
            false => $crate::__fail!($($error)+),
        }
    };
}

pub use {__ensure as ensure, __fail as fail};
