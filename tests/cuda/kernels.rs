//! Kernels against the CPU, at sizes that cross their pack, team, part and tile thresholds.

use furnace::prelude::*;

use crate::support::{assert_matches, gpu};

/// Runs `f` on both devices, eagerly and compiled.
#[track_caller]
pub fn agrees(what: &str, inputs: &[Tensor], tolerance: f64, f: impl Fn(&Vec<Tensor>) -> Vec<Tensor> + Send + Sync) {
    let what = format!("{what} of {:?}", inputs.iter().map(|x| (x.dtype(), x.shape())).collect::<Vec<_>>());
    let (expected, inputs) = (f(&inputs.to_vec()), inputs.to_vec().to(gpu()));
    let eager = f(&inputs);
    assert!(eager.iter().all(|result| result.device() == gpu()));
    assert_matches(&what, &eager, &expected, tolerance);
    assert_matches(&format!("compiled {what}"), &compile(f).call(&inputs), &expected, tolerance);
}

/// The value, and its gradients for a cotangent that differs from place to place.
pub fn with_gradients(f: impl FnOnce(&Vec<Tensor>) -> Tensor, inputs: &Vec<Tensor>) -> Vec<Tensor> {
    let (value, pullback) = vjp(f, inputs);
    let cotangent =
        value.device().arange(0, value.numel(), 1).remainder(7).reshape(value.shape()).to(value.dtype()) - 3;
    [pullback.call(&cotangent), vec![value]].concat()
}

pub fn normal(shape: &[usize]) -> Tensor {
    cpu().randn(shape)
}

pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 2e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-5,
        _ => 1e-12,
    }
}

pub const FLOATS: [DType; 4] = [DType::F16, DType::BF16, DType::F32, DType::F64];

#[test]
fn elementwise_in_packs_with_offsets_and_broadcasts() {
    manual_seed(0);
    for &dtype in DType::REAL {
        let inputs = [&[41, 64][..], &[64], &[41, 1]].map(|shape| (normal(shape) * 5).round().to(dtype));
        agrees("arithmetic", &inputs, 0.0, |x| {
            let shifted = x[0].ravel().narrow(0, 1, 2048);
            let chosen = where_(&x[0].lt(&x[1]), &x[0], &x[2]);
            vec![
                x[0].maximum(&x[1]) * &x[2],
                shifted.minimum(x[0].ravel().narrow(0, 4, 2048)),
                chosen,
                x[0].t().to(DType::F64),
            ]
        });
    }
    agrees("more than one pass of the grid", &[normal(&[140_004])], 1e-6, |x| {
        vec![(&x[0] * 2.0).tanh(), x[0].narrow(0, 0, 40_001) + 1]
    });
}

#[test]
fn more_dimensions_than_a_kernel_takes() {
    manual_seed(0);
    let (a, b) = (normal(&[2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2]), normal(&[2, 1, 2, 1, 2, 1, 2, 1, 2, 1]));
    agrees("eleven dimensions", &[a, b].map(|x| x.to(DType::F64)), 1e-10, |x| {
        let y = (&x[0] + &x[1]).permute([1, 0, 3, 2, 5, 4, 7, 6, 10, 9, 8]);
        let norm = with_gradients(|y| y[0].layer_norm([2], None, None, 1e-5), &vec![y.clone()]);
        [vec![y.sum_dim([0, 2, 4, 6, 8, 10]), y.softmax(3), y.cumsum(4), y.gather(5, &y.argsort(5, false))], norm]
            .concat()
    });
}

#[test]
fn reductions_in_teams_and_parts() {
    manual_seed(0);
    for shape in [[1, 70_001], [3, 9001], [9001, 3], [300, 70], [70, 300], [2100, 5]] {
        agrees("reductions", &[normal(&shape)], 2e-5, |x| {
            let along = |dim| [x[0].sum_dim(dim), x[0].amax_dim(dim), x[0].argmin_dim(dim), x[0].lt(-3.0).any_dim(dim)];
            [along(0), along(1)].concat()
        });
    }
}

#[test]
fn fused_reductions_of_rows_columns_and_all() {
    manual_seed(0);
    for shape in [[5, 3], [700, 33], [37, 1000], [9000, 2]] {
        agrees("fused reductions", &[normal(&shape), normal(&shape[1..])], 2e-5, |x| {
            let y = (&x[0] * &x[1]).sin();
            vec![y.sum_dim(0), y.amax_dim(1), y.square().sum(), y.sum_dim(1), y]
        });
    }
}

#[test]
fn a_long_chain_is_cut_into_kernels() {
    manual_seed(0);
    agrees("a pendulum", &[normal(&[16]).to(DType::F64)], 1e-12, |q| {
        let swing = |(q, p): (Tensor, Tensor), _| (&q + (&p - q.sin() * 0.01) * 0.01, p - q.sin() * 0.01);
        with_gradients(|q| (0..40).fold((q[0].clone(), q[0].zeros_like()), swing).0, q)
    });
}

#[test]
fn scans_sorts_and_nonzero() {
    manual_seed(0);
    for shape in [[1, 9001], [3, 1500], [700, 5]] {
        let x = (normal(&shape) * 20).round();
        agrees("scans", std::slice::from_ref(&x), 1e-6, |x| {
            let factors = &x[0] * 1e-4 + 1;
            [
                with_gradients(|x| x[0].cumsum(1), x),
                with_gradients(|x| x[0].cumprod(1), &vec![factors]),
                vec![x[0].cumsum(0)],
            ]
            .concat()
        });
        agrees("sorts", std::slice::from_ref(&x), 0.0, |x| {
            vec![x[0].argsort(1, true), x[0].to(DType::I16).argsort(0, false)]
        });
        assert_matches("nonzero", &[x.to(gpu()).gt(3).nonzero()], &[x.gt(3).nonzero()], 0.0);
    }
}

#[test]
fn indices_that_meet() {
    manual_seed(0);
    for &dtype in DType::REAL.iter().filter(|&&dtype| dtype != DType::Bool) {
        let [table, source] = [[9, 40], [300, 40]].map(|shape| normal(&shape).round().to(dtype));
        agrees("scatter", &[table, cpu().randint(0..9, [300, 40]), source], 0.0, |x| {
            vec![x[0].scatter(0, &x[1], &x[2]), x[0].scatter_add(0, &x[1], &x[2]), x[0].gather(0, &x[1])]
        });
    }
    for dtype in FLOATS {
        agrees("overlapping windows", &[normal(&[2000]).to(dtype)], 0.0, |x| {
            with_gradients(|x| x[0].unfold(0, 8, 3), x)
        });
    }
}

#[test]
fn products_of_any_layout() {
    manual_seed(0);
    for &dtype in DType::REAL.iter().filter(|&&dtype| dtype != DType::Bool) {
        let inputs = [&[2, 3, 37, 21][..], &[3, 19, 21]].map(|shape| (normal(shape) * 2).round().to(dtype));
        agrees("matmul", &inputs, 0.0, |x| {
            let (a, b) = (&x[0], x[1].t());
            let column = b.narrow(2, 4, 1);
            vec![
                a.matmul(&b),
                a.transpose(0, 1).matmul(&b.i(0)),
                a.matmul(&column),
                a.narrow(2, 0, 1).matmul(&column.expand([3, 21, 5])),
            ]
        });
    }
}

#[test]
fn softmax_and_norms() {
    manual_seed(0);
    for dtype in FLOATS {
        for shape in [[3, 2, 1100], [70, 5, 9]] {
            let inputs = [&shape[..], &shape[2..], &shape[2..], &shape[1..2]].map(|shape| normal(shape).to(dtype));
            agrees("softmax", &inputs[..1], tolerance(dtype), |x| {
                [with_gradients(|x| x[0].softmax(-1), x), with_gradients(|x| x[0].log_softmax(0), x)].concat()
            });
            agrees("layer norm", &inputs[..3], tolerance(dtype), |x| {
                with_gradients(|x| x[0].layer_norm([shape[2]], Some(&x[1]), Some(&x[2]), 1e-5), x)
            });
            agrees("batch norm", &[inputs[0].clone(), inputs[3].clone()], tolerance(dtype), |x| {
                let normalize = |x: &Vec<Tensor>| {
                    let mut layer = nn::BatchNorm1d::new(shape[1]).cast_floats(dtype).to(x[0].device());
                    layer.weight = Some(x[1].clone());
                    layer.forward(&x[0])
                };
                with_gradients(normalize, x)
            });
        }
    }
}

#[test]
fn attention() {
    manual_seed(0);
    for dtype in FLOATS {
        let inputs = [[2, 2, 37, 8], [2, 2, 45, 8], [2, 2, 45, 5]].map(|shape| normal(&shape).to(dtype));
        agrees("attention", &inputs, tolerance(dtype), |x| {
            with_gradients(
                |x| x[0].scaled_dot_product_attention_with(&x[1], &x[2], AttentionOptions::new().is_causal(true)),
                x,
            )
        });
    }
}

#[test]
fn convolutions_and_pools() {
    manual_seed(0);
    for dtype in FLOATS {
        let inputs = [[3, 4, 13, 11], [6, 2, 3, 2]].map(|shape| normal(&shape).to(dtype));
        let options = || ConvOptions::new().groups(2).stride([2, 1]).padding([1, 2]).dilation([1, 2]);
        agrees("conv2d", &inputs, tolerance(dtype), |x| {
            with_gradients(|x| x[0].conv2d_with(&x[1], None, options()), x)
        });
        agrees("pools", &inputs[..1], tolerance(dtype), |x| {
            let options = || PoolOptions::new().stride(2).padding(1);
            [
                with_gradients(|x| x[0].max_pool2d_with(3, options()), x),
                with_gradients(|x| x[0].avg_pool2d_with(3, options()), x),
            ]
            .concat()
        });
    }
    let inputs = [[2, 4, 4, 5, 6], [4, 2, 2, 3, 2]].map(|shape| normal(&shape));
    agrees("conv3d", &inputs, 2e-5, |x| {
        with_gradients(|x| x[0].conv3d_with(&x[1], None, ConvOptions::new().groups(2).padding(1)), x)
    });
}

#[test]
fn random_draws() {
    for dtype in FLOATS {
        let draw = |device: Device| {
            manual_seed(7);
            [device.with_dtype(dtype).rand([9001])]
        };
        assert_matches("uniform", &draw(gpu()), &draw(cpu()), 0.0);
    }
    // Five standard errors, with a fixed seed.
    let (x, error) = (gpu().randn([40_001]).to(cpu()), 5.0 / 200.0);
    assert!(x.mean().item().abs() < error && (x.square().mean().item() - 1.0).abs() < error * 2f64.sqrt());
    assert!((x.pow(4).mean().item() - 3.0).abs() < error * 96f64.sqrt());
    assert!((x.narrow(0, 0, 40_000) * x.narrow(0, 1, 40_000)).mean().item().abs() < error);
    let integers = gpu().randint(-2..3, [10_000]).to_vec::<i64>();
    assert!((-2..3).all(|value| integers.iter().filter(|&&drawn| drawn == value).count().abs_diff(2000) < 200));
    let mut permutation = gpu().randperm(1500).to_vec::<i64>();
    assert!(!permutation.is_sorted());
    permutation.sort_unstable();
    assert!(permutation.into_iter().eq(0..1500));
}

#[test]
fn factorisations_go_through_the_host_and_the_profiler_says_so() {
    manual_seed(0);
    agrees("solve", &[normal(&[3, 5, 5]).to(DType::F64), normal(&[3, 5, 2]).to(DType::F64)], 1e-9, |x| {
        with_gradients(|x| linalg::solve(&x[0].t(), &x[1]).tanh(), x)
    });
    let report = profile(|| linalg::det(&gpu().eye(3))).to_string();
    assert!(report.contains("runs on the host"), "{report}");
    assert!(!profile(|| gpu().eye(3).sum()).to_string().contains("runs on the host"));
}

/// Compiled, the updates of these 35 small parameters share two launches.
fn updates_agree(optimizer: impl optim::Optimizer + Send + Sync) {
    let weights: Vec<Tensor> = (1..=35).map(|size| normal(&[size * size])).collect();
    agrees("updates", &weights, 1e-5, |weights| {
        let (mut optimizer, mut updated) = (optimizer.mirror(), weights.clone());
        (0..2).for_each(|_| optimizer.step(&mut updated, weights));
        updated
    });
    let (step, gradients) = (
        compile_mut(|(weights, optimizer): &mut (Vec<Tensor>, _), gradients| {
            optim::Optimizer::step(optimizer, weights, gradients)
        }),
        weights.to(gpu()),
    );
    let (mut on_cpu, mut on_gpu) = ((weights.clone(), optimizer.mirror()), (gradients.clone(), optimizer.mirror()));
    for _ in 0..4 {
        on_cpu.1.step(&mut on_cpu.0, &weights);
        step.call(&mut on_gpu, &gradients);
    }
    assert_matches("compiled updates", &on_gpu.0, &on_cpu.0, 1e-5);
}

#[test]
fn optimizer_updates() {
    manual_seed(0);
    updates_agree(optim::Sgd::new(0.1).momentum(0.9).nesterov(true));
    updates_agree(optim::AdamW::new(0.1));
}

#[test]
fn integer_division() {
    manual_seed(0);
    let inputs = [cpu().randint(-99..99, [2000]), cpu().randint(1..9, [2000])];
    agrees("division", &inputs, 0.0, |x| vec![x[0].floor_divide(&x[1]), x[0].remainder(-&x[1])]);
}
