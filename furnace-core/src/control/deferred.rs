//! Work that can be written down only once the values are known.
//!
//! A program holds it as a closure. Transforming it wraps the closure in that transformation, which then acts when it runs.

use std::fmt;
use std::sync::Arc;

use crate::Tensor;
use crate::dispatch::batch::replicate;
use crate::dispatch::context::SALT;
use crate::dispatch::{
    Arg, Backward, Batch, Cotangent, Host, Outputs, Plan, Primitive, Saved, Tangents, Tracking, Type, apply_all,
};
use crate::program::select;
use crate::transforms::flat::{Dual, Recorded, map_examples, push_forward};

/// All its outputs are tensors.
#[derive(Clone)]
pub(super) struct Deferred {
    pub(super) name: &'static str,
    /// A text that no closure which computes something else has.
    pub(super) content: String,
    pub(super) function: Arc<dyn Fn(Vec<Tensor>) -> Vec<Tensor> + Send + Sync>,
    pub(super) host: Host,
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.content)
    }
}

impl Deferred {
    /// Applies a function that is made from this one in the way that `how` describes.
    fn apply_wrapped(
        &self,
        how: fmt::Arguments,
        outputs: Vec<Type>,
        inputs: &[Tensor],
        function: impl Fn(Vec<Tensor>) -> Vec<Tensor> + Send + Sync + 'static,
    ) -> Outputs {
        let host = Host { outputs, effects: self.host.effects };
        apply_all(
            &Deferred {
                name: self.name,
                content: format!("{how} of {}", self.content),
                function: Arc::new(function),
                host,
            },
            inputs,
        )
    }
}

impl Primitive for Deferred {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Host(self.host.clone())
    }

    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        (self.function)(inputs.iter().map(|input| Tensor::clone(input)).collect()).into()
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let tracked: Vec<bool> = tangents.iter().map(Option::is_some).collect();
        let duals = inputs
            .iter()
            .zip(tangents)
            .map(|(input, tangent)| Dual { value: Tensor::clone(input), tangent: tangent.clone() });
        let operands = Dual::interleave(duals, &tracked);
        let is_float: Vec<bool> = outputs.iter().map(Tensor::is_differentiable).collect();
        let (f, flags, kept) = (self.function.clone(), tracked.clone(), is_float.clone());
        let function = move |values| {
            let outputs: Vec<Dual> = select(&push_forward(Dual::gather(values, &flags), |x| f(x)), &kept);
            outputs
                .into_iter()
                .map(|output| output.tangent.unwrap_or_else(|| output.value.spec().constant(0)))
                .collect()
        };
        let mut results = self
            .apply_wrapped(format_args!("jvp {tracked:?}"), select(&self.host.outputs, &is_float), &operands, function)
            .into_iter();
        is_float.iter().map(|&is_float| if is_float { results.next() } else { None }).collect()
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::INPUTS
    }

    fn vjp(&self, backward: &mut Backward) {
        let x = backward.inputs();
        let is_wanted: Vec<bool> = (0..x.len()).map(|input| backward.wanted(input).is_some()).collect();
        let cotangents: Vec<Option<Tensor>> =
            (0..self.host.outputs.len()).map(|output| backward.try_take(output)).collect();
        let is_given: Vec<bool> = cotangents.iter().map(Option::is_some).collect();
        let (f, wanted, given) = (self.function.clone(), is_wanted.clone(), is_given.clone());
        let function = move |mut x: Vec<Tensor>| {
            let mut cotangents = x.split_off(wanted.len()).into_iter();
            let tracking: Vec<Tracking> =
                wanted.iter().map(|&wanted| if wanted { Tracking::Cotangent } else { Tracking::Nothing }).collect();
            let (_, graph) = Recorded::run(x.clone(), &tracking, |x| f(x));
            let given =
                given.iter().map(|&given| if given { cotangents.next().map(Cotangent::from) } else { None }).collect();
            let results = graph.pull(given, Vec::new()).into_iter().zip(&x).zip(&wanted).filter(|(_, wanted)| **wanted);
            results
                .map(|((dx, x), _)| dx.map_or_else(|| x.spec().constant(0), |dx| dx.into_zeroed().cast(x.dtype())))
                .collect()
        };
        let types = select::<_, Vec<_>>(x, &is_wanted).iter().map(|x| Type::of(x).packed()).collect();
        let operands: Vec<Tensor> = x.iter().cloned().chain(cotangents.into_iter().flatten()).collect();
        let results = self.apply_wrapped(format_args!("vjp {is_wanted:?} {is_given:?}"), types, &operands, function);
        for (input, cotangent) in (0..x.len()).filter(|&input| is_wanted[input]).zip(results) {
            backward.give(input, |_| cotangent);
        }
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let batched: Vec<bool> = (0..batch.len()).map(|input| batch.is_batched(input)).collect();
        let operands: Vec<Tensor> = (0..batch.len()).map(|input| batch.input(input).clone()).collect();
        let (f, flags, size, salt) = (self.function.clone(), batched.clone(), batch.size, SALT.get());
        let function = move |values| {
            let _salt = SALT.set(salt);
            let (outputs, has_batch) = map_examples(values, &flags, |x| f(x));
            outputs
                .into_iter()
                .zip(has_batch)
                .map(|(output, has_batch)| if has_batch { output } else { replicate(&output, size) })
                .collect()
        };
        let types = self.host.outputs.iter().map(|output| output.stacked(size)).collect();
        self.apply_wrapped(format_args!("vmap {size} {batched:?} {salt}"), types, &operands, function)
    }
}
