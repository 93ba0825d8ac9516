//! Loading a file's tensors into a tree.

use std::collections::BTreeMap;
use std::path::Path;

use furnace_core::internal::trees;
use furnace_core::internal::trees::{Saved, strip_path};
use furnace_core::{Result, Tensor, Tree};

use super::contents::{self, Stored};
use super::matching::Matching;
use super::problem::{Outcome, Problem, about, excerpt, malformed};
use super::values::{self, Restoring, Values};
use super::{formats, memory};

/// Options of [`load_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    renames: Vec<(String, String)>,
    skipped: Vec<String>,
    pub(super) allow_missing: bool,
    pub(super) allow_unexpected: bool,
    pub(super) cast: bool,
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

    /// Sets whether a tensor is cast to the dtype of the one that it replaces, eight-bit floats too, and quantised if that
    /// is. The default is `false`.
    pub fn cast(self, cast: bool) -> Self {
        Self { cast, ..self }
    }

    fn renamed(&self, name: String) -> String {
        match self.renames.iter().find_map(|(from, to)| Some((to, strip_path(&name, from)?))) {
            Some((to, rest)) if to.is_empty() || rest.is_empty() => format!("{to}{rest}"),
            Some((to, rest)) => format!("{to}.{rest}"),
            None => name,
        }
    }

    /// Renames what a file holds, and leaves out what is skipped.
    fn select<T>(&self, named: impl IntoIterator<Item = (String, T)>) -> impl Iterator<Item = (String, T)> {
        named.into_iter().map(|(name, item)| (self.renamed(name), item)).filter(|(name, _)| !self.skips(name))
    }

    fn read(&self, path: &Path) -> Outcome<Selection> {
        let file = formats::read(path)?;
        let explain =
            |problem: Problem| if self.renames.is_empty() { problem } else { problem.within("after renaming") };
        let passed_over = self.select(file.passed_over.into_iter().map(|name| (name, ())));
        Ok(Selection {
            tensors: contents::unique(self.select(file.tensors)).map_err(explain)?,
            values: contents::unique(self.select(file.values)).map_err(explain)?,
            passed_over: memory::collect(passed_over.map(|(name, ())| name))?,
        })
    }

    pub(super) fn skips(&self, name: &str) -> bool {
        self.skipped.iter().any(|path| strip_path(name, path).is_some())
    }
}

/// What a file holds, after renaming and skipping.
struct Selection {
    tensors: BTreeMap<String, Stored>,
    values: Values,
    passed_over: Vec<String>,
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
    /// The names, after renaming, of what is neither a tensor nor a number, and of saved values that have no field here.
    pub passed_over: Vec<String>,
}

/// Replaces every tensor of a [`Tree`] with the one that a file has under its path.
///
/// The file may be safetensors, an index of shards, GGUF, `.npy`, `.npz` or a PyTorch state dict, whatever its name, or a model's
/// folder. Each tensor goes to the device of the one that it replaces, and stays frozen or a `requires_grad` variable if that
/// was. An optimizer gets the state that the file has. A plain number, `bool`, `char` or `String` gets the file's value if
/// there is one, and otherwise stays as it is. Fields that hold one variable stay tied, unless the file has different values
/// for them. A tensor that is quantised in the file stays so.
///
/// If anything fails the tree is left as it was, and the error lists every missing, unexpected and misshapen name.
pub fn load(path: impl AsRef<Path>, tree: &mut impl Tree) -> Result<()> {
    load_with(path, tree, LoadOptions::new()).map(drop)
}

/// [`load`] with options to rename, leave out and cast.
pub fn load_with(path: impl AsRef<Path>, tree: &mut impl Tree, options: LoadOptions) -> Result<LoadReport> {
    about("load", path.as_ref(), || {
        let Selection { tensors, values, passed_over } = options.read(path.as_ref())?;
        let names = memory::collect(tensors.keys().cloned())?;
        let numbers = tensors.iter().filter(|(_, tensor)| tensor.is_number());
        let numbers = contents::unique(numbers.map(|(name, tensor)| (name.clone(), tensor.clone())))?;
        let mut restoring = Restoring::new(&values, &numbers, &options);
        let mut matching = Matching::new(&options, &values, tensors);
        let mut loaded = tree.mirror();
        let saved = Saved { values: &mut restoring, paths: &names, skipped: &options.skipped };
        trees::update_from(&mut loaded, Some(saved), &mut |leaf, tensor| matching.fill(leaf, tensor));
        matching.restore_ties(&mut loaded);
        let report = matching.finish(restoring.notes, passed_over)?;
        *tree = loaded;
        Ok(report)
    })
}

/// Reads all the tensors of any file that [`load`] takes, by name, onto the CPU. An `.npy` file's has the empty name.
pub fn load_map(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    load_map_with(path, LoadOptions::new()).map(|(tensors, _)| tensors)
}

/// [`load_map`] with options to rename and leave out, and with the report of what was passed over.
///
/// With [`cast`](LoadOptions::cast), eight-bit floats become `f32`.
pub fn load_map_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<(BTreeMap<String, Tensor>, LoadReport)> {
    about("load_map", path.as_ref(), || {
        let Selection { tensors, values, mut passed_over } = options.read(path.as_ref())?;
        let mut map = BTreeMap::new();
        for (name, tensor) in tensors {
            let explain = |problem: Problem| match problem.is_out_of_memory() {
                true => problem,
                false => malformed!("{}: {problem}; `load_map_with` takes options, such as `skip`", excerpt(&name)),
            };
            let tensor = tensor.into_tensor(options.cast).map_err(explain)?;
            memory::expect_headroom(map.len())?;
            map.insert(name, tensor);
        }
        for name in values.into_keys().filter(|name| !values::is_bookkeeping(name)) {
            memory::push(&mut passed_over, name)?;
        }
        Ok((map, LoadReport { passed_over, ..LoadReport::default() }))
    })
}

/// Reads a file that holds one tensor, as an `.npy` file does, onto the CPU.
pub fn load_tensor(path: impl AsRef<Path>) -> Result<Tensor> {
    about("load_tensor", path.as_ref(), || match <[_; 1]>::try_from(formats::read(path.as_ref())?.tensors) {
        Ok([(_, tensor)]) => tensor.into_tensor(false),
        Err(tensors) => Err(malformed!("it has {} tensors, not one; use `load_map`", tensors.len())),
    })
}
