//! What the host spends on one launch, without the driver's own time: `scripts/with-cuda cargo bench --bench launch`.
//!
//! The stand-in driver is told to drop the launches, so this says nothing about any GPU.

#[path = "../tests/cuda/stand_in.rs"]
#[allow(dead_code, reason = "the CUDA tests use the rest")]
mod stand_in;

use std::hint::black_box;
use std::time::Instant;

use furnace::prelude::*;

fn main() {
    let gpu = cuda(0).unwrap();
    let stand_in = stand_in::StandIn::find().expect("only the stand-in driver can leave its own time out");
    let (a, b, row, mut total) = (gpu.ones([64, 64]), gpu.ones([64, 64]), gpu.ones([64]), gpu.ones([64, 64]));
    let cases: [(&str, &mut dyn FnMut()); 4] = [
        ("a + b", &mut || drop(black_box(&a + &b))),
        ("a * 2.0", &mut || drop(black_box(&a * 2.0))),
        ("a + row", &mut || drop(black_box(&a + &row))),
        ("total += b", &mut || total += &b),
    ];
    for (name, operation) in cases {
        operation();
        gpu.synchronize();
        stand_in.discard_launches(true);
        let mut round = || {
            let start = Instant::now();
            (0..10_000).for_each(|_| operation());
            start.elapsed() / 10_000
        };
        let mut times: Vec<_> = (0..101).map(|_| round()).collect();
        stand_in.discard_launches(false);
        times.sort();
        println!("{name:12} {:?} for the whole operation, with its checks and any allocation", times[times.len() / 2]);
    }
}
