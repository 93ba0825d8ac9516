//! Checking derivatives against finite differences.

use super::replay::Replay;
use super::{finite, forward::jvp, reverse::vjp};
use crate::args::options;
use crate::tree::{self, Point};
use crate::{DType, Error, ErrorKind, Generator, Result, Tensor, Tree};

options! {
    /// Options of [`gradcheck_with`].
    GradcheckOptions {
        /// The highest order to check. The default is 3.
        order: usize = 3, |order: impl crate::Int| crate::args::at_least("gradcheck", "order", 0, order);
        /// Whether to check forward mode, which a `custom_vjp` does not have. The default is `true`.
        forward: bool = true, |forward: bool| forward;
        /// The step of the finite differences. The default is 1e-6.
        step: f64 = 1e-6, |step: f64| step;
        /// The largest error allowed, as a share of the derivative's scale plus 1. The default is 1e-5.
        tolerance: f64 = 1e-5, |tolerance: f64| tolerance;
    }
}

/// Checks the derivatives of `f` up to third order, in every mix of forward and reverse mode, against finite differences.
///
/// The point is cast to `f64`, and should lie where `f` is smooth. Directions are random, but the same in every run.
///
/// ```
/// use furnace::{gradcheck, tensor};
///
/// gradcheck(|x| x.tanh() * x.sum(), &tensor([0.3, -1.2]))?;
/// assert!(gradcheck(|x| x * x.detach(), &tensor(0.3)).is_err());
/// # Ok::<(), furnace::Error>(())
/// ```
///
/// # Errors
/// Names the first mix of modes that is wrong, and by how much.
#[track_caller]
pub fn gradcheck<T: Tree, O: Tree>(f: impl Fn(&T) -> O, at: &impl Point<T>) -> Result<()> {
    gradcheck_with(f, at, GradcheckOptions::new())
}

/// [`gradcheck`] with options.
#[track_caller]
pub fn gradcheck_with<T: Tree, O: Tree>(
    f: impl Fn(&T) -> O,
    at: &impl Point<T>,
    options: GradcheckOptions,
) -> Result<()> {
    let (input, replay) = (at.to_tree().detach().cast_floats(DType::F64), Replay::start());
    let mut point = Vec::new();
    tree::inspect(&input, &mut |leaf, x| point.extend(leaf.is_trained().then(|| x.clone())));
    let flat = |values: &[Tensor]| {
        let (mut input, mut values) = (input.mirror(), values.iter());
        tree::update_unnamed(&mut input, &mut |leaf, x| {
            if leaf.is_trained() {
                x.clone_from(values.next().expect("there is a value for each trained leaf"));
            }
        });
        tree::flatten(&replay.again(|| f(&input))).into_iter().filter(Tensor::is_differentiable).collect()
    };
    if point.is_empty() || Vec::is_empty(&flat(&point)) {
        return Err(Error::new(
            ErrorKind::Value,
            "gradcheck",
            "there is nothing to check; the input and the result need floats",
        ));
    }
    Checker { options, generator: Generator::new(0) }.check(&flat, point, &[])
}

struct Checker {
    options: GradcheckOptions,
    generator: Generator,
}

impl Checker {
    /// Checks the first derivatives of `f`, which is the user's function after `modes`, and then each of those in turn.
    fn check(&mut self, f: &dyn Fn(&[Tensor]) -> Vec<Tensor>, x: Vec<Tensor>, modes: &[&str]) -> Result<()> {
        if modes.len() >= self.options.order {
            return Ok(());
        }
        let on_list = |x: &Vec<Tensor>| f(x);
        let dx = self.direction(&x);
        let (y, estimate) = finite::jvp(on_list, &x, &dx, self.options.step);
        let dy = self.direction(&y);
        // Each derivative is checked as a function of its direction too, which covers the rules' own linear parts.
        let forward = |both: &[Tensor]| jvp(on_list, &both[..x.len()].to_vec(), &both[x.len()..].to_vec()).1;
        let reverse = |both: &[Tensor]| vjp(on_list, &both[..x.len()].to_vec()).1.call(&both[x.len()..].to_vec());
        let (with_dx, with_dy) = ([&x[..], &dx].concat(), [&x[..], &dy].concat());
        let (after_forward, after_reverse) = ([&["forward"], modes].concat(), [&["reverse"], modes].concat());

        let terms = |a: &[Tensor], b: &[Tensor]| -> Vec<f64> { values(a).zip(values(b)).map(|(a, b)| a * b).collect() };
        let (exact, estimated) = (terms(&reverse(&with_dy), &dx), terms(&estimate, &dy));
        let scale = estimated.iter().map(|term| term * term).sum::<f64>().sqrt();
        self.compare(&after_reverse, exact.iter().sum(), estimated.iter().sum(), scale)?;
        if self.options.forward {
            let scale = values(&estimate).fold(0.0, |scale, value| value.abs().max(scale));
            let exact = forward(&with_dx);
            values(&exact).zip(values(&estimate)).try_for_each(|(a, b)| self.compare(&after_forward, a, b, scale))?;
            self.check(&forward, with_dx, &after_forward)?;
        }
        self.check(&reverse, with_dy, &after_reverse)
    }

    fn direction(&mut self, like: &[Tensor]) -> Vec<Tensor> {
        self.generator.scope(|| like.iter().map(Tensor::randn_like).collect())
    }

    fn compare(&self, modes: &[&str], exact: f64, estimate: f64, scale: f64) -> Result<()> {
        if (exact - estimate).abs() <= self.options.tolerance * (1.0 + scale) {
            return Ok(());
        }
        let (order, modes) = (modes.len(), modes.join(" over "));
        let problem = format!(
            "derivative {order} ({modes}) is {exact} in a random direction, but finite differences give {estimate}"
        );
        Err(Error::new(ErrorKind::Numerical, "gradcheck", problem))
    }
}

fn values(tensors: &[Tensor]) -> impl Iterator<Item = f64> {
    tensors.iter().flat_map(Tensor::to_vec)
}
