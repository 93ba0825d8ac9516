//! The exported symbols. Their callers promise what NVIDIA's headers ask for; no other module is `unsafe`.

mod context;
pub mod control;
mod cublas;
mod cublas_lt;
mod cudnn;
mod graph;
mod launch;
mod memory;
mod nccl;
mod stream;

use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::{Result, fail};

/// The calls of one symbol.
struct Counter {
    symbol: &'static str,
    calls: AtomicU64,
}

/// The counters of the symbols that have been called.
fn counters() -> MutexGuard<'static, Vec<&'static Counter>> {
    static COUNTERS: Mutex<Vec<&Counter>> = Mutex::new(Vec::new());
    COUNTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Counter {
    const fn new(symbol: &'static str) -> Self {
        Self { symbol, calls: AtomicU64::new(0) }
    }

    /// Counts a call and makes it, and prints why if it fails.
    #[inline]
    fn call(&'static self, body: impl FnOnce() -> Result) -> Result {
        if self.calls.fetch_add(1, Ordering::Relaxed) == 0 {
            counters().push(self);
        }
        body().inspect_err(|error| error.print(self.symbol))
    }
}

/// The body of an exported function. `status` turns the outcome into the library's own code.
macro_rules! call {
    ($symbol:ident, $body:expr) => {
        $crate::api::call!($symbol, $crate::api::driver_status, $body)
    };
    ($symbol:ident, $status:expr, $body:expr) => {{
        static COUNTER: $crate::api::Counter = $crate::api::Counter::new(stringify!($symbol));
        $status(COUNTER.call($body))
    }};
}
use call;

fn driver_status(outcome: Result) -> c_int {
    outcome.map_or_else(|error| error.code as c_int, |()| 0)
}

/// A pointer through which a function answers. What it points to may be uninitialised.
type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn answer<T>(out: Out<T>, value: T) -> Result {
    let Some(out) = out else { fail!(InvalidValue, "the pointer for the answer is null") };
    out.write(value);
    Ok(())
}
