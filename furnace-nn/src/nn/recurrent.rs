//! Recurrent networks over whole sequences.

use std::collections::BTreeMap;

use furnace_core::internal::arguments::at_least;
use furnace_core::internal::errors::{ensure, fail};
use furnace_core::internal::formulas::lstm_sequence;
use furnace_core::{Int, ScanOptions, Tensor, Tree, cat, scan_with, stack};

use super::cell::{Recurrence, State, Weights};
use super::padded::Lengths;
use super::{Activation, Dropout};
use crate::Module;

const TENSORS: [&str; 4] = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"];

fn key(tensor: &str, layer: usize, direction: usize) -> String {
    format!("{tensor}_l{layer}{}", ["", "_reverse"][direction])
}

/// Everything about a stack of cells but its tensors and its dropout.
#[derive(Clone, Debug, PartialEq)]
struct Design {
    name: &'static str,
    recurrence: Recurrence,
    inputs: usize,
    hidden: usize,
    layers: usize,
    directions: usize,
    bias: bool,
    batch_first: bool,
}

impl Design {
    #[track_caller]
    fn draw(&self) -> BTreeMap<String, Tensor> {
        let mut weights = BTreeMap::new();
        for layer in 0..self.layers {
            let inputs = if layer == 0 { self.inputs } else { self.hidden * self.directions };
            for direction in 0..self.directions {
                let keys = TENSORS.map(|tensor| key(tensor, layer, direction));
                let tensors = keys.into_iter().zip(self.recurrence.draw(inputs, self.hidden));
                weights.extend(tensors.take(if self.bias { 4 } else { 2 }));
            }
        }
        weights
    }

    #[track_caller]
    fn cell<'a>(&self, weights: &'a BTreeMap<String, Tensor>, layer: usize, direction: usize) -> Weights<'a> {
        match TENSORS.map(|tensor| weights.get(&key(tensor, layer, direction))) {
            [Some(weight_ih), Some(weight_hh), bias_ih, bias_hh] => Weights { weight_ih, weight_hh, bias_ih, bias_hh },
            _ => fail!(Value, self.name, "`{}` is missing from the weights", key("weight_*", layer, direction)),
        }
    }

    /// Runs one cell along dimension 0, and gives every hidden tensor, in the order of the input.
    #[track_caller]
    fn sweep(&self, x: &Tensor, state: &mut [Tensor], cell: &Weights, reverse: bool) -> Tensor {
        let projected = self.recurrence.project(x, cell);
        if self.recurrence == Recurrence::Lstm
            && let Some((hiddens, last_cell)) = lstm_sequence(&projected, cell.weight_hh, &state[0], &state[1], reverse)
        {
            (state[0], state[1]) = (hiddens.select(0, if reverse { 0 } else { -1 }), last_cell);
            return hiddens;
        }
        let step = |state: &Vec<Tensor>, projected: &Tensor| {
            let mut state = state.clone();
            self.recurrence.advance(&mut state, projected, cell);
            let hidden = state[0].clone();
            (state, hidden)
        };
        let options = ScanOptions::new().reverse(reverse);
        let later_steps = projected.size(0) - 1;
        let has_one_dtype = state.iter().chain([cell.weight_hh]).all(|part| part.dtype() == projected.dtype());
        let (last, hiddens) = if has_one_dtype && later_steps > 0 {
            scan_with(step, &state.to_vec(), &projected, options)
        } else {
            // The first step may change the state's dtype, as under `autocast`, which no step of a loop may.
            let (after_first, first) = step(&state.to_vec(), &projected.select(0, if reverse { -1 } else { 0 }));
            let (mut last, mut hiddens) = (after_first, first.unsqueeze(0));
            if later_steps > 0 {
                let later;
                (last, later) =
                    scan_with(step, &last, &projected.narrow(0, usize::from(!reverse), later_steps), options);
                hiddens = cat(if reverse { [later, hiddens] } else { [hiddens, later] }, 0);
            }
            (last, hiddens)
        };
        state.clone_from_slice(&last);
        hiddens
    }

    #[track_caller]
    fn run(
        &self,
        weights: &BTreeMap<String, Tensor>,
        dropout: &Dropout,
        input: &Tensor,
        lengths: Option<&Tensor>,
        state: Option<Vec<Tensor>>,
    ) -> (Tensor, Vec<Tensor>) {
        let (name, shape, inputs) = (self.name, input.shape(), self.inputs);
        let order = if self.batch_first { "batch, time" } else { "time, batch" };
        let fits = matches!(shape.len(), 2 | 3) && input.size(-1) == inputs;
        ensure!(fits, Shape, name, "needs an input [{order}, {inputs}], but got {shape:?}");
        let swap = |x: &Tensor| if self.batch_first && x.ndim() == 3 { x.transpose(0, 1) } else { x.clone() };
        let mut x = swap(input);
        ensure!(x.size(0) > 0, Shape, name, "the input {shape:?} has no time steps");
        let state_shape = [&[self.layers * self.directions], &x.shape()[1..x.ndim() - 1], &[self.hidden]].concat();
        let first = self.recurrence.start(name, state, &state_shape, input);
        #[allow(clippy::manual_map, reason = "an error from within a closure would not name the caller's line")]
        let lengths = if let Some(lengths) = lengths { Some(Lengths::new(name, lengths, &x)) } else { None };
        let mut last = vec![Vec::new(); first.len()];
        for layer in 0..self.layers {
            let (below, mut outputs) = (if layer == 0 { x } else { dropout.forward(&x) }, Vec::new());
            for direction in 0..self.directions {
                let mut state: Vec<_> =
                    first.iter().map(|part| part.select(0, layer * self.directions + direction)).collect();
                let (cell, reverse) = (self.cell(weights, layer, direction), direction == 1);
                outputs.push(match &lengths {
                    Some(lengths) => {
                        lengths.sweep(self.recurrence, &below, &mut state, &cell, reverse, |x, state, cell| {
                            self.sweep(x, state, cell, false)
                        })
                    }
                    None => self.sweep(&below, &mut state, &cell, reverse),
                });
                last.iter_mut().zip(state).for_each(|(all, part)| all.push(part));
            }
            x = if self.directions == 1 { outputs.remove(0) } else { cat(outputs, -1) };
        }
        (swap(&x), last.iter().map(|parts| stack(parts, 0)).collect())
    }
}

macro_rules! networks {
    ($($(#[doc = $doc:literal])+ $name:ident($recurrence:expr) -> $state:ty;)*) => {$(
        $(#[doc = $doc])+
        ///
        /// It maps `[time, batch, input_size]` to `[time, batch, directions * hidden_size]`; the batch may be left out.
        /// `forward` starts from zeros and gives only the outputs. [`forward_with`](Self::forward_with) also handles the state.
        #[derive(Clone, Debug, Tree)]
        pub struct $name {
            /// The tensors under PyTorch's keys: `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l1_reverse` and so on.
            #[tree(flatten)]
            pub weights: BTreeMap<String, Tensor>,
            dropout: Dropout,
            #[tree(static)]
            design: Design,
        }

        impl $name {
            /// Makes one layer whose tensors are uniform within `1 / sqrt(hidden_size)` of zero.
            #[track_caller]
            pub fn new(input_size: impl Int, hidden_size: impl Int) -> Self {
                let name = stringify!($name);
                let design = Design {
                    name,
                    recurrence: $recurrence,
                    inputs: at_least(name, "input size", 0, input_size),
                    hidden: at_least(name, "hidden size", 1, hidden_size),
                    layers: 1,
                    directions: 1,
                    bias: true,
                    batch_first: false,
                };
                Self { weights: design.draw(), dropout: Dropout::new(0.0), design }
            }

            /// Sets the number of stacked layers. The default is 1.
            #[must_use]
            #[track_caller]
            pub fn num_layers(mut self, layers: impl Int) -> Self {
                self.design.layers = at_least(stringify!($name), "number of layers", 1, layers);
                Self { weights: self.design.draw(), ..self }
            }

            /// Sets whether each layer also reads the sequence backwards. The default is `false`.
            #[must_use]
            pub fn bidirectional(mut self, bidirectional: bool) -> Self {
                self.design.directions = if bidirectional { 2 } else { 1 };
                Self { weights: self.design.draw(), ..self }
            }

            /// Sets whether the layers have biases. The default is `true`.
            #[must_use]
            pub fn bias(mut self, bias: bool) -> Self {
                self.design.bias = bias;
                Self { weights: self.design.draw(), ..self }
            }

            /// Sets whether inputs and outputs, but not states, have the batch before the time. The default is `false`.
            #[must_use]
            pub fn batch_first(mut self, batch_first: bool) -> Self {
                self.design.batch_first = batch_first;
                self
            }

            /// Sets the probability of dropout between layers, in training. The default is 0.
            #[must_use]
            #[track_caller]
            pub fn dropout(self, p: f64) -> Self {
                Self { dropout: Dropout::new(p), ..self }
            }

            /// Gives the outputs and the last state, from a first state, or from zeros if that is `None`.
            #[track_caller]
            pub fn forward_with<'a>(&self, x: &Tensor, state: impl Into<Option<&'a $state>>) -> (Tensor, $state) {
                let (outputs, state) = self.design.run(&self.weights, &self.dropout, x, None, state.into().map(State::parts));
                (outputs, State::from_parts(&state))
            }

            /// [`forward_with`](Self::forward_with) for sequences that are padded at their ends, as a `PackedSequence` is in
            /// PyTorch. `lengths` has an integer for each, from 1 to the number of time steps.
            ///
            /// Each sequence gets the outputs and the last state that it would get alone. The outputs for padding are zeros.
            #[track_caller]
            pub fn forward_with_lengths<'a>(
                &self,
                x: &Tensor,
                lengths: &Tensor,
                state: impl Into<Option<&'a $state>>,
            ) -> (Tensor, $state) {
                let state = state.into().map(State::parts);
                let (outputs, state) = self.design.run(&self.weights, &self.dropout, x, Some(lengths), state);
                (outputs, State::from_parts(&state))
            }
        }

        impl Module for $name {
            #[track_caller]
            fn forward(&self, x: &Tensor) -> Tensor {
                self.forward_with(x, None).0
            }
        }
    )*};
}
networks! {
    /// An Elman network. Its state is `h`, `[num_layers * directions, batch, hidden_size]`.
    Rnn(Recurrence::Plain(Activation::Tanh)) -> Tensor;
    /// A long short-term memory. Its state is `(h, c)`, each `[num_layers * directions, batch, hidden_size]`.
    ///
    /// ```
    /// use furnace::prelude::*;
    ///
    /// let lstm = nn::Lstm::new(3, 8).num_layers(2);
    /// let (outputs, state) = lstm.forward_with(&randn([5, 4, 3]), None);
    /// let (more, _) = lstm.forward_with(&randn([1, 4, 3]), &state);
    /// assert_eq!([outputs.shape(), state.0.shape(), more.shape()], [[5, 4, 8], [2, 4, 8], [1, 4, 8]]);
    /// ```
    Lstm(Recurrence::Lstm) -> (Tensor, Tensor);
    /// A network of gated recurrent units. Its state is `h`, `[num_layers * directions, batch, hidden_size]`.
    Gru(Recurrence::Gru) -> Tensor;
}

impl Rnn {
    /// Sets the activation. The default is `tanh`.
    #[must_use]
    pub fn nonlinearity(mut self, activation: Activation) -> Rnn {
        self.design.recurrence = Recurrence::Plain(activation);
        self
    }
}
