use furnace::prelude::*;
use furnace::solve::{Sparsity, sparse_hessian, sparse_jacobian};
use furnace::{Generator, jacfwd};
use rand::RngExt;

use crate::support::{assert_fails, assert_near};
use crate::{assert_gradcheck, wave};

fn nonzeros(matrix: &Tensor) -> Vec<(usize, usize)> {
    let columns = matrix.size(1);
    let values = matrix.to_vec::<f64>().into_iter().enumerate();
    values.filter(|(_, value)| *value != 0.0).map(|(place, _)| (place / columns, place % columns)).collect()
}

fn diffusion(x: &Tensor) -> Tensor {
    let padded = x.pad([1, 1], 0);
    (padded.i(2..) - x).sin() * padded.i(..-2).exp()
}

#[test]
fn patterns_are_exact_through_every_kind_of_kernel() {
    let functions: &[fn(&Tensor) -> Tensor] = &[
        diffusion,
        |x| x.reshape([3, 4]).t().exp() * x.i(..3) + x.i(-1),
        |x| cat([x.flip(0).i(..5), x.roll(2, 0).i(Index::step(.., 3)), x.i(vec![7, 7, 1])], 0).square(),
        |x| x.reshape([2, 3, 2]).sum_dim(1).exp() + x.reshape([2, 2, 3]).prod_dim(2),
        |x| x.reshape([3, 4]).cumsum(1) + x.reshape([4, 3]).flip(0).cumprod(0).t(),
        |x| x.reshape([3, 4]).softmax(0),
        |x| x.reshape([3, 2, 2]).matmul(&x.reshape([3, 2, 2]).exp()),
        |x| linalg::solve(&(x.i(..8).reshape([2, 2, 2]) + 3 * eye(2)), &x.i(8..).reshape([2, 2, 1])),
        |x| {
            x.reshape([1, 2, 6]).conv1d_with(
                &wave(1.0, &[2, 1, 2]),
                None,
                ConvOptions::new().groups(2).padding(1).dilation(2),
            )
        },
        |x| grad(|x| x.reshape([1, 1, 3, 4]).conv2d(&wave(1.0, &[1, 1, 2, 2]), None).exp().sum(), x),
        |x| x.reshape([1, 1, 12]).avg_pool1d(3),
        |x| x.i(..4).index_add(0, &tensor([1, 1, 3]), x.i(9..)),
        |x| x.scatter(0, &tensor([2, 0]), x.i(5..7).exp()),
        |x| x * x.sum().detach() + x.roll(1, 0).floor() + custom_jvp(|x| x.round(), |_, _, dx| dx.flip(0), x),
        |x| scan(|before, x| (x.clone(), before * x), &tensor(1.0), x).1,
        |x| {
            let step = |i: &Tensor, y: &Tensor| {
                let mut y = y.clone();
                y.set(i, x.i(&(i - 2)).exp());
                y
            };
            fori_loop(step, x, 4..9)
        },
    ];
    let x = wave(1.0, &[12]);
    for (number, f) in functions.iter().enumerate() {
        let (sparsity, dense) = (Sparsity::of_jacobian(f, &x), jacfwd(f, &x).reshape((-1, 12)));
        assert_eq!(sparsity.coordinates().collect::<Vec<_>>(), nonzeros(&dense), "function {number}");
        assert_near(&sparse_jacobian(f, &x, &sparsity).to_dense(), &dense, 1e-13);
    }
}

#[test]
fn a_pattern_holds_at_other_points() {
    let functions: &[fn(&Tensor) -> Tensor] = &[
        |x| where_(&x.gt(0), x.roll(1, 0), x.relu()),
        |x| x.reshape([2, 4]).sort(1, false).0.ravel(),
        |x| cond(&x.i(0).gt(0), |x: &Tensor| x.flip(0), Tensor::square, x),
        |x| while_loop(|y| y.sum().lt(20), |y| y.abs() + y.roll(2, 0).abs() + 1, x),
        |x| furnace::solve::newton(|y: &Tensor| y.sinh() + y.flip(0) / 2 - x, x).value,
    ];
    for (number, f) in functions.iter().enumerate() {
        let sparsity = Sparsity::of_jacobian(f, &wave(1.0, &[8]).zeros_like());
        assert!(number == 4 || sparsity.columns().len() <= 32, "function {number} has {sparsity:?}");
        for x in [wave(1.0, &[8]), -wave(2.0, &[8])] {
            assert_near(&sparse_jacobian(f, &x, &sparsity).to_dense(), &jacfwd(f, &x), 1e-12);
        }
    }
}

#[test]
fn structure_saves_colours() {
    let x = wave(1.0, &[500]);
    assert_eq!(Sparsity::of_jacobian(diffusion, &x).colors(), 3);
    // A dense row takes reverse mode, and an arrow takes the symmetry.
    let with_total = |x: &Tensor| (x.exp(), x.square().sum());
    let sparsity = Sparsity::of_jacobian(with_total, &x);
    assert_eq!((sparsity.shape(), sparsity.colors()), ([501, 500], 2));
    assert_near(&sparse_jacobian(with_total, &x, &sparsity).values, &cat([x.exp(), 2 * &x], 0), 1e-14);
    let arrow = |x: &Tensor| (x * x.i(-1)).sin().sum();
    let sparsity = Sparsity::of_hessian(arrow, &x);
    assert_eq!((sparsity.columns().len(), sparsity.colors()), (1498, 2));
    assert_near(&sparse_hessian(arrow, &x, &sparsity).to_dense(), &hessian(arrow, &x), 1e-12);
    let constant = Sparsity::of_jacobian(Tensor::floor, &x);
    assert_eq!(sparse_jacobian(Tensor::floor, &x, &constant).triplets(), []);
}

#[test]
fn colourings_recover_random_matrices() {
    let mut generator = Generator::new(7);
    for _ in 0..100 {
        let (size, share) = (generator.random_range(1..16usize), generator.random_range(0.0..0.4));
        let entry = |_| if generator.random_bool(share) { generator.random_range(1.0..2.0) } else { 0.0 };
        let a = tensor((0..size * size).map(entry).collect::<Vec<f64>>()).reshape([size, size]);
        let x = wave(1.0, &[size]);
        let wide = a.i(..size.div_ceil(2));
        let sparsity = Sparsity::new([wide.size(0), size], nonzeros(&wide));
        assert_near(&sparse_jacobian(|x: &Tensor| wide.matmul(x), &x, &sparsity).to_dense(), &wide, 1e-14);
        let found = sparse_hessian(|x: &Tensor| x.dot(&a.matmul(x)), &x, &Sparsity::symmetric(size, nonzeros(&a)));
        assert_near(&found.to_dense(), &(&a + a.t()), 1e-14);
    }
}

#[test]
fn a_given_pattern_is_sorted_and_checked() {
    let sparsity = Sparsity::new([2, 3], [(1, 2), (0, 0), (1, 1), (0, 0)]);
    assert_eq!((sparsity.row_starts(), sparsity.columns()), (&[0, 1, 3][..], &[0, 1, 2][..]));
    let (f, x) = (|(a, b): &(Tensor, Tensor)| (a.square(), b.prod()), (tensor(3.0), tensor([4.0, 5.0])));
    assert_eq!(sparse_jacobian(f, &x, &sparsity).triplets(), [(0, 0, 6.0), (1, 1, 5.0), (1, 2, 4.0)]);
    assert_eq!(sparsity, Sparsity::of_jacobian(f, &x));
    assert_fails(|| Sparsity::new([2, 2], [(0, 2)]), "the entry (0, 2) is outside the shape [2, 2]");
    assert_fails(|| sparse_jacobian(Tensor::exp, &ones([3]), &sparsity), "has shape [3, 3], but the pattern [2, 3]");
    assert_fails(
        || sparse_jacobian(Tensor::exp, &ones([1]), &Sparsity::symmetric(1, [(0, 0)])),
        "coloured for a Hessian",
    );
}

#[test]
fn a_pattern_that_lacks_an_entry_is_refused() {
    const LACKS: &str = "the pattern lacks an entry";
    let (x, diagonal) = (wave(1.0, &[6]), || (0..6).map(|place| (place, place)));
    let coupled = |x: &Tensor| x.square() + x.roll(1, 0) / 10;
    assert_fails(|| sparse_jacobian(coupled, &x, &Sparsity::new([6, 6], diagonal())), LACKS);
    assert_fails(
        || sparse_hessian(|x: &Tensor| (coupled(x) * x).sum(), &x, &Sparsity::symmetric(6, diagonal())),
        LACKS,
    );

    // A wide matrix is found by rows.
    let halves = Sparsity::new([2, 6], (0..6).map(|column| (column / 3, column)));
    let sums = |x: &Tensor| x.sin().reshape([2, 3]).sum_dim(1);
    assert_near(&sparse_jacobian(sums, &x, &halves).values, &x.cos(), 1e-14);
    let compiled = compile(|x: &Tensor| sparse_jacobian(|x: &Tensor| sums(x) + x.i(0), x, &halves).values);
    assert_fails(|| compiled.call(&x), LACKS);
}

#[test]
fn entries_can_be_transformed_in_turn() {
    let points = wave(1.0, &[2, 6]);
    let sparsity = Sparsity::of_jacobian(diffusion, &points.i(0));
    assert_gradcheck(|x| sparse_jacobian(diffusion, x, &sparsity).values, &points.i(0), 2);
    let each = compile(|points: &Tensor| vmap(|x| sparse_jacobian(diffusion, x, &sparsity), points));
    assert_near(&each.call(&points).to_dense(), &vmap(|x| jacfwd(diffusion, x), &points), 1e-14);
}
