//! How to load a file, and what came of it.

use furnace_core::internal::trees::strip_path;

/// Options of [`load_with`](super::load_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LoadOptions {
    pub(super) renames: Vec<(String, String)>,
    pub(super) skipped: Vec<String>,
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
    pub(super) fn select<T>(&self, named: impl IntoIterator<Item = (String, T)>) -> impl Iterator<Item = (String, T)> {
        named.into_iter().map(|(name, item)| (self.renamed(name), item)).filter(|(name, _)| !self.skips(name))
    }

    pub(super) fn skips(&self, name: &str) -> bool {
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
    /// The names, after renaming, of what is neither a tensor nor a number, and of saved values that have no field here.
    pub passed_over: Vec<String>,
}
