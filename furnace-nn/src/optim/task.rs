//! One parameter's part in a step, and the memory that it needs.

use furnace_core::internal::errors::OrRaise;
use furnace_core::internal::gradients::{Tie, TouchedRows};
use furnace_core::internal::{gradients, numbers, variables};
use furnace_core::{DType, Device, Tensor, where_};
use smallvec::SmallVec;

use super::rule::{IdleRows, Kind, Rule, Settings, Update};
use super::setting::is_zero;
use super::state::State;
use super::ties;

/// The update of one parameter.
pub(super) struct Task {
    pub(super) gradient: Tensor,
    /// Those of the fields that are tied to this one.
    pub(super) tied_gradients: Vec<Tensor>,
    pub(super) tie: Option<Tie>,
    /// Whether the tied gradients may be parts, although they carry no tie that says so.
    pub(super) may_be_parts: bool,
    /// Positions in the plan's settings and in the engine's states.
    pub(super) settings: usize,
    pub(super) state: usize,
    pub(super) dtype: DType,
    /// Whether it can be updated in place, which it cannot inside a transformation.
    has_own_buffer: bool,
    /// The rows of a sparse gradient, if the update needs no others.
    rows: Option<Box<TouchedRows>>,
    idle_rows: IdleRows,
}

impl Task {
    pub(super) fn new(
        gradient: Tensor,
        tie: Option<Tie>,
        settings: usize,
        state: usize,
        dtype: DType,
        has_own_buffer: bool,
    ) -> Task {
        let (tied_gradients, rows, idle_rows) = (Vec::new(), None, IdleRows::Change);
        Task {
            gradient,
            tied_gradients,
            tie,
            may_be_parts: false,
            settings,
            state,
            dtype,
            has_own_buffer,
            rows,
            idle_rows,
        }
    }

    #[track_caller]
    pub(super) fn join_tied_gradients(&mut self, optimizer: &str) {
        if self.may_be_parts {
            ties::expect_parts_to_differ(optimizer, &self.gradient, &self.tied_gradients);
        }
        if !self.tied_gradients.is_empty() {
            self.gradient = ties::joined(&self.gradient, &self.tied_gradients, self.tie);
        }
    }

    /// Finds the rows of a sparse gradient, or makes it dense if the other rows change too.
    #[track_caller]
    pub(super) fn prepare_gradient(&mut self, idle_rows: IdleRows) {
        self.idle_rows = idle_rows;
        if idle_rows != IdleRows::Change {
            self.rows = TouchedRows::of(&self.gradient).map(Box::new);
        } else if gradients::is_sparse(&self.gradient) {
            self.gradient = gradients::to_dense(&self.gradient);
        }
    }

    /// The gradient of the part that is updated.
    fn gradient(&self) -> &Tensor {
        self.rows.as_ref().map_or(&self.gradient, |rows| &rows.gradient)
    }

    /// How many copies of that part, of the parameter or a slot, the update holds beside the rule's temporaries.
    pub(super) fn copies(&self, state: &State, is_conditional: bool) -> usize {
        // An update that may be undone keeps the old values until it has the new ones.
        let may_be_undone = is_conditional || self.idle_rows == IdleRows::AreKept;
        match usize::from(may_be_undone) + usize::from(self.rows.is_some()) {
            0 => 0,
            sets => sets * (1 + state.slots.iter().flatten().count()) + 1,
        }
    }

    /// Leaves each slot that the rule will use ready to be updated in place.
    #[track_caller]
    pub(super) fn prepare_slots(&self, kind: &Kind, rule: &dyn Rule, settings: &Settings, state: &mut State) {
        let device = self.gradient.device();
        let dtype = self.dtype.accumulator();
        if !numbers::is_number(&state.step) {
            state.step = state.step.to(device);
        }
        for (name, slot) in kind.slots.iter().zip(&mut state.slots) {
            match slot {
                Some(slot) => {
                    // Loaded state is on the CPU, and a cast of the whole tree may have narrowed it.
                    if slot.dtype() != dtype || slot.device() != device {
                        *slot = slot.to(device).to(dtype);
                    }
                    variables::own_buffer(slot);
                }
                None => {
                    let Some(initial) = rule.initial(name, settings) else { continue };
                    let Some(shape) = rule.slot_shape(name, self.gradient.shape()) else { continue };
                    let zeros = device.with_dtype(dtype).zeros(&shape[..]);
                    *slot = Some(if is_zero(&initial) { zeros } else { zeros + initial.to(dtype) });
                }
            }
        }
    }

    pub(super) fn run(
        &self,
        rule: &dyn Rule,
        parameter: &mut Tensor,
        settings: &Settings,
        state: &mut State,
        condition: Option<&Tensor>,
    ) {
        let is_variable = variables::has_outermost(parameter);
        if is_variable || !self.has_own_buffer {
            *parameter = variables::with_outermost(parameter, false);
        }
        let cast = (self.gradient.dtype() != self.dtype).then(|| self.gradient().to(self.dtype));
        let gradient = cast.as_ref().unwrap_or(self.gradient());
        let next = &state.step + 1;
        // A count that has become a tensor would otherwise make bias corrections in `f32`.
        let exact = (!numbers::is_number(&next)).then(|| next.to(DType::F64));
        let step = exact.as_ref().unwrap_or(&next);
        let update = Update { parameter, gradient, step, settings, slots: &mut state.slots };
        let condition = condition.map(|condition| condition.to(gradient.device()));
        let has_gradient = (self.idle_rows == IdleRows::AreKept).then(|| has_nonzero(gradient));
        let is_kept = match (&condition, has_gradient) {
            (Some(condition), Some(has_gradient)) => Some(condition & has_gradient),
            (condition, has_gradient) => has_gradient.or_else(|| condition.clone()),
        };
        match &self.rows {
            Some(rows) => update_rows(rows, is_kept.as_ref(), rule, update),
            None => update_if(is_kept.as_ref(), rule, update),
        }
        state.step = match condition {
            Some(condition) => &state.step + condition.to(DType::I64),
            None => next,
        };
        if is_variable {
            *parameter = variables::with_outermost(parameter, true);
        }
    }
}

/// For each row, whether any of its elements is not 0. The result broadcasts to the gradient.
fn has_nonzero(gradient: &Tensor) -> Tensor {
    let within_row: Vec<usize> = (1..gradient.ndim()).collect();
    if within_row.is_empty() { gradient.ne(0) } else { gradient.ne(0).any_keepdim(within_row) }
}

/// Updates copies of some rows of the parameter and its slots, and writes those back.
fn update_rows(rows: &TouchedRows, condition: Option<&Tensor>, rule: &dyn Rule, whole: Update) {
    let mut parameter = rows.pick(whole.parameter);
    let mut slots: Vec<_> = whole.slots.iter().map(|slot| slot.as_ref().map(|slot| rows.pick(slot))).collect();
    update_if(condition, rule, Update { parameter: &mut parameter, slots: &mut slots, ..whole });
    rows.put_back(whole.parameter, &parameter);
    for (slot, updated) in whole.slots.iter_mut().flatten().zip(slots.iter().flatten()) {
        rows.put_back(slot, updated);
    }
}

/// Updates, and then puts the parameter and its slots back where a `condition` does not hold.
#[inline]
fn update_if(condition: Option<&Tensor>, rule: &dyn Rule, update: Update) {
    let Some(condition) = condition else { return rule.update(update) };
    let Update { parameter, gradient, step, settings, slots } = update;
    let old_parameter = parameter.clone();
    let old_slots = slots.to_vec();
    rule.update(Update { parameter, gradient, step, settings, slots });
    *parameter = where_(condition, &*parameter, old_parameter);
    for (new, old) in slots.iter_mut().flatten().zip(old_slots.into_iter().flatten()) {
        *new = where_(condition, &*new, old);
    }
}

/// The most memory that one update takes for a while, on each device.
#[derive(Default)]
pub(super) struct Scratch(SmallVec<[Need; 1]>);

struct Need {
    device: Device,
    buffers: usize,
    bytes_each: usize,
}

impl Scratch {
    pub(super) fn allow_for(&mut self, task: &Task, temporaries: usize) {
        let wide = task.dtype.accumulator();
        // A kernel works on row-major copies in the dtype of the slots.
        let casts_gradient = task.gradient.dtype() != task.dtype;
        let copies_gradient = task.dtype != wide || !task.gradient().is_contiguous();
        let copies = usize::from(casts_gradient) + usize::from(copies_gradient) + usize::from(task.dtype != wide);
        let buffers = temporaries + copies;
        if buffers == 0 || !task.has_own_buffer {
            return;
        }
        let need = Need { device: task.gradient.device(), buffers, bytes_each: task.gradient().numel() * wide.size() };
        match self.0.iter_mut().find(|other| other.device == need.device) {
            Some(other) if other.buffers * other.bytes_each < need.buffers * need.bytes_each => *other = need,
            Some(_) => {}
            None => self.0.push(need),
        }
    }

    /// Takes the memory and gives it back to the pool, where the updates find it. Each frees as much as it takes.
    #[track_caller]
    pub(super) fn try_out(&self) {
        for need in &self.0 {
            let mut held = SmallVec::<[_; 12]>::new();
            for _ in 0..need.buffers {
                held.push(need.device.backend().allocate(need.bytes_each).or_raise());
            }
        }
    }
}
