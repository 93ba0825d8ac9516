//! Fused kernels for `compile`.
//!
//! A kernel runs tile by tile, so that what passes between its steps stays in the first cache, and memory is read and written
//! once. `schedule` chooses the steps and `machine` runs them. A step is the native code of many instructions (`pass`), or else the
//! tile function that eager mode has for one. Both give the same bits.

mod deferred;
mod gather;
mod loads;
mod machine;
mod native_pass;
mod native_product;
mod pass;
mod product_code;
mod rows;
mod schedule;
mod single;
mod stages;
#[cfg(all(test, unix))]
mod tests;
mod vectors;

use furnace_core::Result;
use furnace_core::backend::{Input, Op, RawTensor};
use furnace_core::internal::backends::{Across, Kernel, Operands, Runnable};
use smallvec::SmallVec;

use self::deferred::Deferred;
use self::machine::{Loaded, Machine};
use self::native_product::Right;
use self::schedule::Schedule;
pub(crate) use self::single::{map_strided, operand_dtype};
pub(crate) use self::vectors::{comparison, on_masks};
use crate::cast::Element;
use crate::matmul::{Epilogue, Panels};
use crate::native::{Function, Target};
use crate::operand::Operand;
use crate::reduce::{Around, reduce_middle};
use crate::simd::Real;
use crate::view::{Scratch, View, with_real};
use crate::{matmul, window};

pub(crate) fn prepare(kernel: &Kernel) -> Result<Box<dyn Runnable>> {
    match Target::chosen() {
        Some(target) if Deferred::suits(kernel) => Ok(Box::new(Deferred::new(kernel, target)?)),
        target => Ok(Box::new(Schedule::new(kernel, target)?)),
    }
}

type Targets<'a> = SmallVec<[&'a mut [u8]; 4]>;

impl Runnable for Schedule {
    fn run(&self, operands: Operands<'_>) -> Result<()> {
        let (inputs, outputs) = operands.into_parts();
        let (loads, factors) = inputs.split_at(self.loads.len());
        let mut loaded = SmallVec::<[Loaded; 8]>::new();
        for (input, (load, _)) in loads.iter().zip(&self.loads) {
            loaded.push(match *input {
                Input::Tensor(tensor) => Loaded::Tensor(View::from(tensor).bytes),
                Input::Scalar(number) => Loaded::Number(Element::new(number, load.dtype)),
                Input::Output(output) => Loaded::Output(output),
                _ => unreachable!("the compiler makes no other input"),
            });
        }
        let mut targets: Targets = outputs.into_iter().map(|output| output.into_slice()).collect();
        if let &[Input::Tensor(a), Input::Tensor(b)] = factors
            && (with_real!(a.dtype(), run_natively(self, [a, b], &loaded, &mut targets))?
                || self.run_product([a, b], &loaded, &mut targets)?)
        {
            return Ok(());
        }
        self.run_on(&loaded, &mut targets)
    }

    fn code_name(&self, kernel: &Kernel) -> Option<String> {
        let names: Vec<String> = self.native_passes().map(|native| native.pass.name(kernel)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    fn listing(&self, kernel: &Kernel) -> String {
        let with_products =
            self.products.iter().zip(self.native_passes()).map(|(products, native)| products.listing(native));
        self.native_passes()
            .map(|native| Function::listing(&native.pass.code(kernel, native.target)))
            .chain(with_products)
            .collect()
    }
}

impl Schedule {
    /// Computes the producer's result, and says whether the kernel has gone on with it already.
    fn run_product(&self, factors: [RawTensor; 2], loads: &[Loaded], targets: &mut Targets) -> Result<bool> {
        let producer = self.producer.as_ref().expect("only a producer has factors");
        let result = std::mem::take(&mut targets[producer.output]);
        let machine = Machine::new(self, loads, targets).following(producer.output, result);
        // The partial results of a reduction go by whole tiles, which the product's parts are not.
        let run_part: Epilogue = &|part| machine.run_part(part);
        let is_done = produce(&producer.op, factors, result, self.reductions.is_empty().then_some(run_part))?;
        drop(machine);
        targets[producer.output] = result;
        Ok(is_done)
    }

    fn run_on(&self, loads: &[Loaded], targets: &mut [&mut [u8]]) -> Result<()> {
        // Each tile reduces to partial results of its own, so the sums do not depend on the threads.
        let mut partials = SmallVec::<[_; 2]>::new();
        for reduction in self.reductions.iter().filter(|reduction| reduction.across != Across::Row) {
            partials.push((reduction, Scratch::new(self.tile_count() * targets[reduction.output].len())?));
        }
        if partials.is_empty() {
            return Machine::new(self, loads, targets).run_all();
        }
        let mut written: Targets = targets.iter_mut().map(|target| &mut **target).collect();
        for (reduction, partial) in &mut partials {
            written[reduction.output] = partial.get_mut();
        }
        Machine::new(self, loads, &mut written).run_all()?;
        drop(written);
        for (reduction, partial) in partials {
            let target = &mut *targets[reduction.output];
            let around = Around { outer: 1, len: self.tile_count(), inner: target.len() / reduction.folder.size };
            reduce_middle(reduction.folder, partial.get(), around, target)?;
        }
        Ok(())
    }
}

/// Runs a small product and its kernel as one native function, and says whether there is one.
fn run_natively<T: Real>(
    schedule: &Schedule,
    [a, b]: [RawTensor; 2],
    loads: &[Loaded],
    targets: &mut Targets,
) -> Result<bool> {
    let (Some(products), Some(native), 2) =
        (&schedule.products, schedule.native_passes().next(), a.layout().shape().len())
    else {
        return Ok(false);
    };
    let (a, b) = (Operand::<T>::new(a)?, Operand::<T>::new(b)?);
    let right = match *b.shape {
        [panels, terms, width] => Right::Panels(Panels::packed(b.data(), terms, panels * width)),
        _ => Right::Matrix(b.matrix(0)),
    };
    products.run(native, (a.matrix(0), right), loads, targets)
}

/// Computes a product, and says whether the epilogue has had all of it.
fn produce(op: &Op, [a, b]: [RawTensor; 2], result: &mut [u8], epilogue: Option<Epilogue>) -> Result<bool> {
    use bytemuck::cast_slice_mut;
    use matmul::multiply_then;
    use window::convolve_then;
    match op {
        Op::Conv(conv) => with_real!(a.dtype(), convolve_then(conv, a, b, cast_slice_mut(result), epilogue)),
        _ => with_real!(a.dtype(), multiply_then(a, b, cast_slice_mut(result), epilogue)),
    }
}
