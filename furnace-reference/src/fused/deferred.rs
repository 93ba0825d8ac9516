//! A kernel that is so long that its machine code is made on another thread. It is interpreted until then, with the same bits.

use std::sync::{Arc, OnceLock};

use furnace_core::Result;
use furnace_core::internal::backends::{Kernel, Operands, Runnable};

use super::pass::name_of;
use super::schedule::Schedule;
use crate::native::Target;

/// Code for this many instructions takes some ten milliseconds to make. Such kernels come from unrolled loops.
const LONG: usize = 500;

pub(super) struct Deferred {
    interpreted: Schedule,
    native: Arc<OnceLock<Option<Schedule>>>,
}

impl Deferred {
    pub(super) fn suits(kernel: &Kernel) -> bool {
        kernel.instructions.len() > LONG
    }

    pub(super) fn new(kernel: &Kernel, target: Target) -> Result<Deferred> {
        let deferred = Deferred { interpreted: Schedule::new(kernel, None)?, native: Arc::default() };
        let (kernel, native) = (kernel.clone(), Arc::downgrade(&deferred.native));
        let make =
            move || native.upgrade().map(|native| _ = native.get_or_init(|| Schedule::new(&kernel, Some(target)).ok()));
        // If the system refuses a thread, the kernel stays interpreted.
        _ = std::thread::Builder::new().name("furnace-compile".to_owned()).spawn(make);
        Ok(deferred)
    }
}

impl Runnable for Deferred {
    fn run(&self, operands: Operands<'_>) -> Result<()> {
        self.native.get().and_then(Option::as_ref).unwrap_or(&self.interpreted).run(operands)
    }

    fn code_name(&self, kernel: &Kernel) -> Option<String> {
        Some(name_of(&kernel.instructions))
    }

    fn listing(&self, kernel: &Kernel) -> String {
        let native = self.native.get_or_init(|| Schedule::new(kernel, Target::chosen()).ok());
        native.as_ref().map_or(String::new(), |native| native.listing(kernel))
    }
}
