//! Tensors as values, and the operations that the conformance cases do not have.

use approx::{assert_abs_diff_eq, assert_relative_eq, assert_relative_ne, assert_ulps_eq, assert_ulps_ne};
use furnace::prelude::*;
use rand::RngExt;

use crate::support::{assert_close, assert_fails};

#[test]
fn nobody_sees_another_owners_write() {
    let a = tensor([[1, 2], [3, 4]]);
    let (mut copy, mut view) = (a.clone(), a.i(0));
    copy += 1;
    view.set(1, 9);
    let _ = a.t() * 2;
    assert_eq!([a, copy, view], [tensor([[1, 2], [3, 4]]), tensor([[2, 3], [4, 5]]), tensor([1, 9])]);
    let mut repeated = tensor([1.0]).expand([3]);
    repeated *= tensor([1.0, 2.0, 3.0]);
    assert_eq!(repeated, tensor([1, 2, 3]));
}

#[test]
fn writes_in_place_keep_what_a_derivative_needs() {
    let f = |x: &Tensor| {
        let mut y = x.exp();
        y *= x;
        y += 1;
        y.set(0, x.i(1).square());
        (y * 2).sum()
    };
    crate::support::assert_gradient(f, &tensor([5.0, 1.0]), [0.0, 4.0 + 4.0 * 1f64.exp()]);
}

#[test]
fn a_failed_write_changes_nothing() {
    let mut x = tensor([6, 7, 8]);
    assert_fails(|| x += ones([2]).to(DType::I32), "cannot broadcast [3] with [2]");
    assert_fails(|| x += tensor([[1], [2]]), "cannot store the result");
    assert_fails(|| x *= 0.5, "cannot store f32 in i32");
    assert_fails(|| x %= tensor([4, 0, 4]), "remainder");
    assert_fails(|| x.set(tensor([0, 3]), 1), "index 3");
    assert_eq!((x.dtype(), x), (DType::I32, tensor([6, 7, 8])));
}

#[test]
fn views_and_idle_conversions_share_the_buffer() {
    let x = randn([4, 6]);
    let views =
        [x.t(), x.reshape([2, 12]), x.i((1.., 2)), x.expand([2, 4, 6]), x.t().reshape([2, 3, 4]), x.contiguous()];
    assert!(views.iter().chain(&[x.to(DType::F32), x.to(x.device())]).all(|view| view.shares_buffer(&x)));
    assert!(!x.t().ravel().shares_buffer(&x));
}

#[test]
fn reshapes_of_random_views_keep_the_order() {
    let mut random = Generator::new(0);
    for _ in 0..500 {
        let shape = [(); 4].map(|()| random.random_range(1..5usize));
        let order = random.scope(|| randperm(4)).to_vec::<i64>();
        let base = arange(0, shape.iter().product::<usize>(), 1).reshape(shape).permute(order);
        let view = base.i((Index::step(.., random.random_range(1..3)), .., ..random.random_range(1..5)));
        let mut sizes = vec![view.numel()];
        for factor in [(); 3].map(|()| random.random_range(1..5)) {
            let place = random.random_range(0..sizes.len());
            if sizes[place].is_multiple_of(factor) {
                sizes[place] /= factor;
                sizes.insert(place + random.random_range(0..2usize), factor);
            }
        }
        assert_eq!(view.reshape(&sizes), from_slice(&view.to_vec::<i64>(), &sizes));
    }
}

#[test]
fn tensors_in_subscripts_follow_numpy() {
    let x = arange(0, 24, 1).reshape([2, 3, 4]);
    let (rows, columns) = (tensor([[1], [0]]), tensor([-1, 0, 2]));
    assert_eq!(
        x.i((.., &rows, &columns)),
        from_fn([2, 2, 3], |at| (at[0] * 12 + [4, 0][at[1]] + [3, 0, 2][at[2]]) as i64)
    );
    assert_eq!(
        x.i((&rows, 1.., &columns)),
        from_fn([2, 3, 2], |at| ([12, 0][at[0]] + [3, 0, 2][at[1]] + 4 + 4 * at[2]) as i64)
    );
    assert_eq!(x.i((Index::ELLIPSIS, tensor([true, false, false, true]))), x.index_select(2, &tensor([0, 3])));
    assert_eq!(x.i((x.i((.., .., 0)).gt(12), -1)), tensor([19, 23]));
    assert_eq!(x.i((0, Index::NEW_AXIS, ..=1, -2..=-1)), tensor([[[2, 3], [6, 7]]]));
    assert_fails(|| x.i((tensor([0]), tensor([3]))), "index 3");
    assert_fails(|| x.i(tensor([-3])), "index -3");
    assert_fails(|| x.i(tensor([true])), "the mask has shape [1]; give it the shape [2]");
}

#[test]
fn set_writes_what_i_reads() {
    let x = arange(0, 24, 1).reshape([2, 3, 4]);
    let subscripts: [Vec<Index>; 6] = [
        vec![1.into(), Index::step(.., 2)],
        vec![tensor([1]).into()],
        vec![tensor([1, 0]).into(), (1..).into(), tensor([-1, 2]).into()],
        vec![(..).into(), tensor([[0], [2]]).into(), tensor([1, 3]).into()],
        vec![(&x % 5).eq(0).into()],
        vec![Index::ELLIPSIS, Index::NEW_AXIS, tensor([false, true, true, false]).into()],
    ];
    for subscript in subscripts {
        let (chosen, mut negated, mut filled) = (x.i(subscript.clone()), x.clone(), x.clone());
        negated.set(subscript.clone(), -&chosen);
        filled.set(subscript, 99);
        let is_chosen = x.unsqueeze(-1).eq(chosen.ravel()).any_dim(-1);
        assert_eq!([negated, filled], [where_(&is_chosen, -&x, &x), x.masked_fill(&is_chosen, 99)]);
    }
}

#[test]
fn conversions_from_and_to_rust_values() {
    let nested = vec![vec![1u8, 2], vec![3, 4]];
    let x = tensor(&nested);
    assert_eq!((x.dtype(), x.t().to_vec::<f32>()), (DType::U8, vec![1.0, 3.0, 2.0, 4.0]));
    let mut out = [false; 4];
    (&x - 1).copy_to_slice(&mut out);
    assert_eq!(out, [false, true, true, true]);
    assert_eq!(tensor(i64::MAX).item_as::<i64>(), i64::MAX);
    assert_eq!(cpu().with_dtype(DType::F32).tensor([0.5]).dtype(), DType::F32);
    assert_eq!(tensor([[0f32; 0]; 3]).shape(), [3, 0]);
    assert_fails(|| tensor([vec![1], vec![2, 3]]), "rows of lengths 1 and 2 are ragged");
    assert_fails(|| from_slice(&[1, 2, 3], [2, 2]), "cannot make [3], of 3 elements, into [2, 2]");
}

#[test]
fn small_extras() {
    assert_eq!(meshgrid([tensor([1, 2]), tensor([3, 4, 5])]), [tensor([[1; 3], [2; 3]]), tensor([[3, 4, 5]; 2])]);
    let x = tensor([[1, 2], [3, 4]]);
    assert_eq!(x.dilate([2, 3]), tensor([[1, 0, 0, 2], [0; 4], [3, 0, 0, 4]]));
    assert_eq!(x.dilate([2, 3]).undilate([2, 3]), x);
    assert_close(&tensor([0.0, 1.0]).safelog(), [1e-12f64.ln(), 0.0]);
    assert_close(&tensor([[1.0, 2.0, 3.0], [0.1; 3]]).standardize_dim(1), [[-1.0, 0.0, 1.0], [0.0; 3]]);
    assert_close(&tensor([1.0, 2.0, 3.0]).standardize(), [-1.0, 0.0, 1.0]);
    assert_eq!(tensor([200u8]).lt(300), tensor([true]));
    assert_eq!((x.full_like(2.5), x.ones_like().dtype()), (tensor([[2; 2]; 2]), DType::I32));
}

#[test]
fn approximate_comparisons() {
    let x = tensor([1.0f32, 1000.0]);
    assert_abs_diff_eq!(x, &x + 0.01, epsilon = 0.02);
    assert_relative_eq!(x, &x * 1.001, max_relative = 0.002);
    assert_relative_ne!(x, x.unsqueeze(0));
    assert_ulps_eq!(x, tensor([1.0, 1000f32.next_up()]), max_ulps = 1);
    assert_ulps_ne!(x, tensor([1.0, 1000f32.next_up().next_up()]), max_ulps = 1);
}

#[test]
fn a_bound_or_divisor_need_not_fit_the_dtype() {
    let x = tensor([100u8]);
    for result in [x.clamp(0, 256), x.clamp_min(-1), x.maximum(-1), x.minimum(1000), &x % 300, x.pow(257) + &x] {
        assert_eq!((result.dtype(), result.item()), (DType::U8, 100.0));
    }
    assert_eq!((x.floor_divide(256).item(), tensor([5]).clamp_max(i64::MAX).item()), (0.0, 5.0));
}

#[test]
fn integers_are_never_rounded_through_floats() {
    let large = (1i64 << 60) + 1;
    assert!(catch(|| arange(large, large - 1, 1)).is_err());
    assert!(catch(|| tensor([[large]]).max_pool1d(1)).is_err());
    assert_eq!(tensor([large as usize]).to_vec::<i64>(), [large]);
}

#[test]
fn an_iterator_of_tensors_has_a_sum_and_a_product() {
    let terms = [tensor([1, 2]), tensor(3), tensor([4, 5])];
    assert_eq!(
        (terms.iter().sum::<Tensor>(), terms.into_iter().product::<Tensor>()),
        (tensor([8, 10]), tensor([12, 30]))
    );
    assert!(catch(|| Vec::<Tensor>::new().into_iter().sum::<Tensor>()).is_err());
}

#[test]
fn a_default_dtype_is_only_for_floats() {
    let made = || [tensor([1]), full([1], true), arange(0, 2, 1), randint(0..2, [1]), arange(0, 2, 0.5), tensor(1f32)];
    let dtypes = with_default_device(&default_device().with_dtype(DType::F64), made).map(|x| x.dtype());
    assert_eq!(dtypes, [DType::I32, DType::Bool, DType::I64, DType::I64, DType::F64, DType::F64]);
}
