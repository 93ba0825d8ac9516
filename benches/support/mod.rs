//! Runs benchmarks under criterion or, with `--json [NAME...]`, prints one line for each as the peers' scripts do.
//!
//! They run on the default device. With `FURNACE_DEVICE=cuda` a result is named like `mlp/cuda`, and each sample is a run
//! of calls and then one synchronisation. The stand-in driver is never timed, but `--test` runs each benchmark once on it.
//!
//! `first_call` starts with no programs, fused kernels or idle memory. On a GPU it is printed only with
//! `FURNACE_CUDA_CACHE_MB=0`, which keeps kernels from coming off the disk. That does not unload what this process has
//! already loaded: cuBLAS, and the kernels of the inputs' constructors and of earlier results. So name one workload a run,
//! and know that its compiled mode still finds the unfused kernels that its eager mode left.

#[path = "../../tests/cuda/stand_in.rs"]
#[allow(dead_code, reason = "the CUDA tests use the rest")]
mod stand_in;

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::Criterion;
use furnace::{Device, cpu, default_device};

pub struct Runner {
    /// `None` with `--json`.
    criterion: Option<Criterion>,
    names: Vec<String>,
    /// The device that a name without a suffix asks for.
    home: Device,
    /// Each of the timed samples lasts at least this long.
    sample_seconds: f64,
    /// The name and the seconds of the last result in eager mode.
    last_eager: Option<(String, f64)>,
}

/// Whether benchmarks may run on the device. If not, it says why.
pub fn may_run_on(device: Device) -> bool {
    let given = |flag| std::env::args().any(|argument| argument == flag);
    let untimed = given("--test") && !given("--json");
    let refused = is_gpu(device) && !untimed && stand_in::StandIn::find().is_some();
    if refused {
        eprintln!("{device} is the stand-in driver, not a GPU, so nothing is timed on it");
    }
    !refused
}

fn is_gpu(device: Device) -> bool {
    device.name() != cpu().name()
}

/// The time until the device has finished that many calls.
fn elapsed<R>(device: Device, repeats: u64, call: &mut impl FnMut() -> R) -> Duration {
    device.synchronize();
    let start = Instant::now();
    (0..repeats).for_each(|_| drop(black_box(call())));
    device.synchronize();
    start.elapsed()
}

impl Runner {
    /// Ends the process if the default device is the stand-in driver.
    pub fn from_args(sample_seconds: f64) -> Runner {
        let home = default_device();
        if !may_run_on(home) {
            std::process::exit(0);
        }
        let arguments: Vec<String> = std::env::args().skip(1).collect();
        if arguments.iter().any(|argument| argument == "--json") {
            let names = arguments.into_iter().filter(|argument| !argument.starts_with('-')).collect();
            Runner { criterion: None, names, home, sample_seconds, last_eager: None }
        } else {
            let criterion = Some(Criterion::default().configure_from_args());
            Runner { criterion, names: Vec::new(), home, sample_seconds, last_eager: None }
        }
    }

    /// Times the closure that `prepare` gives. `mode` is `eager` or `compiled`.
    #[allow(dead_code, reason = "the scientific programs all have checks")]
    pub fn run<R, F: FnMut() -> R>(&mut self, bare_name: &str, mode: &str, prepare: impl Fn() -> F) {
        self.run_checked(bare_name, mode, prepare, |_| None);
    }

    /// Also prints the number that `check` makes of a result, if any.
    pub fn run_checked<R, F: FnMut() -> R>(
        &mut self,
        bare_name: &str,
        mode: &str,
        prepare: impl Fn() -> F,
        check: impl Fn(&R) -> Option<f64>,
    ) {
        let device = default_device();
        let name = format!("{bare_name}{}", if is_gpu(device) { "/cuda" } else { "" });
        let asks_for_it = |wanted: &String| *wanted == name || (wanted == bare_name && device == self.home);
        if let Some(criterion) = &mut self.criterion {
            let mut call = None;
            criterion.bench_function(&format!("{name}/{mode}"), |bencher| {
                let call = call.get_or_insert_with(&prepare);
                bencher.iter_custom(|repeats| elapsed(device, repeats, call));
            });
        } else if self.names.is_empty() || self.names.iter().any(asks_for_it) {
            let mut call = prepare();
            let (first_call, seconds) = self.measure(device, &mut call);
            let is_cold = !is_gpu(device) || std::env::var("FURNACE_CUDA_CACHE_MB").is_ok_and(|limit| limit == "0");
            let first_call = if is_cold { format!(r#", "first_call": {first_call:e}"#) } else { String::new() };
            let check = check(&call()).map_or(String::new(), |check| format!(r#", "check": {check:?}"#));
            println!(r#"{{"peer": "furnace-{mode}", "name": "{name}", "seconds": {seconds:e}{first_call}{check}}}"#);
            self.compare_modes(name, mode, seconds);
        }
    }

    /// Compiling should never cost speed, so a result that loses a tenth is pointed out.
    fn compare_modes(&mut self, name: String, mode: &str, seconds: f64) {
        if mode == "eager" {
            self.last_eager = Some((name, seconds));
        } else if let Some((eager_name, eager_seconds)) = self.last_eager.take()
            && eager_name == name
            && seconds > 1.1 * eager_seconds
        {
            eprintln!("{name}: compiled takes {:.2} times as long as eager", seconds / eager_seconds);
        }
    }

    /// The seconds of the first call, and the median of later ones.
    fn measure<R>(&self, device: Device, mut call: impl FnMut() -> R) -> (f64, f64) {
        furnace::clear_kernel_cache();
        furnace::memory::empty_cache();
        device.empty_cache();
        let mut seconds = |repeats| elapsed(device, repeats, &mut call).as_secs_f64();
        let (first_call, mut repeats) = (seconds(1), 1);
        // These may still trace or record a graph, which would pass for a full sample.
        seconds(3);
        while seconds(repeats) < self.sample_seconds {
            repeats *= 2;
        }
        let mut samples = [(); 11].map(|()| seconds(repeats) / repeats as f64);
        samples.sort_by(f64::total_cmp);
        (first_call, samples[samples.len() / 2])
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.criterion.iter().for_each(Criterion::final_summary);
    }
}
