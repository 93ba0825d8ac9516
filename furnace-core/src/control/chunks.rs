//! `vmap` in chunks, which is a loop over them.

use super::trees::scan;
use crate::args::{Int, at_least, options};
use crate::dispatch::Scope;
use crate::transforms::batch::vmap;
use crate::tree::Point;
use crate::tree::leading::common_size;
use crate::{Tree, cat};

/// [`vmap`] with options.
///
/// With a chunk size it is a [`scan`] over the chunks, so `f` is traced, and its draws depend on that size.
///
/// ```
/// use furnace::{VmapOptions, tensor, vmap_with};
///
/// assert_eq!(vmap_with(|x| x * x, &tensor([1, 2, 3]), VmapOptions::new().chunk_size(2)), tensor([1, 4, 9]));
/// ```
#[track_caller]
pub fn vmap_with<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &impl Point<T>, options: VmapOptions) -> O {
    let _scope = Scope::enter("vmap");
    let input = at.to_tree();
    let (size, chunk) = match (common_size("vmap", &input), options.chunk_size) {
        (Some(size), Some(chunk)) if chunk < size => (size, chunk),
        _ => return vmap(f, &input),
    };
    let (chunks, rest) = (size / chunk, size % chunk);
    let whole_chunks = input.map_tensors(|leaf| leaf.narrow(0, 0, size - rest).unflatten(0, [chunks, chunk]));
    let ((), outputs) = scan(|(), examples: &T| ((), vmap(&f, examples)), &(), &whole_chunks);
    let outputs = outputs.map_tensors(|leaf| leaf.flatten(0, 1));
    if rest == 0 {
        return outputs;
    }
    let last = vmap(&f, &input.map_tensors(|leaf| leaf.narrow(0, size - rest, rest)));
    outputs.zip_tensors(&last, |first, last| cat([first, last], 0))
}

options! {
    /// Options of [`vmap_with`].
    VmapOptions {
        /// The most examples that are worked on at once, which bounds the memory. By default that is all of them.
        chunk_size: Option<usize> = None, |size: impl Int| Some(at_least("vmap", "chunk size", 1, size));
    }
}
