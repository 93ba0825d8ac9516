//! Loading a file's tensors into a tree.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use furnace_core::internal::{self, Leaf, Saved, strip_path};
use furnace_core::{Result, Tensor, Tree};

use super::formats;
use super::problem::{Outcome, about, excerpt, malformed, require};

/// Options of [`load_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    renames: Vec<(String, String)>,
    skipped: Vec<String>,
    allow_missing: bool,
    allow_unexpected: bool,
    cast: bool,
}

impl LoadOptions {
    /// The default options, under which the file and the tree must agree in every name, shape and dtype.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the file's names at or under `from` as if they were under `to`. Either may be empty, so `rename("module", "")`
    /// strips a prefix. Of several rules, the first that fits a name is used.
    pub fn rename(mut self, from: &str, to: &str) -> Self {
        self.renames.push((from.trim_end_matches('.').into(), to.trim_end_matches('.').into()));
        self
    }

    /// Leaves out the names at or under `path`, after renaming, in both the file and the tree: a classifier's new head, say.
    pub fn skip(mut self, path: &str) -> Self {
        self.skipped.push(path.trim_end_matches('.').into());
        self
    }

    /// Sets whether a tensor that the file lacks keeps its value. The default is `false`.
    pub fn allow_missing(self, allow_missing: bool) -> Self {
        Self { allow_missing, ..self }
    }

    /// Sets whether the file may have tensors that the tree lacks. The default is `false`.
    pub fn allow_unexpected(self, allow_unexpected: bool) -> Self {
        Self { allow_unexpected, ..self }
    }

    /// Sets both of those, like `strict=False` in PyTorch. A file that has nothing for the tree is still an error.
    pub fn partial(self, partial: bool) -> Self {
        self.allow_missing(partial).allow_unexpected(partial)
    }

    /// Sets whether a tensor is cast to the dtype of the one that it replaces. The default is `false`.
    pub fn cast(self, cast: bool) -> Self {
        Self { cast, ..self }
    }

    fn renamed(&self, name: &str) -> String {
        match self.renames.iter().find_map(|(from, to)| Some((to, strip_path(name, from)?))) {
            Some((to, rest)) if to.is_empty() || rest.is_empty() => format!("{to}{rest}"),
            Some((to, rest)) => format!("{to}.{rest}"),
            None => name.to_owned(),
        }
    }

    fn skips(&self, name: &str) -> bool {
        self.skipped.iter().any(|path| strip_path(name, path).is_some())
    }
}

/// What a partial load left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The tree's paths that the file lacks.
    pub missing: Vec<String>,
    /// The file's names, after renaming, that the tree lacks.
    pub unexpected: Vec<String>,
}

/// Replaces every tensor of a [`Tree`] with the one that a file has under its path.
///
/// The file may be safetensors, an index of shards, `.npy`, `.npz` or a PyTorch state dict, whatever its name, or a model's
/// folder. Each tensor goes to the device of the one that it replaces, and stays frozen or a `requires_grad` variable if that
/// was. An optimizer gets the state that the file has.
///
/// If anything fails the tree is left as it was, and the error lists every missing, unexpected and misshapen name.
pub fn load(path: impl AsRef<Path>, tree: &mut impl Tree) -> Result<()> {
    load_with(path, tree, LoadOptions::new()).map(drop)
}

/// [`load`] with options to rename, leave out and cast.
pub fn load_with(path: impl AsRef<Path>, tree: &mut impl Tree, options: LoadOptions) -> Result<LoadReport> {
    about("load", path.as_ref(), || {
        let mut matching = Matching::new(path.as_ref(), options)?;
        let (names, mut loaded): (Vec<String>, _) = (matching.unused.keys().cloned().collect(), tree.mirror());
        let skipped = matching.options.skipped.clone();
        internal::update_from(&mut loaded, Some(Saved { paths: &names, skipped: &skipped }), &mut |leaf, tensor| {
            matching.fill(leaf, tensor)
        });
        let report = matching.finish()?;
        *tree = loaded;
        Ok(report)
    })
}

/// Reads all the tensors of any file that [`load`] takes, by name, onto the CPU. An `.npy` file's has the empty name.
pub fn load_map(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    about("load_map", path.as_ref(), || formats::read(path.as_ref()))
}

/// Reads a file that holds one tensor, as an `.npy` file does, onto the CPU.
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    about("load_tensor", path.as_ref(), || {
        let mut tensors = formats::read(path.as_ref())?;
        let (count, only) = (tensors.len(), tensors.pop_first().filter(|_| tensors.is_empty()));
        only.map(|(_, tensor)| tensor).ok_or_else(|| malformed!("it has {count} tensors, not one; use `load_map`"))
    })
}

/// Pairs a file's tensors with a tree's leaves, and notes everything that does not fit.
#[derive(Default)]
struct Matching {
    options: LoadOptions,
    unused: BTreeMap<String, Tensor>,
    seen: HashSet<String>,
    missing: Vec<String>,
    misshapen: Vec<String>,
    mistyped: Vec<String>,
    repeated: Vec<String>,
}

impl Matching {
    fn new(path: &Path, options: LoadOptions) -> Outcome<Matching> {
        let renamed = formats::read(path)?.into_iter().map(|(name, tensor)| (options.renamed(&name), tensor));
        let unused = formats::unique(renamed.filter(|(name, _)| !options.skips(name)).collect());
        Ok(Matching {
            unused: unused.map_err(|problem| problem.within("after renaming"))?,
            options,
            ..Matching::default()
        })
    }

    fn fill(&mut self, leaf: Leaf, old: &mut Tensor) {
        let (path, vacant) = (leaf.path(), internal::is_vacant(old));
        if self.options.skips(path) || vacant && !self.unused.contains_key(path) {
            return;
        }
        if !self.seen.insert(path.to_owned()) {
            return self.repeated.push(excerpt(path));
        }
        let Some(new) = self.unused.remove(path) else { return self.missing.push(path.to_owned()) };
        if vacant {
            *old = new.contiguous();
        } else if new.shape() != old.shape() {
            self.misshapen.push(format!(
                "{} is {:?} in the file and {:?} here",
                leaf.describe(),
                new.shape(),
                old.shape()
            ));
        } else if internal::as_number(old).is_some() {
            *old = if new.is_floating_point() {
                internal::operand(new.item())
            } else {
                internal::operand(new.item_as::<i64>())
            };
        } else if new.dtype() != old.dtype() && !self.options.cast {
            self.mistyped.push(format!("{} is {} in the file and {} here", leaf.describe(), new.dtype(), old.dtype()));
        } else {
            let new = new.to(old.dtype()).contiguous().to(old.device());
            *old = internal::with_outermost(&new, internal::has_outermost(old));
        }
    }

    fn finish(self) -> Outcome<LoadReport> {
        let report = LoadReport { missing: self.missing, unexpected: self.unused.into_keys().collect() };
        let some_found = report.missing.len() < self.seen.len() || self.seen.is_empty();
        let unless = |allowed: bool, names: &[String]| -> Vec<String> {
            names.iter().filter(|_| !(allowed && some_found)).map(|name| format!("`{}`", name.escape_debug())).collect()
        };
        let lists = [
            ("missing from the file", unless(self.options.allow_missing, &report.missing)),
            ("unexpected in the file", unless(self.options.allow_unexpected, &report.unexpected)),
            ("misshapen", self.misshapen),
            ("of another dtype, which the option `cast(true)` converts", self.mistyped),
            ("paths that two of the tree's tensors share", self.repeated),
        ];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let problems: String = lists.map(|(kind, names)| format!("\n  {kind}: {}", names.join(", "))).collect();
        require!(
            problems.is_empty(),
            "it does not fit the tree, which is unchanged{problems}{}",
            suggest_rename(&report)
        );
        Ok(report)
    }
}

/// Notices the commonest cause: a prefix on one side, such as the `module` of PyTorch's `DataParallel`.
fn suggest_rename(report: &LoadReport) -> String {
    let prefix = |long: &str, short: &str| Some(long.strip_suffix(short)?.strip_suffix('.')?.to_owned());
    let rule = report.missing.first().and_then(|ours| {
        report.unexpected.iter().find_map(|theirs| {
            let stripped = prefix(theirs, ours).map(|from| (from, String::new()));
            stripped.or_else(|| Some((String::new(), prefix(ours, theirs)?)))
        })
    });
    rule.map(|(from, to)| format!("\n  the names may differ by a prefix; try the option `rename({from:?}, {to:?})`"))
        .unwrap_or_default()
}
