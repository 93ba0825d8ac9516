//! Loads one file in a fresh process, and prints the seconds and the bytes that it took. scripts/interop/measure_loading.py runs it.

use std::time::Instant;

/// The most memory that has been resident. Only Linux says.
fn peak_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes: u64 = status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes * 1024)
}

fn main() -> furnace::Result<()> {
    let Some(path) = std::env::var_os("FURNACE_LOAD") else {
        println!("to measure loading, run scripts/interop/measure_loading.py");
        return Ok(());
    };
    let (before, start) = (peak_bytes(), Instant::now());
    let _tensors = furnace::io::load_map(path)?;
    let seconds = start.elapsed().as_secs_f64();
    println!("{seconds} {}", peak_bytes().zip(before).map_or(f64::NAN, |(after, before)| (after - before) as f64));
    Ok(())
}
