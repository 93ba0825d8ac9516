//! The plain values of a tree, such as a step counter. A file keeps them beside its tensors, as a JSON object of texts.

use std::collections::{BTreeMap, BTreeSet};

use furnace_core::internal::trees::{Plain, SavedValues, VARIANT};
use furnace_core::internal::{gradients, trees};
use furnace_core::{DType, Tree};
use serde_json::json;

use super::contents::Stored;
use super::load_options::LoadOptions;
use super::problem::{Outcome, excerpt, malformed};

/// Each value's text, by its path.
pub(super) type Values = BTreeMap<String, String>;

/// What the JSON is filed under.
pub(super) const KEY: &str = "furnace_values";

const UNUSED: &str = "#unused";

/// Numbers the enums that share a path, as one does with another that is its variant's only field.
#[derive(Default)]
struct Variants(BTreeMap<String, usize>);

impl Variants {
    /// What the value at a path is filed under.
    fn name(&mut self, path: &str) -> String {
        if path.rsplit('.').next() != Some(VARIANT) {
            return path.to_owned();
        }
        let count = self.0.entry(path.to_owned()).or_default();
        *count += 1;
        format!("{path}.{}", *count - 1)
    }
}

pub(super) fn of(tree: &impl Tree) -> Outcome<Values> {
    let mut values = Values::new();
    let mut shared = None;
    let mut variants = Variants::default();
    trees::inspect_values(tree, &mut |path, value| {
        let path = &variants.name(path);
        if values.insert(path.to_owned(), value.to_text()).is_some_and(|other| other != values[path]) {
            shared = Some(excerpt(path));
        }
    });
    trees::inspect_whole(tree, true, &mut |leaf, tensor| {
        if leaf.is_trained() && gradients::is_unused(tensor) {
            values.insert(unused_mark(leaf.path()), true.to_string());
        }
    });
    match shared {
        Some(path) => Err(malformed!("two different values have the name {path}; rename one of the fields")),
        None => Ok(values),
    }
}

/// The name of the value which says that the zeros at `path` are the gradient of a parameter that no loss has used.
pub(super) fn unused_mark(path: &str) -> String {
    if path.is_empty() { UNUSED.to_owned() } else { format!("{path}.{UNUSED}") }
}

pub(super) fn to_json(values: &Values) -> String {
    json!(values).to_string()
}

pub(super) fn from_json(json: &str) -> Outcome<Values> {
    serde_json::from_str(json).map_err(|error| malformed!("its plain values are damaged: {error}"))
}

/// Whether a value is the length of a container, a key of a map, a variant or an [`unused_mark`], and so nothing that the user named.
pub(super) fn is_bookkeeping(path: &str) -> bool {
    let mut segments = path.rsplit('.');
    matches!(segments.next(), Some("#len" | UNUSED)) || matches!(segments.next(), Some("#key" | VARIANT))
}

/// The text of a tensor without dimensions, which is how other programs save a number.
fn text_of(scalar: &Stored) -> Option<String> {
    let scalar = scalar.clone().into_tensor(false).ok().filter(|scalar| !scalar.is_complex())?;
    Some(match scalar.dtype() {
        DType::Bool => scalar.item_as::<bool>().to_string(),
        dtype if dtype.is_floating_point() => scalar.item().to_string(),
        _ => scalar.item_as::<i64>().to_string(),
    })
}

/// A path, and those above it up to the empty one.
pub(super) fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| (!path.is_empty()).then(|| path.rsplit_once('.').unwrap_or_default().0))
}

/// Gives a tree's plain values what a file has for them, and notes everything that does not fit.
pub(super) struct Restoring<'a> {
    values: &'a Values,
    /// The file's tensors that have no dimensions.
    scalars: &'a BTreeMap<String, Stored>,
    options: &'a LoadOptions,
    variants: Variants,
    pub(super) notes: Notes,
}

/// What became of the values. All but `unfit` hold paths.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) restored: BTreeSet<String>,
    /// The file's tensors that were taken for plain values.
    pub(super) scalars: Vec<String>,
    pub(super) missing: Vec<String>,
    pub(super) unfit: Vec<String>,
    /// The tree's `Option`s, `Vec`s and maps.
    pub(super) containers: BTreeSet<String>,
    /// The parts of the tree whose tensors a file may lack.
    pub(super) optional: BTreeSet<String>,
}

impl<'a> Restoring<'a> {
    pub(super) fn new(values: &'a Values, scalars: &'a BTreeMap<String, Stored>, options: &'a LoadOptions) -> Self {
        Restoring { values, scalars, options, variants: Variants::default(), notes: Notes::default() }
    }

    /// A file without the variant, as other programs write, leaves it as it is.
    fn restore_variant(&mut self, path: &str, place: &str, variant: &mut dyn Plain) {
        let Some(saved) = self.values.get(&self.variants.name(path)) else { return };
        if let Err(own) = variant.set_from_text(saved) {
            let (place, saved) = (excerpt(place), excerpt(saved));
            let mend = "set that variant before loading, or `skip` it";
            self.notes.unfit.push(format!("{place} has the variant {saved} in the file and `{own}` here ({mend})"));
        }
    }
}

impl SavedValues for Restoring<'_> {
    fn restore(&mut self, path: &str, value: &mut dyn Plain) {
        if self.options.skips(path) {
            return;
        }
        if let Some(place) = path.strip_suffix(VARIANT) {
            return self.restore_variant(path, place.trim_end_matches('.'), value);
        }
        let text = if let Some(text) = self.values.get(path) {
            self.notes.restored.insert(path.to_owned());
            text.clone()
        } else if let Some(text) = self.scalars.get(path).and_then(text_of) {
            self.notes.scalars.push(path.to_owned());
            text
        } else {
            return self.notes.missing.push(path.to_owned());
        };
        if let Err(kind) = value.set_from_text(&text) {
            self.notes.unfit.push(format!(
                "{} is {} in the file and of type {kind} here",
                excerpt(path),
                excerpt(&text)
            ));
        }
    }

    fn container(&mut self, path: &str) -> Option<usize> {
        self.notes.containers.insert(path.to_owned());
        let name = if path.is_empty() { "#len".to_owned() } else { format!("{path}.#len") };
        // A length that the file's values cannot fill is damage, and must not decide how much memory is taken.
        self.values.get(&name)?.parse().ok().filter(|&len| len <= self.values.len())
    }

    fn allow_absent(&mut self, path: &str) {
        self.notes.optional.insert(path.to_owned());
    }
}
