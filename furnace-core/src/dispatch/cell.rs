//! Mutable state that code reaches through a shared reference: a `Buffer`'s value, or a generator's counter.
//!
//! A program is a pure function, and a checkpoint's second run must not repeat the writes of its first. So each puts a [`Layer`]
//! between its code and the cells that are older than it. For example, if a traced function does `count.set(count.get() + 1)`,
//! the layer turns the read into an input of the program, and the write into an output.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use super::context::{LAYER, Restore};
use super::level::next_level_id;
use crate::{Tensor, lock};

pub(crate) struct Cell {
    value: Mutex<Tensor>,
    /// When it was made, on the clock of level ids.
    born: u64,
}

impl Cell {
    pub(crate) fn new(value: Tensor) -> Arc<Cell> {
        Arc::new(Cell { value: Mutex::new(value), born: next_level_id() })
    }

    /// A cell that is older than every layer, although it is made on demand.
    pub(crate) fn primordial(value: Tensor) -> Arc<Cell> {
        Arc::new(Cell { value: Mutex::new(value), born: 0 })
    }

    /// The value that the running code sees.
    #[inline]
    pub(crate) fn get(self: &Arc<Self>) -> Tensor {
        self.get_through(LAYER.get().as_deref())
    }

    /// Replaces the value that the running code sees.
    #[inline]
    pub(crate) fn set(self: &Arc<Self>, value: Tensor) {
        self.set_through(LAYER.get().as_deref(), value);
    }

    /// The value, past all layers. That is right for a cell which nothing else can reach.
    pub(crate) fn own_value(&self) -> std::sync::MutexGuard<'_, Tensor> {
        lock(&self.value)
    }

    fn get_through(self: &Arc<Self>, layer: Option<&Layer>) -> Tensor {
        let Some(layer) = layer.filter(|layer| self.is_behind(layer)) else { return self.own_value().clone() };
        let seen = layer.with_use(self, |used| used.written.as_ref().unwrap_or(&used.first_seen).clone());
        if layer.keeps_writes { seen } else { self.get_through(layer.outer.as_deref()) }
    }

    fn set_through(self: &Arc<Self>, layer: Option<&Layer>, value: Tensor) {
        match layer.filter(|layer| self.is_behind(layer)) {
            None => *self.own_value() = value,
            Some(layer) if layer.keeps_writes => layer.with_use(self, |used| used.written = Some(value)),
            Some(layer) => {
                layer.with_use(self, |_| {});
                self.set_through(layer.outer.as_deref(), value);
            }
        }
    }

    /// The cell of a tree's skeleton has no value, and is no state.
    fn is_behind(&self, layer: &Layer) -> bool {
        self.born < layer.start && !self.own_value().is_vacant()
    }
}

/// What the code inside a layer has done with one cell.
#[derive(Clone)]
pub(crate) struct CellUse {
    pub(crate) cell: Arc<Cell>,
    /// What the cell held outside the layer when it was first touched.
    pub(crate) found: Tensor,
    /// What the code inside saw in its place.
    pub(crate) first_seen: Tensor,
    pub(crate) written: Option<Tensor>,
}

#[derive(Clone, Default)]
struct Uses {
    in_order: Vec<CellUse>,
    /// By the cell's address, which holding the cell keeps from being used again.
    positions: HashMap<usize, usize>,
}

/// Gives what the code inside a layer sees in the place of a value.
pub(crate) type StandIn = Box<dyn Fn(&Tensor) -> Tensor>;

/// See the module's documentation.
pub(crate) struct Layer {
    start: u64,
    outer: Option<Rc<Layer>>,
    /// If not set, reads and writes go through, and the layer only notes what it first finds.
    keeps_writes: bool,
    stand_in: Option<StandIn>,
    uses: RefCell<Uses>,
}

impl Layer {
    fn new(keeps_writes: bool, stand_in: Option<StandIn>, uses: Uses) -> Rc<Layer> {
        Rc::new(Layer { start: next_level_id(), outer: LAYER.get(), keeps_writes, stand_in, uses: RefCell::new(uses) })
    }

    /// A layer that changes nothing, but notes what each cell held.
    pub(crate) fn watching() -> Rc<Layer> {
        Layer::new(false, None, Uses::default())
    }

    /// A layer that keeps its code's writes to itself.
    pub(crate) fn private(stand_in: Option<StandIn>) -> Rc<Layer> {
        Layer::new(true, stand_in, Uses::default())
    }

    /// A private layer in which the cells start as these uses found them.
    pub(crate) fn repeating(uses: &[CellUse]) -> Rc<Layer> {
        let positions = uses.iter().enumerate().map(|(position, used)| (Arc::as_ptr(&used.cell).addr(), position));
        Layer::new(true, None, Uses { in_order: uses.to_vec(), positions: positions.collect() })
    }

    /// Puts the layer in place until the result is dropped.
    pub(crate) fn enter(self: &Rc<Self>) -> Restore<Option<Rc<Layer>>> {
        LAYER.set(Some(self.clone()))
    }

    /// The cells that were touched, in the order of their first use.
    pub(crate) fn uses(&self) -> Vec<CellUse> {
        self.uses.borrow().in_order.clone()
    }

    /// The use of a cell, which begins now if there has been none.
    pub(crate) fn use_of(&self, cell: &Arc<Cell>) -> CellUse {
        self.with_use(cell, |used| used.clone())
    }

    fn with_use<R>(&self, cell: &Arc<Cell>, f: impl FnOnce(&mut CellUse) -> R) -> R {
        let Uses { in_order, positions } = &mut *self.uses.borrow_mut();
        let position = *positions.entry(Arc::as_ptr(cell).addr()).or_insert_with(|| {
            let found = cell.get_through(self.outer.as_deref());
            let first_seen = self.stand_in.as_ref().map_or_else(|| found.clone(), |stand_in| stand_in(&found));
            in_order.push(CellUse { cell: cell.clone(), found, first_seen, written: None });
            in_order.len() - 1
        });
        f(&mut in_order[position])
    }
}
