//! What the recorded cases of the rarer operations cannot show: large inputs, ties, refusals and the library's own conventions.

use furnace::prelude::*;
use furnace::{ErrorKind, UniqueOptions, with_default_dtype};

use crate::support::{assert_near, randn64};

#[test]
fn negative_steps_follow_python() {
    let x = arange(0, 6, 1);
    let (one, four, far) = (1, 4, 99);
    for (index, expected) in [
        (Index::step(.., -1), vec![5, 4, 3, 2, 1, 0]),
        (Index::step(four..one, -2), vec![4, 2]),
        (Index::step(four..=0, -2), vec![4, 2, 0]),
        (Index::step(-2.., -3), vec![4, 1]),
        (Index::step(far..-far, -5), vec![5, 0]),
        (Index::step(one..four, -1), vec![]),
    ] {
        assert_eq!(x.i(index).to_vec::<i64>(), expected);
    }
    let mut grid = x.reshape([2, 3]);
    assert_eq!(grid.i((tensor([1]), Index::step(.., -1))), tensor([[5, 4, 3]]));
    grid.set((0, Index::step(.., -2)), tensor([7, 8]));
    grid.set((tensor([1]), Index::step(1.., -1)), tensor([-1, -2]));
    assert_eq!(grid, tensor([[8, 1, 7], [-2, -1, 5]]));
}

#[test]
fn unsigned_vectors_refuse_what_they_cannot_hold() {
    assert_eq!(tensor([3, 1]).to_vec::<usize>(), [3, 1]);
    assert_eq!(tensor([4_000_000_000i64]).to_vec::<u32>(), [4_000_000_000]);
    for value in [-1i64, 1 << 32] {
        assert_eq!(catch(|| tensor([0, value]).to_vec::<u32>()).unwrap_err().kind(), ErrorKind::Value);
    }
}

#[test]
fn the_default_dtype_is_part_of_a_signature() {
    let halved = compile(|counts: &Tensor| counts / 3 + ones([1]));
    let counts = tensor([1]);
    assert_eq!(halved.call(&counts).dtype(), DType::F32);
    with_default_dtype(DType::F64, || {
        assert_eq!(halved.call(&counts).item(), 1.0 / 3.0 + 1.0);
        for x in [randn([1]), eye(1), linspace(0, 1, 2), counts.mean(), nn::LayerNorm::new(2).forward(&rand([2]))] {
            assert_eq!(x.dtype(), DType::F64);
        }
        // Floats that exist keep their dtype, and so do their gradients.
        let single = tensor([0.5f32, 2.0]);
        assert_eq!(grad(|x| (x.pow(x).max() + x.std() + x.dropout(0.5).mean()) * 2.0, &single).dtype(), DType::F32);
    });
    assert_eq!(halved.call(&counts).dtype(), DType::F32);
}

#[test]
fn unique_is_refused_where_shapes_are_fixed() {
    let x = tensor([[1, 1], [2, 3]]);
    for error in [catch(|| vmap(|x| x.unique(), &x)), catch(|| compile(|x: &Tensor| x.unique()).call(&x))] {
        assert!(error.unwrap_err().to_string().contains("use `sort`"));
    }
    assert_eq!(tensor([[2, 0], [1, 9], [2, 0]]).unique_with(UniqueOptions::new().dim(0)).2, tensor([1, 2]));
}

#[test]
fn shortcuts_match_their_compositions() {
    let floats = tensor([-7.5f32, -3.0, -0.0, 0.25, 3.0, f32::MAX, f32::MIN, f32::INFINITY, f32::NAN]).unsqueeze(1);
    let integers = tensor([-128i8, -1, 0, 1, 7, 8, 127]).unsqueeze(1);
    type Function = fn(&Tensor) -> Tensor;
    let cases: [(&Tensor, Function); 11] = [
        (&floats, |x| stack([x.frac(), x.hardsigmoid(), x.leaky_relu(0.5), x.nan_to_num()], 0)),
        (&floats, |x| x.copysign(x.t())),
        (&floats, |x| (x + tensor([0.0f32, 1e-30, 0.01, 0.2501, 0.4999, 0.74, 1.0])).logit()),
        (&floats, |x| (furnace::complex(x, &x.t()) * furnace::complex(&x.t(), &(x + 1))).view_as_real()),
        (&floats, |x| stack([x.lerp(x.t(), 0.25), x.lerp(x.t(), 1)], 0)),
        (&floats, |x| stack([(x * x.t()).tril(-1), (x * x.t()).t().triu(2)], 0)),
        (&floats, |x| x.gammainc(x.t().clamp_max(50))),
        (&floats, |x| tensor([0.5f32, 3.0, 900.0]).gammaincc(x.clamp_max(50))),
        (&integers, |x| x.bitwise_left_shift(x.t())),
        (&integers, |x| x.bitwise_right_shift(x.t())),
        (&integers, |x| x.to(DType::U8).bitwise_right_shift(256)),
    ];
    let options = furnace::CloseOptions::new().equal_nan(true);
    for (number, (x, function)) in cases.into_iter().enumerate() {
        let (direct, composed) = (function(x), vmap(function, &x.unsqueeze(0)).i(0));
        assert!(direct.allclose_with(&composed, options.clone()), "{number}: {direct} is not {composed}");
    }
}

#[test]
fn the_pseudoinverse_has_derivatives_where_singular_values_tie() {
    manual_seed(1);
    let (identity, b) = (cpu().with_dtype(DType::F64).eye(3), randn64([3, 3]));
    let second = |inverse: fn(&Tensor) -> Tensor| hessian(|a| (inverse(a) * &b).square().sum(), &identity);
    assert_near(&second(linalg::pinv), &second(linalg::inv), 1e-10);
    // Without the values to look at, it cannot take the way for a full rank.
    assert_near(&compile(|(): &()| second(linalg::pinv)).call(&()), &second(linalg::inv), 1e-10);
    // The pseudoinverse of `u vᵀ` is `v uᵀ / (|u|² |v|²)`.
    let (u, v) = (randn64([4]), randn64([3]));
    let by_formula = hessian(|u| (v.outer(u) / (u.dot(u) * v.dot(&v))).sin().sum(), &u);
    assert_near(&hessian(|u| linalg::pinv(&u.outer(&v)).sin().sum(), &u), &by_formula, 1e-9);
}

#[test]
fn many_distances_match_few() {
    manual_seed(2);
    let (a, b) = (randn64([70, 64]), randn64([65, 64]));
    for (dtype, p, tolerance) in [(DType::F64, 1.0, 1e-12), (DType::F64, 2.0, 1e-12), (DType::F32, 2.0, 1e-5)] {
        let (a, b) = (cat([&a, &b.i(..1)], 0).to(dtype), b.to(dtype));
        let at_once = value_and_grad(|a| a.cdist(&b, p).sqrt().i(..70).mean(), &a);
        let in_halves =
            value_and_grad(|a| cat(a.chunk(2, 0).iter().map(|a| a.cdist(&b, p)), 0).sqrt().i(..70).mean(), &a);
        assert_near(&at_once.0, &in_halves.0, tolerance);
        assert_near(&at_once.1.i(..70), &in_halves.1.i(..70), tolerance);
        assert_eq!(a.cdist(&b, p).i((70, 0)).item(), 0.0);
    }
}

#[test]
fn large_batches_of_tiny_matrices_match_single_ones() {
    manual_seed(3);
    for n in [1, 2, 3, 4, 7] {
        let (a, b) = (randn64([150, n, n]).t(), randn64([150, n, 2]));
        let results = |a: &Tensor, b: &Tensor| {
            let (sign, log) = linalg::slogdet(a);
            [a.matmul(b), linalg::solve(a, b), linalg::det(a), sign, log, grad(|a| linalg::det(a).sum(), a)]
        };
        let in_tens: Vec<_> = a.split(10, 0).iter().zip(b.split(10, 0)).map(|(a, b)| results(a, &b)).collect();
        for (position, result) in results(&a, &b).iter().enumerate() {
            assert_near(result, &cat(in_tens.iter().map(|results| &results[position]), 0), 1e-9);
        }
        let mut singular = a.clone();
        singular.set(100, 0);
        assert_eq!(linalg::det(&singular).i(100).item(), 0.0);
        assert!(linalg::try_inv(&singular).unwrap_err().to_string().contains("matrix 100 of the batch"));
    }
}

#[test]
fn draws_have_their_distributions() {
    manual_seed(4);
    let draws = nn::init::trunc_normal([20_000], 1.0, 2.0, 1.0..=f64::INFINITY);
    assert!(
        draws.min().item() >= 1.0 && (draws.mean().item() - (1.0 + (8.0 / std::f64::consts::PI).sqrt())).abs() < 0.03
    );
    let far = nn::init::trunc_normal([1000], 0.0, 1.0, 20.0..=21.0);
    assert!((far.mean().item() - 20.05).abs() < 0.01);

    let probabilities = tensor([0.1f32, 0.3, 0.6]);
    let chosen = probabilities.log().expand([20_000, 3]).gumbel_softmax(0.5, true, 1);
    assert_eq!(chosen.unique(), tensor([0.0f32, 1.0]));
    assert!((chosen.mean_dim(0) - probabilities).abs().max().item() < 0.015);
}

#[test]
fn layers_without_weights_apply_their_operations() {
    let x = arange(0.0, 64.0, 1.0).reshape([1, 4, 4, 4]);
    let there_and_back = nn::Sequential::new()
        .layer(nn::PixelShuffle::new(2))
        .layer(nn::Upsample::new(Resize::scale(3.0)))
        .layer(nn::AdaptiveMaxPool2d::new(8))
        .layer(nn::Unfold::new(2).stride(2))
        .layer(nn::Identity)
        .layer(nn::Fold::new(8, 2).stride(2))
        .layer(nn::PixelUnshuffle::new(2));
    assert_eq!(there_and_back.forward(&x), x);
    let bags = nn::EmbeddingBag::new(3, 2).padding_idx(-1);
    assert_eq!(bags.forward(&tensor([[1, 2], [2, 2]])), stack([bags.weight.i(1), zeros([2])], 0));
}
