//! Runs benchmarks under criterion or, with `--json [NAME...]`, prints one line for each as the peers' scripts do.

use std::hint::black_box;
use std::time::Instant;

use criterion::Criterion;

pub struct Runner {
    /// `None` with `--json`.
    criterion: Option<Criterion>,
    names: Vec<String>,
    /// Each of the timed samples lasts at least this long.
    sample_seconds: f64,
}

impl Runner {
    pub fn from_args(sample_seconds: f64) -> Runner {
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        if arguments.iter().any(|argument| argument == "--json") {
            let names = arguments.into_iter().filter(|argument| !argument.starts_with('-')).collect();
            Runner { criterion: None, names, sample_seconds }
        } else {
            Runner { criterion: Some(Criterion::default().configure_from_args()), names: Vec::new(), sample_seconds }
        }
    }

    /// Times the closure that `prepare` gives. `mode` is `eager` or `compiled`.
    pub fn run<R, F: FnMut() -> R>(&mut self, name: &str, mode: &str, prepare: impl Fn() -> F) {
        if let Some(criterion) = &mut self.criterion {
            criterion.bench_function(&format!("{name}/{mode}"), |bencher| bencher.iter(prepare()));
        } else if self.names.is_empty() || self.names.iter().any(|wanted| wanted == name) {
            let mut call = prepare();
            // So that the first call pays for everything.
            furnace::clear_kernel_cache();
            furnace::memory::empty_cache();
            let mut elapsed = |repeats: u32| {
                let start = Instant::now();
                (0..repeats).for_each(|_| drop(black_box(call())));
                start.elapsed().as_secs_f64()
            };
            let (first_call, mut repeats) = (elapsed(1), 1);
            while elapsed(repeats) < self.sample_seconds {
                repeats *= 2;
            }
            let mut samples = [(); 11].map(|()| elapsed(repeats) / f64::from(repeats));
            samples.sort_by(f64::total_cmp);
            let seconds = samples[samples.len() / 2];
            println!(
                r#"{{"peer": "furnace-{mode}", "name": "{name}", "seconds": {seconds:e}, "first_call": {first_call:e}}}"#
            );
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.criterion.iter().for_each(Criterion::final_summary);
    }
}
