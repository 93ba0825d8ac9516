//! The kinds of value that the examples ask `clap` to check.

use std::ops::RangeInclusive;

use clap::builder::{NonEmptyStringValueParser, RangedI64ValueParser, TypedValueParser};
use clap::error::ErrorKind;

/// A whole number of at least 1.
pub fn count() -> impl TypedValueParser<Value = usize> {
    RangedI64ValueParser::new().range(1..=i64::from(u32::MAX))
}

/// A number in a range, which NaN never is.
pub fn real(range: RangeInclusive<f64>) -> impl TypedValueParser<Value = f64> {
    move |word: &str| match word.parse() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ if *range.end() == f64::MAX => Err(format!("give a number from {} up", range.start())),
        _ => Err(format!("give a number from {} to {}", range.start(), range.end())),
    }
}

/// Any text but an empty one.
pub fn text() -> impl TypedValueParser<Value = String> {
    NonEmptyStringValueParser::new()
}

/// Ends the program as `clap` does, for an argument whose fault shows only once the data or the model is open.
pub fn refuse(problem: &str) -> ! {
    clap::Error::raw(ErrorKind::ValueValidation, format!("{problem}\n")).exit()
}
