//! Calling the native code of a routine, and being called back by it.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use furnace_core::Result;
use furnace_core::internal::routine::{Array, Ending, HostTasks, Routine};
use smallvec::SmallVec;

use super::bounds::Bounds;
use super::code::{Callout, CalloutHeader, FAILED, describe};
use super::scalar;
use crate::native::{Function, Target, helper};

pub(super) struct NativeRoutine {
    function: Function,
    target: Target,
    bounds: Bounds,
    callouts: Vec<Callout>,
}

/// What [`call_out`] needs. Its address is an argument of the function.
struct Context<'a> {
    callouts: &'a [Callout],
    host: HostTasks<'a>,
}

impl NativeRoutine {
    /// `None` if the system refuses executable memory, or an array is too large for the offsets of an instruction.
    pub(super) fn new(routine: &Routine, target: Target, name: &str) -> Option<NativeRoutine> {
        let (code, callouts) = describe(routine, target, call_out)?;
        Some(NativeRoutine { function: Function::new(&code, name)?, target, bounds: Bounds::of(routine), callouts })
    }

    pub(super) fn listing(&self, routine: &Routine) -> String {
        describe(routine, self.target, call_out).map_or(String::new(), |(code, _)| Function::listing(&code))
    }

    /// The counts are the steps and the room.
    pub(super) fn run(&self, arrays: &mut [Array], counts: [usize; 2], host: HostTasks) -> Result<Ending> {
        assert!(self.bounds.allow(arrays, counts), "a routine's arrays are too short");
        let mut context = Context { callouts: &self.callouts, host };
        let mut arguments = SmallVec::<[u64; 32]>::new();
        arguments.extend([(&raw mut context).expose_provenance(), counts[0], counts[1]].map(|word| word as u64));
        arguments.extend(arrays.iter_mut().map(|array| match array {
            Array::Read(bytes) => bytes.as_ptr().expose_provenance() as u64,
            Array::Written(bytes) => bytes.as_mut_ptr().expose_provenance() as u64,
        }));
        // SAFETY: the target is that of the tier in use. The code keeps each position below its count, and the bounds allow all
        // that it can reach then. It calls `call_out` as that asks, and the context outlives the call.
        Ok(match unsafe { self.function.call(&arguments)? } {
            0 => Ending::Done,
            FAILED => Ending::Failed,
            _ => Ending::OutOfRoom,
        })
    }
}

impl Context<'_> {
    fn run(&mut self, callout: usize, operands: &[u64], results: &mut [u64]) -> bool {
        let result = match self.callouts[callout] {
            Callout::Host(task) => return (self.host)(task, operands, results),
            Callout::Cast { from, to } => Some(scalar::cast(operands[0], from, to)),
            Callout::Map { function, dtype, result } => {
                scalar::map(function, dtype, [operands[0], operands[1], operands[2]], result)
            }
        };
        result.map(|bits| results[0] = bits).is_some()
    }
}

helper! {
    /// # Safety
    /// The address is that of a `CalloutHeader`, which is followed by the operands and by room for the results. Its context is a
    /// `Context` that nothing else is using.
    fn call_out(area) {
        // SAFETY: promised by the caller.
        let (header, context, operands, results) = unsafe {
            let header = &mut *area.cast::<CalloutHeader>();
            let context = &mut *std::ptr::with_exposed_provenance_mut::<Context>(header.context);
            let operands = area.add(size_of::<CalloutHeader>()).cast::<u64>();
            let results = operands.add(header.operands);
            results.write_bytes(0, header.results);
            let words = (slice::from_raw_parts(operands, header.operands), slice::from_raw_parts_mut(results, header.results));
            (header, context, words.0, words.1)
        };
        // A panic cannot pass through generated code. The loop will run again with kernels, and raise it there.
        let has_worked = catch_unwind(AssertUnwindSafe(|| context.run(header.callout, operands, results)));
        header.has_worked = has_worked.unwrap_or(false).into();
    }
}
