//! Scientific programs, written with the public API as the docs teach it. Each result has a `check` number beside its time.
//!
//! `cargo bench --bench science [-- --json [NAME...]]`; `support` says how they are timed.

#[path = "support/science.rs"]
mod science;
mod support;

use furnace::prelude::*;
use support::Runner;

/// `make` gives the function anew for each mode, so that each pays for what a first call works out.
fn function<I: Tree, O: Tree, F>(runner: &mut Runner, name: &str, input: fn() -> I, make: impl Fn() -> F)
where
    F: Fn(&I) -> O + Send + Sync,
{
    let eager = || {
        let (input, f) = (input(), make());
        move || f(&input)
    };
    let compiled = || {
        let (input, f) = (input(), compile(make()));
        move || f.call(&input)
    };
    runner.run_checked(name, "eager", eager, |results| Some(science::check(results)));
    runner.run_checked(name, "compiled", compiled, |results| Some(science::check(results)));
}

fn main() {
    let runner = &mut Runner::from_args(0.05);
    function(runner, "kalman", science::kalman_inputs, || science::kalman);
    function(runner, "lorenz", science::lorenz_inputs, || science::lorenz);
    function(runner, "cell", science::cell_inputs, || science::cell);
    function(runner, "newton", science::newton_inputs, || science::newton);
    function(runner, "saddle", science::saddle_inputs, || science::saddle);
    function(runner, "ode", science::ode_inputs, || science::ode);
    function(runner, "taylor", science::taylor_inputs, || science::taylor);
    function(runner, "implicit", science::implicit_inputs, || science::implicit);
    function(runner, "small", science::small_inputs, || science::small);
    function(runner, "spectral", science::spectral_inputs, || science::spectral);
    function(runner, "sparse", science::sparse_inputs, science::sparse);
}
