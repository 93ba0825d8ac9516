//! Running a function again as it ran the first time: with the same draws, the same default device, and `Buffer`s as it found them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::defer::Defer;
use crate::device::{chosen_device, with_chosen_device};
use crate::dispatch::next_level_id;
use crate::lock;
use crate::tree::buffer::Cell;
use crate::{Device, Generator, Tensor};

/// By the address of each cell, which holding the cell keeps from being used again.
type Values = HashMap<usize, (Arc<Cell>, Tensor)>;

/// One running first run or rerun. It stands between its function and the cells that are older than it.
#[derive(Clone)]
struct Layer {
    start: u64,
    /// In a first run, what each cell held when it was first touched. In a rerun, what the function sees in it.
    values: Arc<Mutex<Values>>,
    is_rerun: bool,
}

thread_local! {
    static LAYERS: RefCell<Vec<Layer>> = const { RefCell::new(Vec::new()) };
}

/// The state that a function's first run started from.
pub(super) struct Replay {
    generator: Generator,
    device: Option<Device>,
    found: Arc<Mutex<Values>>,
}

fn with_layer<R>(values: Arc<Mutex<Values>>, is_rerun: bool, f: impl FnOnce() -> R) -> R {
    LAYERS.with_borrow_mut(|layers| layers.push(Layer { start: next_level_id(), values, is_rerun }));
    let _leave = Defer(|| drop(LAYERS.with_borrow_mut(Vec::pop)));
    f()
}

impl Replay {
    /// Call this just before the first run.
    pub(super) fn start() -> Replay {
        Replay { generator: Generator::current(), device: chosen_device(), found: Arc::default() }
    }

    /// Runs `f` for real, and notes what it finds in `Buffer`s.
    pub(super) fn first<R>(&self, f: impl FnOnce() -> R) -> R {
        with_layer(self.found.clone(), false, f)
    }

    /// Runs `f` from the same state. It sees its own `Buffer` writes, and nobody else does.
    pub(super) fn again<R>(&self, f: impl FnOnce() -> R) -> R {
        let found = Arc::new(Mutex::new(lock(&self.found).clone()));
        with_layer(found, true, || with_chosen_device(self.device, || self.generator.clone().scope(f)))
    }
}

/// Whether this thread is inside a first run or a rerun.
pub(crate) fn is_replaying() -> bool {
    LAYERS.with_borrow(|layers| !layers.is_empty())
}

/// The layers that stand before a cell, outermost first.
fn layers_before(cell: &Cell) -> Vec<Layer> {
    LAYERS.with_borrow(|layers| layers.iter().filter(|layer| cell.is_older_than(layer.start)).cloned().collect())
}

fn read_through(layers: &[Layer], cell: &Arc<Cell>) -> Tensor {
    let Some((layer, outer)) = layers.split_last() else { return cell.read_directly() };
    let known = lock(&layer.values).get(&Arc::as_ptr(cell).addr()).map(|(_, value)| value.clone());
    match known {
        Some(value) if layer.is_rerun => value,
        Some(_) => read_through(outer, cell),
        None => {
            let value = read_through(outer, cell);
            lock(&layer.values).insert(Arc::as_ptr(cell).addr(), (cell.clone(), value.clone()));
            value
        }
    }
}

/// The value that running code sees in a cell.
pub(crate) fn read(cell: &Arc<Cell>) -> Tensor {
    read_through(&layers_before(cell), cell)
}

/// Writes a cell that has just been [`read`]. The innermost rerun keeps the write to itself.
pub(crate) fn write(cell: &Arc<Cell>, value: Tensor) {
    match layers_before(cell).iter().rfind(|layer| layer.is_rerun) {
        Some(layer) => drop(lock(&layer.values).insert(Arc::as_ptr(cell).addr(), (cell.clone(), value))),
        None => cell.write_directly(value),
    }
}
