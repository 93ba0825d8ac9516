//! Saving a tree.

use std::path::Path;

use furnace_core::internal::arguments::options;
use furnace_core::internal::{arguments, numbers, trees};
use furnace_core::{ErrorKind, Point, Result, Scalar, Tensor, Tree};
use furnace_device::cpu;

use super::problem::{Outcome, Problem, about};
use super::values::{self, Values};
use super::{contents, numpy, safetensors};

options! {
    /// Options of [`save_with`].
    SaveOptions {
        /// Whether to compress an `.npz` file, the only kind that can be. The default is `false`.
        compress: bool = false, |compress: bool| compress;
    }
}

/// Saves a [`Tree`], or a tuple of references to trees, with each tensor under its path.
///
/// A name that ends with `.npy` or `.npz` gives that NumPy format, and any other gives safetensors. A checkpoint is just a
/// tree that also holds the optimizer, the schedule, a [`Generator`](furnace_core::Generator) and a loader's
/// [`Position`](crate::data::Position). Plain numbers, `bool`s, `char`s and `String`s are saved too, where other programs do
/// not take them for tensors. Fields marked `#[tree(static)]`, dtypes, devices and an enum's variant are not saved.
///
/// Saving is atomic: a kill or a full disk at any moment leaves the old file or the new one. Missing folders are made,
/// and a read-only file is not replaced.
pub fn save<T: Tree>(path: impl AsRef<Path>, tree: &impl Point<T>) -> Result<()> {
    save_with(path, tree, SaveOptions::new())
}

/// [`save`] with options.
pub fn save_with<T: Tree>(path: impl AsRef<Path>, tree: &impl Point<T>, options: SaveOptions) -> Result<()> {
    let tree = arguments::point(tree);
    let mut leaves = Vec::new();
    trees::inspect_whole(&tree, true, &mut |leaf, tensor| leaves.push((leaf.path().into(), tensor.clone())));
    about("save", path.as_ref(), || write(path.as_ref(), leaves, &values::of(&tree)?, options))
}

fn write(path: &Path, mut leaves: Vec<(String, Tensor)>, values: &Values, options: SaveOptions) -> Outcome<()> {
    leaves.retain(|(_, leaf)| !numbers::is_vacant(leaf));
    for (_, leaf) in &mut leaves {
        match numbers::as_number(leaf) {
            Some(Scalar::Int(number)) => *leaf = cpu().tensor(number),
            Some(number) => *leaf = cpu().tensor(number.to::<f64>()),
            None => {}
        }
    }
    let tensors: Vec<_> = contents::unique(leaves)?.into_iter().collect();
    let refuse = |text: &str| Err(Problem::new(ErrorKind::Value, text));
    match (&*path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase(), &tensors[..]) {
        ("npz", _) => furnace_atomic::replace(path, |out| numpy::write_npz(&tensors, values, options.compress, out)),
        _ if options.compress => refuse("only an `.npz` file can be compressed"),
        ("npy", [(_, tensor)]) => match values.keys().find(|name| !values::is_bookkeeping(name)) {
            Some(name) => {
                refuse(&format!("an `.npy` file has no place for `{name}`; use `.npz`, or save the tensor alone"))
            }
            None => furnace_atomic::replace(path, |out| numpy::write_npy(tensor, out)),
        },
        ("npy", _) => refuse("an `.npy` file holds exactly one tensor; for more, use `.npz`"),
        ("pt" | "pth" | "csv" | "tsv", _) => refuse(
            "that format is only read; end the name with `.safetensors`, which PyTorch reads too, `.npz` or `.npy`",
        ),
        _ => furnace_atomic::replace(path, |out| safetensors::write(tensors, values, out)),
    }
}
