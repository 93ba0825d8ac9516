//! Follows one LSTM step from the model down to its kernels, and times contiguous against strided memory.
//!
//! `docs/profiling.md` reads this output. The Chrome trace goes to the system's temporary folder.

use clap::Parser;
use furnace::prelude::*;

type Step = (nn::Linear, Tensor, Tensor);

/// The input and the hidden state come joined, so that one product gives all four gates.
fn lstm_step((gates, input, cell): &Step) -> Tensor {
    let gates = gates.forward(input).chunk(4, 1);
    let cell = gates[1].sigmoid() * cell + gates[0].sigmoid() * gates[2].tanh();
    gates[3].sigmoid() * cell.tanh()
}

fn gradient(step: &Step) -> Step {
    grad(|step| lstm_step(step).sum(), step)
}

/// Profiles many calls, after one to warm up.
fn repeated<R>(f: impl Fn() -> R) -> furnace::Profile {
    f();
    profile(|| (0..100).for_each(|_| drop(f())))
}

/// Profiles one LSTM step, eager and compiled.
#[derive(Parser)]
struct Options {}

fn main() -> furnace::Result<()> {
    Options::parse();
    let step = (nn::Linear::new(64 + 128, 4 * 128), randn([32, 64 + 128]), randn([32, 128]));
    let (eager, compiled) = (repeated(|| gradient(&step)), compile(gradient));
    println!("100 eager steps: {eager}");
    let explanation = compiled.explain(&step);
    println!("{explanation}\n\n{}", explanation.machine_code());
    println!("100 compiled steps: {}", repeated(|| compiled.call(&step)));
    let path = std::env::temp_dir().join("furnace-lstm.json");
    eager.write_chrome_trace(&path)?;
    println!("Open {} in Perfetto.\n", path.display());

    let (x, wide) = (randn([512, 512]), randn([512, 512, 16]));
    let views = [
        ("contiguous", wide.i((.., .., 0)).contiguous()),
        ("rows with gaps", wide.flatten(1, 2).i((.., ..512))),
        ("transposed", x.t().contiguous().t()),
        ("every second element", wide.ravel().i(Index::step(..2 * 512 * 512, 2)).reshape([512, 512])),
        ("every sixteenth element", wide.i((.., .., 0))),
    ];
    for (name, view) in views {
        let time = repeated(|| &x + &view).by_operation()[0].time / 100;
        println!("adding 512 x 512, {name}: {time:.1?}");
    }
    Ok(())
}
