//! `ldmatrix` and `mma`, with the layouts of fragments that the PTX manual gives.
//!
//! In a fragment of an 8 x 8 matrix, lane `l` holds the elements `2 * (l % 4)` and the next of row `l / 4`.

use std::array::from_fn;

use super::Block;
use super::warp::Warp;
use crate::FACTOR_OF_FAST_PRODUCTS;
use crate::error::Result;
use crate::number::Float;
use crate::ptx::{Lanes, Matrix, Module, Place, Register, STAGED_WORDS, Source, WARP_SIZE};

impl Warp {
    pub(super) fn matrix(&mut self, block: &mut Block, at: usize, instruction: &Matrix) -> Result {
        match instruction {
            Matrix::Load { to, rows, transposed } => self.load_matrices(block, at, to, rows, *transposed)?,
            Matrix::Multiply { to, a, b, c, element } => self.multiply(block.module, to, [a, b, c], *element),
        }
        Ok(())
    }

    fn load_matrices(
        &mut self,
        block: &mut Block,
        at: usize,
        to: &[Register],
        rows: &Place,
        transposed: bool,
    ) -> Result {
        self.load(block, at, u32::MAX >> (WARP_SIZE - 8 * to.len()), &STAGED_WORDS, rows)?;
        let words = STAGED_WORDS.map(|register| self.registers[register as usize]);
        for (matrix, &register) in to.iter().enumerate() {
            let element = |row: usize, column: usize| {
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                words[column / 2][8 * matrix + row] >> (16 * (column % 2)) & 0xffff
            };
            let fragment = from_fn(|lane| element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16);
            self.write(register, &fragment, u32::MAX);
        }
        Ok(())
    }

    /// `a` is four 8 x 8 matrices, going down before across. `b` is two, transposed. A lane holds two sums of each half of `c`.
    fn multiply(&mut self, module: &Module, to: &[Register], [a, b, c]: [&[Source]; 3], element: Float) {
        let square = |source: Source| -> [[f64; 8]; 8] {
            let fragment = self.read(module, source);
            let bits = |row: usize, column: usize| fragment[4 * row + column / 2] >> (16 * (column % 2)) & 0xffff;
            from_fn(|row| from_fn(|column| element.value(bits(row, column))))
        };
        let dot = |x: &[f64; 8], y: &[f64; 8]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f64>();
        let a: [_; 4] = from_fn(|index| square(a[index]));
        let b: [_; 2] = from_fn(|index| square(b[index]));
        let sums: [Lanes; 4] = from_fn(|index| {
            let (half, addends) = (index / 2, self.read(module, c[index]));
            from_fn(|lane| {
                let (row, column) = (lane / 4, lane % 4 * 2 + index % 2);
                let product = dot(&a[half][row], &b[0][column]) + dot(&a[half + 2][row], &b[1][column]);
                Float::F32.nearest(*FACTOR_OF_FAST_PRODUCTS * product + Float::F32.value(addends[lane]))
            })
        });
        for (&register, sums) in to.iter().zip(&sums) {
            self.write(register, sums, u32::MAX);
        }
    }
}
