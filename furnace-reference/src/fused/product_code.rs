//! The native code of a small matrix product, with the kernel that follows it applied while each tile is still in registers.
//!
//! The function takes a number of strips of rows, the two factors, and one word for each operand of the kernel's pass. Each sum runs
//! in the order in which `matmul::tile` adds it up, so both give the same bits.

use furnace_core::internal::backends::{Kernel, Register};

use super::pass::{Pass, Role, Round};
use crate::native::{Address, Builder, Bundle, Code, Format, Kind, Op, Target, Value};

/// The words before the operands.
const FIRST_OPERAND: usize = 3;

/// All that the code knows of a product of `[m, k]` and `[k, n]`. Strides are in elements.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Geometry {
    pub(super) sizes: [usize; 3],
    /// From row to row of the left factor, whose rows are contiguous.
    pub(super) left_stride: usize,
    /// The right factor is read in panels of this many columns, which are whole vectors and divide `n`.
    pub(super) width: usize,
    pub(super) right_stride: usize,
    pub(super) panel_stride: usize,
    /// The load that stands for the product.
    pub(super) product: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Strips<'a> {
    pub(super) kernel: &'a Kernel,
    pub(super) pass: &'a Pass,
    pub(super) geometry: Geometry,
    /// The rows of each strip.
    pub(super) rows: usize,
}

impl Strips<'_> {
    pub(super) fn code(&self, target: Target) -> Code {
        let (operands, Geometry { sizes: [_, _, n], width, .. }) = (&self.pass.operands, self.geometry);
        let (shape, size) = (self.pass.shape, self.pass.shape.lane_bytes());
        let mut builder = Builder::new(target, FIRST_OPERAND + operands.len());
        let [strips, left, right] = [0, 1, 2].map(|position| builder.argument(position));
        let mut starts: Vec<Value> =
            (0..operands.len()).map(|position| builder.argument(FIRST_OPERAND + position)).collect();
        starts.push(left);
        builder.count(strips, 1, &starts, |builder, _, starts| {
            let (left, columns) = (starts[operands.len()], builder.word(n));
            builder.count(columns, width, &[right], |builder, column, panel| {
                let sums = self.emit_sums(builder, left, panel[0]);
                self.emit_pass(builder, &sums, starts, column);
                vec![builder.advance(panel[0], self.geometry.panel_stride * size)]
            });
            let row_bytes =
                operands.iter().map(|operand| operand.row_bytes(n, shape)).chain([self.geometry.left_stride * size]);
            starts.iter().zip(row_bytes).map(|(&start, bytes)| builder.advance(start, self.rows * bytes)).collect()
        });
        builder.finish()
    }

    /// The vectors of one tile of the product, row by row.
    fn emit_sums(&self, builder: &mut Builder, left: Value, panel: Value) -> Vec<Value> {
        let Geometry { sizes: [_, k, _], left_stride, width, right_stride, .. } = self.geometry;
        let (shape, size) = (self.pass.shape, self.pass.shape.lane_bytes());
        let (kind, vectors) = (Kind::Floats(shape), width / shape.lanes);
        let unrolled = [4, 2].into_iter().find(|&terms| k.is_multiple_of(terms)).unwrap_or(1);
        let mut initial = vec![builder.constant(kind, 0); self.rows * vectors];
        initial.push(panel);
        let terms = builder.word(k);
        let mut last = builder.count(terms, unrolled, &initial, |builder, first, current| {
            let (mut sums, panel) = (current[..self.rows * vectors].to_vec(), current[self.rows * vectors]);
            for term in 0..unrolled {
                let load = |vector| {
                    builder.load(
                        kind,
                        Format::Plain,
                        Address::at(panel, term * right_stride * size + vector * shape.bytes()),
                    )
                };
                let factors: Vec<Value> = (0..vectors).map(load).collect();
                for (row, sums) in sums.chunks_mut(vectors).enumerate() {
                    let element = Address::at(left, (row * left_stride + term) * size).indexed(first, size);
                    let element = builder.load(kind, Format::Broadcast, element);
                    for (sum, &factor) in sums.iter_mut().zip(&factors) {
                        *sum = builder.apply(Op::MulAdd, &[element, factor, *sum]);
                    }
                }
            }
            sums.push(builder.advance(panel, unrolled * right_stride * size));
            sums
        });
        last.pop();
        last
    }

    fn emit_pass(&self, builder: &mut Builder, sums: &[Value], starts: &[Value], column: Value) {
        let (Strips { kernel, pass, .. }, n) = (*self, self.geometry.sizes[2]);
        let vectors = sums.len() / self.rows;
        for (row, sums) in sums.chunks(vectors).enumerate() {
            let row_start = |operand: usize| row * pass.operands[operand].row_bytes(n, pass.shape);
            let mut uniform = pass.repeated_values(builder, FIRST_OPERAND);
            for (position, operand) in pass.operands.iter().enumerate() {
                if let Role::PerRow { .. } = operand.role {
                    let element = Address::at(starts[position], row_start(position));
                    uniform
                        .insert(operand.register, builder.load(Kind::Floats(pass.shape), Format::Broadcast, element));
                }
            }
            let values = uniform.into_iter().map(|(register, value)| (register, Bundle::from_elem(value, vectors)));
            let values = values.chain([(Register::Load(self.geometry.product), Bundle::from_slice(sums))]).collect();
            let address = |operand: usize, vector: usize| {
                let size = pass.operands[operand].dtype.size();
                Address::at(starts[operand], row_start(operand) + vector * pass.shape.lanes * size)
                    .indexed(column, size)
            };
            Round { kernel, pass, values, address: &address, vectors: 0..vectors }.emit(builder);
        }
    }
}
