//! Cutting a kernel's instructions into stages, each of which is one pass over a tile.
//!
//! Native code holds all its values in vectors of one shape. So a stage is a run of instructions on `f64`, or on `f32` and narrower
//! floats, with any on bools among them. Each other instruction is a stage of its own, and is interpreted.

use std::ops::Range;

use furnace_core::DType;
use furnace_core::backend::Elementwise;
use furnace_core::internal::backends::{Instruction, Kernel};

use crate::map::has_formula;
use crate::native::{Shape, Target};

pub(super) struct Stage {
    pub(super) instructions: Range<usize>,
    /// The vectors of its native code, if it has any.
    pub(super) shape: Option<Shape>,
}

/// The lanes in which native code can run an instruction.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    Single,
    Double,
    Either,
}

pub(super) fn stages(kernel: &Kernel, target: Option<Target>) -> Vec<Stage> {
    let mut runs: Vec<(Range<usize>, Option<Lanes>)> = Vec::new();
    for (position, instruction) in kernel.instructions.iter().enumerate() {
        let own = target.and_then(|_| lanes_of(instruction));
        match runs.last_mut() {
            Some((run, lanes)) if common(*lanes, own).is_some() => {
                run.end += 1;
                *lanes = common(*lanes, own);
            }
            _ => runs.push((position..position + 1, own)),
        }
    }
    let shape = |lanes: Option<Lanes>| Some(target?.vector(lanes? == Lanes::Double));
    runs.into_iter().map(|(instructions, lanes)| Stage { instructions, shape: shape(lanes) }).collect()
}

fn common(a: Option<Lanes>, b: Option<Lanes>) -> Option<Lanes> {
    match (a?, b?) {
        (Lanes::Either, other) | (other, Lanes::Either) => Some(other),
        (a, b) => (a == b).then_some(a),
    }
}

fn lanes_for(dtype: DType) -> Option<Lanes> {
    match dtype {
        DType::Bool => Some(Lanes::Either),
        DType::F16 | DType::BF16 | DType::F32 => Some(Lanes::Single),
        DType::F64 => Some(Lanes::Double),
        _ => None,
    }
}

fn lanes_of(instruction: &Instruction) -> Option<Lanes> {
    use Elementwise::*;
    let is_known = match instruction.function {
        None | Some(Eq | Ne | Where) => true,
        Some(function) if instruction.dtype == DType::Bool => {
            matches!(function, And | Or | Xor | Not | Maximum | Minimum)
        }
        Some(function) => matches!(function, Lt | Le) || has_formula(function),
    };
    common(lanes_for(instruction.dtype), lanes_for(instruction.result)).filter(|_| is_known)
}
