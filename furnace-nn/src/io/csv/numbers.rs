//! Numbers as people write them.

use std::borrow::Cow;

/// What stands before a number's fraction. The other of the two may separate thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Point,
    Comma,
}

/// Whether a cell says that there is no value.
pub(super) fn is_missing(cell: &str) -> bool {
    ["", "na", "n/a", "#n/a", "null", "none", "?", "-"].iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub(super) fn is_number(cell: &str) -> bool {
    plain(cell, Mark::Point).is_some() || plain(cell, Mark::Comma).is_some()
}

/// The only mark under which the cell is a number, if there is just one.
pub(super) fn evidence(cell: &str) -> Option<Mark> {
    if !cell.contains(['.', ',']) {
        return None;
    }
    match (plain(cell, Mark::Point), plain(cell, Mark::Comma)) {
        (Some(_), None) => Some(Mark::Point),
        (None, Some(_)) => Some(Mark::Comma),
        _ => None,
    }
}

/// Rewrites a number in the form that Rust parses. True and false are 1 and 0.
pub(super) fn plain(cell: &str, mark: Mark) -> Option<Cow<'_, str>> {
    let (decimal, thousands) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    if !cell.contains(thousands) && cell.parse::<f64>().is_ok() {
        return Some(cell.into());
    }
    if let Some(truth) = ["false", "true"].iter().position(|word| cell.eq_ignore_ascii_case(word)) {
        return Some(["0", "1"][truth].into());
    }
    let cell = cell.replace('\u{2212}', "-");
    let (sign, unsigned) = cell.split_at(usize::from(cell.starts_with(['+', '-'])));
    let (whole, rest) = unsigned.split_at(unsigned.find([decimal, 'e', 'E']).unwrap_or(unsigned.len()));
    let groups: Vec<&str> = whole.split([thousands, ' ', '\u{A0}', '\u{202F}', '\u{2009}', '\'', '’']).collect();
    let well_grouped = match groups[..] {
        [first, ref others @ ..] if !others.is_empty() => {
            (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && others.iter().all(|group| group.len() == 3)
                && !rest.starts_with(['e', 'E'])
        }
        _ => true,
    };
    let number = format!("{sign}{}{}", groups.concat(), rest.replacen(decimal, ".", 1));
    (well_grouped && !rest.contains(thousands) && number.parse::<f64>().is_ok()).then_some(number.into())
}
