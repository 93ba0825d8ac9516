//! A backend written with public items alone. It computes everything in `f64`, one element at a time, and declines the rest.

use furnace::backend::{
    Backend, Call, Elementwise as E, Input, Layout, Op, Outcome, Output, RawTensor, ReduceKind, ScanKind,
};
use furnace::{DType, Error, ErrorKind, Result, bf16, f16};

pub struct Plain;

impl Backend for Plain {
    fn name(&self) -> &str {
        "plain"
    }

    fn run(&self, call: &mut Call<'_>) -> Result<Outcome> {
        let (op, inputs): (_, Vec<_>) = (call.op(), (0..call.input_count()).map(|at| call.input(at)).collect());
        let [output] = call.outputs();
        let own = || Array::read(output.dtype(), output.layout(), output.storage());
        let read = |input| match input {
            Input::Tensor(tensor) => Some(Array::from(tensor)),
            Input::Scalar(number) => Some(Array { shape: Vec::new(), values: vec![number.to()] }),
            Input::Output(0) => Some(own()),
            _ => None,
        };
        let Some(inputs) = inputs.into_iter().map(read).collect::<Option<Vec<_>>>() else {
            return Ok(Outcome::Unsupported);
        };
        let Some(values) = compute(op, &inputs, output.layout().shape())? else { return Ok(Outcome::Unsupported) };
        write(output, values);
        Ok(Outcome::Done)
    }
}

/// Values in row-major order.
struct Array {
    shape: Vec<usize>,
    values: Vec<f64>,
}

impl From<RawTensor<'_>> for Array {
    fn from(tensor: RawTensor<'_>) -> Array {
        Array::read(tensor.dtype(), tensor.layout(), tensor.storage())
    }
}

impl Array {
    fn read(dtype: DType, layout: &Layout, storage: &furnace::backend::Storage) -> Array {
        let element = |at: usize| match dtype {
            DType::Bool | DType::U8 => storage.as_slice::<u8>()[at].into(),
            DType::I8 => storage.as_slice::<i8>()[at].into(),
            DType::I16 => storage.as_slice::<i16>()[at].into(),
            DType::I32 => storage.as_slice::<i32>()[at].into(),
            DType::I64 => storage.as_slice::<i64>()[at] as f64,
            DType::F16 => storage.as_slice::<f16>()[at].into(),
            DType::BF16 => storage.as_slice::<bf16>()[at].into(),
            DType::F32 => storage.as_slice::<f32>()[at].into(),
            _ => storage.as_slice::<f64>()[at],
        };
        Array { shape: layout.shape().to_vec(), values: layout.positions().map(element).collect() }
    }

    /// The element at an index of a shape that this broadcasts to.
    fn at(&self, index: &[usize]) -> f64 {
        self.values[flat(&self.shape, &index[index.len() - self.shape.len()..])]
    }
}

fn write(output: Output<'_>, values: Vec<f64>) {
    let places: Vec<usize> = output.layout().positions().collect();
    macro_rules! store {
        ($convert:expr) => {{
            let memory = output.into_slice();
            places.into_iter().zip(values.into_iter().map($convert)).for_each(|(at, value)| memory[at] = value);
        }};
    }
    match output.dtype() {
        DType::Bool => store!(|value| u8::from(value != 0.0)),
        DType::U8 => store!(|value| value as i64 as u8),
        DType::I8 => store!(|value| value as i64 as i8),
        DType::I16 => store!(|value| value as i64 as i16),
        DType::I32 => store!(|value| value as i64 as i32),
        DType::I64 => store!(|value| value as i64),
        DType::F16 => store!(f16::from_f64),
        DType::BF16 => store!(bf16::from_f64),
        DType::F32 => store!(|value| value as f32),
        _ => store!(|value| value),
    }
}

fn flat(shape: &[usize], index: &[usize]) -> usize {
    shape.iter().zip(index).fold(0, |flat, (size, at)| flat * size + at % size)
}

fn indices(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let index =
        move |flat: usize| (0..shape.len()).map(move |dim| flat / count(&shape[dim + 1..]) % shape[dim]).collect();
    (0..count(shape)).map(index)
}

fn count(shape: &[usize]) -> usize {
    shape.iter().product()
}

fn with(index: &[usize], dim: usize, at: usize) -> Vec<usize> {
    [&index[..dim], &[at], &index[dim + 1..]].concat()
}

fn checked(caller: &str, index: f64, size: usize) -> Result<usize> {
    let error = || Error::new(ErrorKind::Index, caller, format_args!("index {index} is out of range"));
    (0.0..size as f64).contains(&index).then_some(index as usize).ok_or_else(error)
}

/// The output's values, or `None` for a primitive that this backend lacks.
fn compute(op: &Op, x: &[Array], shape: &[usize]) -> Result<Option<Vec<f64>>> {
    let each = |f: &dyn Fn(&[usize]) -> f64| indices(shape).map(|index| f(&index)).collect::<Vec<_>>();
    let base = || each(&|index| x[0].at(index));
    Ok(Some(match op {
        Op::Map(map) => {
            let operands = |index: Vec<usize>| [0, 1, 2].map(|position| x.get(position).map_or(0.0, |x| x.at(&index)));
            return Ok(indices(shape).map(|index| apply(map.function, map.dtype, operands(index))).collect());
        }
        Op::Convert(_) => base(),
        Op::Place(place) => {
            let mut values = base();
            for (at, index) in place.region.positions().zip(indices(place.region.shape())) {
                values[at] = x[1].at(&index) + if place.add { values[at] } else { -0.0 };
            }
            values
        }
        Op::Cat(cat) => {
            let mut values = Vec::new();
            for outer in 0..count(&shape[..cat.dim]) {
                for piece in x {
                    let len = count(&piece.shape[cat.dim..]);
                    values.extend(&piece.values[outer * len..][..len]);
                }
            }
            values
        }
        Op::Arange(_) => each(&|index| x[0].values[0] + index[0] as f64 * x[1].values[0]),
        Op::Reduce(reduce) => {
            let kept = |(dim, &size): (usize, &usize)| if reduce.dims >> dim & 1 == 1 { 1 } else { size };
            let kept: Vec<usize> = x[0].shape.iter().enumerate().map(kept).collect();
            let mut groups = vec![Vec::new(); count(shape)];
            indices(&x[0].shape).for_each(|index| groups[flat(&kept, &index)].push(x[0].at(&index)));
            return Ok(groups.iter().map(|group| reduced(reduce.reduction, group)).collect());
        }
        Op::Scan(scan) if scan.kind == ScanKind::Sum => each(&|index| {
            let range = if scan.reverse { index[scan.dim]..shape[scan.dim] } else { 0..index[scan.dim] + 1 };
            range.map(|at| x[0].at(&with(index, scan.dim, at))).sum()
        }),
        Op::Gather(gather) => {
            let source = |index: &[usize]| checked(gather.caller, x[1].at(index), x[0].shape[gather.dim]);
            let picked = indices(shape).map(|index| Ok(x[0].at(&with(&index, gather.dim, source(&index)?))));
            picked.collect::<Result<_>>()?
        }
        Op::Scatter(scatter) => {
            let mut values = base();
            for index in indices(&x[1].shape) {
                let target = checked(scatter.caller, x[1].at(&index), shape[scatter.dim])?;
                let place = &mut values[flat(shape, &with(&index, scatter.dim, target))];
                *place = x[2].at(&index) + if scatter.add { *place } else { -0.0 };
            }
            values
        }
        Op::Matmul(_) => each(&|index| {
            let (row, column) = (index.len() - 2, index.len() - 1);
            (0..x[0].shape[column]).map(|k| x[0].at(&with(index, column, k)) * x[1].at(&with(index, row, k))).sum()
        }),
        _ => return Ok(None),
    }))
}

fn reduced(kind: ReduceKind, values: &[f64]) -> Option<f64> {
    let best = |sign: f64| {
        let beats = |at: usize, best: usize| {
            !values[best].is_nan() && (values[at].is_nan() || sign * values[at] > sign * values[best])
        };
        (0..values.len()).fold(0, |best, at| if beats(at, best) { at } else { best })
    };
    Some(match kind {
        ReduceKind::Sum => values.iter().sum(),
        ReduceKind::Prod => values.iter().product(),
        ReduceKind::Max => values[best(1.0)],
        ReduceKind::Min => values[best(-1.0)],
        ReduceKind::ArgMax => best(1.0) as f64,
        ReduceKind::ArgMin => best(-1.0) as f64,
        _ => return None,
    })
}

fn apply(function: E, dtype: DType, [a, b, c]: [f64; 3]) -> Option<f64> {
    let larger = |a: f64, b: f64| if a.is_nan() || a > b { a } else { b };
    Some(match function {
        E::Neg => -a,
        E::Abs => a.abs(),
        E::Sign => f64::from(a > 0.0) - f64::from(a < 0.0),
        E::Square => a * a,
        E::Relu => larger(a, 0.0),
        E::Exp => a.exp(),
        E::Expm1 => a.exp_m1(),
        E::Log => a.ln(),
        E::Log1p => a.ln_1p(),
        E::Sqrt => a.sqrt(),
        E::Rsqrt => a.sqrt().recip(),
        E::Sin => a.sin(),
        E::Cos => a.cos(),
        E::Tanh => a.tanh(),
        E::Sigmoid => (1.0 + (-a).exp()).recip(),
        E::Add => a + b,
        E::Sub => a - b,
        E::Mul => a * b,
        E::Div => a / b,
        E::Pow if dtype.is_floating_point() => a.powf(b),
        E::Maximum => larger(a, b),
        E::Minimum => -larger(-a, -b),
        E::Clamp => -larger(-larger(a, b), -c),
        E::Not if dtype == DType::Bool => 1.0 - a,
        E::And => (a as i64 & b as i64) as f64,
        E::Or => (a as i64 | b as i64) as f64,
        E::Eq => (a == b).into(),
        E::Ne => (a != b).into(),
        E::Lt => (a < b).into(),
        E::Le => (a <= b).into(),
        E::Where => [c, b][usize::from(a != 0.0)],
        E::ReluBackward => [a, 0.0][usize::from(b <= 0.0)],
        E::TanhBackward => a * (1.0 - b * b),
        E::SigmoidBackward => a * b * (1.0 - b),
        _ => return None,
    })
}
