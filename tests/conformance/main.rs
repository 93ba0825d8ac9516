//! Runs recorded PyTorch results through the public API.
//!
//! `FURNACE_CASES=DIR` names a folder of `*.jsonl` files, one such file, or several of either, as in `PATH`. Without it, the small set in `tests/conformance/cases` runs, which
//! `scripts/generate/record_cases.py` records. `FURNACE_CASES_STRIDE=N` takes only every Nth case of each operation,
//! and `FURNACE_CASES_PHASE=K` chooses which of the N shares that is.

mod arguments;
mod case;
mod check;
mod complex;
mod distributions;
mod fourier;
mod functional;
mod layers;
mod long_tail;
mod networks;
mod optimizers;
mod plain_backend;
mod plugging_in;
mod schedules;
#[path = "../cuda/stand_in.rs"]
#[allow(dead_code, reason = "the CUDA tests use the rest")]
mod stand_in;
mod tensors;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use arguments::Arguments;
use case::Case;
use furnace::Tensor;

/// Runs an operation, or gives `None` if the name is not known.
fn run(op: &str, arguments: &Arguments) -> Option<Vec<Tensor>> {
    let families = [
        complex::run,
        fourier::run,
        layers::run,
        optimizers::run,
        schedules::run,
        distributions::run,
        tensors::run,
        networks::run,
        long_tail::run,
        functional::run,
    ];
    families.iter().find_map(|family| family(op, arguments))
}

fn own_cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases")
}

fn case_files(folder: &Path) -> Vec<PathBuf> {
    if folder.is_file() {
        return vec![folder.to_owned()];
    }
    let entries = std::fs::read_dir(folder).unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    files
}

#[test]
fn recorded_cases() {
    let folders = std::env::var_os("FURNACE_CASES").unwrap_or_else(|| own_cases().into());
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<usize>().expect("it is a number"));
    let (stride, phase) = (number("FURNACE_CASES_STRIDE").unwrap_or(1), number("FURNACE_CASES_PHASE").unwrap_or(0));
    let (mut cases, mut seen) = (Vec::new(), HashMap::<String, usize>::new());
    for file in std::env::split_paths(&folders).flat_map(|folder| case_files(&folder)) {
        let text = std::fs::read_to_string(&file).unwrap();
        for (number, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let case = Case::parse(line).map_err(|problem| format!("{}:{}: {problem}", file.display(), number + 1));
            let mut earlier = |case: &Case| *seen.entry(case.op.clone()).and_modify(|count| *count += 1).or_default();
            // Operations start at different places, so that all shares are about as large.
            if case.as_ref().map_or(true, |case| (earlier(case) + case.op.len() + phase).is_multiple_of(stride)) {
                cases.push(case);
            }
        }
    }
    // On CUDA nearly all the time goes into compiling kernels, which threads can share.
    let (total, waiting, failed) = (cases.len(), Mutex::new(cases.into_iter()), AtomicUsize::new(0));
    let work = || {
        for case in std::iter::from_fn(|| waiting.lock().unwrap().next()) {
            if let Err(problem) =
                case.and_then(|case| check::check(&case).map_err(|problem| format!("{}: {problem}", case.id)))
            {
                println!("FAILED {problem}");
                failed.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| (0..furnace::num_threads()).for_each(|_| drop(scope.spawn(work))));
    let failed = failed.into_inner();
    let passed = total - failed;
    println!("{passed} passed, {failed} failed");
    assert!(passed + failed > 0, "{} holds no cases", folders.display());
    assert_eq!(failed, 0);
    if std::env::var("FURNACE_DEVICE").is_ok_and(|name| name.starts_with("cuda")) {
        assert!(furnace::default_device().name().starts_with("cuda"));
        // Only the stand-in can count the kernels that it has run.
        if let Some(stand_in) = stand_in::StandIn::find() {
            println!("{} kernels ran on the stand-in driver", stand_in.kernels_run());
            assert!(stand_in.kernels_run() > passed as u64);
        }
    }
}
