//! Shares the tasks of one kernel among the cores.
//!
//! Callers must cut work into tasks by its size alone, or else so that the cuts cannot change a result.
#![allow(unsafe_code)]

mod pool;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use furnace_core::Result;
use smallvec::SmallVec;

use self::pool::{Job, POOL};

/// No more threads than this are started, whatever is asked for.
const MOST_THREADS: usize = 4096;

/// The number of threads that share a kernel, the caller included.
///
/// It is read once, from `FURNACE_NUM_THREADS`, else `RAYON_NUM_THREADS`. Without those it is the number of cores, or this
/// rank's share of them once it has joined a process group.
pub fn num_threads() -> usize {
    THREADS.load(Relaxed)
}

/// Leaves this process its share of the cores that `processes` of them run on, unless the user chose a number of threads.
#[doc(hidden)]
pub fn share_cores(processes: usize) {
    THREADS.fetch_min(threads_among(processes), Relaxed);
}

static THREADS: LazyLock<AtomicUsize> = LazyLock::new(|| AtomicUsize::new(threads_among(1)));

/// The number of threads in an environment variable. 0, as for rayon, and nothing leave the choice to us.
fn requested(name: &str) -> std::result::Result<Option<usize>, String> {
    match std::env::var_os(name).unwrap_or_default().to_string_lossy().trim() {
        "" | "0" => Ok(None),
        text => text.parse().map(Some).map_err(|_| format!("{name} is {text:?}; give a number of threads")),
    }
}

/// Says what is wrong with `FURNACE_NUM_THREADS`, if anything is.
pub(crate) fn check_request() -> std::result::Result<(), String> {
    requested("FURNACE_NUM_THREADS").map(drop)
}

fn threads_among(processes: usize) -> usize {
    let from = |name| requested(name).ok().flatten();
    from("FURNACE_NUM_THREADS")
        .or_else(|| from("RAYON_NUM_THREADS"))
        .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from) / processes.max(1))
        .clamp(1, MOST_THREADS)
}

/// How many threads a call made now is likely to get: one, if the workers are busy.
pub(crate) fn free_threads() -> usize {
    if num_threads() == 1 || POOL.is_busy() { 1 } else { num_threads() }
}

/// Calls `f(0)`, ..., `f(tasks - 1)`, on the calling thread alone if the workers are busy with another call.
#[inline]
pub(crate) fn for_each(tasks: usize, f: impl Fn(usize) + Sync) {
    run(tasks, &f);
}

/// Calls `f(index, chunk)` for each of `data.chunks_mut(chunk_len)`.
pub(crate) fn for_each_chunk<T: Send>(data: &mut [T], chunk_len: usize, f: impl Fn(usize, &mut [T]) + Sync) {
    let len = data.len();
    if len == 0 {
        return;
    }
    // An `AtomicPtr` because, unlike a bare pointer, it may be shared between threads.
    let base = AtomicPtr::new(data.as_mut_ptr());
    for_each(len.div_ceil(chunk_len), |index| {
        let start = index * chunk_len;
        // SAFETY: the chunk lies in `data`, which is borrowed exclusively for this call. Each index is handed out once,
        // so no two chunks overlap.
        f(index, unsafe { std::slice::from_raw_parts_mut(base.load(Relaxed).add(start), chunk_len.min(len - start)) });
    });
}

/// Calls `f` on each item, which is typically a tuple of mutable chunks.
pub(crate) fn for_each_item<T: Send>(items: impl Iterator<Item = T>, f: impl Fn(T) + Sync) {
    // Items wait on the stack, a batch at a time, so that nothing is allocated.
    const BATCH: usize = 128;
    if items.size_hint().1.is_some_and(|most| most <= 1) {
        return items.for_each(f);
    }
    let mut slots = items.map(Some);
    loop {
        let mut batch = SmallVec::<[_; BATCH]>::new();
        batch.extend(slots.by_ref().take(BATCH));
        for_each_chunk(&mut batch, 1, |_, slot| f(slot[0].take().expect("each task runs once")));
        if batch.len() < BATCH {
            return;
        }
    }
}

/// [`for_each_item`] for work that can fail. The error is that of the first item to have one, whichever thread met it.
pub(crate) fn try_for_each_item<T: Send>(
    items: impl Iterator<Item = T>,
    f: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let first = Mutex::new(None);
    for_each_item(items.enumerate(), |(index, item)| {
        if let Err(error) = f(item) {
            let mut first = lock(&first);
            if first.as_ref().is_none_or(|&(earliest, _)| index < earliest) {
                *first = Some((index, error));
            }
        }
    });
    first.into_inner().unwrap_or_else(PoisonError::into_inner).map_or(Ok(()), |(_, error)| Err(error))
}

fn run(tasks: usize, job: Job) {
    let is_worth_sharing = tasks > 1 && num_threads() > 1;
    if !(is_worth_sharing && u32::try_from(tasks).is_ok_and(|tasks| POOL.try_run(tasks, job))) {
        (0..tasks).for_each(job);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_calls_from_many_threads_run_each_task_once() {
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for len in 0..600 {
                        let mut data = vec![0; len];
                        for_each_chunk(&mut data, 7, |index, chunk| {
                            for_each_item(chunk.iter_mut().enumerate(), |(at, slot)| *slot += index * 7 + at);
                        });
                        for_each_item(data.iter_mut(), |slot| *slot += 1);
                        assert!(data.into_iter().eq(1..=len));
                    }
                });
            }
        });
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_workers_usable() {
        let payload =
            std::panic::catch_unwind(|| for_each(64, |index| assert!(index != 63, "the last task"))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"the last task"));
        let sum = AtomicUsize::new(0);
        for_each(64, |index| {
            std::thread::sleep(2 * pool::SPIN_TIME);
            sum.fetch_add(index, Relaxed);
        });
        assert_eq!(sum.into_inner(), 63 * 64 / 2);
    }
}
