//! Generated code in executable memory, and calls to it.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::{LazyLock, Mutex};

use furnace_core::Result;
use memmap2::{Mmap, MmapMut};

use super::ir::Code;
use super::x86::assemble;
use crate::view::Scratch;

#[cfg(x86_kernels)]
type Entry = unsafe extern "sysv64" fn(frame: *mut u8, constants: *const u8) -> u32;
#[cfg(not(x86_kernels))]
type Entry = unsafe extern "C" fn(frame: *mut u8, constants: *const u8) -> u32;

/// A frame up to this size is on the stack.
#[repr(C, align(64))]
struct SmallFrame([u8; 2048]);

/// A function that is ready to call. Its memory is never both writable and executable, and is freed with it.
pub(crate) struct Function {
    /// The instructions, and then the constants.
    memory: Mmap,
    constants: usize,
    arguments: usize,
    frame_bytes: usize,
}

impl Function {
    /// `None` if the system refuses executable memory. Profilers show the function under this name.
    pub(crate) fn new(code: &Code, name: &str) -> Option<Function> {
        let assembled = assemble(code, false);
        let instructions = assembled.instructions.len();
        let constants = instructions.next_multiple_of(64);
        let mut memory = MmapMut::map_anon(constants + assembled.constants.len()).ok()?;
        memory[..instructions].copy_from_slice(&assembled.instructions);
        memory[constants..].copy_from_slice(&assembled.constants);
        let memory = memory.make_exec().ok()?;
        tell_perf(&memory[..instructions], name);
        Some(Function { memory, constants, arguments: code.arguments, frame_bytes: assembled.frame_bytes })
    }

    /// The instructions that `new` would make, as text.
    pub(crate) fn listing(code: &Code) -> String {
        assemble(code, true).text
    }

    /// Runs the function, and gives the code that it returns.
    ///
    /// # Safety
    /// The processor has the instructions of the code's target. With these arguments, every load and store of the code is
    /// allowed, and so is every call of a helper.
    #[inline]
    pub(crate) unsafe fn call(&self, arguments: &[u64]) -> Result<u32> {
        assert!(arguments.len() == self.arguments);
        let mut small = MaybeUninit::<SmallFrame>::uninit();
        let mut large;
        let frame: *mut u8 = if self.frame_bytes <= size_of::<SmallFrame>() {
            small.as_mut_ptr().cast()
        } else {
            large = Scratch::new(self.frame_bytes)?;
            large.get_mut::<u8>().as_mut_ptr()
        };
        // SAFETY: the frame begins with room for the arguments, and is aligned to a cache line. The memory holds a function with
        // this signature, and the caller answers for what that does.
        unsafe {
            frame.cast::<u64>().copy_from_nonoverlapping(arguments.as_ptr(), arguments.len());
            let entry = std::mem::transmute::<*const u8, Entry>(self.memory.as_ptr());
            Ok(entry(frame, self.memory.as_ptr().add(self.constants)))
        }
    }
}

/// Adds a function to the file in which Linux's `perf` looks up generated code, if `perf` has started this process or
/// `FURNACE_PERF_MAP` is set.
fn tell_perf(instructions: &[u8], name: &str) {
    static MAP: LazyLock<Option<Mutex<File>>> = LazyLock::new(|| {
        std::env::var_os("FURNACE_PERF_MAP").or_else(|| std::env::var_os("PERF_BUILDID_DIR"))?;
        let path = format!("/tmp/perf-{}.map", std::process::id());
        // Anyone can write to that folder, so a file or link that is there already is not opened.
        fs::remove_file(&path).ok();
        File::create_new(path).ok().map(Mutex::new)
    });
    if let Some(Ok(mut map)) = MAP.as_ref().map(Mutex::lock) {
        let line = format!("{:x} {:x} furnace: {name}\n", instructions.as_ptr().addr(), instructions.len());
        // A profile without names is no reason to stop the program.
        map.write_all(line.as_bytes()).ok();
    }
}
