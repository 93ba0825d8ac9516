//! Running sums, products and linear recurrences.

use bytemuck::Pod;
use furnace_core::backend::{Call, RunningExtreme, Scan, ScanKind};
use furnace_core::{DType, Result};
use num_traits::AsPrimitive;

use crate::missing::no_kernel;
use crate::parallel;
use crate::reduce::Around;
use crate::view::{Widened, widened};

pub(crate) fn scan(op: &Scan, call: &mut Call<'_>) -> Result<()> {
    let (first, last) = (call.tensor(0), call.tensor(call.input_count() - 1));
    let (factors, terms) = (widened(first)?, if call.input_count() == 2 { Some(widened(last)?) } else { None });
    let operands = [factors.get(), terms.as_ref().unwrap_or(&factors).get()];
    let [output] = call.outputs();
    let mut output = Widened::blank(output)?;
    let job = Job { around: Around::dim(first.layout().shape(), op.dim), reverse: op.reverse, operands };
    let target = output.get_mut();
    match (op.kind, first.dtype().accumulator()) {
        (ScanKind::Sum, DType::I64) => job.run::<i64, i64>(target, |y, _, x| y.wrapping_add(x)),
        (ScanKind::Sum, DType::F32) => job.run::<f32, f64>(target, |y, _, x| y + x),
        (ScanKind::Sum, DType::F64) => job.run::<f64, f64>(target, |y, _, x| y + x),
        (ScanKind::Prod, DType::I64) => job.run::<i64, i64>(target, |y, _, x| y.wrapping_mul(x)),
        (ScanKind::Prod, DType::F32) => job.run::<f32, f64>(target, |y, _, x| y * x),
        (ScanKind::Prod, DType::F64) => job.run::<f64, f64>(target, |y, _, x| y * x),
        (ScanKind::Recurrence, DType::F32) => job.run::<f32, f64>(target, |y, a, b| a * y + b),
        (ScanKind::Recurrence, DType::F64) => job.run::<f64, f64>(target, |y, a, b| a * y + b),
        _ => return Err(no_kernel(op)),
    }
    output.finish();
    Ok(())
}

struct Job<'a> {
    around: Around,
    reverse: bool,
    /// `a` and `b` of a recurrence; otherwise the input twice.
    operands: [&'a [u8]; 2],
}

impl Job<'_> {
    /// The first result is the first `b`. Each later one is `next(previous, a, b)`, carried in the type `Wide`.
    fn run<T, Wide>(&self, target: &mut [u8], next: impl Fn(Wide, Wide, Wide) -> Wide + Sync)
    where
        T: Pod + Send + Sync + AsPrimitive<Wide>,
        Wide: Pod + AsPrimitive<T>,
    {
        const COLUMNS: usize = 128;
        let Around { len, inner, .. } = self.around;
        let row_of = |step| if self.reverse { len - 1 - step } else { step };
        let (slab, [a, b]) = (len * inner, self.operands.map(bytemuck::cast_slice::<u8, T>));
        let per_task = (1usize << 13).next_multiple_of(slab);
        parallel::for_each_chunk(bytemuck::cast_slice_mut::<_, T>(target), per_task, |task, target| {
            let mut carried = [Wide::zeroed(); COLUMNS];
            let (a, b) = (a[task * per_task..].chunks(slab), b[task * per_task..].chunks(slab));
            for ((target, a), b) in target.chunks_mut(slab).zip(a).zip(b) {
                if inner == 1 {
                    let mut y = b[row_of(0)].as_();
                    target[row_of(0)] = b[row_of(0)];
                    for at in (1..len).map(row_of) {
                        y = next(y, a[at].as_(), b[at].as_());
                        target[at] = y.as_();
                    }
                    continue;
                }
                for left in (0..inner).step_by(COLUMNS) {
                    let carried = &mut carried[..COLUMNS.min(inner - left)];
                    for step in 0..len {
                        let at = row_of(step) * inner + left;
                        for ((y, result), (a, b)) in
                            carried.iter_mut().zip(&mut target[at..]).zip(a[at..].iter().zip(&b[at..]))
                        {
                            *y = if step == 0 { b.as_() } else { next(*y, a.as_(), b.as_()) };
                            *result = y.as_();
                        }
                    }
                }
            }
        });
    }
}

pub(crate) fn running_extreme(op: &RunningExtreme, call: &mut Call<'_>) -> Result<()> {
    let (dtype, around) = (call.tensor(0).dtype(), Around::dim(call.tensor(0).layout().shape(), op.dim));
    let (x, [indices]) = (widened(call.tensor(0))?, call.outputs());
    match dtype {
        DType::F32 => find_extremes::<f32>(indices.into_slice(), x.get(), around, op.least),
        DType::F64 => find_extremes::<f64>(indices.into_slice(), x.get(), around, op.least),
        DType::I64 => find_extremes::<i64>(indices.into_slice(), x.get(), around, op.least),
        _ => return Err(no_kernel(op)),
    }
    Ok(())
}

fn find_extremes<T: Pod + PartialOrd + Sync>(indices: &mut [i64], x: &[T], around: Around, least: bool) {
    let Around { len, inner, .. } = around;
    let per_task = (1usize << 13).next_multiple_of(len * inner);
    let takes_over = |value: T, leader: T| {
        value.partial_cmp(&value).is_none() | if least { value <= leader } else { value >= leader }
    };
    parallel::for_each_chunk(indices, per_task, |task, indices| {
        for (indices, x) in indices.chunks_mut(len * inner).zip(x[task * per_task..].chunks(len * inner)) {
            if inner == 1 {
                // One leader stays in registers.
                let mut leader = (x[0], 0);
                for (step, (index, &value)) in (0..).zip(indices.iter_mut().zip(x)) {
                    leader = std::hint::select_unpredictable(takes_over(value, leader.0), (value, step), leader);
                    *index = leader.1;
                }
                continue;
            }
            // A few columns at a time use the whole of each cache line.
            for columns in crate::matrix::blocks(inner, 16) {
                let mut leaders = [(x[0], 0); 16];
                leaders.iter_mut().zip(&x[columns.clone()]).for_each(|(leader, &first)| leader.0 = first);
                for (step, (indices, x)) in indices.chunks_exact_mut(inner).zip(x.chunks_exact(inner)).enumerate() {
                    for ((index, &value), leader) in
                        indices[columns.clone()].iter_mut().zip(&x[columns.clone()]).zip(&mut leaders)
                    {
                        if takes_over(value, leader.0) {
                            *leader = (value, step as i64);
                        }
                        *index = leader.1;
                    }
                }
            }
        }
    });
}
