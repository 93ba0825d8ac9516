//! Loading a file's tensors into a tree.

use std::collections::BTreeMap;
use std::path::Path;

use furnace_core::internal::trees;
use furnace_core::internal::trees::Saved;
use furnace_core::{Result, Tensor, Tree};

use super::contents::{self, Stored};
use super::load_options::{LoadOptions, LoadReport};
use super::matching::Matching;
use super::problem::{Outcome, Problem, about, excerpt, malformed};
use super::values::{self, Restoring, Values};
use super::{formats, memory};

/// What a file holds, after renaming and skipping.
struct Selection {
    tensors: BTreeMap<String, Stored>,
    values: Values,
    passed_over: Vec<String>,
}

impl Selection {
    fn read(path: &Path, options: &LoadOptions) -> Outcome<Selection> {
        let file = formats::read(path)?;
        let explain =
            |problem: Problem| if options.renames.is_empty() { problem } else { problem.within("after renaming") };
        let passed_over = options.select(file.passed_over.into_iter().map(|name| (name, ())));
        Ok(Selection {
            tensors: contents::unique(options.select(file.tensors)).map_err(explain)?,
            values: contents::unique(options.select(file.values)).map_err(explain)?,
            passed_over: memory::collect(passed_over.map(|(name, ())| name))?,
        })
    }
}

/// Replaces every tensor of a [`Tree`] with the one that a file has under its path.
///
/// The file may be safetensors, an index of shards, GGUF, `.npy`, `.npz` or a PyTorch state dict, whatever its name, or a model's
/// folder. Each tensor goes to the device of the one that it replaces, and stays frozen or a `requires_grad` variable if that
/// was. An optimizer gets the state that the file has. A plain number, `bool`, `char` or `String` gets the file's value if
/// there is one, and otherwise stays as it is, unless it seems to have been renamed. Fields that hold one variable stay tied, unless the file has different values
/// for them. A tensor that is quantised in the file stays so.
///
/// If anything fails the tree is left as it was, and the error lists every missing, unexpected and misshapen name.
pub fn load(path: impl AsRef<Path>, tree: &mut impl Tree) -> Result<()> {
    load_with(path, tree, LoadOptions::new()).map(drop)
}

/// [`load`] with options to rename, leave out and cast.
pub fn load_with(path: impl AsRef<Path>, tree: &mut impl Tree, options: LoadOptions) -> Result<LoadReport> {
    about("load", path.as_ref(), || {
        let Selection { tensors, values, passed_over } = Selection::read(path.as_ref(), &options)?;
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
        let Selection { tensors, values, mut passed_over } = Selection::read(path.as_ref(), &options)?;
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
