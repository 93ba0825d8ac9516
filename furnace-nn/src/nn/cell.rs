//! One step of a recurrent network.

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::formulas::{equal_parts, lstm_step};
use furnace_core::{Int, Tensor, Tree};

use super::Activation;
use super::parameter::{default_bound, switched, uniform};
use crate::Module;

/// How a state follows from the last one. A state is the hidden tensor and, for an LSTM, the cell's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Recurrence {
    Plain(Activation),
    Lstm,
    Gru,
}

/// The tensors of one cell.
pub(super) struct Weights<'a> {
    pub(super) weight_ih: &'a Tensor,
    pub(super) weight_hh: &'a Tensor,
    pub(super) bias_ih: Option<&'a Tensor>,
    pub(super) bias_hh: Option<&'a Tensor>,
}

impl Recurrence {
    /// Draws the two weights and the two biases of one cell.
    #[track_caller]
    pub(super) fn draw(self, inputs: usize, hidden: usize) -> [Tensor; 4] {
        let rows = hidden.saturating_mul(match self {
            Recurrence::Plain(_) => 1,
            Recurrence::Lstm => 4,
            Recurrence::Gru => 3,
        });
        let bound = default_bound(hidden);
        [
            uniform(&[rows, inputs], bound),
            uniform(&[rows, hidden], bound),
            uniform(&[rows], bound),
            uniform(&[rows], bound),
        ]
    }

    /// The part of the gates that does not depend on the state, so that a whole sequence needs one product for it.
    #[track_caller]
    pub(super) fn project(self, x: &Tensor, weights: &Weights) -> Tensor {
        match (weights.bias_ih, weights.bias_hh) {
            // A GRU's reset gate scales its second bias.
            (Some(first), Some(second)) if self != Recurrence::Gru => x.linear(weights.weight_ih, &(first + second)),
            (None, second) if self != Recurrence::Gru => x.linear(weights.weight_ih, second),
            (first, _) => x.linear(weights.weight_ih, first),
        }
    }

    /// The given state, which must have this shape, or zeros like `x`.
    #[track_caller]
    pub(super) fn start(self, layer: &str, given: Option<Vec<Tensor>>, shape: &[usize], x: &Tensor) -> Vec<Tensor> {
        let state = given.unwrap_or_else(|| vec![x.like().zeros(shape); if self == Recurrence::Lstm { 2 } else { 1 }]);
        for part in state.iter().map(Tensor::shape) {
            ensure!(part == shape, Shape, layer, "the input {:?} needs a state {shape:?}, but got {part:?}", x.shape());
        }
        state
    }

    #[track_caller]
    pub(super) fn advance(self, state: &mut [Tensor], projected: &Tensor, weights: &Weights) {
        match self {
            Recurrence::Plain(activation) => {
                state[0] = activation.forward(&(state[0].linear(weights.weight_hh, None) + projected));
            }
            Recurrence::Lstm => {
                (state[0], state[1], _) = lstm_step(projected, weights.weight_hh, &state[0], &state[1]);
            }
            Recurrence::Gru => {
                let [reset_x, update_x, new_x] = equal_parts("recurrent cell", projected, -1);
                let [reset_h, update_h, new_h] =
                    equal_parts("recurrent cell", &state[0].linear(weights.weight_hh, weights.bias_hh), -1);
                let new = ((reset_x + reset_h).sigmoid() * new_h + new_x).tanh();
                state[0] = (&state[0] - &new) * (update_x + update_h).sigmoid() + new;
            }
        }
    }
}

/// A state as users see it: one tensor, or an LSTM's pair.
pub(super) trait State {
    fn parts(&self) -> Vec<Tensor>;
    fn from_parts(parts: &[Tensor]) -> Self;
}

impl State for Tensor {
    fn parts(&self) -> Vec<Tensor> {
        vec![self.clone()]
    }

    fn from_parts(parts: &[Tensor]) -> Tensor {
        parts[0].clone()
    }
}

impl State for (Tensor, Tensor) {
    fn parts(&self) -> Vec<Tensor> {
        vec![self.0.clone(), self.1.clone()]
    }

    fn from_parts(parts: &[Tensor]) -> (Tensor, Tensor) {
        (parts[0].clone(), parts[1].clone())
    }
}

macro_rules! cells {
    ($($(#[doc = $doc:literal])+ $name:ident($recurrence:expr) -> $state:ty;)*) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            /// `[gates * hidden_size, input_size]`
            pub weight_ih: Tensor,
            /// `[gates * hidden_size, hidden_size]`
            pub weight_hh: Tensor,
            /// `[gates * hidden_size]`
            pub bias_ih: Option<Tensor>,
            /// `[gates * hidden_size]`
            pub bias_hh: Option<Tensor>,
            #[tree(static)]
            recurrence: Recurrence,
        }

        impl $name {
            /// Makes a cell whose tensors are uniform within `1 / sqrt(hidden_size)` of zero.
            #[track_caller]
            pub fn new(input_size: impl Int, hidden_size: impl Int) -> Self {
                let inputs = at_least(stringify!($name), "input size", 0, input_size);
                let hidden = at_least(stringify!($name), "hidden size", 1, hidden_size);
                let [weight_ih, weight_hh, bias_ih, bias_hh] = $recurrence.draw(inputs, hidden);
                Self { weight_ih, weight_hh, bias_ih: Some(bias_ih), bias_hh: Some(bias_hh), recurrence: $recurrence }
            }

            /// Sets whether the cell has biases. The default is `true`.
            #[must_use]
            pub fn bias(self, bias: bool) -> Self {
                let zeros = || self.weight_ih.like().zeros(self.weight_ih.size(0));
                Self { bias_ih: switched(self.bias_ih, bias, zeros), bias_hh: switched(self.bias_hh, bias, zeros), ..self }
            }

            /// Gives the state after the input `[batch, input_size]`. The batch may be left out, and no state is zeros.
            #[track_caller]
            pub fn forward<'a>(&self, x: &Tensor, state: impl Into<Option<&'a $state>>) -> $state {
                let (name, inputs) = (stringify!($name), self.weight_ih.size(1));
                let fits = matches!(x.ndim(), 1 | 2) && x.size(-1) == inputs;
                ensure!(fits, Shape, name, "needs an input [batch, {inputs}], but got {:?}", x.shape());
                let weights = Weights {
                    weight_ih: &self.weight_ih,
                    weight_hh: &self.weight_hh,
                    bias_ih: self.bias_ih.as_ref(),
                    bias_hh: self.bias_hh.as_ref(),
                };
                let shape = [&x.shape()[..x.ndim() - 1], &[self.weight_hh.size(1)]].concat();
                let mut state = self.recurrence.start(name, state.into().map(State::parts), &shape, x);
                self.recurrence.advance(&mut state, &self.recurrence.project(x, &weights), &weights);
                State::from_parts(&state)
            }
        }
    )*};
}
cells! {
    /// One step of an Elman network. Its state is `h`, `[batch, hidden_size]`.
    RnnCell(Recurrence::Plain(Activation::Tanh)) -> Tensor;
    /// One step of an LSTM, with the gates input, forget, cell and output. Its state is `(h, c)`, each `[batch, hidden_size]`.
    LstmCell(Recurrence::Lstm) -> (Tensor, Tensor);
    /// One step of a GRU, with the gates reset, update and new. Its state is `h`, `[batch, hidden_size]`.
    GruCell(Recurrence::Gru) -> Tensor;
}

impl RnnCell {
    /// Sets the activation. The default is `tanh`.
    #[must_use]
    pub fn nonlinearity(self, activation: Activation) -> RnnCell {
        RnnCell { recurrence: Recurrence::Plain(activation), ..self }
    }
}
