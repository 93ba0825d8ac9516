//! After a caught panic inside any transformation, the next call is right.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use furnace::detect_nan;
use furnace::prelude::*;

use crate::support::{assert_close, assert_fails};

type Function = Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>;
type Wrapper = fn(Function, &Tensor) -> Tensor;

/// Each runs the function somewhere inside itself, and gives a tensor of its input's shape.
const WRAPPERS: &[(&str, Wrapper)] = &[
    ("grad", |f, x| grad(|x| f(x).sum(), x)),
    ("jvp", |f, x| diff(|x| f(x), x)),
    ("vjp", |f, x| vjp(|x| f(x), x).1.call(x)),
    ("vmap", |f, x| vmap(|x| f(x), &x.unsqueeze(0)).squeeze(0)),
    ("jacobian", |f, x| jacobian(|x| f(x), x).sum_dim(0)),
    ("hessian", |f, x| hessian(|x| f(x).sum(), x).sum_dim(0)),
    ("compile", |f, x| compile(|x: &Tensor| f(x)).call(x)),
    ("compile_mut", |f, x| compile_mut(|sum: &mut Tensor, x: &Tensor| f(x) + &*sum).call(&mut x.zeros_like(), x)),
    ("checkpoint", |f, x| checkpoint(move |(), x| f(x), &(), x)),
    ("a forward rule", |f, x| diff(|x| custom_jvp(Tensor::sin, move |x, _, dx| f(x) * dx, x), x)),
    ("a backward rule", |f, x| grad(|x| custom_vjp(Tensor::sin, move |x, _, dy| f(x) * dy, x).sum(), x)),
    ("autocast", |f, x| autocast(DType::BF16, || f(x))),
    ("detect_nan", |f, x| detect_nan(|| f(x))),
    ("a generator", |f, x| Generator::new(1).scope(|| f(x))),
    ("a default device", |f, x| with_default_device(&x.device().with_dtype(DType::F16), || f(x))),
    ("profile", |f, x| {
        let mut result = None;
        _ = profile(|| result = Some(f(x)));
        result.unwrap()
    }),
];

/// Fails if a level, a trace, a generator or a setting has been left behind.
fn assert_nothing_is_left(draw: &Tensor) {
    assert_eq!(&rand([2]), draw);
    let x = tensor([1.0, 2.0]);
    assert_close(&hessian(|x| x.pow(3).sum(), &x), [[6.0, 0.0], [0.0, 12.0]]);
    let (variable, square) = (x.requires_grad(), compile(|x: &Tensor| x * x));
    assert_close(&variable.square().sum().backward().wrt(&variable), [2.0, 4.0]);
    assert_close(&square.call(&x), [1.0, 4.0]);
    assert_eq!(square.stats().misses, 1);
    assert_eq!(ones([1, 1]).matmul(&ones([1, 1])).dtype(), DType::F32);
    assert!((zeros([]) / 0).item().is_nan());
}

#[test]
fn every_pair_of_transformations_cleans_up_after_a_panic() {
    let x = tensor([0.5, 2.0]);
    let failures: [Function; 2] =
        [Arc::new(|x| x.sin() + x.like().zeros([3])), Arc::new(|_| resume_unwind(Box::new(7)))];
    manual_seed(0);
    let draw = rand([2]);
    for &(outer_name, outer) in WRAPPERS {
        for &(inner_name, inner) in WRAPPERS {
            let nested = |f: Function| catch(|| outer(Arc::new(move |x| inner(f.clone(), x)), &x)).ok();
            let before = nested(Arc::new(Tensor::cos));
            for failure in &failures {
                manual_seed(0);
                let outcome = catch_unwind(AssertUnwindSafe(|| nested(failure.clone())));
                assert!(!matches!(outcome, Ok(Some(_))), "{inner_name} in {outer_name} hid the failure");
                assert_nothing_is_left(&draw);
                assert_eq!(nested(Arc::new(Tensor::cos)), before, "{inner_name} in {outer_name}");
            }
        }
    }
}

#[test]
fn a_refused_step_changes_no_parameter() {
    let mut model = nn::Linear::new(2, 2).requires_grad();
    let (before, gradients) = (model.named_tensors(), model.map_tensors(Tensor::ones_like));
    let mut sgd = optim::Sgd::new(0.1).momentum(0.9).nesterov(true).group("bias", |bias| bias.momentum(0));
    assert_fails(|| sgd.step(&mut model, &gradients), "Nesterov needs a momentum");
    assert_eq!(model.named_tensors(), before);
    assert_close(&model.forward(&ones([2])).sum().backward().wrt(&model).bias.unwrap(), [1.0, 1.0]);
}
