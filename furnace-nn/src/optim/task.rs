//! One parameter's part in a step, and the memory that it needs.

use furnace_core::internal::{self, OrRaise, Tie};
use furnace_core::{DType, Device, Tensor, where_};
use smallvec::SmallVec;

use super::rule::{Kind, Rule, Settings, Update};
use super::setting::is_zero;
use super::state::State;
use super::ties;

/// The update of one parameter.
pub(super) struct Task {
    pub(super) gradient: Tensor,
    /// Those of the fields that are tied to this one.
    pub(super) tied_gradients: Vec<Tensor>,
    pub(super) tie: Option<Tie>,
    /// Positions in the plan's settings and in the engine's states.
    pub(super) settings: usize,
    pub(super) state: usize,
    pub(super) dtype: DType,
    /// Whether it can be updated in place, which it cannot inside a transformation.
    pub(super) has_own_buffer: bool,
}

impl Task {
    pub(super) fn join_tied_gradients(&mut self) {
        if !self.tied_gradients.is_empty() {
            self.gradient = ties::joined(&self.gradient, &self.tied_gradients, self.tie);
        }
    }

    /// Leaves each slot that the rule will use ready to be updated in place.
    #[track_caller]
    pub(super) fn prepare_slots(&self, kind: &Kind, rule: &dyn Rule, settings: &Settings, state: &mut State) {
        let device = self.gradient.device();
        let dtype = self.dtype.accumulator();
        if !internal::is_number(&state.step) {
            state.step = state.step.to(device);
        }
        for (name, slot) in kind.slots.iter().zip(&mut state.slots) {
            match slot {
                Some(slot) => {
                    // Loaded state is on the CPU, and a cast of the whole tree may have narrowed it.
                    if slot.dtype() != dtype || slot.device() != device {
                        *slot = slot.to(device).to(dtype);
                    }
                    internal::own_buffer(slot);
                }
                None => {
                    let Some(initial) = rule.initial(name, settings) else { continue };
                    let zeros = device.with_dtype(dtype).zeros(self.gradient.shape());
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
        let is_variable = internal::has_outermost(parameter);
        if is_variable || !self.has_own_buffer {
            *parameter = internal::with_outermost(parameter, false);
        }
        let cast = (self.gradient.dtype() != self.dtype).then(|| self.gradient.to(self.dtype));
        let gradient = cast.as_ref().unwrap_or(&self.gradient);
        let next = &state.step + 1;
        // A count that has become a tensor would otherwise make bias corrections in `f32`.
        let exact = (!internal::is_number(&next)).then(|| next.to(DType::F64));
        let step = exact.as_ref().unwrap_or(&next);
        let update = Update { parameter, gradient, step, settings, slots: &mut state.slots };
        match condition {
            None => {
                rule.update(update);
                state.step = next;
            }
            Some(condition) => {
                let condition = condition.to(gradient.device());
                update_if(&condition, rule, update);
                state.step = &state.step + condition.to(DType::I64);
            }
        }
        if is_variable {
            *parameter = internal::with_outermost(parameter, true);
        }
    }
}

/// Updates, and then puts the parameter and its slots back unless `condition` holds.
fn update_if(condition: &Tensor, rule: &dyn Rule, Update { parameter, gradient, step, settings, slots }: Update) {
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
        let copies_gradient = task.dtype != wide || !task.gradient.is_contiguous();
        let copies = usize::from(casts_gradient) + usize::from(copies_gradient) + usize::from(task.dtype != wide);
        let buffers = temporaries + copies;
        if buffers == 0 || !task.has_own_buffer {
            return;
        }
        let need = Need { device: task.gradient.device(), buffers, bytes_each: task.gradient.numel() * wide.size() };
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
