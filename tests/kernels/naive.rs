//! Seeded inputs for the tests of the matrix-like kernels, held twice: as a tensor, and as plain numbers for naive loops.

use furnace::prelude::*;

/// A small generator of its own, so that the cases do not depend on the library's random numbers.
pub struct Cases(pub u64);

impl Cases {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    pub fn float_dtype(&mut self) -> DType {
        self.pick(&[DType::F32, DType::F32, DType::F64])
    }

    /// Multiples of 1/64 in `[-2, 2]`, which every float dtype holds exactly.
    pub fn floats(&mut self, shape: &[usize]) -> Array {
        Array::from_fn(shape, |_| self.below(257) as f64 / 64.0 - 2.0)
    }

    pub fn integers(&mut self, shape: &[usize], limit: usize) -> Array {
        Array::from_fn(shape, |_| self.below(limit) as f64)
    }

    /// The array as a tensor whose dimensions lie in memory in a random order, some with an offset and gaps.
    pub fn tensor(&mut self, array: &Array, dtype: DType) -> Tensor {
        let rank = array.shape.len();
        let mut order: Vec<usize> = (0..rank).collect();
        if self.below(3) > 0 {
            (1..rank).for_each(|dim| order.swap(dim, self.below(dim + 1)));
        }
        let margins: Vec<usize> = (0..rank).map(|_| usize::from(self.below(4) == 0)).collect();
        let stored: Vec<usize> = order.iter().map(|&dim| array.shape[dim] + margins[dim]).collect();
        let places: Vec<usize> = (0..rank).map(|dim| order.iter().position(|&d| d == dim).unwrap()).collect();
        let mut padded = Array::from_fn(&stored, |_| 99.0);
        let mut at = vec![0; rank];
        for_each_index(&array.shape, |index| {
            (0..rank).for_each(|dim| at[places[dim]] = index[dim] + margins[dim]);
            padded[&at[..]] = array[index];
        });
        let whole = from_slice(&padded.values, &stored[..]).to(dtype).permute(&places[..]);
        (0..rank).fold(whole, |tensor, dim| tensor.narrow(dim, margins[dim], array.shape[dim]))
    }
}

/// Row-major numbers.
#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn from_fn(shape: &[usize], mut f: impl FnMut(&[usize]) -> f64) -> Array {
        let mut values = Vec::new();
        for_each_index(shape, |index| values.push(f(index)));
        Array { shape: shape.to_vec(), values }
    }

    pub fn zeros(shape: &[usize]) -> Array {
        Array { shape: shape.to_vec(), values: vec![0.0; shape.iter().product()] }
    }

    pub fn of(tensor: &Tensor) -> Array {
        Array { shape: tensor.shape().to_vec(), values: tensor.to(DType::F64).to_vec() }
    }

    fn position(&self, index: &[usize]) -> usize {
        let (mut position, mut dim) = (0, 0);
        while dim < index.len() {
            position = position * self.shape[dim] + index[dim];
            dim += 1;
        }
        position
    }

    /// The product of the matrices in the last two dimensions. `other` has the same batch, or none.
    pub fn times(&self, other: &Array) -> Array {
        let rank = self.shape.len();
        let (m, k, n) = (self.shape[rank - 2], self.shape[rank - 1], other.shape[other.shape.len() - 1]);
        let mut product = Array::zeros(&[&self.shape[..rank - 1], &[n]].concat());
        for (row, sums) in product.values.chunks_mut(n).enumerate() {
            let right = &other.values[if other.shape.len() == 2 { 0 } else { row / m * k * n }..];
            for (term, &factor) in self.values[row * k..][..k].iter().enumerate() {
                let (right, mut col) = (&right[term * n..], 0);
                while col < n {
                    sums[col] += factor * right[col];
                    col += 1;
                }
            }
        }
        product
    }

    /// Swaps the last two dimensions.
    pub fn t(&self) -> Array {
        let (rank, mut shape) = (self.shape.len(), self.shape.clone());
        shape.swap(rank - 2, rank - 1);
        let mut at = vec![0; rank];
        Array::from_fn(&shape, |index| {
            at.copy_from_slice(index);
            at.swap(rank - 2, rank - 1);
            self[&at[..]]
        })
    }

    /// Asserts that no element is further from `expected` than `tolerance` times its largest magnitude.
    #[track_caller]
    pub fn assert_near(&self, expected: &Array, tolerance: f64, case: &str) {
        assert_eq!(self.shape, expected.shape, "{case}");
        let finite = expected.values.iter().filter(|value| value.is_finite());
        let allowed = tolerance * finite.fold(0.0, |largest, value| value.abs().max(largest));
        for (position, (&got, &want)) in self.values.iter().zip(&expected.values).enumerate() {
            let near = got == want || (got - want).abs() <= allowed || got.is_nan() && want.is_nan();
            assert!(near, "{case}: element {position} is {got}, not {want}");
        }
    }
}

impl std::ops::Index<&[usize]> for Array {
    type Output = f64;

    fn index(&self, index: &[usize]) -> &f64 {
        &self.values[self.position(index)]
    }
}

impl std::ops::IndexMut<&[usize]> for Array {
    fn index_mut(&mut self, index: &[usize]) -> &mut f64 {
        let position = self.position(index);
        &mut self.values[position]
    }
}

pub fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for dim in (0..shape.len()).rev() {
            index[dim] += 1;
            if index[dim] < shape[dim] {
                break;
            }
            index[dim] = 0;
        }
    }
}

/// A few roundings of the dtype. Integers are exact.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-13,
        DType::F32 => 1e-5,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => 0.0,
    }
}

#[track_caller]
pub fn check(got: &Tensor, expected: &Array, case: &str) {
    Array::of(got).assert_near(expected, tolerance(got.dtype()), &format!("{case}, {}", got.dtype()));
}
