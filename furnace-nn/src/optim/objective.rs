//! A loss of a model, as a function of one vector that holds the trained parameters end to end.

use furnace_core::internal::errors::{ensure, fail};
use furnace_core::internal::{arguments, trees, variables};
use furnace_core::{ErrorKind, Point, Tensor, Tree, cat, catch, custom_jvp, value_and_grad};

use super::ties::Ties;
use crate::float_limits::FloatLimits;

const NAME: &str = "Lbfgs";

/// The loss and its gradient at one vector.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) position: Tensor,
    pub(super) loss: Tensor,
    pub(super) gradient: Tensor,
}

pub(super) struct Objective<'a, T> {
    loss: Box<dyn FnMut(&T) -> Tensor + 'a>,
    /// Gives a mirror of the caller's model.
    model: Box<dyn Fn() -> T + 'a>,
    parameters: Parameters,
    /// Whether a point where the loss fails on its values counts as one where it is NaN.
    backs_off: bool,
}

/// Where a model's trained leaves lie in the vector.
pub(super) struct Parameters {
    /// The first value of each. Tied leaves count once.
    start: Vec<Tensor>,
    /// For each trained leaf, its position among those.
    positions: Vec<usize>,
}

impl<'a, T: Tree> Objective<'a, T> {
    #[track_caller]
    pub(super) fn new(loss: impl FnMut(&T) -> Tensor + 'a, model: &'a impl Point<T>) -> Self {
        let parameters = Parameters::of(&arguments::point(model));
        Objective { loss: Box::new(loss), model: Box::new(|| arguments::point(model)), parameters, backs_off: false }
    }

    /// Makes a search back off from a point where the loss fails on its values, as it does from a NaN.
    pub(super) fn backing_off(self) -> Self {
        Objective { backs_off: true, ..self }
    }

    #[track_caller]
    pub(super) fn evaluate_start(&mut self) -> Place {
        let place = self.evaluate_or_raise(to_vector(&self.parameters.start));
        let is_finite = place.loss.item().is_finite() && largest(&place.gradient).is_finite();
        ensure!(is_finite, Numerical, NAME, "the loss or its gradient is not finite at the starting point");
        place
    }

    pub(super) fn evaluate(&mut self, position: Tensor) -> Place {
        if !self.backs_off {
            return self.evaluate_or_raise(position);
        }
        match catch(|| self.evaluate_or_raise(position.clone())) {
            Ok(place) => place,
            Err(error) if matches!(error.kind(), ErrorKind::Numerical | ErrorKind::Value) => {
                Place { loss: position.like().full((), f64::NAN), gradient: position.full_like(f64::NAN), position }
            }
            Err(error) => error.raise(),
        }
    }

    fn evaluate_or_raise(&mut self, position: Tensor) -> Place {
        let loss_of_parts = |parts: &Vec<Tensor>| {
            // Made inside the transformation, this copy passes its `Buffer` writes on to the caller's model.
            let mut model = (self.model)().detach();
            self.parameters.put(&mut model, parts);
            (self.loss)(&model)
        };
        let (loss, gradients) = value_and_grad(loss_of_parts, &self.parameters.split(&position));
        Place { position, loss: variables::with_outermost(&loss, false), gradient: to_vector(&gradients) }
    }

    /// The relative precision of the coarsest parameter.
    pub(super) fn epsilon(&self) -> f64 {
        self.parameters.start.iter().map(|x| FloatLimits::of(x.dtype()).epsilon).fold(0.0, f64::max)
    }

    /// Makes a derivative of the results, by the starting point or by what the loss captured, an error instead of zeros.
    pub(super) fn without_derivative(&self, results: [&Tensor; 2]) -> [Tensor; 2] {
        let start = trees::flatten(&(self.model)()).map_tensors(|x| variables::with_outermost(x, false));
        custom_jvp(
            |(results, _): &([Tensor; 2], Vec<Tensor>)| results.clone(),
            |_, _, _| fail!(Transform, NAME, "cannot be differentiated; use `implicit_root`, or `detach` its result"),
            &(results.map(Tensor::clone), start),
        )
    }

    pub(super) fn into_parameters(self) -> Parameters {
        self.parameters
    }
}

impl Parameters {
    #[track_caller]
    fn of(model: &impl Tree) -> Parameters {
        let mut ties = Ties::default();
        let mut start = Vec::new();
        let mut positions = Vec::new();
        trees::inspect(model, &mut |leaf, parameter| {
            if leaf.is_trained() {
                let position = ties.earlier(parameter, start.len()).unwrap_or(start.len());
                if position == start.len() {
                    start.push(parameter.clone());
                }
                positions.push(position);
            }
        });
        let has_elements = start.iter().any(|parameter| parameter.numel() > 0);
        ensure!(has_elements, Value, NAME, "there is nothing to train: no floats, or only frozen ones");
        Parameters { start, positions }
    }

    /// Undoes [`to_vector`].
    fn split(&self, vector: &Tensor) -> Vec<Tensor> {
        let sizes: Vec<usize> = self.start.iter().map(Tensor::numel).collect();
        let parts = vector.split_with_sizes(&sizes, 0).into_iter().zip(&self.start);
        parts.map(|(part, start)| part.reshape(start.shape()).to(start.dtype())).collect()
    }

    fn put(&self, model: &mut impl Tree, parts: &[Tensor]) {
        let mut positions = self.positions.iter();
        trees::update_unnamed(model, &mut |leaf, parameter| {
            if leaf.is_trained() {
                parameter.clone_from(&parts[*positions.next().expect("the model has not changed")]);
            }
        });
    }

    /// Gives the model the parameters in `vector`. Its `requires_grad` variables stay variables, and tied ones stay tied.
    pub(super) fn assign(&self, model: &mut impl Tree, vector: &Tensor) {
        let mut parts = self.split(vector);
        for (part, start) in parts.iter_mut().zip(&self.start) {
            *part = variables::with_outermost(part, variables::has_outermost(start));
        }
        self.put(model, &parts);
    }
}

fn to_vector(parts: &[Tensor]) -> Tensor {
    cat(parts.iter().map(|part| part.detach().to(part.dtype().accumulator()).ravel()), 0)
}

pub(super) fn largest(vector: &Tensor) -> f64 {
    vector.abs().max().item()
}
