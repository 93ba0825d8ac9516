//! What all elementwise functions share: promotion, broadcasting, and the use of their derivative table.

use smallvec::SmallVec;

use super::number::Fold;
use super::sum_terms;
use crate::args::{Operand, broadcast_shapes};
use crate::backend::elementwise::Domain;
use crate::backend::{Elementwise as E, Layout, Map, unsupported};
use crate::dispatch::launch::{Like, try_launch};
use crate::dispatch::{
    Arg, Args, Backward, Batch, Cotangent, Launch, Linearity, Masking, Outputs, Plan, Primitive, Saved, Spec, Tangents,
    Transform, apply, apply_all, device_of, only, single,
};
use crate::dtype::Kind;
use crate::error::{OrRaise, fail};
use crate::layout::Dims;
use crate::promotion::result_type;
use crate::{DType, Tensor};

#[inline]
#[track_caller]
pub(crate) fn unary(function: E, x: impl Operand) -> Tensor {
    map_one(function, &mut [(&mut x.into_operand()).into()])
}

#[inline]
#[track_caller]
pub(crate) fn binary(function: E, a: impl Operand, b: impl Operand) -> Tensor {
    map_two(function, &mut [(&mut a.into_operand()).into(), (&mut b.into_operand()).into()])
}

#[inline]
#[track_caller]
pub(crate) fn ternary(function: E, a: impl Operand, b: impl Operand, c: impl Operand) -> Tensor {
    map_three(
        function,
        &mut [(&mut a.into_operand()).into(), (&mut b.into_operand()).into(), (&mut c.into_operand()).into()],
    )
}

// A copy of `map` for each arity unrolls its loops over the operands, which is a third of a small operation's time. They are
// not generic, so they are compiled here and not in users' debug builds.
macro_rules! map_by_arity {
    ($($name:ident $arity:literal),*) => {$(
        #[inline(never)]
        #[track_caller]
        pub(crate) fn $name(function: E, inputs: &mut [Arg; $arity]) -> Tensor {
            map(function, inputs)
        }
    )*};
}
map_by_arity!(map_one 1, map_two 2, map_three 3);

/// Applies an elementwise function to operands of any dtypes.
#[inline(always)]
#[track_caller]
fn map(function: E, inputs: &mut [Arg]) -> Tensor {
    // Nearly always the tensors have one float type, which then is the result's.
    let mut dtypes = inputs.iter().filter_map(|input| Some(input.node()?.spec.dtype));
    match dtypes.next() {
        Some(dtype) if dtypes.all(|other| other == dtype) && needs_no_promotion(function, dtype, inputs) => {
            only(apply(&Map { function, dtype }, inputs))
        }
        Some(_) => promote_and_map(function, inputs),
        None if inputs.iter().any(|input| input.is_complex()) => promote_and_map(function, inputs),
        None => Fold::Function(function).apply(inputs),
    }
}

#[inline(always)]
fn needs_no_promotion(function: E, dtype: DType, inputs: &[Arg]) -> bool {
    match function.domain() {
        _ if is_widened(function, dtype) => false,
        Domain::Float => dtype.is_floating_point(),
        Domain::Number if dtype.is_integer() => {
            wraps_harmlessly(function) && !inputs.iter().any(|input| input.is_floating_point())
        }
        Domain::Number => dtype.is_floating_point(),
        _ => false,
    }
}

/// Whether wrapping an integer operand gives what wrapping the exact result would.
#[inline(always)]
fn wraps_harmlessly(function: E) -> bool {
    matches!(function, E::Neg | E::Abs | E::Sign | E::Square | E::Relu | E::Add | E::Sub | E::Mul)
        || function.domain() == Domain::Bits
}

/// Whether `autocast` takes the function out of 16 bits, whose range its results soon leave.
#[inline(always)]
fn is_widened(function: E, dtype: DType) -> bool {
    dtype != dtype.accumulator()
        && matches!(function, E::Exp | E::Exp2 | E::Expm1 | E::Log | E::Log2 | E::Log10 | E::Log1p | E::Pow | E::Square)
        && crate::autocast::active().is_some()
}

#[inline(never)]
#[track_caller]
fn promote_and_map(function: E, inputs: &mut [Arg]) -> Tensor {
    if inputs.iter().any(|input| input.is_complex()) {
        return function.apply_on_parts(inputs);
    }
    let (name, condition) = (function.name(), usize::from(function == E::Where));
    let mut dtype = result_type(inputs[condition..].iter().map(|input| &**input));
    let mut function = function;
    match (function.domain(), dtype.kind()) {
        _ if is_widened(function, dtype) => dtype = DType::F32,
        (Domain::Float, _) => dtype = dtype.or_float(),
        (Domain::Bits, Kind::Float) => fail!(DType, name, "needs integers or bools, but got {dtype}"),
        (Domain::Number, Kind::Bool) => match function {
            E::Add => function = E::Or,
            E::Mul => function = E::And,
            E::Abs | E::Sign | E::Relu => return inputs[0].unchanged(),
            E::Square => dtype = DType::I64,
            _ => fail!(DType, name, "does not take bools; use `!`, `&`, `|` or `^`, or cast with `.to(DType::I64)`"),
        },
        _ => {}
    }
    let is_comparison = function.domain() == Domain::Compare;
    let working = working_dtype(function, dtype, &inputs[condition..]);
    let mut casts: [Option<Tensor>; 3] = [None, None, None];
    for (input, cast) in inputs.iter().zip(&mut casts).skip(condition) {
        if is_comparison && dtype != dtype.accumulator() && input.dtype() != dtype {
            *cast = Some(rounded_within_range(input, device_of(name, inputs), dtype).cast(working));
        } else if !input.is_number() && input.dtype() != working {
            *cast = Some(input.cast(working));
        }
    }
    let mut promoted = Args::new();
    for (input, cast) in inputs.iter_mut().zip(&mut casts) {
        promoted.push(match (cast, input) {
            (Some(cast), _) => Arg::Spare(cast),
            (None, Arg::Spare(input)) => Arg::Spare(input),
            (None, Arg::Kept(input)) => Arg::Kept(input),
        });
    }
    let result = only(apply(&Map { function, dtype: working }, &mut promoted));
    match working {
        _ if is_comparison || working == dtype => result,
        // Like the products that it stands for, a power wraps.
        DType::I64 if function != E::Pow => result.narrowed(name, dtype),
        _ => result.cast(dtype),
    }
}

/// The dtype to compute a result of `dtype` in. It is wider where an operand would not survive the cast.
fn working_dtype(function: E, dtype: DType, operands: &[Arg]) -> DType {
    let is_wider = |operand: &Arg| !operand.is_number() && operand.dtype().promote(dtype) != dtype;
    if dtype != dtype.accumulator() {
        // Rounding before a choice gives what rounding after it does.
        let chooses = matches!(function, E::Where | E::Maximum | E::Minimum);
        let is_inexact = |operand: &Arg| is_wider(operand) || (!operand.is_number() && operand.dtype().is_integer());
        if !chooses && operands.iter().any(is_inexact) {
            return dtype.accumulator();
        }
    } else if dtype.is_integer() && dtype != DType::I64 && !wraps_harmlessly(function) {
        let is_outside = |operand: &Arg| {
            operand.is_number() && operand.constant().is_none_or(|number| !dtype.integer_range().contains(&number.to()))
        };
        if operands.iter().any(|operand| is_wider(operand) || is_outside(operand)) {
            return DType::I64;
        }
    }
    dtype
}

/// An operand of a comparison with 16-bit floats. As in PyTorch, `x.eq(0.1)` holds where `x` is the nearest value to 0.1. But
/// what lies beyond their range does not become 0 or infinite.
#[track_caller]
fn rounded_within_range(operand: &Tensor, device: crate::Device, dtype: DType) -> Tensor {
    if operand.constant().is_some() {
        let rounded: f64 = if dtype == DType::F16 {
            operand.item_as::<half::f16>().into()
        } else {
            operand.item_as::<half::bf16>().into()
        };
        return if rounded == 0.0 || rounded.is_infinite() { operand.clone() } else { Tensor::number(rounded) };
    }
    let wide = operand.as_tensor(device, DType::F32).detach().cast(DType::F32);
    let rounded = wide.cast(dtype).cast(DType::F32);
    ternary(E::Where, rounded.eq(0) | rounded.isinf(), wide, rounded)
}

/// The operand that the result is just like, if all tensors have its shape and device and it is row-major.
#[inline(always)]
fn model_operand(inputs: &[Arg]) -> Option<usize> {
    let position = inputs.iter().position(|input| !input.is_number())?;
    let first = inputs[position].spec();
    for other in inputs.iter().skip(1).filter_map(|input| input.node()) {
        if other.spec.device != first.device || !other.spec.layout.same_shape(&first.layout) {
            return None;
        }
    }
    first.layout.is_packed().then_some(position)
}

/// As [`model_operand`], where the others may be broadcast to it, as a bias is.
fn widest_operand(inputs: &[Arg]) -> Option<usize> {
    let mut widest: Option<(usize, &Spec)> = None;
    for (position, input) in inputs.iter().enumerate() {
        if let Some(node) = input.node()
            && widest.is_none_or(|(_, spec)| node.spec.layout.numel() > spec.layout.numel())
        {
            widest = Some((position, &node.spec));
        }
    }
    let (position, model) = widest.filter(|(_, spec)| spec.layout.is_packed())?;
    for other in inputs.iter().filter_map(|input| input.node()) {
        let trailing = model.shape().get(model.shape().len().checked_sub(other.spec.shape().len())?..)?;
        let fits = other.spec.shape().iter().zip(trailing).all(|(&size, &wanted)| size == wanted || size == 1);
        if !fits || other.spec.device != model.device {
            return None;
        }
    }
    Some(position)
}

/// The layout of the result: the broadcast shape, lying in memory as the first full operand does.
#[track_caller]
fn broadcast_layout(name: &str, inputs: &[Arg]) -> Layout {
    let mut shape = Dims::from_slice(inputs[0].shape());
    for input in inputs[1..].iter().filter(|input| input.ndim() > 0) {
        shape = broadcast_shapes(name, &shape, input.shape());
    }
    let repeats =
        |layout: &Layout| layout.strides().iter().zip(layout.shape()).any(|(&stride, &size)| stride == 0 && size > 1);
    match inputs.iter().map(|input| input.layout()).find(|layout| layout.shape() == &shape[..] && !repeats(layout)) {
        Some(layout) => layout.packed(),
        None => Layout::contiguous(&shape),
    }
}

impl Map {
    fn result_dtype(&self) -> DType {
        if self.function.domain() == Domain::Compare { DType::Bool } else { self.dtype }
    }

    #[track_caller]
    fn result_spec(&self, inputs: &[Arg]) -> Spec {
        let (device, layout) = (device_of(self.name(), inputs), broadcast_layout(self.name(), inputs));
        Spec { dtype: self.result_dtype(), device, layout }
    }

    /// The operands that the result may overwrite. A failure half way must not spoil one.
    #[inline(always)]
    fn donors(&self) -> u8 {
        if self.can_fail() { 0 } else { 0b111 }
    }

    /// Does what the plan says without building it, which would be a fair part of a small operation's time.
    #[inline(never)]
    #[track_caller]
    fn launch<const ARITY: usize>(&self, inputs: &mut [Arg]) -> Tensor {
        let inputs = &mut inputs[..ARITY];
        let spec;
        let like = match model_operand(inputs)
            .or_else(|| widest_operand(inputs))
            .filter(|&position| inputs[position].dtype() == self.result_dtype())
        {
            Some(position) => Like::Input(position),
            None => {
                spec = self.result_spec(inputs);
                Like::Spec(&spec)
            }
        };
        // A `Map` owns nothing, so looking for something to drop in the `Op` would be wasted.
        let op = std::mem::ManuallyDrop::new(self.clone().into());
        match try_launch(&op, inputs, [like], [self.donors()]) {
            Some([output]) => output,
            None => only(self.expand(inputs)),
        }
    }

    /// Gives one input its cotangent.
    #[inline]
    fn pull(&self, backward: &mut Backward, input: usize, mut cotangent: Cotangent, values: &[&Tensor]) {
        let wants_mask = backward.wants_mask(input);
        let taken = if wants_mask && self.function.chooses() { self.function.taken(input, values) } else { None };
        if taken.is_none() || !self.function.only_chooses() {
            cotangent = cotangent.map_value(|d| (self.function.partials()[input].times)(d, values));
        }
        if let Some(taken) = taken {
            cotangent = cotangent.restricted(taken);
        }
        backward.give(input, |spec| cotangent.sum_to(spec.shape(), wants_mask));
    }
}

impl Primitive for Map {
    fn name(&self) -> &'static str {
        self.function.name()
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let launch = Launch::new(self.clone().into(), inputs.len(), [self.result_spec(inputs)]);
        Plan::Kernel(Launch { donors: [self.donors(), 0, 0], ..launch })
    }

    #[cold]
    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        let device = device_of(self.name(), inputs);
        let defined = self.function.definition(&inputs[0]);
        single(defined.ok_or_else(|| unsupported(&self.clone().into(), device, self.dtype)).or_raise())
    }

    #[inline(always)]
    fn evaluate(&self, inputs: &mut [Arg]) -> Outputs {
        single(match inputs.len() {
            1 => self.launch::<1>(inputs),
            2 => self.launch::<2>(inputs),
            _ => self.launch::<3>(inputs),
        })
    }

    fn has_rule(&self, transform: Transform) -> bool {
        self.dtype == self.dtype.accumulator() || transform == Transform::Batch || self.function.has_one_step_rules()
    }

    /// A function of 16-bit floats as the backend computes it, so that its derivatives too are rounded only once.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let dtype = self.dtype.accumulator();
        let wide: SmallVec<[Tensor; 3]> = inputs.iter().map(|input| input.cast(dtype)).collect();
        single(only(apply_all(&Map { dtype, ..*self }, &wide)).cast(self.dtype))
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let mut values = [&outputs[0]; 4];
        values.iter_mut().zip(inputs).for_each(|(value, input)| *value = input);
        let values = &values[..=inputs.len()];
        let rules = self.function.partials().iter().zip(tangents);
        let mut sum = sum_terms(rules.map(|(rule, tangent)| Some((rule.times)(tangent.take()?, values))));
        sum[0] = sum[0].take().map(|sum| sum.broadcast(outputs[0].shape()));
        sum
    }

    fn saves(&self, wanted: usize) -> Saved {
        self.function.partials().get(wanted).map_or(Saved::NOTHING, |rule| rule.reads)
    }

    fn vjp(&self, backward: &mut Backward) {
        static UNREAD: Tensor = Tensor::VACANT;
        let mut values = [&UNREAD; 4];
        values
            .iter_mut()
            .zip(backward.inputs().iter().chain(backward.outputs()))
            .for_each(|(slot, value)| *slot = value);
        let (values, rules) = (&values[..=backward.input_count()], self.function.partials());
        let Some(last) = (0..rules.len()).rfind(|&input| backward.wanted(input).is_some()) else { return };
        let cotangent = backward.take_masked(0);
        for input in 0..last {
            if backward.wanted(input).is_some() {
                self.pull(backward, input, cotangent.clone(), values);
            }
        }
        // The last rule gets the cotangent itself, and so may overwrite it.
        self.pull(backward, last, cotangent, values);
    }

    fn masking(&self, inputs: &[Arg]) -> Masking {
        let is_moderate = |input: &Arg| input.constant().is_some_and(|number| (number.to::<f64>() as f32).is_normal());
        match (self.function, inputs) {
            (E::Mul, [a, b]) if is_moderate(a) || is_moderate(b) => Masking::Passed,
            (E::Div, [_, divisor]) if is_moderate(divisor) => Masking::Passed,
            _ if self.function.has_bounded_slopes() => Masking::Passed,
            _ => Masking::Needed,
        }
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        use E::{GeluBackward, GeluTanhBackward, ReluBackward, SiluBackward, TanhBackward};
        match (self.function, varied) {
            (E::Neg, _) | (E::Add | E::Sub, [true, true]) | (E::Where, [_, true, true]) => Linearity::Linear,
            (E::Add | E::Sub | E::Where | E::ReplaceInf, _) => Linearity::Affine,
            (E::Mul, [a, b]) if a != b => Linearity::Linear,
            (E::Div | ReluBackward | TanhBackward | GeluBackward | GeluTanhBackward | SiluBackward, [true, false]) => {
                Linearity::Linear
            }
            _ => Linearity::Nonlinear(self.name()),
        }
    }

    fn batch(&self, batch: &Batch) -> Outputs {
        let mut shape = Dims::from_slice(batch.example_shape(0));
        for other in (1..batch.len()).map(|input| batch.example_shape(input)).filter(|other| !other.is_empty()) {
            if *other != shape[..] {
                shape = broadcast_shapes(self.name(), &shape, other);
            }
        }
        let align = |input: usize| match batch.is_batched(input) {
            true => batch.input(input).with_ones_at(1, shape.len() - batch.example_shape(input).len()),
            false => batch.input(input).clone(),
        };
        apply_all(self, &(0..batch.len()).map(align).collect::<SmallVec<[Tensor; 3]>>())
    }
}
