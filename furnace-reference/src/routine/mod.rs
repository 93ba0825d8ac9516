//! Whole loops over tiny tensors, as one native function or on an interpreter. Both give the same bits.

mod arithmetic;
mod bounds;
mod code;
mod interpreter;
mod native;
mod scalar;
#[cfg(all(test, unix))]
mod tests;

use furnace_core::Result;
use furnace_core::internal::routine::{Ending, Routine, RoutineCall, RunnableRoutine, Statement};

use self::native::NativeRoutine;
use crate::native::Target;
use crate::simd::instruction_set;

struct Prepared {
    routine: Routine,
    native: Option<NativeRoutine>,
}

/// `None` if a step would take longer than its kernels do, which work on whole vectors.
pub(crate) fn prepare(routine: Routine, name: &str) -> Option<Box<dyn RunnableRoutine>> {
    // The operations that take as long as a step and as a kernel take to start. The tier decides, and not whether there is native
    // code, so that `FURNACE_JIT` changes no result.
    let (per_step, per_kernel) = if instruction_set() == "portable" { (150, 15) } else { (1500, 40) };
    if operations(&routine.body) > per_step + per_kernel * routine.kernels {
        return None;
    }
    let native = Target::chosen().and_then(|target| NativeRoutine::new(&routine, target, name));
    Some(Box::new(Prepared { routine, native }))
}

/// The arithmetic inside the outermost loops.
fn operations(body: &[Statement]) -> usize {
    fn count(statement: &Statement) -> usize {
        match statement {
            Statement::Map { lanes, .. } => lanes.len(),
            Statement::Loop { body, .. } => body.iter().map(count).sum(),
            Statement::Branch { if_true, if_false, .. } => {
                if_true.statements.iter().chain(&if_false.statements).map(count).sum()
            }
            _ => 1,
        }
    }
    body.iter().filter(|statement| matches!(statement, Statement::Loop { .. })).map(count).sum()
}

impl RunnableRoutine for Prepared {
    fn run(&self, call: RoutineCall<'_>) -> Result<Ending> {
        let RoutineCall { mut arrays, steps, room, host, .. } = call;
        match &self.native {
            Some(native) => native.run(&mut arrays, [steps, room], host),
            None => Ok(interpreter::run(&self.routine, &mut arrays, [steps, room], host)),
        }
    }

    fn is_native(&self) -> bool {
        self.native.is_some()
    }

    fn listing(&self) -> String {
        self.native.as_ref().map_or(String::new(), |native| native.listing(&self.routine))
    }
}
