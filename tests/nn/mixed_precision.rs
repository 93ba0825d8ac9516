//! `autocast` and loss scaling.

use furnace::prelude::*;

const HALVES: [DType; 2] = [DType::BF16, DType::F16];

fn error(actual: &Tensor, expected: &Tensor) -> f64 {
    assert_eq!(actual.dtype(), expected.dtype());
    (actual - expected).abs().max().item() / expected.abs().max().item()
}

#[test]
fn products_are_lowered_and_sensitive_functions_widened() {
    let (x, image, classes) = (randn([4, 4]), randn([1, 2, 5, 5]), randint(0..4, [4]));
    for dtype in HALVES {
        autocast(dtype, || {
            let low = x.matmul(&x);
            assert_eq!(low, x.to(dtype).matmul(&x.to(dtype)));
            let lowered = [
                nn::Linear::new(4, 2).forward(&x),
                nn::Conv2d::new(2, 3, 3).forward(&image),
                x.scaled_dot_product_attention(&x, &low),
                low.relu(),
            ];
            assert_eq!(lowered.map(|y| y.dtype()), [dtype; 4]);
            let widened = [
                low.softmax(0),
                low.cross_entropy(&classes),
                low.sum(),
                low.cumsum(0),
                low.exp(),
                low.pow(2),
                nn::LayerNorm::new(4).forward(&low),
            ];
            assert_eq!(widened.map(|y| y.dtype()), [DType::F32; 7]);
            assert_eq!(x.to(DType::F64).matmul(&x).dtype(), DType::F64);
            assert_eq!(autocast(DType::F32, || x.matmul(&x)).dtype(), DType::F32);
        });
    }
    assert!(catch(|| autocast(DType::F16, || x.matmul(&image))).is_err());
    assert_eq!(x.matmul(&x).dtype(), DType::F32);
    assert!(catch(|| autocast(DType::I8, || ())).unwrap_err().to_string().contains("takes bf16 or f16"));
}

#[test]
fn a_weight_is_cast_once_in_a_scope_and_never_goes_stale() {
    let (mut weight, x) = (randn([7, 5]), randn([3, 5]).to(DType::BF16));
    let casts = |f: &dyn Fn()| {
        profile(f).by_operation().iter().filter(|row| row.name == "to").map(|row| row.calls).sum::<usize>()
    };
    assert_eq!(casts(&|| autocast(DType::BF16, || (0..4).for_each(|_| drop(x.linear(&weight, None))))), 1);
    autocast(DType::BF16, || {
        let before = x.linear(&weight, None);
        weight *= 2;
        assert_eq!(x.linear(&weight, None), before * 2);
    });
}

#[test]
fn derivatives_keep_their_dtypes_in_every_mode_and_place() {
    manual_seed(5);
    let (layer, x) = (nn::Linear::new(6, 6), randn([5, 6]));
    let block = |layer: &nn::Linear, x: &Tensor| layer.forward(&layer.forward(x).tanh());
    let loss = |layer: &nn::Linear| {
        block(layer, &x).log_softmax(1).square().mean() + linalg::solve(&(&layer.weight + 3 * eye(6)), &x.t()).mean()
    };
    let (exact, direction) = (grad(loss, &layer).weight, layer.map_tensors(Tensor::randn_like));
    for dtype in HALVES {
        let inside = autocast(dtype, || grad(loss, &layer)).weight;
        assert!((1e-6..0.05).contains(&error(&inside, &exact)));
        assert_eq!(grad(|layer| autocast(dtype, || loss(layer)), &layer).weight, inside);
        let curvature = || hvp(loss, &layer, &direction).weight;
        assert!(error(&autocast(dtype, curvature), &curvature()) < 0.05);
        // The rerun happens outside the scope, and must round as the first run did.
        let through = |f: &dyn Fn(&nn::Linear) -> Tensor| {
            grad(|layer| autocast(dtype, || f(layer).square().sum()), &layer).weight
        };
        assert_eq!(through(&|layer| checkpoint(block, layer, &x)), through(&|layer| block(layer, &x)));
    }
}

#[test]
fn a_compiled_function_follows_the_scope_that_calls_it() {
    let (square, x) = (compile(|x: &Tensor| x.matmul(x)), randn([3, 3]));
    for dtype in [DType::F32, DType::BF16, DType::F16, DType::F32] {
        assert_eq!(autocast(dtype, || square.call(&x)), x.to(dtype).matmul(&x.to(dtype)));
    }
}

#[test]
fn scaling_saves_a_gradient_that_f16_would_lose() {
    let (mut weight, mut scaler) = (zeros([1, 1]), optim::GradScaler::new());
    let loss = |weight: &Tensor| autocast(DType::F16, || ones([1, 1]).matmul(weight).sum() * 2f64.powi(-30));
    assert_eq!(grad(loss, &weight).item(), 0.0);
    let gradient = grad(|weight| scaler.scale(&loss(weight)), &weight);
    let seen = scaler.step_with(&mut optim::Sgd::new(1.0), &mut weight, &gradient, |gradient| gradient.item());
    assert_eq!([seen, -weight.item()], [2f64.powi(-30); 2]);
}

#[test]
fn the_factor_need_not_fit_the_weights_dtype() {
    let (mut weight, mut scaler) = (zeros([2]).to(DType::F16), optim::GradScaler::new());
    let gradient = grad(|weight| scaler.scale(&(weight.to(DType::F32).sum() / 8)), &weight);
    scaler.step(&mut optim::Sgd::new(1.0), &mut weight, &gradient);
    assert_eq!(weight.to_vec::<f64>(), [-0.125; 2]);
}

/// Steps that overflow, the first among them, leave no trace but in the factor.
fn skips_exactly<O: optim::Optimizer>(optimizer: O) {
    type State<O> = (Tensor, O, optim::GradScaler);
    let step = |(weight, optimizer, scaler): &mut State<O>, slope: &Tensor| {
        let gradient = grad(|weight| scaler.scale(&(weight.square() * slope).sum()), weight);
        scaler.step(optimizer, weight, &gradient);
    };
    let (start, compiled) = (tensor([1.0f32, -2.0]), compile_mut(step));
    let new = || (start.clone(), optimizer.mirror(), optim::GradScaler::new().init_scale(8.0).growth_interval(2));
    let (mut eager, mut replayed, mut plain) = (new(), new(), new());
    for (slope, scale) in [(f32::INFINITY, 4.0), (1.0, 4.0), (f32::NAN, 2.0), (0.5, 2.0), (2.0, 4.0), (1.0, 4.0)] {
        step(&mut eager, &tensor(slope));
        compiled.call(&mut replayed, &tensor(slope));
        if slope.is_finite() {
            let gradient = &plain.0 * (2.0 * slope);
            plain.1.step(&mut plain.0, &gradient);
        }
        assert!(error(&eager.0, &plain.0) < 1e-6 && error(&replayed.0, &plain.0) < 1e-6);
        assert_eq!([eager.2.current_scale(), replayed.2.current_scale()], [scale; 2]);
    }
}

#[test]
fn a_step_that_overflows_is_skipped_eagerly_and_compiled() {
    skips_exactly(optim::Adam::new(0.1).weight_decay(0.1).amsgrad(true));
    skips_exactly(optim::Sgd::new(0.1).momentum(0.9).dampening(0.5));
    skips_exactly(optim::Adagrad::new(0.1).lr_decay(0.5).initial_accumulator_value(0.3));
    skips_exactly(optim::RmsProp::new(0.1).momentum(0.5));
}

#[test]
fn a_scaler_survives_a_cast_of_the_whole_state() {
    let (mut weight, mut sgd, mut scaler) = (ones([1]), optim::Sgd::new(0.25), optim::GradScaler::new()).to(DType::F16);
    let gradient = grad(|weight| scaler.scale(&(weight * 0.5).sum()), &weight);
    scaler.step(&mut sgd, &mut weight, &gradient);
    assert!(scaler.current_scale().is_finite() && (weight.item() - 0.875).abs() < 1e-3, "{weight}");
}

/// Takes a step for each input, whose gradient is that input, and gives the weight and the factor afterwards.
fn scaled_descent(inputs: impl Iterator<Item = f32>, loss_weight: f64) -> [f64; 2] {
    let (mut weight, mut sgd, mut scaler) = (zeros([1, 1]), optim::Sgd::new(1.0), optim::GradScaler::new());
    for x in inputs {
        let loss = |weight: &Tensor| autocast(DType::F16, || tensor([[x]]).matmul(weight).sum()) * loss_weight;
        let gradient = grad(|weight| scaler.scale(&loss(weight)), &weight);
        scaler.step(&mut sgd, &mut weight, &gradient);
    }
    [weight.item(), scaler.current_scale()]
}

#[test]
fn the_factor_recovers_from_a_run_of_bad_batches() {
    assert_eq!(scaled_descent([f32::NAN; 200].into_iter().chain([0.75; 10]), 1.0), [-7.5, 1.0]);
    // A gradient of 2^20 needs a factor below 1, and keeps it.
    assert_eq!(scaled_descent([1.0; 25].into_iter(), 1_048_576.0), [-4.0 * 1_048_576.0, 0.031_25]);
}
