//! Small loops and branches whose results are known, each of a kind that other libraries have got wrong.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use furnace::prelude::*;

use crate::support::{FORWARD, MODES, assert_close, assert_derivatives, assert_gradient};

const CHECKPOINTING: [Checkpointing; 3] = [Checkpointing::Off, Checkpointing::SquareRoot, Checkpointing::Logarithmic];

/// Checks a function's value and its gradient in both modes: as it is, compiled outside, and compiled inside.
#[track_caller]
fn assert_value_and_gradient(f: impl Fn(&Tensor) -> Tensor + Send + Sync, x: &Tensor, value: f64, gradient: &Tensor) {
    let compiled = compile(&f);
    assert_close(&f(x), value);
    assert_close(&compiled.call(x), value);
    for mode in MODES {
        let results = [mode(&f, x), compile(|x| mode(&f, x)).call(x), mode(&|x| compiled.call(x), x)];
        results.iter().for_each(|result| crate::support::assert_near(result, gradient, 1e-9));
    }
    assert_eq!(compiled.stats().eager_calls, 0);
}

#[test]
fn the_api_in_brief() {
    let (xs, rate) = (tensor([1.0, 2.0, 3.0]), tensor(0.5));
    let smooth = |rate: &Tensor| scan(|level, x| (level * rate + x, level.clone()), &tensor(0.0), &xs);
    let (last, history) = smooth(&rate);
    assert_eq!((last.item(), history.to_vec::<f64>()), (4.25, vec![0.0, 1.0, 2.5]));
    assert_eq!(grad(|rate| smooth(rate).0, &rate).item(), 3.0);
    assert_eq!(fori_loop(|i, sum| sum + xs.i(i), &tensor(0.0), 0..3).item(), 6.0);

    let root = |a: &Tensor| while_loop(|x| (x * x - a).abs().gt(1e-12), |x| (x + a / x) / 2, a);
    assert_close(&vmap(|a| grad(root, a), &tensor([4.0, 25.0])), [0.25, 0.1]);

    let traces = AtomicUsize::new(0);
    let cube = compile(|x: &Tensor| {
        traces.fetch_add(1, Relaxed);
        x * x * x
    });
    for _ in 0..10 {
        assert_eq!(vmap(|x| grad(|x| cube.call(x), x), &xs), tensor([3.0, 12.0, 27.0]));
    }
    assert_eq!(traces.load(Relaxed), 1);
}

#[test]
fn the_side_not_taken_with_captured_tensors() {
    let total = |x: &Tensor, w: &Tensor| vmap(|x| cond(&x.gt(0), |()| w * x.sqrt(), |()| w * x, &()), x).sum();
    let (x, w) = (tensor([-9.0, 0.0, 4.0, 16.0]), tensor(3.0));
    assert_value_and_gradient(|w| total(&x, w), &w, -9.0, &tensor(-3.0));
    assert_value_and_gradient(|x| total(x, &w), &x, -9.0, &tensor([3.0, 3.0, 0.75, 0.375]));
}

#[test]
fn what_only_the_other_side_uses_gets_no_nan() {
    let f = |x: &Tensor| {
        let root = x.sqrt();
        cond(&x.gt(0), |_| root.clone(), |x| x * 2, x)
    };
    assert_value_and_gradient(f, &tensor(-4.0), -8.0, &tensor(2.0));
    assert_value_and_gradient(|x| vmap(f, x).sum(), &tensor([-4.0, 4.0]), -6.0, &tensor([2.0, 0.25]));
    // The last carry is NaN, but nothing uses it.
    let roots =
        |x: &Tensor| scan_with(|c, ()| ((c - 2).sqrt(), c.clone()), x, &(), ScanOptions::new().length(2)).1.sum();
    assert_value_and_gradient(roots, &tensor(3.0), 4.0, &tensor(1.5));
}

#[test]
fn a_loop_on_the_side_not_taken() {
    let triangle = |n: &Tensor| while_loop(|(k, _)| k.ne(0), |(k, sum)| (k - 1, sum + k), &(n, &n.zeros_like())).1;
    let f = |n: &Tensor| vmap(|n| cond(&n.ge(0), triangle, |n| n.full_like(100), n), n);
    let n = tensor([6i64, -3, 0]);
    assert_eq!([f(&n), compile(f).call(&n)], [(); 2].map(|()| tensor([21, 100, 0])));
    assert_eq!(compile(f).call(&tensor([-1i64, -2])), tensor([100, 100]));
}

#[test]
fn examples_that_have_finished() {
    let product = |d: &Tensor, n: &Tensor, w: &Tensor| {
        while_loop(|(i, _)| i.lt(n), |(i, c)| (i + 1, c * w * d.i(i)), &(tensor(0i64), tensor(1.0))).1
    };
    let (d, n, w) = (tensor([[2.0, f64::NAN, f64::NAN], [1.0, 3.0, 4.0]]), tensor([1i64, 3]), tensor(2.0));
    let total = |d: &Tensor, w: &Tensor| vmap(|(d, n)| product(d, n, w), &(d, &n)).sum();
    assert_value_and_gradient(|w| total(&d, w), &w, 100.0, &tensor(146.0));
    let by_d = tensor([[2.0, 0.0, 0.0], [96.0, 32.0, 24.0]]);
    assert_value_and_gradient(|d| total(d, &w), &d, 100.0, &by_d);
    assert_eq!(vmap(|(d, n)| grad(|(d, w)| product(d, n, w), &(d, &w)), &(&d, &n)), (by_d, tensor([2.0, 144.0])));
}

#[test]
fn a_carry_that_is_reached_only_after_some_steps() {
    let start = [1.0, 0.0, 0.0].map(tensor);
    let step = |w: &Tensor, [a, b, c]: &[Tensor; 3]| [w * a, a.clone(), b + c];
    let counted = |w: &Tensor| fori_loop(|_, carry| step(w, carry), &start, 0..5)[2].clone();
    let conditional = |w: &Tensor| {
        while_loop(|(i, _)| i.lt(5), |(i, carry)| (i + 1, step(w, carry)), &(&tensor(0), &start)).1[2].clone()
    };
    for f in [&counted as &(dyn Fn(&Tensor) -> Tensor + Sync), &conditional] {
        assert_value_and_gradient(f, &tensor(2.0), 15.0, &tensor(17.0));
        assert_derivatives(f, &tensor(2.0), &MODES, &[17.0, 14.0, 6.0]);
        assert_eq!(vmap(|w| value_and_grad(f, w), &tensor([2.0, 3.0])), (tensor([15.0, 40.0]), tensor([17.0, 34.0])));
    }
}

#[test]
fn carries_that_only_change_places() {
    let f = |x: &Tensor| {
        let (a, b, c) =
            fori_loop(|_, (a, b, c)| (b.clone(), c.clone(), a.clone()), &(x.clone(), x * x, x * x * x), 0..4);
        a + b * 10 + c * 100
    };
    assert_value_and_gradient(f, &tensor(2.0), 284.0, &tensor(224.0));
}

#[test]
fn one_tensor_as_two_carries() {
    let fill = |z: &Tensor| {
        let step = |i: &Tensor, carry: &(Tensor, Tensor)| {
            let (mut p, mut q) = carry.clone();
            p.set(i, i + 1);
            q.set(2 - i, q.i(2 - i) - 10 * (i + 1));
            (p, q)
        };
        (fori_loop(step, &(z, z), 0..3), z.clone())
    };
    let expected = ((tensor([1, 2, 3]), tensor([-30, -20, -10])), zeros([3]));
    assert_eq!(fill(&zeros([3])), expected);
    assert_eq!(compile(fill).call(&zeros([3])), expected);

    let sums = |p: &Tensor| {
        let zero = tensor(0.0);
        let ((u, v), ()) =
            scan(|(u, v), x| ((u + p.i(0) * x, v + p.i(1) * u), ()), &(&zero, &zero), &tensor([1.0, 2.0, 4.0]));
        u + v
    };
    assert_value_and_gradient(sums, &tensor([2.0, 3.0]), 38.0, &tensor([19.0, 8.0]));
}

#[test]
#[allow(clippy::reversed_empty_ranges, reason = "such a range has no steps")]
fn no_steps() {
    let loops: [fn(&Tensor, &Tensor) -> Tensor; 4] = [
        |s, w| while_loop(|c| c.sum().lt(0), |c| w * c, s),
        |s, w| {
            let (last, outputs) = scan(|c, _| (w * c, c.clone()), s, &zeros([0, 2]));
            assert_eq!(outputs.shape(), [0, 2]);
            last
        },
        |s, w| fori_loop(|_, c| w * c, s, 5..5),
        |s, w| fori_loop(|_, c| w * c, s, 5..2),
    ];
    for run in loops {
        let total = |x: &Tensor, w: &Tensor| {
            let s = x * 2;
            let mut r = run(&s, w);
            r.set(0, 9);
            r.sum() + s.sum()
        };
        let (x, w) = (tensor([1.0, 2.0]), tensor(3.0));
        assert_value_and_gradient(|x| total(x, &w), &x, 19.0, &tensor([2.0, 4.0]));
        assert_value_and_gradient(|w| total(&x, w), &w, 19.0, &tensor(0.0));
    }
}

/// `b[i] = b[i - 1] + w` for `i` below `m`, in a vector of length `n`. `memory.rs` checks what that costs.
fn ramp(w: &Tensor, m: &Tensor, n: usize) -> Tensor {
    let mut b = w.like().zeros([n]);
    b.set(0, w);
    let step = |(i, b): &(Tensor, Tensor)| {
        let mut b = b.clone();
        b.set(i, b.i(i - 1) + w);
        (i + 1, b)
    };
    while_loop(|(i, _)| i.lt(m), step, &(tensor(1i64), b)).1.sum()
}

#[test]
fn writes_under_vmap_and_grad() {
    let (w, m) = (tensor(0.5), tensor([200i64, 100]));
    let each = |w: &Tensor| vmap(|m| ramp(w, m, 200), &m);
    assert_eq!(jvp(each, &w, &tensor(1.0)), (tensor([10_050.0, 2525.0]), tensor([20_100.0, 5050.0])));
    assert_eq!(vmap(|m| grad(|w| ramp(w, m, 200), &w), &m), tensor([20_100.0, 5050.0]));
    assert_value_and_gradient(|w| each(w).sum(), &w, 12_575.0, &tensor(25_150.0));
}

#[test]
fn checkpoints_where_the_body_uses_its_index() {
    let (w, t) = (tensor(0.5), arange(0, 16, 1).square().to(DType::F64));
    let by_t = from_fn([16], |i| if (3..14).contains(&i[0]) { 2f64.powi(i[0] as i32 - 13) } else { 0.0 });
    for checkpointing in CHECKPOINTING {
        let options = || LoopOptions::new().checkpointing(checkpointing);
        let counted = |w: &Tensor, t: &Tensor| fori_loop_with(|i, c| w * c + t.i(i), &tensor(1.0), 3..14, options());
        let conditional = |w: &Tensor, t: &Tensor| {
            while_loop_with(
                |(i, _)| i.lt(14),
                |(i, c)| (i + 1, w * c + t.i(i)),
                &(tensor(3i64), tensor(1.0)),
                options(),
            )
            .1
        };
        for f in [&counted as &(dyn Fn(&Tensor, &Tensor) -> Tensor + Sync), &conditional] {
            assert_value_and_gradient(|w| f(w, &t), &w, 598_011.0 / 2048.0, &tensor(425_919.0 / 1024.0));
            assert_value_and_gradient(|t| f(&w, t), &t, 598_011.0 / 2048.0, &by_t);
        }
    }
}

#[test]
fn checkpoints_keep_the_order_of_rows() {
    for (length, reverse) in [(37, false), (37, true), (256, true), (300, false)] {
        let xs = linspace(0, 1, length).to(DType::F64);
        let results = CHECKPOINTING.map(|checkpointing| {
            let options = ScanOptions::new().reverse(reverse).checkpointing(checkpointing);
            let f = |xs: &Tensor| {
                let (last, ys) = scan_with(|c, x| ((c + x).sin(), c * x), &tensor(0.5), xs, options);
                last + ys.cumsum(0).square().sum()
            };
            value_and_grad(f, &xs)
        });
        assert_eq!([&results[1], &results[2]], [&results[0]; 2]);
    }
}

#[test]
fn draws_in_steps_that_are_computed_again() {
    let results = CHECKPOINTING.map(|checkpointing| {
        let f = |(first, w): &(Tensor, Tensor)| {
            let step = |c: &Tensor, (): &()| {
                let u = c.rand_like();
                (c * w * (&u + 1), u)
            };
            scan_with(step, first, &(), ScanOptions::new().length(19).checkpointing(checkpointing))
        };
        manual_seed(5);
        let ((c, u), pullback) = vjp(f, &(tensor(1.0), tensor(1.5)));
        let (by_first, by_w) = pullback.call(&(tensor(1.0), u.zeros_like()));
        assert_close(&(&c / (&u + 1).prod()), 1.5f64.powi(19));
        assert_close(&stack([by_first / &c, by_w / &c], 0), [1.0, 19.0 / 1.5]);
        (u, rand([2]))
    });
    manual_seed(5);
    let in_rust = (stack((0..19).map(|_| tensor(0.0).rand_like()), 0), rand([2]));
    assert_eq!(results, [(); 3].map(|()| in_rust.clone()));
}

#[test]
fn a_program_is_found_again_only_by_all_of_its_content() {
    let power = |k: f64, steps: usize| fori_loop(|_, c| c * k, &tensor(1.0), 0..steps).item();
    assert_eq!([power(2.0, 4), power(3.0, 4), power(1.0 + 2f64.powi(-40), 4)], [16.0, 81.0, 1.0 + 2f64.powi(-38)]);
    assert_eq!([power(0.0, 3).recip(), power(-0.0, 3).recip()], [f64::INFINITY, f64::NEG_INFINITY]);
    let sum = |xs: Tensor| scan(|c, x| (c + x.to(DType::F64), ()), &tensor(0.0), &xs).0.item();
    assert_eq!([sum(tensor([200u8, 100])), sum(tensor([-56i8, 100]))], [300.0, 44.0]);
}

#[test]
fn a_limit_ends_a_loop() {
    for checkpointing in CHECKPOINTING {
        let options = || LoopOptions::new().max_steps(20).checkpointing(checkpointing);
        let f = |x: &Tensor| while_loop_with(|x| x.gt(1), |x| x / 2, x, options());
        let x = tensor([0.5, 6.0, 2f64.powi(30)]);
        assert_value_and_gradient(|x| vmap(f, x).sum(), &x, 1025.25, &tensor([1.0, 0.125, 2f64.powi(-20)]));
    }
}

#[test]
fn custom_rules_hold_inside_loops() {
    // Each rule captures a value of the step.
    let clipped = |x: &Tensor| {
        let step = |c: &Tensor, limit: &Tensor| {
            let limit = limit.clone();
            (custom_vjp(Tensor::clone, move |_, _, dy| dy.minimum(&limit), c) * 3, ())
        };
        scan(step, x, &tensor([4.0, 2.0])).0
    };
    let compiled = compile(clipped);
    assert_eq!([grad(clipped, &tensor(1.0)), grad(|x| compiled.call(x), &tensor(1.0))], [(); 2].map(|()| tensor(4.0)));

    /// Its rule calls it, as many do.
    fn exp(x: &Tensor) -> Tensor {
        custom_jvp(|x| x.detach().exp(), |x, _, dx| exp(x) * dx, x)
    }
    let twice = |x: &Tensor| while_loop(|(i, _)| i.lt(2), |(i, c)| (i + 1, exp(c)), &(&tensor(0), x)).1;
    assert_derivatives(&twice, &tensor(0.0), &MODES, &[1f64.exp(), 2.0 * 1f64.exp(), 5.0 * 1f64.exp()]);

    let square = |x: &Tensor| custom_vjp(|x| x.detach().square(), |x, _, dy| x * dy * 2, x);
    let eighth = |x: &Tensor| while_loop(|c| c.lt(100), square, x);
    assert_derivatives(&eighth, &tensor(2.0), &MODES[1..], &[1024.0, 3584.0]);

    let kept = |x: &Tensor| fori_loop(|_, c| checkpoint(|w, c| (w * c).sin(), x, c), &tensor(1.0), 0..3);
    let plain = |x: &Tensor| (0..3).fold(tensor(1.0), |c, _| (x * c).sin());
    assert_gradient(kept, &tensor(0.7), FORWARD(&plain, &tensor(0.7)).item());
}

#[test]
fn examples_that_take_different_branches_draw_apart() {
    let noise = |wide: &Tensor| cond(wide, |()| rand([2]).i(1), |()| rand(()), &());
    let draws: Vec<f32> = vmap(noise, &tensor([true, false, true, false, true, false])).to_vec();
    assert!(draws.iter().enumerate().all(|(position, draw)| !draws[..position].contains(draw)), "{draws:?}");
}

#[test]
fn a_step_of_training_can_be_a_step_of_a_loop() {
    let (xs, ys) = (randn([6, 4, 3]), randn([6, 4, 2]));
    let model =
        nn::Sequential::new().layer(nn::Linear::new(3, 2)).layer(nn::BatchNorm1d::new(2)).layer(nn::Dropout::new(0.2));
    let step = |state: &(nn::Sequential, optim::Adam), (x, y): &(Tensor, Tensor)| {
        let (mut model, mut adam) = state.clone();
        let (loss, gradients) = value_and_grad(|model| model.forward(x).mse_loss(y), &model);
        adam.step(&mut model, &gradients);
        ((model, adam), loss)
    };
    let (start, _) = step(&(model, optim::Adam::new(1e-2).eps(1e-3)), &(xs.i(0), ys.i(0)));
    manual_seed(1);
    let (in_loop, _) = scan(step, &start, &(&xs, &ys));
    manual_seed(1);
    let in_rust = (0..6).fold(start, |state, t| step(&state, &(xs.i(t), ys.i(t))).0);
    for ((_, ours), (_, theirs)) in in_loop.named_tensors().iter().zip(in_rust.named_tensors()) {
        crate::support::assert_near(ours, &theirs, 1e-4);
    }
}

#[test]
fn stacked_layers_keep_their_own_buffers() {
    let layers = (tensor([2.0, 3.0]), Buffer::new(tensor([0.0, 0.0])));
    let apply = |x: &Tensor, (weight, last_input): &(Tensor, Buffer)| {
        last_input.set(x.clone());
        (x * weight, ())
    };
    assert_eq!(scan(apply, &tensor(5.0), &layers).0, tensor(30.0));
    assert_eq!(layers.1.get(), tensor([5.0, 10.0]));
}

#[test]
fn vmap_in_chunks_gives_what_vmap_does() {
    let (w, xs) = (randn([3, 3]).to(DType::F64), randn([7, 3]).to(DType::F64));
    let layer = |w: &Tensor, x: &Tensor| (w.matmul(x).tanh(), x.argmax_dim(0));
    let expected = (xs.matmul(&w.t()).tanh(), xs.argmax_dim(1));
    let by_w = (1.0 - expected.0.square()).t().matmul(&xs);
    for chunk in [1, 3, 7, 100] {
        let map = |w: &Tensor| vmap_with(|x| layer(w, x), &xs, VmapOptions::new().chunk_size(chunk));
        for (values, places) in [map(&w), compile(map).call(&w)] {
            assert!(values.allclose(&expected.0) && places == expected.1, "chunks of {chunk}");
        }
        assert!(grad(|w| map(w).0.sum(), &w).allclose(&by_w), "chunks of {chunk}");
    }
}
