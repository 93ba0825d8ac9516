//! Recurrent layers with lengths, against each sequence on its own.

use furnace::data::{PadSequenceOptions, PaddingSide, pad_sequence, pad_sequence_with};
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

const LENGTHS: [i64; 4] = [3, 5, 1, 4];

macro_rules! check {
    ($layer:expr, $state:expr) => {{
        manual_seed(0);
        let layer = $layer.num_layers(2).bidirectional(true).batch_first(true).cast_floats(DType::F64);
        let sequences = LENGTHS.map(|length| randn([length, 2]).to(DType::F64));
        let start = $state.cast_floats(DType::F64);
        let options = || PadSequenceOptions::new().batch_first(true);
        let together = |(layer, sequences, start): &(_, [Tensor; 4], _), lengths: &Tensor| {
            let padded = pad_sequence_with(sequences, options().padding_value(f64::NAN));
            let (outputs, state) =
                same_type(layer, &$layer).forward_with_lengths(&padded, lengths, same_type(start, &$state));
            cat([outputs.ravel(), tree::to_vector(&state)], 0)
        };
        let point = (layer, sequences, start);
        let apart = |at: &_| {
            let (layer, sequences, start) = same_type(at, &point);
            let run = |number: usize| {
                layer.forward_with(&sequences[number], &start.map_tensors(|state| state.select(1, number)))
            };
            let (outputs, states): (Vec<_>, Vec<_>) = (0..4).map(run).unzip();
            let parts = (0..states[0].named_tensors().len())
                .map(|part| stack(states.iter().map(|state| state.named_tensors()[part].1.clone()), 1).ravel());
            cat([pad_sequence_with(outputs, options()).ravel()].into_iter().chain(parts), 0)
        };
        let (expected, gradient) = (apart(&point), grad(|at| apart(at).sin().sum(), &point));
        assert_near(&together(&point, &tensor(LENGTHS)), &expected, 1e-12);
        let compiled =
            compile(|lengths: &Tensor| tree::to_vector(&grad(|at| together(at, lengths).sin().sum(), &point)));
        compiled.call(&tensor([1i64; 4]));
        assert_near(&compiled.call(&tensor(LENGTHS)), &tree::to_vector(&gradient), 1e-12);
        assert_eq!(compiled.stats().misses, 1);
    }};
}

/// Tells a closure the type of its argument.
fn same_type<'a, T>(value: &'a T, _: &T) -> &'a T {
    value
}

#[test]
fn each_sequence_gets_the_outputs_state_and_gradients_that_it_would_get_alone() {
    check!(nn::Lstm::new(2, 3), (randn([4, 4, 3]), randn([4, 4, 3])));
    check!(nn::Gru::new(2, 3), randn([4, 4, 3]));
    check!(nn::Rnn::new(2, 3), randn([4, 4, 3]));
    check!(nn::Rnn::new(2, 3).nonlinearity(nn::Activation::Relu).bias(false), randn([4, 4, 3]));
}

#[test]
fn long_padding_changes_nothing_in_any_float_type() {
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        let (lstm, x) = (nn::Lstm::new(2, 3).cast_floats(dtype), randn([300, 2]).to(dtype));
        let state = |x: &Tensor| lstm.forward_with_lengths(x, &tensor(2), None).1;
        assert_eq!(state(&x), state(&x.i(..2)));
    }
}

#[test]
fn bad_lengths_and_sequences_are_refused() {
    let run = |lengths: Tensor| nn::Gru::new(2, 3).forward_with_lengths(&zeros([5, 2, 2]), &lengths, None);
    assert_refused(|| run(tensor([1, 6])), "Gru: each length must lie between 1 and 5, the number of time steps");
    assert_refused(|| run(tensor([0, 5])), "Gru: each length must lie between 1 and 5, the number of time steps");
    assert_refused(|| run(tensor([1])), "Gru: the lengths have shape [1]; give one for each sequence, as [2]");
    assert_refused(
        || pad_sequence([zeros([1, 2]), zeros([1, 3])]),
        "pad_sequence: the sequences [1, 2] and [1, 3] differ in more than their lengths; the length must be dimension 0",
    );
    let options = PadSequenceOptions::new().padding_side(PaddingSide::Left).padding_value(-1);
    assert_eq!(pad_sequence_with([tensor([1, 2]), tensor([3])], options), tensor([[1, -1], [2, 3]]));
}
