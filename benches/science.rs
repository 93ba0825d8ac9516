//! Scientific programs, written with the public API as the docs teach it. Each result has a `check` number beside its time.
//!
//! `cargo bench --bench science [-- --json [NAME...]]`; `support` says how they are timed.

#[path = "support/science.rs"]
mod science;
mod support;

use furnace::prelude::*;
use support::Runner;

fn function<I: Tree, O: Tree>(runner: &mut Runner, name: &str, input: fn() -> I, f: fn(&I) -> O) {
    let eager = || {
        let input = input();
        move || f(&input)
    };
    let compiled = || {
        let (input, f) = (input(), compile(f));
        move || f.call(&input)
    };
    runner.run_checked(name, "eager", eager, |results| Some(science::check(results)));
    runner.run_checked(name, "compiled", compiled, |results| Some(science::check(results)));
}

fn main() {
    let runner = &mut Runner::from_args(0.05);
    function(runner, "kalman", science::kalman_inputs, science::kalman);
    function(runner, "lorenz", science::lorenz_inputs, science::lorenz);
    function(runner, "cell", science::cell_inputs, science::cell);
    function(runner, "newton", science::newton_inputs, science::newton);
    function(runner, "saddle", science::saddle_inputs, science::saddle);
    function(runner, "small", science::small_inputs, science::small);
}
