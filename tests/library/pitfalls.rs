//! Mistakes that tensor libraries repeat, each as a small case.

use furnace::prelude::*;
use furnace::{detect_nan, jacfwd, jacrev};

use crate::support::*;

/// A hundredth of the size on the stand-in driver, which interprets every instruction.
fn size(full: usize) -> usize {
    if default_device() != cpu() && crate::stand_in::StandIn::find().is_some() { full / 100 } else { full }
}

#[test]
fn broadcast_gradients_have_their_inputs_shapes() {
    let point = (tensor([[1.0], [2.0]]), tensor([3.0, 5.0, 7.0]), tensor(2.0));
    let f = |(a, b, s): &(Tensor, Tensor, Tensor)| (a * b + s).square().sum();
    assert_close(&f(&point), 619.0);
    for (da, db, ds) in [grad(f, &point), jacfwd(f, &point)] {
        assert_close(&da, [[226.0], [392.0]]);
        assert_close(&db, [42.0, 62.0, 82.0]);
        assert_close(&ds, 114.0);
    }
}

#[test]
fn convolution_with_a_view_as_its_weight() {
    let (x, w) = (tensor([1.0, 2.0, -1.0, 3.0]), tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]));
    let out = |x: &Tensor, w: &Tensor| x.reshape([1, 2, 1, 2]).conv2d(&w.reshape([2, 3, 1, 1]).i((.., 1..3)), None);
    assert_close(&out(&x, &w).ravel(), [-1.0, 13.0, -1.0, 28.0]);
    assert_gradient(|w| out(&x, w).square().sum(), &w, [0.0, 50.0, 80.0, 0.0, 110.0, 170.0]);
    assert_gradient(|x| out(x, &w).square().sum(), &x, [-14.0, 332.0, -18.0, 414.0]);
}

#[test]
fn contributions_add_in_either_order() {
    let upsampled =
        |x: &Tensor| x.reshape([1, 1, 2]).interpolate(Resize::scale(2.0)).ravel().dot(&tensor([1.0, 2.0, 3.0, 4.0]));
    assert_gradient(|x| upsampled(x) + (x * x).sum(), &tensor([1.0, 2.0]), [5.0, 11.0]);
    assert_gradient(|x| (x * x).sum() + upsampled(x), &tensor([1.0, 2.0]), [5.0, 11.0]);
}

#[test]
fn an_input_that_a_stride_skips_gets_a_zero() {
    let (x, w) = (tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), tensor([1.0, 2.0, 3.0]));
    let out = |x: &Tensor, w: &Tensor| {
        x.reshape([1, 6]).conv1d_with(&w.reshape([1, 1, 3]), None, ConvOptions::new().stride(2))
    };
    assert_close(&out(&x, &w), [[14.0, 26.0]]);
    assert_gradient(|x| out(x, &w).sum(), &x, [1.0, 2.0, 4.0, 2.0, 3.0, 0.0]);
    assert_gradient(|w| out(&x, w).sum(), &w, [4.0, 6.0, 8.0]);
}

#[test]
fn equal_values_are_not_one_variable() {
    let f = |(a, b): &(Tensor, Tensor)| a * a + 3 * b;
    let (a, b) = (tensor(5.0), tensor(5.0));
    for gradient in [grad(f, &(&a, &b)), jacfwd(f, &(&a, &b)), grad(f, &(&a, &a))] {
        assert_eq!(gradient, (tensor(10.0), tensor(3.0)));
    }
    let variables = (a.requires_grad(), b.requires_grad());
    assert_eq!(f(&variables).backward().wrt(&variables), (tensor(10.0), tensor(3.0)));
}

#[test]
fn a_fused_kernel_drops_no_gradient() {
    let w = tensor([1.0; 4]);
    let first = |x: &Tensor, w: &Tensor| x.rms_norm(4, w, 0.0).i(0);
    for x in [tensor([1.0, 2.0, 2.0, 4.0]), tensor([[1.0, 9.0], [2.0, 9.0], [2.0, 9.0], [4.0, 9.0]]).i((.., 0))] {
        assert_close(&first(&x, &w), 0.4);
        assert_gradient(|x| first(x, &w), &x, [0.384, -0.032, -0.032, -0.064]);
        assert_gradient(|w| first(&x, w), &w, [0.4, 0.0, 0.0, 0.0]);
    }
}

#[test]
fn products_with_zeros() {
    assert_gradient(Tensor::prod, &tensor([5.0, 0.0, -2.0]), [0.0, -10.0, 0.0]);
    assert_gradient(Tensor::prod, &tensor([0.0, 4.0, 0.0]), [0.0; 3]);
}

#[test]
fn smooth_functions_have_no_kink_at_zero() {
    assert_derivatives(&Tensor::softplus, &tensor(0.0), &MODES, &[0.5, 0.25]);
    assert_derivatives(&Tensor::logsigmoid, &tensor(0.0), &MODES, &[0.5, -0.25]);
}

#[test]
fn nan_detection_names_the_pass_and_the_line() {
    let (f, line) = (|x: &Tensor| x.sqrt().square().sum(), line!());
    for (x, pass) in [(tensor(-4.0), "its result"), (tensor(0.0), "its backward pass")] {
        assert_fails(
            || detect_nan(|| grad(f, &x)),
            &format!("sqrt: made a NaN in {pass}, called at {}:{line}:", file!()),
        );
    }
    // What is masked out makes no NaN.
    assert_close(&detect_nan(|| grad(|x| where_(&x.gt(0), x.sqrt(), 0).sum(), &tensor([0.0, 9.0]))), [0.0, 1.0 / 6.0]);
}

#[test]
fn a_query_that_sees_no_key() {
    let point = (tensor([[1.0], [2.0]]), tensor([[0.0], [1.0]]), tensor([[10.0], [20.0]]));
    let options = AttentionOptions::new().attn_mask(&tensor([[true, true], [false, false]]));
    let out = |(q, k, v): &(Tensor, Tensor, Tensor)| q.scaled_dot_product_attention_with(k, v, options.clone());
    assert_close(&out(&point), [[17.3105858], [0.0]]);
    for (dq, dk, dv) in [grad(|x| out(x).sum(), &point), jacfwd(|x| out(x).sum(), &point)] {
        assert_close(&dq, [[1.9661193], [0.0]]);
        assert_close(&dk, [[-1.9661193], [1.9661193]]);
        assert_close(&dv, [[0.2689414], [0.7310586]]);
    }
}

#[test]
fn nested_derivatives_are_not_confused() {
    for (outer, inner) in MODES.iter().flat_map(|outer| MODES.map(|inner| (outer, inner))) {
        assert_close(&outer(&|x| x * inner(&|y| x * y * y, x), &tensor(3.0)), 54.0);
    }
}

#[test]
fn the_hessian_of_a_linear_function_is_zeros() {
    assert_close(&hessian(|x| 2 * x.i(0) - x.i(1), &tensor([4.0, 7.0])), [[0.0; 2]; 2]);
}

#[test]
fn a_saved_factorisation_is_not_a_constant() {
    let matrix = |t: &Tensor| t * tensor([[1.0, 0.0], [0.0, 3.0]]) + tensor([[0.0, 1.0], [2.0, 0.0]]);
    assert_derivatives(&|t| linalg::det(&matrix(t)), &tensor(2.0), &MODES, &[12.0, 6.0, 0.0]);
    assert_derivatives(
        &|t| linalg::solve(&matrix(t), &tensor([1.0, 0.0])).i(0),
        &tensor(2.0),
        &MODES,
        &[-0.42, 0.648, -1.5768],
    );
}

#[test]
fn a_custom_rule_is_itself_differentiated() {
    let cube = |x: &Tensor| custom_jvp(|x| x * x * x, |x, _, dx| 3 * x * x * dx, x);
    assert_derivatives(&|x| x * cube(x), &tensor(2.0), &MODES, &[32.0, 48.0, 48.0]);
}

#[test]
fn a_tensor_that_outlives_its_derivative_is_a_constant() {
    let mut kept = Vec::new();
    let mut keep = |x: &Tensor| {
        kept.push(x * x);
        x * x
    };
    grad(&mut keep, &tensor(3.0));
    diff(&mut keep, &tensor(3.0));
    assert_eq!(kept.len(), 2);
    kept.iter().for_each(|k| assert_gradient(|y| y * k, &tensor(5.0), 9.0));
}

#[test]
fn long_sums_do_not_stall() {
    let rows = size(20_000_000);
    let x = ones([rows, 2]);
    assert_eq!((x.sum_dim(0), x.mean_dim(0)), (full([2], rows), tensor([1.0, 1.0])));
    // Fewer rows stall too, if the first is already at the end of f32's whole numbers.
    let x = cat([full([1, 2], 16_777_216.0), x.narrow(0, 0, 100_000)], 0);
    assert!((x.sum_dim(0) - 16_877_216).abs().max().item() <= 1000.0);
}

#[test]
fn half_floats_accumulate_in_f32() {
    for (dtype, count) in [(DType::F16, 5000), (DType::BF16, 1024)] {
        let x = ones([count]).to(dtype);
        assert_eq!([x.sum(), x.mean(), x.dot(&x)], [tensor(count), tensor(1), tensor(count)]);
        assert!((x.softmax(0).sum().item() - 1.0).abs() <= if dtype == DType::F16 { 0.001 } else { 0.0 });
    }
}

#[test]
fn adam_keeps_its_moments_in_f32() {
    let mut weights = ones([2]).to(DType::F16);
    optim::Adam::new(0.125).step(&mut weights, &tensor([0.0, 2f64.powi(-13)]).to(DType::F16));
    assert_eq!((weights.dtype(), weights), (DType::F16, tensor([1.0, 0.875])));
}

#[test]
fn deep_graphs_need_no_deep_stack() {
    let (steps, growth) = (size(1_000_000), 1.000001f64.powi(size(1_000_000) as i32));
    let chain = move |x: &Tensor| (0..steps).fold(x.clone(), |y, _| y * 1.000001);
    let run = move || {
        let (y, dx) = value_and_grad(chain, &tensor(2.0));
        assert_close(&stack([y, dx], 0), [2.0 * growth, growth]);
        assert_close(&diff(chain, &tensor(2.0)), growth);
        drop(chain(&tensor(2.0).requires_grad()));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(run).unwrap().join().unwrap();
}

#[test]
fn threads_share_a_variable() {
    let (plain, loss) = (tensor([1.0, 2.0]), |w: &Tensor| (3 * w * w).sum());
    let variable = plain.requires_grad();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..size(1000) {
                    assert_eq!(
                        [grad(loss, &plain), loss(&variable).backward().wrt(&variable)],
                        [tensor([6, 12]), tensor([6, 12])]
                    );
                }
            });
        }
    });
}

#[test]
fn a_checkpoint_replays_its_draws() {
    let mut y = None;
    let dx = grad(|x| y.insert(checkpoint(|(), x| x.dropout(0.5) * x, &(), x)).sum(), &ones([1000]));
    let y = y.unwrap();
    assert!((y.eq(0) | y.eq(2)).all().item_as::<bool>() && (800.0..1200.0).contains(&y.sum().item()));
    assert_eq!(dx, 2 * y);
}

#[test]
fn empty_tensors() {
    let (a, b) = (zeros([3, 0]), zeros([0, 2]));
    assert_eq!(a.matmul(&b), zeros([3, 2]));
    assert_eq!(grad(|(a, b)| a.matmul(b).sum(), &(&a, &b)), (a.clone(), b));
    assert_eq!((a.sum_dim(1), a.prod_dim(1)), (zeros([3]), ones([3])));
    assert_close(&a.mean_dim(1), [f64::NAN; 3]);
    assert_fails(|| a.max_dim(1), "max: shape [3, 0] has no element to choose");
}

#[test]
fn all_directions_of_a_jacobian_see_one_draw() {
    manual_seed(0);
    let (f, x) = (|x: &Tensor| x.sum() * ones([64]).dropout(0.5), tensor([1.0, 2.0, 3.0]));
    for rows in [jacfwd(f, &x), jacrev(f, &x), jacobian(f, &x)] {
        let (kept, dropped) = (rows.eq(2).all_dim(1), rows.eq(0).all_dim(1));
        assert_eq!([kept.any(), dropped.any(), (kept | dropped).all()], [tensor(true), tensor(true), tensor(true)]);
    }
}
