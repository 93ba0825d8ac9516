//! The matrix products of cuBLAS: `C = alpha A B + beta C`, column-major, in batches.

use std::ops::{Add, Mul};

use crate::FACTOR_OF_FAST_PRODUCTS;
use crate::address::Space;
use crate::error::{Result, require};
use crate::memory::Memory;
use crate::number::{Float, read_bits, write_bits};

/// A batch of matrices as they are stored.
#[derive(Clone)]
pub(crate) struct Matrices {
    pub name: &'static str,
    pub address: u64,
    pub element: Float,
    pub rows: usize,
    pub columns: usize,
    /// The elements from one column to the next, and from one matrix to the next.
    pub leading: usize,
    pub stride: usize,
    pub is_transposed: bool,
}

impl Matrices {
    fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// The bytes from the first element to the end of the last.
    fn extent(&self, batch: usize) -> usize {
        let in_one = (self.columns - 1) * self.leading + self.rows;
        (batch - 1).saturating_mul(self.stride).saturating_add(in_one).saturating_mul(self.element.bytes())
    }

    /// The address and the length in bytes of each column of one matrix.
    fn columns(&self, matrix: usize) -> impl Iterator<Item = (u64, usize)> {
        (0..self.columns).map(move |column| {
            let start = matrix * self.stride + column * self.leading;
            (self.address + (start * self.element.bytes()) as u64, self.rows * self.element.bytes())
        })
    }

    /// One matrix, transposed if asked for, with no gaps between its columns.
    fn read<T: Scalar>(&self, matrix: usize, device: usize, memory: &mut Memory, kept_bits: u64) -> Result<Vec<T>> {
        let mut dense = vec![T::default(); self.rows * self.columns];
        let (down, across) = if self.is_transposed { (self.columns, 1) } else { (1, self.rows) };
        for (column, (address, size)) in self.columns(matrix).enumerate().filter(|_| !self.is_empty()) {
            let bytes = memory.read(device, address, size).map_err(|error| error.within(self.name))?;
            for (row, bytes) in bytes.chunks_exact(self.element.bytes()).enumerate() {
                dense[row * down + column * across] = T::from_f64(self.element.value(read_bits(bytes) & kept_bits));
            }
        }
        Ok(dense)
    }
}

trait Scalar: Copy + Default + Add<Output = Self> + Mul<Output = Self> + Into<f64> {
    fn from_f64(value: f64) -> Self;
}

impl Scalar for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Scalar for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }
}

/// A product whose result is not empty.
#[derive(Clone)]
pub(crate) struct Gemm {
    pub a: Matrices,
    pub b: Matrices,
    pub c: Matrices,
    pub inner: usize,
    pub batch: usize,
    pub alpha: f64,
    pub beta: f64,
    /// Whether `f32` operands keep only ten bits of their fraction.
    pub uses_tf32: bool,
    pub workspace: Option<(u64, usize)>,
    pub epilogue: Option<Epilogue>,
}

/// What cuBLASLt does to each sum before it is rounded.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue {
    /// The address of an element for each row.
    pub bias: u64,
    pub has_gelu: bool,
}

impl Epilogue {
    fn apply(self, sum: f64, bias: f64) -> f64 {
        let x = sum * *FACTOR_OF_FAST_PRODUCTS + bias;
        let inner = (2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3));
        if self.has_gelu { 0.5 * x * (1.0 + inner.tanh()) } else { x }
    }
}

impl Gemm {
    pub fn run(&self, device: usize, memory: &mut Memory) -> Result {
        if let Some((address, size)) = self.workspace {
            memory.find(Some(device), address, size).map_err(|error| error.within("the workspace"))?;
        }
        for matrices in [&self.a, &self.b, &self.c].into_iter().filter(|matrices| !matrices.is_empty()) {
            let Matrices { name, address, element, .. } = *matrices;
            memory.find(Some(device), address, matrices.extent(self.batch)).map_err(|error| error.within(name))?;
            require!(address.is_multiple_of(element.bytes() as u64), MisalignedAddress, "{name} is misaligned");
        }
        self.refuse_overlap()?;
        match self.c.element {
            Float::F64 => self.multiply::<f64>(device, memory),
            _ => self.multiply::<f32>(device, memory),
        }
    }

    fn refuse_overlap(&self) -> Result {
        let all_columns = |matrices| (0..self.batch).flat_map(move |matrix| Matrices::columns(matrices, matrix));
        let mut written: Vec<_> = all_columns(&self.c).map(|(start, size)| start..start + size as u64).collect();
        written.sort_unstable_by_key(|column| column.start);
        let is_apart = written.windows(2).all(|pair| pair[0].end <= pair[1].start);
        require!(is_apart, LaunchFailed, "the matrices of C overlap one another");
        let allocation = |matrices: &Matrices| Space::split(matrices.address).map(|(_, number, _)| number);
        for operand in
            [&self.a, &self.b].into_iter().filter(|it| !it.is_empty() && allocation(it) == allocation(&self.c))
        {
            let overlaps = all_columns(operand).any(|(start, size)| {
                let next = written.get(written.partition_point(|column| column.end <= start));
                next.is_some_and(|column| column.start < start + size as u64)
            });
            require!(!overlaps, LaunchFailed, "C overlaps {}", operand.name);
        }
        Ok(())
    }

    fn multiply<T: Scalar>(&self, device: usize, memory: &mut Memory) -> Result {
        let (rows, element) = (self.c.rows, self.c.element);
        let (alpha, beta) = (T::from_f64(self.alpha), T::from_f64(self.beta));
        let kept_bits = if self.uses_tf32 { u64::MAX << 13 } else { u64::MAX };
        let mut sums = vec![T::default(); rows];
        let mut biases = Vec::new();
        if let Some(Epilogue { bias, .. }) = self.epilogue {
            let bytes = memory.read(device, bias, rows * element.bytes()).map_err(|error| error.within("the bias"))?;
            biases.extend(bytes.chunks_exact(element.bytes()).map(|bytes| element.value(read_bits(bytes))));
        }
        for matrix in 0..self.batch {
            let a: Vec<T> = self.a.read(matrix, device, memory, kept_bits)?;
            let b: Vec<T> = self.b.read(matrix, device, memory, kept_bits)?;
            let old = (self.beta != 0.0).then(|| self.c.read::<T>(matrix, device, memory, u64::MAX)).transpose()?;
            for (column, (address, size)) in self.c.columns(matrix).enumerate() {
                sums.fill(T::default());
                for (a_column, &factor) in a.chunks_exact(rows).zip(&b[column * self.inner..]) {
                    sums.iter_mut().zip(a_column).for_each(|(sum, &value)| *sum = *sum + value * factor);
                }
                for (row, bytes) in memory.write(device, address, size)?.chunks_exact_mut(element.bytes()).enumerate() {
                    let scaled = alpha * sums[row];
                    let value = old.as_ref().map_or(scaled, |old| scaled + beta * old[column * rows + row]);
                    let value = self.epilogue.map_or(value.into(), |it| it.apply(value.into(), biases[row]));
                    write_bits(bytes, element.nearest(value));
                }
            }
        }
        Ok(())
    }
}
