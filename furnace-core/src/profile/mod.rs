//! Measuring every kernel that a closure runs.

mod cost;
mod report;

use std::cell::RefCell;
use std::time::{Duration, Instant};

pub(crate) use cost::Task;
pub use report::{Profile, ProfileRow};

use crate::backend::{Input, Layout};
use crate::defer::Defer;
use crate::dispatch::origin::{Origin, is_observed, observe};
use crate::memory::{self, Stats};
use crate::{DType, Device};

/// One run of a kernel.
#[derive(Clone)]
struct Event {
    origin: Origin,
    kernel: String,
    /// Whether it does the work of several operations.
    is_combined: bool,
    start: Instant,
    duration: Duration,
    bytes: usize,
    flops: usize,
    allocations: usize,
    pool_hits: usize,
    used_bytes: usize,
}

/// What has happened in a profile so far.
#[derive(Clone, Default)]
struct Record {
    events: Vec<Event>,
    /// Things that the user could avoid.
    remarks: Vec<(Origin, String)>,
}

thread_local! {
    static RECORD: RefCell<Option<Record>> = const { RefCell::new(None) };
}

/// Runs `f`, and reports on each kernel that this thread launches meanwhile, eager or compiled.
///
/// The report prints as tables by operation and by source line. A device is synchronised around each kernel.
///
/// ```
/// use furnace::{grad, profile, randn};
///
/// let x = randn([64, 64]);
/// let report = profile(|| grad(|x| x.matmul(x).sum(), &x));
/// assert!(report.by_operation().iter().any(|row| row.name == "matmul (backward)" && row.flops > 0));
/// println!("{report}");
/// ```
pub fn profile<R>(f: impl FnOnce() -> R) -> Profile {
    let mut outer = RECORD.replace(Some(Record::default()));
    let mut record = Record::default();
    let start = Instant::now();
    {
        let collect = || {
            record = RECORD.take().unwrap_or_default();
            if let Some(outer) = &mut outer {
                outer.events.extend_from_slice(&record.events);
                outer.remarks.extend_from_slice(&record.remarks);
            }
            RECORD.set(outer.take());
        };
        let _leave = (observe(), Defer(collect));
        f();
    }
    Profile::new(record, start, start.elapsed())
}

/// Adds a remark that belongs to no kernel to the running profile, if there is one.
#[track_caller]
pub(crate) fn remark(operation: &'static str, text: impl FnOnce() -> String) {
    let origin = Origin::here(operation);
    RECORD.with_borrow_mut(|record| record.as_mut().map(|record| record.remarks.push((origin, text()))));
}

/// A kernel that is being timed.
pub(crate) struct Measurement {
    device: Device,
    pool: Stats,
    start: Instant,
}

pub(crate) fn is_running() -> bool {
    RECORD.with_borrow(Option::is_some)
}

#[inline]
pub(crate) fn start(device: Device) -> Option<Box<Measurement>> {
    if is_observed() { Measurement::start(device) } else { None }
}

impl Measurement {
    #[cold]
    fn start(device: Device) -> Option<Box<Measurement>> {
        is_running().then(|| {
            device.synchronize();
            Box::new(Measurement { device, pool: memory::stats(), start: Instant::now() })
        })
    }

    #[cold]
    pub(crate) fn finish(self, origin: Origin, task: Task, inputs: &[Input], outputs: &[(DType, &Layout)]) {
        self.device.synchronize();
        let (duration, pool) = (self.start.elapsed(), memory::stats());
        let event = Event {
            origin,
            kernel: task.name(),
            is_combined: !matches!(task, Task::Primitive(_)),
            start: self.start,
            duration,
            bytes: cost::bytes_moved(inputs, outputs),
            flops: task.flops(inputs, outputs),
            allocations: pool.system_allocations - self.pool.system_allocations,
            pool_hits: pool.hits.wrapping_sub(self.pool.hits),
            used_bytes: pool.used_bytes,
        };
        RECORD.with_borrow_mut(|record| {
            let Some(record) = record else { return };
            record.events.push(event);
            record.remarks.extend(task.remark(self.device, origin, inputs, outputs).map(|remark| (origin, remark)));
        });
    }
}
