//! Reading and writing at a position that is a tensor.

use furnace::prelude::*;

use crate::support::{assert_fails, randn64};

#[test]
fn a_window_is_a_range_that_starts_at_a_tensor() {
    let x = randn64([5, 4, 6, 3]);
    let window = |start: i64, len: usize| Index::window(&tensor(start), len);
    let pairs: [(Vec<Index>, Vec<Index>); 5] = [
        (vec![window(1, 3)], vec![(1..4).into()]),
        (vec![(..).into(), 2.into(), window(-4, 2)], vec![(..).into(), 2.into(), (2..4).into()]),
        (vec![window(3, 2), (1..).into(), window(0, 5)], vec![(3..).into(), (1..).into(), (..5).into()]),
        (vec![tensor(2).into(), (..).into(), window(1, 1)], vec![2.into(), (..).into(), (1..2).into()]),
        (vec![Index::ELLIPSIS, window(2, 0), Index::NEW_AXIS], vec![Index::ELLIPSIS, (2..2).into(), Index::NEW_AXIS]),
    ];
    for (by_tensor, by_range) in pairs {
        let value = x.i(by_range.clone()).randn_like();
        let [ours, expected] = [by_tensor, by_range].map(|subscript| {
            let f = |(x, value): &(Tensor, Tensor)| {
                let mut written = x.clone();
                written.set(subscript.clone(), value * x.i(subscript.clone()));
                written.sin().sum()
            };
            (x.i(subscript.clone()), grad(f, &(&x, &value)))
        });
        assert_eq!(ours, expected);
    }
    let each = vmap(|start| tensor([1, 2, 3, 4]).i(Index::window(start, 2)), &tensor([2, 0]));
    assert_eq!(each, tensor([[3, 4], [1, 2]]));
    for start in [4, -1, -6] {
        assert_fails(|| x.i(window(start, 2)).sum().item(), "out of range");
    }
    assert_fails(|| x.i((window(0, 2), vec![0, 1])), "a window goes with integers");
}

#[test]
fn compiled_state_is_written_in_place_and_put_back_after_a_failure() {
    with_default_device(&cpu(), || {
        let step = compile_mut(|cache: &mut Tensor, (at, then): &(Tensor, Tensor)| {
            let first = cache.i(0);
            cache.set(Index::window(at, 2), 7);
            cache.set(0, -1);
            cache.i(then) + first
        });
        let mut cache = arange(0, 3000, 1).reshape([1000, 3]) + 0;
        assert_eq!(step.call(&mut cache, &(tensor(1), tensor(2))), tensor([7, 8, 9]));
        let moved = profile(|| step.call(&mut cache, &(tensor(4), tensor(0)))).by_operation();
        assert!(moved.iter().all(|row| row.name != "create"), "{moved:?}");
        assert!(
            step.explain(&cache, &(tensor(4), tensor(0))).to_string().ends_with("1 state tensors updated in place")
        );

        let before = &cache + 0;
        for (at, then) in [(999, 0), (0, 1000)] {
            assert_fails(|| step.call(&mut cache, &(tensor(at), tensor(then))), "index 1000");
            assert_eq!(cache, before);
        }
    });
}
