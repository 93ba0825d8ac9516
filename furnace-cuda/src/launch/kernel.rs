//! Kernel templates, and finding the function for one set of parameters without a lock or a name.

use std::cell::Cell;
use std::marker::PhantomData;

use furnace_core::backend::Elementwise;
use furnace_core::{DType, Result};

use super::{Argument, Divisor, THREADS, Team};
use crate::driver::{Current, Function};
use crate::fault::Reporter;
use crate::gpu::Gpu;
use crate::view::Operand;

/// A kernel that takes an `A`. It is compiled when a set of parameters is first used.
pub(crate) struct Kernel<A> {
    pub(crate) name: &'static str,
    pub(crate) files: &'static [&'static str],
    /// The kernel's one statement, in which `a` is the arguments and `$0`, `$1` and so on are the parameters.
    pub(crate) body: &'static str,
    pub(crate) arguments: PhantomData<fn(A)>,
}

/// Defines kernels whose source is in the files named.
macro_rules! kernels {
    ($($file:literal),+; $($visibility:vis $name:ident: $arguments:ty = $body:literal;)+) => {
        const FILES: &[&str] = &[$(include_str!($file)),+];
        $($visibility static $name: $crate::launch::Kernel<$arguments> =
            $crate::launch::Kernel { name: stringify!($name), files: FILES, body: $body, arguments: std::marker::PhantomData };)+
    };
}
pub(crate) use kernels;

/// Something that is fixed when a kernel is compiled.
#[derive(Clone, Copy)]
pub(crate) enum Parameter {
    Type(DType),
    Function(Elementwise),
    Number(u8),
    Index { wide: bool },
}

impl Parameter {
    pub(crate) fn flag(value: bool) -> Parameter {
        Parameter::Number(value.into())
    }

    /// Tells it from the others that can stand in its place.
    #[inline]
    fn code(self) -> u8 {
        match self {
            Parameter::Type(dtype) => dtype as u8,
            Parameter::Function(function) => function as u8,
            Parameter::Number(number) => number,
            Parameter::Index { wide } => wide.into(),
        }
    }

    pub(crate) fn text(self) -> String {
        match self {
            Parameter::Type(dtype) => c_type(dtype).to_owned(),
            Parameter::Function(function) => format!("fn::{function:?}"),
            Parameter::Number(number) => number.to_string(),
            Parameter::Index { wide } => if wide { "u64" } else { "u32" }.to_owned(),
        }
    }
}

/// `types.cu` gives each dtype the name that it has in Rust.
pub(crate) fn c_type(dtype: DType) -> &'static str {
    dtype.name()
}

/// The whole source of a module with one kernel. `declare` gives the type of its arguments.
pub(crate) fn module_source(
    name: &str,
    files: &[&str],
    declare: impl FnOnce(&mut String) -> String,
    body: &str,
) -> String {
    let mut source = include_str!("../kernels/types.cu").to_owned();
    for declare_shared in [Operand::declare, Divisor::declare, Team::declare, Reporter::declare] {
        declare_shared(&mut source);
    }
    let arguments = declare(&mut source);
    source += include_str!("../kernels/prelude.cu");
    source.extend(files.iter().copied());
    // Without the second bound, `ptxas` spills registers to fit one more block on a multiprocessor.
    source += &format!("extern \"C\" __global__ void __launch_bounds__({THREADS}, 1) {name}");
    source + &format!("(const __grid_constant__ {arguments} a) {{\n{body};\n}}\n")
}

/// A device, a kernel and the codes of up to eight parameters.
type Key = (usize, usize, u64);
const RECENT_BITS: u32 = 9;

thread_local! {
    /// Functions that this thread has launched, by a hash of the key.
    static RECENT: [Cell<Option<(Key, Function)>>; 1 << RECENT_BITS] = const { [const { Cell::new(None) }; _] };
}

impl<A: Argument> Kernel<A> {
    #[inline(always)]
    pub(crate) fn function(&'static self, gpu: &Gpu, current: Current, parameters: &[Parameter]) -> Result<Function> {
        let codes = parameters.iter().fold(0, |codes, parameter| codes << 8 | u64::from(parameter.code()));
        let key = (std::ptr::from_ref(gpu).addr(), std::ptr::from_ref(self).addr(), codes);
        let mixed = codes ^ ((key.0 ^ key.1) as u64).rotate_left(29);
        let slot = (mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - RECENT_BITS)) as usize;
        if let Some((known, function)) = RECENT.with(|recent| recent[slot].get())
            && known == key
        {
            return Ok(function);
        }
        let template = Template { name: self.name, files: self.files, body: self.body, declare: A::declare };
        let function = gpu.modules.variant((key.1, codes), &|| template.load(gpu, current, parameters))?;
        RECENT.with(|recent| recent[slot].set(Some((key, function))));
        Ok(function)
    }
}

/// A [`Kernel`] without its type, so that what follows is compiled only once.
struct Template {
    name: &'static str,
    files: &'static [&'static str],
    body: &'static str,
    declare: fn(&mut String) -> String,
}

impl Template {
    #[cold]
    #[inline(never)]
    fn load(&self, gpu: &Gpu, current: Current, parameters: &[Parameter]) -> Result<Function> {
        let name = self.name.to_lowercase() + "_kernel";
        let mut body = self.body.to_owned();
        for (position, parameter) in parameters.iter().enumerate() {
            body = body.replace(&format!("${position}"), &parameter.text());
        }
        gpu.load(current, &name, module_source(&name, self.files, self.declare, &body))
    }
}
