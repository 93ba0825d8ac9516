//! What tests use to watch and steer the stand-in. A driver without these symbols is a real one.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use super::counters;
use crate::driver::{DEVICE_MEMORY, lock};
use crate::traffic::Traffic;

pub(super) static DISCARDS_LAUNCHES: AtomicBool = AtomicBool::new(false);

/// The calls so far of the symbol with this name, or of all symbols if the name is empty.
///
/// # Safety
/// `name` must point to a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn furnace_stand_in_calls(name: *const c_char) -> u64 {
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let counters = counters();
    let named = counters.iter().filter(|counter| name.is_empty() || counter.symbol.as_bytes() == name);
    named.map(|counter| counter.calls.load(Ordering::Relaxed)).sum()
}

/// The kernels interpreted so far, with those of graphs. A launch counts once something has waited for it.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_kernels_run() -> u64 {
    lock().kernels_run
}

/// Starts to count the memory traffic of each piece of work. Work runs, and so counts, when something waits for it.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_start_counting() {
    lock().traffic = Some(Vec::new());
}

/// Stops counting, and calls `receive` with `context` and the counts: a JSON list with an object for each piece of work.
/// What is no kernel, such as a library's call or a copy, has an empty name.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_stop_counting(
    context: *mut c_void,
    receive: extern "C" fn(context: *mut c_void, text: *const u8, length: usize),
) {
    let objects: Vec<String> = lock().traffic.take().iter().flatten().map(Traffic::json).collect();
    let list = format!("[{}]", objects.join(", "));
    receive(context, list.as_ptr(), list.len());
}

/// The number of allocations on all devices.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_live_allocations() -> u64 {
    lock().devices.iter().map(|device| device.allocations).sum()
}

/// The bytes allocated on all devices.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_live_bytes() -> u64 {
    lock().devices.iter().map(|device| device.bytes).sum()
}

/// Makes an allocation fail if it would take its device past this many bytes. A device has 8 GiB at most.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_set_memory_limit(bytes: u64) {
    lock().memory_limit = bytes.min(DEVICE_MEMORY);
}

/// Lets `after` more allocations succeed, and makes the `count` after those fail.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_fail_allocations(after: u64, count: u64) {
    lock().planned_failures = (after, count);
}

/// Acts as if queued work had used a bad address.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_fault() {
    lock().fault = Some(crate::error::Code::IllegalAddress);
}

/// While on, `cuLaunchKernel` only counts the call. That leaves the host's own cost of a launch to be measured.
#[unsafe(no_mangle)]
pub extern "C" fn furnace_stand_in_discard_launches(on: c_int) {
    DISCARDS_LAUNCHES.store(on != 0, Ordering::Relaxed);
}
