//! Finding a column by its name.

use furnace_core::ErrorKind;
use unicode_normalization::UnicodeNormalization;

use crate::io::memory;
use crate::io::problem::{Outcome, Problem, excerpt, malformed};

/// A table's names, with an index that keeps a search short in a table of many columns.
#[derive(Clone)]
pub(super) struct Names {
    names: Vec<String>,
    /// Each name in its [loose] form, and its column, in sorted order.
    index: Vec<(String, usize)>,
}

/// What is left of a name without its case, its padding, and the way in which its accents are stored.
fn loose(name: &str) -> String {
    name.trim().to_lowercase().nfc().collect()
}

impl Names {
    /// If the names are from a comment, the first is found with its `#` too, as `# of rooms` must be.
    pub(super) fn new(names: &[String], from_comment: bool) -> Outcome<Names> {
        memory::expect_room(4 * names.iter().map(String::len).sum::<usize>())?;
        let mut index = memory::collect(names.iter().map(|name| loose(name)).zip(0..))?;
        if let Some(first) = names.first().filter(|_| from_comment) {
            memory::push(&mut index, (loose(&format!("# {first}")), 0))?;
        }
        index.sort_unstable();
        Ok(Names { names: memory::collect(names.iter().cloned())?, index })
    }

    pub(super) fn all(&self) -> &[String] {
        &self.names
    }

    pub(super) fn find(&self, name: &str) -> Outcome<usize> {
        let wanted = loose(name);
        let start = self.index.partition_point(|(name, _)| *name < wanted);
        let similar = self.index[start..].iter().take_while(|(name, _)| *name == wanted).map(|&(_, column)| column);
        let mut found: Vec<usize> = similar.clone().filter(|&column| self.names[column] == name).take(2).collect();
        if found.is_empty() {
            found.extend(similar.take(2));
        }
        match found[..] {
            [column] => Ok(column),
            [first, second, ..] => Err(malformed!(
                "columns {} and {} are both named {}; rename one, or set the option `skip_lines` if the header is lower",
                first + 1,
                second + 1,
                excerpt(name)
            )),
            [] => {
                let known = self.names.iter().take(50).map(|name| excerpt(name)).collect::<Vec<_>>().join(", ");
                let mend = "if those are not the names, set the option `skip_lines`, `header` or `separator`";
                Err(Problem::new(ErrorKind::Value, format_args!("no column is named `{name}` among {known}; {mend}")))
            }
        }
    }
}
