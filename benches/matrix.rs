//! Single operations, over sizes and dtypes: on the default device, and if that is the CPU, then on a GPU if there is one.
//!
//! `[FURNACE_DEVICE=cuda] cargo bench --bench matrix [-- --json [NAME...]]`; `support` says how they are timed.

mod support;

use furnace::Element;
use furnace::prelude::*;
use support::Runner;

fn cells<T: Element>(runner: &mut Runner, size: usize) {
    let device = default_device().with_dtype(T::DTYPE);
    let (a, b) = (&device.arange(0, size, 1), &device.arange(0, size, 1));
    let (source, matrix) = (&a.to_vec::<T>(), &device.randint(1..10, [size.isqrt(); 2]));
    let name = |operation: &str| format!("{operation}/{}/{size}", T::DTYPE);
    runner.run(&name("from_slice"), "eager", || || device.from_slice(source, size));
    runner.run(&name("zeros"), "eager", || || device.zeros(size));
    runner.run(&name("ones"), "eager", || || device.ones(size));
    if T::DTYPE.is_floating_point() {
        runner.run(&name("rand"), "eager", || || device.rand(size));
        runner.run(&name("randn"), "eager", || || device.randn(size));
    }
    runner.run(&name("add"), "eager", || || a + b);
    runner.run(&name("add_scalar"), "eager", || || a + 3);
    runner.run(&name("mul_scalar"), "eager", || || a * 3);
    runner.run(&name("add_in_place"), "eager", || {
        let mut scratch = a + 0;
        move || scratch += b
    });
    runner.run(&name("matmul"), "eager", || || matrix.matmul(matrix));
}

fn all_cells(runner: &mut Runner) {
    for size in [16, 2048, 65_536] {
        cells::<i32>(runner, size);
        cells::<f32>(runner, size);
        cells::<f64>(runner, size);
    }
}

fn main() {
    let runner = &mut Runner::from_args(0.005);
    all_cells(runner);
    if default_device() == cpu()
        && let Ok(gpu) = cuda(0)
        && support::may_run_on(gpu)
    {
        with_default_device(&gpu, || all_cells(runner));
    }
}
