//! The collectives on the default device. Each rank can make the inputs of all, and so knows what to expect.

use furnace::distributed::{ProcessGroup, ReduceOp};
use furnace::prelude::*;

use crate::assert_near;

#[track_caller]
fn assert_same(actual: &Tensor, expected: &Tensor) {
    assert_eq!((actual.dtype(), actual.device()), (expected.dtype(), expected.device()));
    assert_eq!(actual, expected);
}

pub fn every_dtype(group: &ProcessGroup) {
    let (rank, last) = (group.rank(), group.size() - 1);
    // Small whole numbers, whose sums are exact in any order. The 7 of each rank do not divide among them.
    let numbers = from_fn([group.size(), 7], |at| ((at[0] * 3 + at[1]) % 5 * (at[1] % 3)) as i64);
    for &dtype in DType::REAL {
        let scale = if dtype == DType::I16 { -300 } else { 1 };
        let all = (&numbers * scale).to(dtype);
        let (own, sum) = (all.i(rank), all.to(DType::F64).sum_dim(0));
        assert_same(&group.all_reduce(&own, ReduceOp::Sum), &sum.to(dtype));
        assert_same(&group.all_reduce(&own, ReduceOp::Max), &all.amax_dim(0));
        assert_same(&group.all_reduce(&own, ReduceOp::Min), &all.amin_dim(0));
        assert_same(&group.broadcast(&own, last), &all.i(last));
        assert_same(&group.all_gather(&own), &all);
        if dtype.is_floating_point() {
            assert_same(&group.all_reduce(&(own * group.size()), ReduceOp::Avg), &sum.to(dtype));
        }
    }
    // No float holds the first, and no `f16` holds the sum of the second.
    let large = (1i64 << 60) + 1;
    assert_eq!(group.all_reduce(&tensor(large), ReduceOp::Sum).item_as::<i64>(), large * group.size() as i64);
    let half = tensor(49152.0).to(DType::F16);
    assert_same(&group.all_reduce(&half, ReduceOp::Avg), &half);
}

#[derive(Clone, Tree)]
struct Mixed {
    transposed: Tensor,
    flag: Tensor,
    empty: Tensor,
    repeated: Frozen<Tensor>,
    count: Buffer,
    optimizer: optim::Sgd,
}

pub fn trees_and_views(group: &ProcessGroup) {
    let of = |rank: usize| Mixed {
        transposed: (arange(0.0, 12.0, 1.0) + rank).reshape([3, 4]).i(1..).t(),
        flag: tensor(rank == 1),
        empty: zeros([2, 0]),
        repeated: Frozen(tensor(rank as f32).expand([5])),
        count: Buffer::new(tensor(rank as i64)),
        optimizer: optim::Sgd::new(0.5 + rank as f64),
    };
    let (own, last) = (of(group.rank()), group.size() - 1);
    let everyones: Vec<_> = (0..=last).map(|rank| of(rank).named_tensors()).collect();
    let collect = |own: &Mixed| (group.all_gather(own), group.all_reduce(own, ReduceOp::Sum));
    for (gathered, summed) in [collect(&own), compile(collect).call(&own)] {
        for (leaf, expected) in everyones[0].iter().enumerate() {
            let all = stack(everyones.iter().map(|leaves| &leaves[leaf].1), 0);
            assert_same(&gathered.named_tensors()[leaf].1, &all);
            assert_same(&summed.named_tensors()[leaf].1, &all.sum_dim(0).to(expected.1.dtype()));
        }
    }
    let mut received = group.broadcast(&own, last);
    assert_eq!(received.named_tensors(), everyones[last]);
    let mut weight = tensor(0.0);
    received.optimizer.step(&mut weight, &tensor(-1.0));
    assert_eq!(weight.item(), 0.5 + last as f64, "the learning rate came along");

    let averaged = group.average_gradients(&own);
    assert_near(&averaged.transposed, &(of(0).transposed + last as f64 / 2.0), 1e-6);
    assert_eq!((&averaged.repeated, averaged.count.get()), (&own.repeated, own.count.get()));
}

pub fn more_than_a_bucket(group: &ProcessGroup) {
    let (rank, size) = (group.rank() as i64, group.size() as i64);
    // The first takes 27 MB.
    let base = [3_400_001, 3, 1000].map(|len| arange(0, len, 1));
    let own = base.map_tensors(|x| x + rank);
    assert!(group.all_reduce(&own, ReduceOp::Sum) == base.map_tensors(|x| x * size + size * (size - 1) / 2));
    assert!(group.all_gather(&own) == base.map_tensors(|x| x + arange(0, size, 1).unsqueeze(1)));
}

type Function<'a> = &'a (dyn Fn(&Tensor) -> Tensor + Sync);

/// `each` is a function of one rank's tensor, and `all` the same function of all ranks' tensors, stacked, in one process.
fn compare(rank: usize, each: Function, all: Function, x: &Tensor, order: usize) {
    let expected = all(x).i(rank);
    assert_near(&each(&x.i(rank)), &expected, 1e-9);
    let compiled = compile(each);
    compiled.call(&x.i(rank).cos());
    assert_near(&compiled.call(&x.i(rank)), &expected, 1e-9);
    let batch = stack([x.i(rank), x.i(rank) / 2], 0);
    assert_near(&vmap(each, &batch), &stack([expected, all(&(x / 2)).i(rank)], 0), 1e-9);
    let modes: [fn(Function, &Tensor) -> Tensor; 2] =
        [|f, x| jvp(f, x, &x.cos()).1, |f, x| grad(|x| f(x).sin().sum(), x)];
    for mode in modes.iter().filter(|_| order > 0) {
        compare(rank, &|x| mode(each, x), &|x| mode(all, x), x, order - 1);
    }
}

pub fn derivatives_in_every_mix_of_modes(group: &ProcessGroup) {
    let (size, last) = (group.size(), group.size() - 1);
    let x = Generator::new(1).scope(|| cpu().with_dtype(DType::F64).randn([size, 2, 3]) / 3).to(default_device());
    let to_all = |x: Tensor| stack(vec![x; size], 0);
    let with_bystanders = |x: &Tensor| group.all_reduce(&(&tensor(1), x, &x.ones_like()), ReduceOp::Sum).1;
    let pairs: [(Function, Function); 5] = [
        (&with_bystanders, &|x| to_all(x.sum_dim(0))),
        (&|x| group.all_reduce(x, ReduceOp::Avg), &|x| to_all(x.mean_dim(0))),
        (&|x| group.all_reduce(x, ReduceOp::Max), &|x| to_all(x.amax_dim(0))),
        (&|x| group.broadcast(x, last), &|x| to_all(x.i(last))),
        (&|x| group.all_gather(x).cumsum(0).sum_dim(0) / 4, &|x| to_all(x.cumsum(0).sum_dim(0) / 4)),
    ];
    for (each, all) in pairs {
        compare(group.rank(), &|x| each(&x.sin()) * x, &|x| all(&x.sin()) * x, &x, 3);
    }
}

/// Rank 0 runs eagerly, so the ranks would disagree if the compiler removed, merged, moved or folded a call.
pub fn compiled_calls_keep_their_order(group: &ProcessGroup) {
    let constant = ones([4]);
    let step = |total: &mut Tensor, x: &Tensor| {
        let _unused = group.all_gather(&(x * 2));
        group.barrier();
        let twice = [(); 2].map(|()| group.all_reduce(x, ReduceOp::Sum));
        let mut ranks = group.all_reduce(&constant, ReduceOp::Sum);
        ranks += group.broadcast(&*total, 0);
        *total = &twice[0] + &twice[1] + ranks;
    };
    let (compiled, mut total) = (compile_mut(step), zeros([4]));
    for call in 1..=3 {
        let x = ones([4]);
        if group.rank() == 0 && group.size() > 1 {
            step(&mut total, &x);
        } else {
            compiled.call(&mut total, &x);
        }
        assert_eq!((&total, x), (&full([4], (3 * call * group.size()) as f64), constant.clone()));
    }
    assert!(compiled.stats().misses <= 1);
}

pub fn from_another_thread(group: &ProcessGroup) {
    let (handle, one) = (group.clone(), tensor(1));
    let ranks = std::thread::spawn(move || handle.all_reduce(&one, ReduceOp::Sum)).join().unwrap();
    assert_eq!(ranks.item(), group.size() as f64);
}
