//! Taylor mode: each tracked tensor carries its first `n` derivatives along a curve.
//!
//! `jets.rs` has the data, and `rules.rs` pushes it through a primitive.

mod jets;
mod rules;

pub(crate) use self::jets::{Jet, Operands, push_jets};
pub(crate) use self::rules::by_forward_rule;
use super::higher::{basis, directions};
use super::{expect_like, expect_some_float, zero_like};
use crate::args::{Int, at_least};
use crate::dispatch::content::Directions;
use crate::dispatch::{Scope, innermost_level, without_finished};
use crate::error::ensure;
use crate::tree::{self, Point};
use crate::{Tensor, Tree};

const HIGHEST_ORDER: usize = 64;

/// Computes `f` and its first `n` derivatives along a curve, given the curve's own first `n` derivatives at the point.
///
/// Both lists hold derivatives, not Taylor coefficients: nothing is divided by a factorial. The cost is quadratic in `n` for
/// arithmetic, products, solves and the common elementary functions, and cubic for the other elementwise functions. An operation
/// without a rule gets nested forward mode, so `jet` takes whatever [`jvp`](crate::jvp) takes.
///
/// ```
/// use furnace::{jet, tensor};
///
/// // Along x(t) = 2 + t + t², the square is 4 + 4t + 5t² + 2t³ + t⁴.
/// let (value, derivatives) = jet(|x| x * x, &tensor(2.0), &[tensor(1.0), tensor(2.0), tensor(0.0)]);
/// assert_eq!((value, derivatives), (tensor(4.0), vec![tensor(4.0), tensor(10.0), tensor(12.0)]));
/// ```
///
/// # Panics
/// If a derivative differs from the point in structure or a shape, or if there are more than 64.
#[track_caller]
pub fn jet<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>, derivatives: &[T]) -> (O, Vec<O>) {
    let scope = Scope::enter("jet");
    let input = at.to_tree();
    let mut by_order = Vec::new();
    for derivative in derivatives {
        by_order.push(expect_like("jet", "derivative", &input, derivative));
    }
    let seed = |position: usize| by_order.iter().map(|leaves| Some(leaves[position].clone())).collect();
    let output = run(&scope, f, input, derivatives.len(), seed);
    (output.derivative(0), (1..=derivatives.len()).map(|order| output.derivative(order)).collect())
}

/// Gives what applying [`diff`](crate::diff) `order` times does, at the cost of a [`jet`].
///
/// ```
/// use furnace::{diff_n, tensor};
///
/// assert_eq!(diff_n(|x| x.pow(4), &tensor(2.0), 3), tensor(48.0));
/// ```
#[track_caller]
pub fn diff_n<T: Tree, O: Tree>(f: impl FnOnce(&T) -> O, at: &impl Point<T>, order: impl Int) -> O {
    let order = at_least("diff_n", "order", 0, order);
    let scope = Scope::enter("diff_n");
    let input = at.to_tree();
    let ones = super::ones_like(&input);
    let line = |position: usize| (0..order).map(|term| (term == 0).then(|| ones[position].clone())).collect();
    run(&scope, f, input, order, line).derivative(order)
}

/// Computes the sum of the second derivatives of `f` by each element of the input. The answer has the result's shape.
///
/// Each tensor carries a first derivative for each element of the input, but only the sum of the second ones.
#[track_caller]
pub fn laplacian(f: impl FnOnce(&Tensor) -> Tensor, at: &Tensor) -> Tensor {
    let count = at.expect_float("laplacian").numel();
    let mut total = None;
    let along = |axis: &Tensor| {
        let axes = Directions { level: innermost_level().expect("the axes are a batch"), count };
        let scope = Scope::enter("laplacian");
        let line = Jet(vec![Some(without_finished(at).clone()), Some(axis.clone()), None]);
        let output = f(&line.wrap_summed(scope.level(), Some(axes)));
        let second = |part: &Tensor| Jet::of(part, scope.level(), 2).term_or_zeros(2);
        total = Some(output.parts().map_or_else(|| second(&output), |parts| parts.map(second)));
    };
    directions("laplacian", count, along, basis(at, 0, count));
    total.expect("the function has run")
}

/// A function's result, with the jet of each leaf.
struct Output<O> {
    tree: O,
    jets: Vec<Jet>,
}

impl<O: Tree> Output<O> {
    fn derivative(&self, order: usize) -> O {
        let mut tree = self.tree.mirror();
        let mut jets = self.jets.iter();
        tree::update_unnamed(&mut tree, &mut |_, tensor| {
            let jet = jets.next().expect("each leaf has a jet");
            *tensor = jet.0[order].clone().unwrap_or_else(|| zero_like(tensor));
        });
        tree
    }
}

/// `seed` gives the derivatives of the leaf at a position.
#[track_caller]
fn run<T: Tree, O: Tree>(
    scope: &Scope,
    f: impl FnOnce(&T) -> O,
    mut input: T,
    order: usize,
    seed: impl Fn(usize) -> Vec<Option<Tensor>>,
) -> Output<O> {
    let level = scope.level();
    ensure!(order <= HIGHEST_ORDER, Value, level.name(), "the order {order} is above the limit of {HIGHEST_ORDER}");
    if order > 0 {
        expect_some_float(level.name(), &input);
    }
    let mut position = 0;
    tree::update_unnamed(&mut input, &mut |leaf, tensor| {
        if leaf.is_trained() {
            *tensor = Jet([vec![Some(without_finished(tensor).clone())], seed(position)].concat()).wrap(level);
        }
        position += 1;
    });
    let tree = f(&input);
    let jets = tree::flatten(&tree).iter().map(|leaf| Jet::of(leaf, level, order)).collect();
    Output { tree, jets }
}
