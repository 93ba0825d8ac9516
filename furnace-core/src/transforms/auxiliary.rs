//! A gradient of a function that has more results than its loss.

use super::reverse::differentiate;
use crate::dispatch::without_finished;
use crate::tree::{self, Point};
use crate::{Tensor, Tree};

/// [`value_and_grad`](crate::value_and_grad) of a function that also gives a tree of further results, as with `has_aux` in JAX.
///
/// Those are not differentiated here, but enclosing transformations do track them.
///
/// ```
/// use furnace::{tensor, value_and_grad_with_aux};
///
/// let ((loss, squares), gradient) = value_and_grad_with_aux(|x| (x.square().sum(), x.square()), &tensor([1.0, 2.0]));
/// assert_eq!((loss, squares, gradient), (tensor(5.0), tensor([1.0, 4.0]), tensor([2.0, 4.0])));
/// ```
#[track_caller]
pub fn value_and_grad_with_aux<T: Tree, A: Tree>(
    f: impl FnOnce(&T) -> (Tensor, A),
    at: &impl Point<T>,
) -> ((Tensor, A), T) {
    let mut kept = None;
    let loss = |input: &T| {
        let (loss, auxiliary) = f(input);
        kept = Some(auxiliary);
        loss
    };
    let (value, gradient) = differentiate("value_and_grad_with_aux", loss, at);
    let mut auxiliary = kept.expect("the function has run");
    tree::update_unnamed(&mut auxiliary, &mut |_, tensor| *tensor = without_finished(tensor).clone());
    ((value, auxiliary), gradient)
}
