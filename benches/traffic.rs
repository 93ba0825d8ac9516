//! The memory traffic of the `op/` cases of `at_scale`, at reduced sizes, as the stand-in driver counts it. It times nothing.
//!
//! Usage: `FURNACE_STAND_IN=1 scripts/with-cuda cargo bench --bench traffic -- [--json] [--launches] [NAME...]`.
//! `--launches` lists each launch. `scripts/baselines/check_traffic.py` compares the JSON with `traffic.json`.

#[path = "support/large_operations.rs"]
mod large_operations;
#[path = "../tests/cuda/stand_in.rs"]
#[allow(dead_code, reason = "the CUDA tests use the rest")]
mod stand_in;

use furnace::prelude::*;
use large_operations::{Bench, is_wanted};
use serde_json::{Value, json};
use stand_in::StandIn;

const SECTOR_BYTES: u64 = 32;

struct Counter(StandIn);

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

fn total(launches: &[Value], count: &str) -> u64 {
    launches.iter().map(|launch| launch[count].as_u64().expect("the stand-in counts this")).sum()
}

impl Bench for Counter {
    fn size<T>(&self, _: T, reduced: T) -> T {
        reduced
    }

    fn case<R, F: FnMut() -> R>(&mut self, name: &str, least_bytes: usize, prepare: impl FnOnce() -> F) {
        if !is_wanted(name) {
            return;
        }
        manual_seed(0);
        let (device, mut call) = (default_device(), prepare());
        // The first call may check a kernel or make a plan.
        call();
        device.synchronize();
        let launches = self.0.traffic(|| {
            call();
            device.synchronize();
        });
        let bytes = SECTOR_BYTES * (total(&launches, "sectors_read") + total(&launches, "sectors_written"));
        let (count, conflicts) = (launches.len(), total(&launches, "bank_conflicts"));
        if has_flag("--json") {
            let row = json!({
                "name": name, "bytes": bytes, "least_bytes": least_bytes, "launches": count, "bank_conflicts": conflicts,
            });
            println!("{row}");
        } else {
            let ratio = bytes as f64 / least_bytes as f64;
            println!(
                "{name:24} {bytes:10} bytes, {ratio:6.2} times the least, {count:3} launches, {conflicts} bank conflicts"
            );
        }
        if has_flag("--launches") {
            launches.iter().for_each(|launch| println!("    {launch}"));
        }
    }
}

fn main() {
    let gpu = cuda(0).unwrap();
    let stand_in = StandIn::find().expect("only the stand-in driver counts traffic");
    with_default_device(&gpu, || large_operations::run_all(&mut Counter(stand_in)));
}
