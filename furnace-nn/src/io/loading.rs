//! Loading a file's tensors into a tree.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use furnace_core::internal::{self, Leaf, Saved, strip_path};
use furnace_core::{Result, Tensor, Tree};

use super::formats;
use super::problem::{Outcome, about, excerpt, malformed, require};
use super::values::{self, Notes, Restoring, Values, ancestors};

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

    /// Renames what a file holds, and leaves out what is skipped.
    fn select<T>(&self, named: impl IntoIterator<Item = (String, T)>) -> Outcome<BTreeMap<String, T>> {
        let renamed = named.into_iter().map(|(name, item)| (self.renamed(&name), item));
        let selected = formats::unique(renamed.filter(|(name, _)| !self.skips(name)).collect());
        selected.map_err(|problem| if self.renames.is_empty() { problem } else { problem.within("after renaming") })
    }

    fn skips(&self, name: &str) -> bool {
        self.skipped.iter().any(|path| strip_path(name, path).is_some())
    }
}

/// What a load left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The tree's paths that the file lacks.
    pub missing: Vec<String>,
    /// The file's names, after renaming, that the tree lacks.
    pub unexpected: Vec<String>,
    /// The tree's plain values and settings that the file lacks, as those of other programs do. They stay as they were.
    pub missing_values: Vec<String>,
    /// The names, after renaming, of what the file has besides tensors and the tree has no field for.
    pub passed_over: Vec<String>,
}

/// Replaces every tensor of a [`Tree`] with the one that a file has under its path.
///
/// The file may be safetensors, an index of shards, `.npy`, `.npz` or a PyTorch state dict, whatever its name, or a model's
/// folder. Each tensor goes to the device of the one that it replaces, and stays frozen or a `requires_grad` variable if that
/// was. An optimizer gets the state that the file has. A plain number, `bool`, `char` or `String` gets the file's value if
/// there is one, and otherwise stays as it is.
///
/// If anything fails the tree is left as it was, and the error lists every missing, unexpected and misshapen name.
pub fn load(path: impl AsRef<Path>, tree: &mut impl Tree) -> Result<()> {
    load_with(path, tree, LoadOptions::new()).map(drop)
}

/// [`load`] with options to rename, leave out and cast.
pub fn load_with(path: impl AsRef<Path>, tree: &mut impl Tree, options: LoadOptions) -> Result<LoadReport> {
    about("load", path.as_ref(), || {
        let file = formats::read(path.as_ref())?;
        let (tensors, values) = (options.select(file.tensors)?, options.select(file.values)?);
        let names: Vec<String> = tensors.keys().cloned().collect();
        let scalars = tensors.iter().filter(|(_, tensor)| tensor.shape().is_empty());
        let scalars: BTreeMap<_, _> = scalars.map(|(name, tensor)| (name.clone(), tensor.clone())).collect();
        let scalar = |path: &str| scalars.get(path).map(values::text_of);
        let mut restoring = Restoring::new(&values, &scalar, &options.skipped);
        let mut matching = Matching { options: options.clone(), unused: tensors, ..Matching::default() };
        let mut loaded = tree.mirror();
        let saved = Saved { values: &mut restoring, paths: &names, skipped: &options.skipped };
        internal::update_from(&mut loaded, Some(saved), &mut |leaf, tensor| matching.fill(leaf, tensor));
        let report = matching.finish(&values, restoring.notes)?;
        *tree = loaded;
        Ok(report)
    })
}

/// Reads all the tensors of any file that [`load`] takes, by name, onto the CPU. An `.npy` file's has the empty name.
pub fn load_map(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    about("load_map", path.as_ref(), || formats::unique(formats::read(path.as_ref())?.tensors))
}

/// Reads a file that holds one tensor, as an `.npy` file does, onto the CPU.
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    about("load_tensor", path.as_ref(), || {
        let mut tensors = formats::unique(formats::read(path.as_ref())?.tensors)?;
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

    /// Sorts out what was left over on either side.
    fn report(&mut self, values: &Values, notes: &Notes) -> LoadReport {
        let mut report = LoadReport { missing_values: notes.missing.clone(), ..LoadReport::default() };
        for path in std::mem::take(&mut self.missing) {
            let optional = ancestors(&path).any(|above| notes.optional.contains(above));
            if optional { report.missing_values.push(path) } else { report.missing.push(path) }
        }
        for name in &notes.scalars {
            self.unused.remove(name);
        }
        report.unexpected.extend(self.unused.keys().cloned());
        // A tree may lack a field that was saved. But if it has a `Vec` of structs, say, that is shorter than the saved one,
        // passing over the rest would lose it in silence. Where the container has tensors, those decide whether it fits.
        let above_tensors: HashSet<&str> = self.seen.iter().flat_map(|path| ancestors(path)).collect();
        for name in values.keys().filter(|&name| !notes.restored.contains(name) && !values::is_bookkeeping(name)) {
            let wanted =
                ancestors(name).any(|above| notes.containers.contains(above) && !above_tensors.contains(above));
            if wanted { report.unexpected.push(name.clone()) } else { report.passed_over.push(name.clone()) }
        }
        report
    }

    fn finish(mut self, values: &Values, notes: Notes) -> Outcome<LoadReport> {
        let some_found = self.missing.len() < self.seen.len() || self.seen.is_empty();
        let report = self.report(values, &notes);
        let unless = |allowed: bool, names: &[String]| -> Vec<String> {
            names.iter().filter(|_| !(allowed && some_found)).map(|name| format!("`{}`", name.escape_debug())).collect()
        };
        let lists = [
            ("missing from the file", unless(self.options.allow_missing, &report.missing)),
            ("unexpected in the file", unless(self.options.allow_unexpected, &report.unexpected)),
            ("misshapen", self.misshapen),
            ("of another dtype, which the option `cast(true)` converts", self.mistyped),
            ("values that their fields cannot hold", notes.unfit),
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
