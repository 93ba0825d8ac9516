//! The derivatives of a solution `x` of `residual(x, params) = 0`, by the implicit function theorem.
//!
//! With `J` as the Jacobian by `x`, they are `dx = -J⁻¹ d(residual)`. That linear system is one more equation, whose solution gets
//! its derivatives in the same way, and so on to any order.

use std::fmt;
use std::sync::Arc;

use super::closure::{Closure, detached};
use super::krylov::{Krylov, Method, Outcome};
use super::{full_precision, solve_dense};
use crate::dispatch::batch::replicate;
use crate::dispatch::{
    Arg, Backward, Batch, Cotangent, Linearity, Masking, Outputs, Plan, Primitive, Saved, Tangents, Tracking,
    apply_all, only, single,
};
use crate::transforms::flat::{Dual, Flat, Recorded, for_all_examples, push_forward};
use crate::{Tensor, cond, jacfwd, jvp, vjp, where_};

/// A Jacobian with at most this many rows is formed and factorised.
pub(super) const SMALL_SYSTEM: usize = 256;
/// One with at most this many is too, if the iterative methods fail on it.
const LARGEST_DENSE_SYSTEM: usize = 8192;

/// An equation in a vector, and how to solve with its Jacobian. Its functions take the vector and then the parameters.
#[derive(Clone)]
struct Equation {
    name: &'static str,
    /// A text that no other equation has.
    content: String,
    residual: Flat,
    preconditioner: Option<Flat>,
    /// `None` leaves the choice to [`solve_somehow`].
    krylov: Option<Krylov>,
    /// Whether the residual is linear in the vector, less the last parameter.
    is_linear: bool,
}

impl Closure {
    /// Gives `x`, a vector at which this function of one vector is zero, with its derivatives by what the function captures.
    #[track_caller]
    pub fn root(&self, name: &'static str, x: &Tensor) -> Tensor {
        self.equation(name).attach(x, &self.captures)
    }

    /// Solves `J v = b`, where `J` is this function's Jacobian at `x`. The result can be differentiated, and is NaN on failure.
    #[track_caller]
    pub fn solve_linearized(&self, name: &'static str, x: &Tensor, b: &Tensor) -> Tensor {
        self.equation(name).solve_linearized(&[std::slice::from_ref(x), &self.captures].concat(), b, false)
    }

    /// Gives `x`, for which this linear function gives `b`, with derivatives by a second solve.
    #[track_caller]
    pub fn linear_solution(
        &self,
        name: &'static str,
        x: &Tensor,
        b: &Tensor,
        krylov: &Krylov,
        preconditioner: Option<&Closure>,
    ) -> Tensor {
        // The parameters are the captures of the operator, those of the preconditioner, and `b`.
        let own = 1 + self.captures.len();
        let operator = self.function.0.clone();
        let residual = move |values: &[Tensor]| {
            vec![operator.evaluate(values[..own].to_vec()).remove(0) - &values[values.len() - 1]]
        };
        let function = preconditioner.map(|closure| closure.function.0.clone());
        let equation = Equation {
            name,
            content: format!("{:?} {function:?} {krylov:?}", self.function),
            residual: Arc::new(residual),
            preconditioner: function.map(|function| -> Flat {
                Arc::new(move |values| function.evaluate([&values[..1], &values[own..values.len() - 1]].concat()))
            }),
            // A tolerance in the units of `b` says nothing about a tangent or a cotangent.
            krylov: Some(krylov.without_units()),
            is_linear: true,
        };
        let others = preconditioner.map_or_else(Vec::new, |closure| detached(&closure.captures));
        equation.attach(x, &[&self.captures[..], &others, std::slice::from_ref(b)].concat())
    }

    fn equation(&self, name: &'static str) -> Equation {
        let program = self.function.0.clone();
        Equation {
            name,
            content: format!("{program:?}"),
            residual: Arc::new(move |values| program.evaluate(values.to_vec())),
            preconditioner: None,
            krylov: None,
            is_linear: false,
        }
    }
}

/// The function of the vector alone, at the parameters in `values[1..]`.
fn of_vector<'a>(f: &'a Flat, values: &'a [Tensor]) -> impl Fn(&Tensor) -> Tensor + 'a {
    move |x| f(&[std::slice::from_ref(x), &values[1..]].concat()).remove(0)
}

/// The product with the Jacobian of `f` at `values`, or with its transpose.
fn jacobian<'a>(f: &'a Flat, values: &'a [Tensor], transposed: bool) -> Box<dyn Fn(&Tensor) -> Tensor + 'a> {
    let f = of_vector(f, values);
    if transposed {
        let (_, pullback) = vjp(f, &values[0]);
        Box::new(move |v| pullback.call(v))
    } else {
        Box::new(move |v| jvp(&f, &values[0], v).1)
    }
}

impl Equation {
    #[track_caller]
    fn attach(&self, x: &Tensor, params: &[Tensor]) -> Tensor {
        let inverse = [false, true].map(|transposed| -> Flat {
            let equation = self.clone();
            Arc::new(move |values| {
                let (b, values) = values.split_last().expect("there is a right side");
                vec![equation.solve_linearized(values, b, transposed)]
            })
        });
        let Equation { name, content, residual, is_linear, .. } = self.clone();
        only(apply_all(&Root { name, content, residual, inverse, is_linear }, &[&[x.detach()], params].concat()))
    }

    /// The equation `J v = b`, whose parameters are this one's vector and parameters, and then `b`.
    fn linearized(&self, transposed: bool) -> Equation {
        let residual = self.residual.clone();
        let linear = move |values: &[Tensor]| {
            let (b, values) = values.split_last().expect("there is a right side");
            vec![jacobian(&residual, &values[1..], transposed)(&values[0]) - b]
        };
        let is_symmetric = self.krylov.as_ref().is_some_and(|krylov| krylov.method == Method::ConjugateGradients);
        let preconditioner = self.preconditioner.clone().map(|f| -> Flat {
            Arc::new(move |values| {
                let own = [&values[..1], &values[2..values.len() - 1]].concat();
                if transposed && !is_symmetric { vec![jacobian(&f, &own, true)(&own[0])] } else { f(&own) }
            })
        });
        Equation {
            name: self.name,
            content: format!("linearized {transposed} {}", self.content),
            residual: Arc::new(linear),
            preconditioner,
            krylov: self.krylov.clone(),
            is_linear: true,
        }
    }

    fn solve_linearized(&self, values: &[Tensor], b: &Tensor, transposed: bool) -> Tensor {
        let _precision = full_precision();
        if self.krylov.is_none() && b.numel() <= SMALL_SYSTEM {
            return self.solve_densely(values, b, transposed);
        }
        let linear = self.linearized(transposed);
        let params = [values, std::slice::from_ref(b)].concat();
        let constants = detached(&[std::slice::from_ref(b), &params].concat());
        let (fixed_b, fixed) = (&constants[0], &constants[1..constants.len() - 1]);
        let operator = jacobian(&self.residual, fixed, transposed);
        let precondition = |v: &Tensor| match &linear.preconditioner {
            Some(f) => of_vector(f, &constants)(v),
            None => v.clone(),
        };
        let iterate = |krylov: &Krylov| krylov.solve(&operator, &precondition, fixed_b, None);
        let solution = match &self.krylov {
            Some(krylov) => solution_or_nan(&iterate(krylov)),
            None => solve_somehow(&iterate, &|| self.solve_densely(fixed, fixed_b, transposed), b),
        };
        linear.attach(&solution, &params)
    }

    fn solve_densely(&self, values: &[Tensor], b: &Tensor, transposed: bool) -> Tensor {
        let matrix = jacfwd(of_vector(&self.residual, values), &values[0]);
        solve_dense(&if transposed { matrix.t() } else { matrix }, b)
    }
}

fn solution_or_nan(outcome: &Outcome) -> Tensor {
    where_(&outcome.converged, &outcome.x, f64::NAN)
}

/// Tries the methods from the cheapest to the surest.
fn solve_somehow(iterate: &dyn Fn(&Krylov) -> Outcome, densely: &dyn Fn() -> Tensor, b: &Tensor) -> Tensor {
    let or_else = |outcome: Outcome, next: &dyn Fn() -> Tensor| {
        let (is_final, x) = (&outcome.converged | !&outcome.is_finite, solution_or_nan(&outcome));
        // Tracing the next method takes time, even if it does not run.
        if is_final.peek().is_some_and(|each| each.all().item_as()) {
            return x;
        }
        cond(&is_final, Tensor::clone, |_| next(), &x)
    };
    or_else(iterate(&Krylov::new(Method::Bicgstab, b)), &|| {
        let outcome = iterate(&Krylov::new(Method::Gmres { restart: Method::USUAL_RESTART }, b));
        if b.numel() <= LARGEST_DENSE_SYSTEM { or_else(outcome, densely) } else { solution_or_nan(&outcome) }
    })
}

/// `[x, params..] -> [x]`, where `x` solves the equation. Any dimensions before its last one are batches.
#[derive(Clone)]
struct Root {
    name: &'static str,
    content: String,
    residual: Flat,
    /// From `x`, the parameters and `b` to `J⁻¹ b`, and the same for the transpose.
    inverse: [Flat; 2],
    is_linear: bool,
}

impl fmt::Debug for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "root of {}", self.content)
    }
}

impl Root {
    fn solve(&self, values: &[Tensor], b: Tensor, transposed: bool) -> Tensor {
        self.inverse[usize::from(transposed)](&[values, &[b]].concat()).remove(0)
    }
}

// The rules take `x` from the output, which outer transformations track.
impl Primitive for Root {
    fn name(&self) -> &'static str {
        self.name
    }

    fn plan(&self, _: &[Arg]) -> Plan {
        Plan::Expansion
    }

    fn expand(&self, inputs: &mut [Arg]) -> Outputs {
        single(Tensor::clone(&inputs[0]))
    }

    fn jvp(&self, inputs: &[Arg], outputs: &[Tensor], tangents: &mut [Option<Tensor>]) -> Tangents {
        let values: Vec<Tensor> = outputs.iter().chain(inputs[1..].iter().map(|input| &**input)).cloned().collect();
        tangents[0] = None;
        let duals = values.iter().zip(tangents).map(|(x, dx)| Dual { value: x.clone(), tangent: dx.clone() });
        let change = push_forward(duals.collect(), |values| (self.residual)(&values)).remove(0).tangent;
        [change.map(|change| self.solve(&values, -change, false))].into_iter().collect()
    }

    fn saves(&self, _: usize) -> Saved {
        Saved::ALL
    }

    fn vjp(&self, backward: &mut Backward) {
        let values = [backward.outputs(), &backward.inputs()[1..]].concat();
        let (cotangent, mask) = backward.take_masked(0).into_zeroed_parts();
        let mut multiplier = Cotangent::from(-self.solve(&values, cotangent, true));
        if let Some(mask) = mask {
            // An example whose solution is not used at all has no part in the derivative, even if it has failed.
            let shape = values[0].shape();
            multiplier = multiplier.restricted(mask.broadcast(shape).any_keepdim(-1).broadcast(shape));
        }
        let mut tracking: Vec<Tracking> = (0..values.len()).map(|input| backward.tracking(input)).collect();
        tracking[0] = Tracking::Nothing;
        let (_, graph) = Recorded::run(values, &tracking, |values| (self.residual)(&values));
        backward.give_from(0, graph.pull(vec![Some(multiplier)], Vec::new()));
    }

    fn masking(&self, _: &[Arg]) -> Masking {
        Masking::Needed
    }

    fn linearity(&self, varied: &[bool]) -> Linearity {
        match self.is_linear && !varied[..varied.len() - 1].contains(&true) {
            true => Linearity::Linear,
            false => Linearity::Nonlinear(self.name),
        }
    }

    /// Each example has an equation of its own, so that each solve takes its own steps, and fails by itself.
    fn batch(&self, batch: &Batch) -> Outputs {
        let size = batch.size;
        let mut operands: Vec<Tensor> = (0..batch.len()).map(|input| batch.input(input).clone()).collect();
        if !batch.is_batched(0) {
            operands[0] = replicate(&operands[0], size);
        }
        // The last flag is for the right side of a solve.
        let flags: Arc<[bool]> =
            (0..=batch.len()).map(|input| input == 0 || input == batch.len() || batch.is_batched(input)).collect();
        let mapped = |f: &Flat| -> Flat {
            let (f, flags) = (f.clone(), flags.clone());
            Arc::new(move |values| for_all_examples(&f, values, &flags, size))
        };
        let root = Root {
            content: format!("vmap {size} {flags:?} of {}", self.content),
            residual: mapped(&self.residual),
            inverse: self.inverse.each_ref().map(mapped),
            ..*self
        };
        apply_all(&root, &operands)
    }
}
