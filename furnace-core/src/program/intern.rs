//! Finding a program again by its content.
//!
//! A loop's body is traced at every call, because the closure may capture other values each time. Those are inputs, so the
//! program is mostly the same as before, and all that was derived and compiled from it can be used again.

use std::fmt::{self, Write};
use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock, Mutex};

use lru::LruCache;

use super::{Atom, Program};
use crate::dispatch::Type;
use crate::{Scalar, lock};

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

static KNOWN: LazyLock<Mutex<LruCache<String, Arc<Program>>>> = LazyLock::new(|| Mutex::new(LruCache::new(CAPACITY)));

pub(crate) fn intern(program: Arc<Program>) -> Arc<Program> {
    let mut text = String::with_capacity(96 * program.equations.len());
    write_content(&program, &mut text).expect("a string takes any text");
    lock(&KNOWN).get_or_insert(text, || program).clone()
}

/// Writes all that the program's results and errors depend on.
fn write_content(program: &Program, text: &mut String) -> fmt::Result {
    for &input in &program.inputs {
        write!(text, "{}:", input.0)?;
        write_type(program.type_of(input), text)?;
    }
    for equation in &program.equations {
        let origin = equation.origin;
        write!(
            text,
            "\n{:?} {:p}{}{}",
            equation.primitive,
            origin.location,
            origin.operation,
            u8::from(origin.backward)
        )?;
        write_atoms(&equation.inputs, text)?;
        for &output in &equation.outputs {
            // Names do not tell devices apart.
            write!(
                text,
                ">{}{:p}",
                output.0,
                program.type_of(output).spec().map_or(std::ptr::null(), |spec| spec.device.address())
            )?;
        }
    }
    text.push('\n');
    write_atoms(&program.outputs, text)
}

fn write_type(kind: &Type, text: &mut String) -> fmt::Result {
    match kind {
        Type::Tensor(spec) => write!(text, "{}{:?}{:p};", spec.dtype, spec.layout, spec.device.address()),
        Type::Number(_) | Type::Vacant => write!(text, "{kind:?};"),
    }
}

fn write_atoms(atoms: &[Atom], text: &mut String) -> fmt::Result {
    for atom in atoms {
        match atom {
            Atom::Value(id) => write!(text, " %{}", id.0)?,
            Atom::Constant(constant) => match constant.constant() {
                Some(Scalar::Float(value)) => write!(text, " f{:x}", value.to_bits())?,
                Some(number) => write!(text, " {number}")?,
                None => write!(text, " @{}", constant.address())?,
            },
        }
    }
    Ok(())
}
