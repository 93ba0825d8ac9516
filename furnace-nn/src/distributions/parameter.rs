//! Reading the parameters of distributions, which are tensors or plain numbers.

use std::ops::Deref;

use furnace_core::internal::arguments::broadcast_shapes;
use furnace_core::internal::backends::Dims;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::{as_number, is_number};
use furnace_core::{DType, Device, Tensor, Tree, bf16, f16, where_};
use furnace_device::default_device;

/// A tensor that remembers the plain number it was made from, if rounding changed that.
///
/// `Normal::new(0.1, 0.3)` holds `f32` tensors, but its density at `f64` values uses 0.1 and 0.3 themselves.
#[derive(Clone, Debug, Tree)]
pub(super) struct Parameter {
    #[tree(flatten)]
    pub(super) tensor: Tensor,
    #[tree(static)]
    number: Option<RoundedNumber>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct RoundedNumber {
    exact: f64,
    stored: f64,
}

impl Parameter {
    /// The parameter in `dtype`, with as many digits of its plain number as that holds.
    #[track_caller]
    pub(super) fn cast(&self, dtype: DType) -> Tensor {
        let cast = self.tensor.to(dtype);
        match self.number {
            Some(RoundedNumber { exact, stored }) if rounded(exact, dtype) != stored => {
                // The tensor is a leaf of a tree, so training or loading may have given it another value since.
                where_(&cast.eq(stored), &cast + (exact - stored), &cast)
            }
            _ => cast,
        }
    }

    #[track_caller]
    fn from_number(exact: f64, device: Device, dtype: DType) -> Parameter {
        let stored = rounded(exact, dtype);
        let number = (stored.is_finite() && stored != exact).then_some(RoundedNumber { exact, stored });
        Parameter { tensor: device.with_dtype(dtype).full((), stored), number }
    }
}

impl From<Tensor> for Parameter {
    fn from(tensor: Tensor) -> Parameter {
        Parameter { tensor, number: None }
    }
}

impl Deref for Parameter {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

fn rounded(number: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_f64(number).into(),
        DType::BF16 => bf16::from_f64(number).into(),
        DType::F32 => (number as f32).into(),
        _ => number,
    }
}

/// Makes tensors or number leaves into floats of one shape, dtype and device.
#[track_caller]
pub(super) fn parameters<const N: usize>(name: &str, given: [Tensor; N]) -> [Parameter; N] {
    let tensors: Vec<&Tensor> = given.iter().filter(|x| !is_number(x)).collect();
    let device = tensors.first().map_or_else(default_device, |x| x.device());
    let floats = tensors.iter().map(|x| x.dtype()).filter(|dtype| dtype.is_floating_point());
    let dtype = floats.reduce(DType::promote).or(device.dtype()).unwrap_or(furnace_core::default_dtype());
    let mut shape = Dims::new();
    for x in &tensors {
        shape = broadcast_shapes(name, &shape, x.shape());
    }
    given.each_ref().map(|x| {
        let mut parameter = match as_number(x) {
            Some(number) => Parameter::from_number(number.to(), device, dtype),
            None => x.to(dtype).into(),
        };
        parameter.tensor = parameter.tensor.expand(&shape[..]);
        parameter
    })
}

/// Reads a parameter whose last dimension is the event's.
#[track_caller]
pub(super) fn vectors(name: &str, role: &str, x: &Tensor) -> Tensor {
    let shape = x.shape();
    ensure!(
        shape.last() > Some(&0),
        Shape,
        name,
        "`{role}` needs a last dimension that is not empty, but is {shape:?}"
    );
    let [floats] = parameters(name, [x.clone()]);
    floats.tensor
}
