//! The LSTM over a whole sequence. First-order training runs two kernels; all else uses the definitions.

use smallvec::smallvec;

use crate::backend::{Lstm, LstmBackward, Support};
use crate::dispatch::{Arg, Backward, Outputs, Plan, Primitive, Saved, Transform, apply, unpack};
use crate::error::ensure;
use crate::{DType, ScanOptions, Tensor, cat, scan_with, vjp};

/// A shorter sequence does not repay laying the weight out for its products.
const SHORTEST_SEQUENCE: usize = 3;

/// One step of an LSTM, from the part of the gates that the input gives. It gives the new hidden tensor and cell, and the gates.
#[track_caller]
pub fn lstm_step(projected: &Tensor, weight: &Tensor, hidden: &Tensor, cell: &Tensor) -> (Tensor, Tensor, [Tensor; 4]) {
    let gates: [Tensor; 4] = equal_parts("lstm", &(hidden.linear(weight, None) + projected), -1);
    let [input, forget, candidate, output] =
        [gates[0].sigmoid(), gates[1].sigmoid(), gates[2].tanh(), gates[3].sigmoid()];
    let cell = &forget * cell + &input * &candidate;
    (&output * cell.tanh(), cell, [input, forget, candidate, output])
}

/// Every hidden tensor of `[time, batch, 4 * size]`, and the last cell, or `None` where step by step is the better way.
#[track_caller]
pub fn lstm_sequence(
    projected: &Tensor,
    weight: &Tensor,
    hidden: &Tensor,
    cell: &Tensor,
    reverse: bool,
) -> Option<(Tensor, Tensor)> {
    let (&[time, batch, gates], dtype) = (projected.shape(), projected.dtype()) else { return None };
    let shapes = [[gates, gates / 4], [batch, gates / 4], [batch, gates / 4]];
    let fits = [weight, hidden, cell].iter().zip(shapes).all(|(x, shape)| x.dtype() == dtype && x.shape() == shape);
    let has_kernel = matches!(dtype, DType::F32 | DType::F64)
        && projected.device().backend().support(&Lstm { reverse }.into(), dtype) == Support::Kernel;
    (fits && has_kernel && time >= SHORTEST_SEQUENCE && projected.numel() > 0 && gates % 4 == 0).then(|| {
        let [hiddens, cell] = unpack(apply(&Lstm { reverse }, &mut [projected, weight, hidden, cell].map(Arg::Kept)));
        (hiddens, cell)
    })
}

impl Lstm {
    /// The outputs.
    fn step_by_step(&self, [projected, weight, hidden, cell]: [&Tensor; 4]) -> [Tensor; 3] {
        let step = |(hidden, cell): &(Tensor, Tensor), projected: &Tensor| {
            let (hidden, cell, gates) = lstm_step(projected, weight, hidden, cell);
            let kept = cat(gates.iter().chain([&cell]).map(Tensor::detach), -1);
            ((hidden.clone(), cell), (hidden, kept))
        };
        let ((_, cell), (hiddens, kept)) =
            scan_with(step, &(hidden, cell), projected, ScanOptions::new().reverse(self.reverse));
        [hiddens, cell, kept]
    }
}

impl Primitive for Lstm {
    fn name(&self) -> &'static str {
        "lstm"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let (time, state) = (inputs[0].shape()[0], inputs[2].shape());
        let shapes: [&[usize]; 3] = [&[time, state[0], state[1]], state, &[time, state[0], 5 * state[1]]];
        let specs = shapes.map(|shape| inputs[0].spec().with_shape(shape));
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, transform: Transform) -> bool {
        transform == Transform::Reverse
    }

    fn definition(&self, inputs: &[Arg]) -> Outputs {
        self.step_by_step([0, 1, 2, 3].map(|input| &*inputs[input])).into_iter().collect()
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::ALL
    }

    fn vjp(&self, backward: &mut Backward) {
        let (dhiddens, dcell, x, y) = (backward.take(0), backward.take(1), backward.inputs(), backward.outputs());
        let operands = [&dhiddens, &dcell, &x[0], &x[1], &x[2], &x[3], &y[2]];
        let [dprojected, dhidden, dcell] =
            unpack(apply(&LstmBackward { reverse: self.reverse }, &mut operands.map(Arg::Kept)));
        // Each step's gates came from the hidden tensor of the step before, so one product serves all but the first.
        backward.give(1, |_| {
            let (later, [first, rest, before]) = (y[0].size(0) - 1, if self.reverse { [-1, 0, 1] } else { [0, 1, 0] });
            let rows = |steps: &Tensor, start| steps.narrow(0, start, later).flatten(0, 1);
            rows(&dprojected, rest).t().matmul(&rows(&y[0], before)) + dprojected.select(0, first).t().matmul(&x[2])
        });
        for (input, cotangent) in [(0, dprojected), (2, dhidden), (3, dcell)] {
            backward.give(input, |_| cotangent);
        }
    }
}

impl Primitive for LstmBackward {
    fn name(&self) -> &'static str {
        "lstm_backward"
    }

    fn plan(&self, inputs: &[Arg]) -> Plan {
        let specs = [2, 4, 5].map(|input| inputs[input].spec().with_shape(inputs[input].shape()));
        Plan::fused(self.name(), self.clone(), inputs, specs)
    }

    fn has_rule(&self, _: Transform) -> bool {
        false
    }

    /// It ignores what the forward pass kept, so that no derivative has to flow through that.
    fn definition(&self, inputs: &[Arg]) -> Outputs {
        let forward = |(projected, hidden, cell): &(Tensor, Tensor, Tensor)| {
            let [hiddens, cell, _] = Lstm { reverse: self.reverse }.step_by_step([projected, &inputs[3], hidden, cell]);
            (hiddens, cell)
        };
        let (dprojected, dhidden, dcell) =
            vjp(forward, &(&*inputs[2], &*inputs[4], &*inputs[5])).1.call(&(&*inputs[0], &*inputs[1]));
        smallvec![dprojected, dhidden, dcell]
    }
}

/// Cuts a dimension into exactly `N` equal parts. It is for packed weights, which a user may have replaced.
#[track_caller]
pub fn equal_parts<const N: usize>(operation: &str, packed: &Tensor, dim: i64) -> [Tensor; N] {
    let (shape, size) = (packed.shape(), packed.size(dim));
    ensure!(
        size.is_multiple_of(N),
        Shape,
        operation,
        "{shape:?} does not divide into {N} parts; check the weights' shapes"
    );
    packed.split_with_sizes(&[size / N; N][..], dim).try_into().expect("there is a part for each size")
}
