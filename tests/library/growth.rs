//! A loop of small reads and writes needs new memory in proportion to its steps, not to the steps times the tensor.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use furnace::backend::{Backend, Call, Outcome, Storage};
use furnace::prelude::*;

use crate::support::{assert_near, randn64};

/// The CPU, adding up the bytes that it is asked for.
struct Metered(Arc<AtomicUsize>);

impl Backend for Metered {
    fn name(&self) -> &str {
        "metered"
    }

    fn run(&self, call: &mut Call<'_>) -> furnace::Result<Outcome> {
        cpu().backend().run(call)
    }

    fn allocate(&self, bytes: usize) -> furnace::Result<Storage> {
        self.0.fetch_add(bytes, Relaxed);
        Storage::host(bytes)
    }
}

/// Eight times the rows may take ten times the bytes. A copy of the whole for each row would take 64 times.
#[track_caller]
fn assert_linear(work: impl Fn(usize) -> Tensor) {
    let bytes = Arc::<AtomicUsize>::default();
    let device = Device::new(Metered(bytes.clone()));
    let [few, many] = [40, 320].map(|rows| {
        drop(with_default_device(&device, || work(rows)));
        bytes.swap(0, Relaxed)
    });
    assert!(many < 10 * few, "{few} bytes for 40 rows, but {many} for 320");
}

type Fill = fn(&mut Tensor, usize, &Tensor);

#[test]
fn writes_are_in_place_under_every_transformation() {
    let fills: [Fill; 7] = [
        |table, row, x| table.set(row, x * row),
        |table, row, x| table.set(tensor([row]), x),
        |table, row, x| table.set((tensor([row]), tensor([row % 64])), x.i(0)),
        |table, row, x| table.set((tensor([row]), 1..3), x.i(..2)),
        |table, row, x| table.set(row, (table.i(row - 1) + x).sin()),
        |table, row, x| table.set(row, table.i(row - 1) * x),
        |table, row, x| {
            table.set(row, table.i(row - 1));
            table.set((row, 0), x.i(0));
        },
    ];
    for (number, fill) in fills.into_iter().enumerate() {
        println!("fill {number}");
        let filled = |rows: usize, x: &Tensor| {
            let mut table = zeros([rows, 64]);
            (1..rows).for_each(|row| fill(&mut table, row, x));
            table.sum()
        };
        assert_linear(|rows| filled(rows, &ones([64])));
        assert_linear(|rows| diff(|x| filled(rows, x), &ones([64])));
        assert_linear(|rows| grad(|x| filled(rows, x), &ones([64])));
        assert_linear(|rows| vmap(|x| filled(rows, x), &ones([2, 64])));
        assert_linear(|rows| vmap(|x| diff(|x| grad(|x| filled(rows, x), x), x), &ones([2, 64])));
    }
}

#[test]
fn the_gradient_of_a_look_up_costs_what_it_picks() {
    let look_ups: [fn(&Tensor, usize) -> Tensor; 4] = [
        |table, row| table.i((tensor([row]), tensor([1]), tensor([row % 32]))),
        |table, row| table.i((tensor([row]), .., tensor([row % 32]))),
        |table, row| table.i((tensor([row]), 1, 2..5)),
        |table, row| table.i((row, tensor([1]))),
    ];
    for look_up in look_ups {
        let total = |table: &Tensor| (0..table.size(0)).map(|row| look_up(table, row).sum()).sum();
        assert_linear(|rows| grad(total, &ones([rows, 4, 32])));
        assert_linear(|rows| grad(|table| total(&table.log()), &ones([rows, 4, 32])));
        assert_linear(|rows| grad(total, &ones([32, 4, rows]).permute([2, 1, 0])));
    }
}

#[test]
fn look_ups_in_one_table_share_its_gradient() {
    let words = |count| arange(0, count, 1);
    assert_linear(|rows| grad(|table| vmap(|word| word.embedding(table), &words(rows)).sum(), &ones([rows, 8])));
    assert_linear(|rows| grad(|row| row.take_along_dim(&words(rows).unsqueeze(1), 1).sum(), &ones([1, rows])));
}

/// A few elements of a large tensor take another path than many do.
#[test]
fn sparse_subscripts_pick_what_dense_ones_do() {
    manual_seed(0);
    let (rows, columns) = (tensor([[3], [-1]]), tensor([0, 17, 5]));
    for x in [randn64([20, 3, 18, 2]), randn64([2, 18, 3, 20]).permute([3, 2, 1, 0])] {
        let plainly = |x: &Tensor| {
            let cell = |row: i64, column: i64| x.i((row, 1.., column));
            stack([3, -1].map(|row| stack([0, 17, 5].map(|column| cell(row, column)), 0)), 0)
        };
        let at_once = |x: &Tensor| x.i((&rows, 1.., &columns));
        assert_eq!(at_once(&x), plainly(&x));
        assert_near(&grad(|x| at_once(x).exp().sum(), &x), &grad(|x| plainly(x).exp().sum(), &x), 1e-12);
        assert_eq!(x.i((2, .., &columns, 1)), stack([0, 17, 5].map(|column| x.i((2, .., column, 1))), 1));
        assert_eq!(x.i((tensor([4]), tensor([2]))), x.i((4..5, 2)));

        let (mut written, values) = (x.clone(), randn64([2, 3, 2, 2]));
        written.set((&rows, 1.., &columns), &values);
        assert_eq!(plainly(&written), values);
        assert_eq!(written.ne(&x).sum().item(), 24.0);
    }
}
