//! Choosing the leaves of a tree by their paths.

use std::collections::HashMap;
use std::fmt;
use std::ops::Not;

use smallvec::SmallVec;

use super::visit::{inspect, strip_path};
use crate::error::{ensure, fail};
use crate::{Error, ErrorKind, Result, Tensor, Tree};

/// A choice among the tensors of a tree, as [`Tree::freeze`] and an optimizer's `group` take it.
///
/// A string is a *pattern*: a dotted path, in which `*` stands for any text, dots included. It chooses the tensors at the
/// paths that it matches, and under them. The empty pattern is the whole tree. A list of patterns chooses what any of them
/// does, [`from_fn`](Self::from_fn) chooses by a predicate, and `!` gives the rest.
///
/// ```
/// use furnace::prelude::*;
///
/// let model = nn::Sequential::new().layer(nn::Linear::new(2, 2)).layer(nn::LayerNorm::new(2));
/// assert_eq!(Selector::from("*.bias").select(&model), ["0.bias", "1.bias"]);
/// assert_eq!((!Selector::from(["1", "*.bias"])).select(&model), ["0.weight"]);
/// assert_eq!(Selector::from_fn(&model, |_, tensor| tensor.ndim() > 1).select(&model), ["0.weight"]);
/// ```
///
/// A pattern that matches nothing is an error wherever the selector is used. A selector is a `Tree`, so it can be saved.
#[derive(Clone, Debug, PartialEq, Tree)]
#[must_use]
pub struct Selector {
    patterns: Vec<String>,
    /// The whole paths of the tensors that a predicate chose.
    paths: Vec<String>,
    is_inverted: bool,
}

impl Selector {
    /// Chooses the tensors of `tree` for which `predicate`, given the path and the tensor, is true. It is asked now, and the
    /// selector keeps the paths.
    ///
    /// # Panics
    /// If it is true for none.
    #[track_caller]
    pub fn from_fn(tree: &impl Tree, mut predicate: impl FnMut(&str, &Tensor) -> bool) -> Selector {
        let mut paths = Vec::new();
        inspect(tree, &mut |leaf, tensor| {
            if !tensor.is_number() && predicate(leaf.path(), tensor) {
                paths.push(leaf.path().to_owned());
            }
        });
        ensure!(!paths.is_empty(), Value, "Selector", "the predicate is true for no tensor; {}", first_paths(tree));
        Selector { patterns: Vec::new(), paths, is_inverted: false }
    }

    /// Whether it chooses what is at this path.
    pub fn matches(&self, path: &str) -> bool {
        let is_named = self.paths.iter().any(|own| own == path);
        let is_matched = self.patterns.iter().any(|pattern| covers(pattern, path));
        (is_named || is_matched) != self.is_inverted
    }

    /// The paths of the tensors that it chooses.
    ///
    /// # Panics
    /// If one of its patterns matches nothing.
    #[track_caller]
    pub fn select(&self, tree: &impl Tree) -> Vec<String> {
        self.chosen_leaves("Selector", tree).into_iter().flatten().collect()
    }

    /// For each leaf, its path if it is chosen.
    #[track_caller]
    pub(super) fn chosen_leaves(&self, operation: &str, tree: &impl Tree) -> Vec<Option<String>> {
        let mut matcher = Matcher::new([self]);
        let mut chosen = Vec::new();
        inspect(tree, &mut |leaf, tensor| {
            let is_chosen = !matcher.find(leaf.path()).is_empty() && !tensor.is_number();
            chosen.push(is_chosen.then(|| leaf.path().to_owned()));
        });
        if let Some((_, pattern)) = matcher.first_unmatched() {
            fail!(Value, operation, "no tensor is at or under `{pattern}`; {}", hint_for(pattern, tree));
        }
        chosen
    }
}

/// Words that show what a tree's paths look like.
pub fn first_paths(tree: &impl Tree) -> String {
    let mut paths = Vec::new();
    inspect(tree, &mut |leaf, _| paths.extend((paths.len() < 8).then(|| leaf.path().to_owned())));
    format!("the tree's paths begin {paths:?}")
}

/// What to tell a user whose pattern has matched nothing. Other libraries match a layer by its last name alone.
pub fn hint_for(pattern: &str, tree: &impl Tree) -> String {
    let (anywhere, mut would_match) = (format!("*.{pattern}"), false);
    inspect(tree, &mut |leaf, _| would_match |= covers(&anywhere, leaf.path()));
    if would_match { format!("a pattern starts at the root, so write `{anywhere}`") } else { first_paths(tree) }
}

/// The selector for what `inner` chooses under what `outer` does.
pub fn nested_selector(operation: &str, outer: &Selector, inner: &Selector) -> Result<Selector> {
    let has_wildcard = outer.patterns.iter().any(|pattern| pattern.contains('*'));
    if outer.is_inverted || inner.is_inverted || !outer.paths.is_empty() || (has_wildcard && !inner.paths.is_empty()) {
        let problem = format!("{inner} cannot be nested in {outer}; choose from the whole model instead");
        return Err(Error::new(ErrorKind::Value, operation, problem));
    }
    let under_outer = |ends: &[String]| {
        let mut joined = Vec::new();
        for start in &outer.patterns {
            for end in ends {
                let dot = if start.is_empty() || end.is_empty() { "" } else { "." };
                joined.push(format!("{start}{dot}{end}"));
            }
        }
        joined
    };
    Ok(Selector { patterns: under_outer(&inner.patterns), paths: under_outer(&inner.paths), is_inverted: false })
}

/// The path, and each that it lies under.
fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    let ends = path.match_indices('.').map(|(dot, _)| dot);
    [0, path.len()].into_iter().chain(ends).map(|end| &path[..end])
}

fn covers(pattern: &str, path: &str) -> bool {
    let Some((start, wild)) = pattern.split_once('*') else { return strip_path(path, pattern).is_some() };
    let (middle, end) = wild.rsplit_once('*').unwrap_or(("", wild));
    prefixes(path).any(|prefix| {
        let between = prefix.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
        between.is_some_and(|between| has_in_order(between, middle.split('*')))
    })
}

fn has_in_order<'a>(mut text: &str, parts: impl Iterator<Item = &'a str>) -> bool {
    for part in parts {
        let Some((_, rest)) = text.split_once(part) else { return false };
        text = rest;
    }
    true
}

/// Finds which of several selectors choose each leaf, and notes which patterns have matched. Only patterns with a `*` are
/// tried one by one, so a selector for each leaf of a large model takes linear time.
pub struct Matcher<'a> {
    entries: Vec<Entry<'a>>,
    /// The positions of the entries without a `*`, by their text.
    literals: HashMap<&'a str, SmallVec<[usize; 1]>>,
    wildcards: Vec<usize>,
    /// The positions of the inverted selectors.
    inverted: Vec<usize>,
}

/// One pattern or path of a selector.
struct Entry<'a> {
    text: &'a str,
    selector: usize,
    is_whole_path: bool,
    has_matched: bool,
}

impl<'a> Matcher<'a> {
    /// Makes a matcher that has seen no leaf.
    pub fn new(selectors: impl IntoIterator<Item = &'a Selector>) -> Matcher<'a> {
        let mut matcher =
            Matcher { entries: Vec::new(), literals: HashMap::new(), wildcards: Vec::new(), inverted: Vec::new() };
        for (position, selector) in selectors.into_iter().enumerate() {
            for pattern in &selector.patterns {
                matcher.add(pattern, position, false);
            }
            for path in &selector.paths {
                matcher.add(path, position, true);
            }
            if selector.is_inverted {
                matcher.inverted.push(position);
            }
        }
        matcher
    }

    fn add(&mut self, text: &'a str, selector: usize, is_whole_path: bool) {
        if text.contains('*') && !is_whole_path {
            self.wildcards.push(self.entries.len());
        } else {
            self.literals.entry(text).or_default().push(self.entries.len());
        }
        // The whole tree is there even if it has no leaves.
        self.entries.push(Entry { text, selector, is_whole_path, has_matched: text.is_empty() && !is_whole_path });
    }

    /// The positions of the selectors that choose the leaf at `path`, in order.
    #[inline]
    pub fn find(&mut self, path: &str) -> SmallVec<[usize; 2]> {
        if self.entries.is_empty() && self.inverted.is_empty() { SmallVec::new() } else { self.search(path) }
    }

    fn search(&mut self, path: &str) -> SmallVec<[usize; 2]> {
        let literals = prefixes(path).filter_map(|prefix| self.literals.get(prefix)).flatten();
        let mut found = SmallVec::<[usize; 2]>::new();
        for &position in literals.chain(&self.wildcards) {
            let entry = &mut self.entries[position];
            let matches = if entry.is_whole_path { entry.text == path } else { covers(entry.text, path) };
            if matches {
                entry.has_matched = true;
                found.push(entry.selector);
            }
        }
        found.sort_unstable();
        found.dedup();
        for &selector in &self.inverted {
            match found.binary_search(&selector) {
                Ok(place) => drop(found.remove(place)),
                Err(place) => found.insert(place, selector),
            }
        }
        found
    }

    /// A pattern that has matched no leaf so far, with the position of its selector.
    pub fn first_unmatched(&self) -> Option<(usize, &'a str)> {
        self.entries.iter().find(|entry| !entry.has_matched).map(|entry| (entry.selector, entry.text))
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for Selector {
    fn from(pattern: &S) -> Selector {
        Selector::from([pattern])
    }
}

impl From<String> for Selector {
    fn from(pattern: String) -> Selector {
        Selector::from([pattern])
    }
}

impl<S: AsRef<str>, const N: usize> From<[S; N]> for Selector {
    fn from(patterns: [S; N]) -> Selector {
        Selector::from(Vec::from(patterns))
    }
}

impl<S: AsRef<str>> From<Vec<S>> for Selector {
    fn from(patterns: Vec<S>) -> Selector {
        let patterns = patterns.iter().map(|pattern| pattern.as_ref().to_owned()).collect();
        Selector { patterns, paths: Vec::new(), is_inverted: false }
    }
}

impl From<&Selector> for Selector {
    fn from(selector: &Selector) -> Selector {
        selector.clone()
    }
}

/// Chooses the tensors that this selector does not.
impl Not for Selector {
    type Output = Selector;

    fn not(self) -> Selector {
        Selector { is_inverted: !self.is_inverted, ..self }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<&String> = self.patterns.iter().chain(&self.paths).collect();
        write!(f, "{}{texts:?}", if self.is_inverted { "!" } else { "" })
    }
}
