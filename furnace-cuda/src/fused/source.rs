//! The CUDA source of a fused kernel.
//!
//! Sizes and strides are arguments, so one kernel serves every shape with the same pattern of broadcasts. The arguments
//! are an array of words: two for each input, one for each output, and then the constants.

use std::collections::HashMap;
use std::fmt::Write;

use furnace_core::Result;
use furnace_core::internal::backends::{Across, Kernel, Load, Register, Store};

use super::MAX_WORDS;
use crate::kernels::fold_of;
use crate::launch::{Divisor, Parameter, THREADS, c_type};

pub(super) struct Source<'a> {
    kernel: &'a Kernel,
    /// The arguments that are the same in every launch, after a zero for each that is not.
    pub(super) words: Vec<u64>,
    pub(super) body: String,
}

const LANES: &str = "UNROLL for (int lane = 0; lane < W; lane++)";

macro_rules! emit {
    ($source:expr, $($text:tt)+) => {{
        let line = format!($($text)+);
        writeln!($source.body, "{line}").expect("a string takes any text")
    }};
}

impl<'a> Source<'a> {
    /// A kernel that reduces nothing.
    pub(super) fn elementwise(kernel: &'a Kernel, index_type: Parameter, width: usize) -> Source<'a> {
        let mut source = Source::new(kernel, index_type, width);
        let packs = source.constant(kernel.len / width);
        emit!(source, "FOR_EACH_IN_GRID(I, pack, {packs}) {{\nI i = pack * W;");
        source.compute();
        emit!(source, "}}");
        source
    }

    /// A kernel in which a team of `size` neighbours takes each row. Each block leaves its own part of a reduction across rows.
    pub(super) fn reducing(kernel: &'a Kernel, index_type: Parameter, width: usize, size: usize) -> Result<Source<'a>> {
        let mut source = Source::new(kernel, index_type, width);
        let [rows, row, bits] =
            [kernel.len / kernel.row, kernel.row, size.ilog2() as usize].map(|value| source.constant(value));
        emit!(source, "const Team along = {{0, (u32){bits}}}, down = across_teams(along);");
        emit!(source, "const Team block = {{0, along.bits + down.bits}};");
        emit!(source, "constexpr int TURNS = {};", kernel.row.div_ceil(THREADS * width));
        let mut reductions = Vec::new();
        for (output, store) in kernel.stores.iter().enumerate() {
            let Some((reduction, across)) = store.reduce else { continue };
            let dtype = c_type(kernel.instructions[store.instruction].result);
            emit!(source, "typedef Fold<{}, {dtype}> F{output};", fold_of(reduction)?.text());
            emit!(source, "auto join{output} = []({dtype} x, {dtype} y) {{ return F{output}::join(x, y); }};");
            // Only a reduction of columns needs a state for each turn and lane.
            emit!(source, "{dtype} state{output}[TURNS * W];");
            emit!(source, "UNROLL for (auto& state : state{output}) state = F{output}::start();");
            reductions.push((output, store.instruction, across, source.output(output)));
        }
        let turns = "UNROLL for (int turn = 0; turn < TURNS; turn++) {\nI column = (turn * size_of(along) + member_of(along)) * W;";
        emit!(source, "for_each_in_team(along, {rows}, [&](I line, bool is_real) {{\n{turns}");
        emit!(source, "if (!is_real || column >= {row}) continue;\nI i = line * {row} + column;");
        source.compute();
        for &(output, instruction, across, _) in &reductions {
            let state = format!("state{output}[{}]", if across == Across::Column { "turn * W + lane" } else { "0" });
            emit!(source, "{LANES} {state} = join{output}({state}, result{instruction}.lanes[lane]);");
        }
        emit!(source, "}}");
        for (output, _, _, pointer) in reductions.iter().filter(|(_, _, across, _)| *across == Across::Row) {
            emit!(source, "state{output}[0] = combine(along, state{output}[0], join{output});");
            emit!(source, "if (is_real && member_of(along) == 0) {pointer}[line] = state{output}[0];");
            emit!(source, "state{output}[0] = F{output}::start();");
        }
        emit!(source, "}});");
        for (output, instruction, across, pointer) in &reductions {
            match across {
                Across::Row => {}
                Across::All => {
                    emit!(source, "state{output}[0] = combine(block, state{output}[0], join{output});");
                    emit!(source, "if (threadIdx.x == 0) {pointer}[blockIdx.x] = state{output}[0];");
                }
                Across::Column => {
                    let dtype = c_type(kernel.instructions[*instruction].result);
                    emit!(source, "{turns}\nPack<{dtype}, W> totals;");
                    emit!(
                        source,
                        "{LANES} totals.lanes[lane] = combine(down, state{output}[turn * W + lane], join{output});"
                    );
                    let first = format!("{pointer} + ((u64)blockIdx.x * {row} + column)");
                    emit!(source, "if (member_of(down) == 0 && column < {row}) store({first}, totals);\n}}");
                }
            }
        }
        Ok(source)
    }

    fn new(kernel: &'a Kernel, index_type: Parameter, width: usize) -> Source<'a> {
        let body = format!("typedef {} I;\nconstexpr int W = {width};\n", index_type.text());
        Source { kernel, words: vec![0; 2 * kernel.loads.len() + kernel.stores.len()], body }
    }

    /// An argument with this value, or the value itself once the arguments are full.
    fn word(&mut self, value: u64) -> String {
        if self.words.len() == MAX_WORDS {
            return format!("{value}ull");
        }
        self.words.push(value);
        format!("a[{}]", self.words.len() - 1)
    }

    fn constant(&mut self, value: usize) -> String {
        format!("(I){}", self.word(value as u64))
    }

    fn output(&self, position: usize) -> String {
        let dtype = c_type(self.kernel.instructions[self.kernel.stores[position].instruction].result);
        format!("global<{dtype}>(a[{}])", 2 * self.kernel.loads.len() + position)
    }

    /// Declares `at{name}`, where position `i` lies in an input with these axes.
    fn locate(&mut self, name: usize, axes: &[(usize, usize)]) {
        emit!(self, "I at{name} = 0;\n{{\nI rest = i, index;");
        for (axis, &(len, stride)) in axes.iter().enumerate().rev() {
            emit!(self, "index = rest;");
            if axis > 0 {
                let Divisor { value, multiplier, shift } = Divisor::new(len);
                let (value, both) = (self.word(value), self.word(u64::from(shift) << 32 | u64::from(multiplier)));
                emit!(
                    self,
                    "rest = divide(index, Divisor{{{value}, (u32){both}, (u32)({both} >> 32)}});\nindex -= rest * (I){value};"
                );
            }
            let stride = if stride <= 1 { stride.to_string() } else { self.constant(stride) };
            emit!(self, "at{name} += index * {stride};");
        }
        emit!(self, "}}");
    }

    /// Loads, computes and stores the pack at position `i`. All loads come first, since an input may be an output.
    fn compute(&mut self) {
        let (kernel, mut located) = (self.kernel, HashMap::new());
        let mut unpacked = Vec::new();
        for (input, Load { dtype, axes, .. }) in kernel.loads.iter().enumerate() {
            let name = *located.entry(axes).or_insert(input);
            if name == input {
                self.locate(name, axes);
            }
            let (dtype, operand) = (c_type(*dtype), format!("Operand{{a[{}], a[{}]}}", 2 * input, 2 * input + 1));
            if axes.iter().all(|&(_, stride)| stride == 0) || kernel.len == 1 {
                // The bits of a number, and a tensor's one element, are read alike.
                emit!(self, "auto stored{input} = number<{dtype}>({operand});");
                unpacked.push(format!("repeat<W>(stored{input})"));
            } else if axes.last().is_some_and(|&(_, stride)| stride == 1) {
                emit!(self, "auto stored{input} = load<W>(elements<{dtype}>({operand}) + at{name});");
                unpacked.push(format!("unpack(stored{input})"));
            } else {
                emit!(self, "auto stored{input} = elements<{dtype}>({operand})[at{name}];");
                unpacked.push(format!("repeat<W>(stored{input})"));
            }
        }
        for (input, pack) in unpacked.iter().enumerate() {
            emit!(self, "auto load{input} = {pack};");
        }
        for (position, instruction) in kernel.instructions.iter().enumerate() {
            emit!(self, "Pack<{}, W> result{position};", c_type(instruction.result));
        }
        emit!(self, "{LANES} {{");
        for (position, instruction) in kernel.instructions.iter().enumerate() {
            let name = |register: &Register| match register {
                Register::Load(input) => format!("load{input}.lanes[lane]"),
                Register::Result(earlier) => format!("result{earlier}.lanes[lane]"),
            };
            let cast = || format!("cast<{}>", c_type(instruction.result));
            let function = instruction.function.map_or_else(cast, |function| Parameter::Function(function).text());
            let operands = instruction.operands.iter().map(name).collect::<Vec<_>>().join(", ");
            emit!(self, "result{position}.lanes[lane] = {function}({operands});");
        }
        emit!(self, "}}");
        for (output, Store { instruction, .. }) in
            kernel.stores.iter().enumerate().filter(|(_, store)| store.reduce.is_none())
        {
            emit!(self, "store({} + i, result{instruction});", self.output(output));
        }
    }
}
