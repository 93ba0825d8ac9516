//! Shares the tasks of one kernel among the cores.
//!
//! Handing a job to rayon from outside its pool costs many microseconds, as much as a whole small kernel. So the pool's
//! threads wait at a `Seat` instead, and a hand-off is one store to each seat. The caller takes seat 0. Whoever empties
//! their own seat steals from the others, so a worker that is asleep or has lost its core delays nobody.
//!
//! Callers must cut work into tasks by its size alone, or else so that the cuts cannot change a result.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use furnace_core::Result;
use smallvec::SmallVec;

/// How long a waiting thread spins before it sleeps: enough to bridge the gap between two kernels of a training step,
/// and far less than a time slice, so that a busy machine loses little.
const LINGER: Duration = Duration::from_micros(100);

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
        .clamp(1, rayon::max_num_threads())
}

/// How many threads a call made now is likely to get: one, if the workers are busy.
pub(crate) fn free_threads() -> usize {
    if num_threads() == 1 || CREW.taken.load(Relaxed) { 1 } else { num_threads() }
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

type Task<'a> = &'a (dyn Fn(usize) + Sync);

fn run(tasks: usize, task: Task) {
    let worth_sharing = tasks > 1 && u32::try_from(tasks).is_ok() && num_threads() > 1;
    if worth_sharing && !CREW.taken.load(Relaxed) && !CREW.taken.swap(true, Acquire) {
        CREW.share(tasks, task);
    } else {
        (0..tasks).for_each(task);
    }
}

static CREW: LazyLock<Crew> = LazyLock::new(Crew::start);

/// The workers, and the one call that they are helping with.
#[derive(Default)]
struct Crew {
    seats: Vec<Seat>,
    taken: AtomicBool,
    /// Points to a `Task` on the caller's stack. Only a thread that holds a claimed, unreported task may follow it.
    task: AtomicPtr<()>,
    seats_in_use: AtomicUsize,
    unfinished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
    /// `None` if the system refused the threads. The caller then empties every seat itself.
    _pool: Option<rayon::ThreadPool>,
}

impl Crew {
    fn start() -> Crew {
        // The number may have fallen since the caller saw it, and to rayon no workers means one for each core.
        let threads = num_threads().max(2);
        let workers = rayon::ThreadPoolBuilder::new().num_threads(threads - 1);
        let pool = workers.thread_name(|index| format!("furnace-{}", index + 1)).build().ok();
        if let Some(pool) = &pool {
            pool.spawn_broadcast(|worker| CREW.serve(worker.index() + 1));
        }
        Crew { seats: (0..threads).map(|_| Seat::default()).collect(), _pool: pool, ..Crew::default() }
    }

    /// Runs one call. The caller has set `taken`.
    fn share(&self, tasks: usize, task: Task) {
        let count = self.seats.len().min(num_threads()).min(tasks);
        self.task.store((&raw const task).cast_mut().cast(), Relaxed);
        self.seats_in_use.store(count, Relaxed);
        self.unfinished.store(tasks, Relaxed);
        let start = |seat: usize| (tasks as u64 * seat as u64).div_ceil(count as u64);
        for (index, seat) in self.seats[..count].iter().enumerate().rev() {
            seat.assign(start(index)..start(index + 1));
            seat.wake();
        }
        self.drain(0);
        self.seats[0].wait_until(|| self.unfinished.load(SeqCst) == 0);
        let panic = lock(&self.panic).take();
        self.taken.store(false, Release);
        if let Some(payload) = panic {
            panic::resume_unwind(payload);
        }
    }

    fn serve(&self, index: usize) {
        let seat = &self.seats[index];
        loop {
            seat.wait(|| seat.has_tasks());
            if self.drain(index) {
                self.seats[0].wake();
            }
        }
    }

    /// Runs tasks until none is left to claim, and tells whether that finished the call.
    fn drain(&self, own: usize) -> bool {
        let mut finished = 0;
        let mut run_claimed = |index| {
            // SAFETY: the pointer was stored before the claimed task was assigned, and `share` neither returns nor
            // unwinds until that task is reported below.
            let task = unsafe { *self.task.load(Relaxed).cast::<Task>() };
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| task(index))) {
                lock(&self.panic).get_or_insert(payload);
            }
            finished += 1;
        };
        std::iter::from_fn(|| self.seats[own].claim_first()).for_each(&mut run_claimed);
        let count = self.seats_in_use.load(Relaxed);
        for other in (1..count).map(|step| &self.seats[(own + step) % count]) {
            std::iter::from_fn(|| other.claim_last()).for_each(&mut run_claimed);
        }
        finished > 0 && self.unfinished.fetch_sub(finished, SeqCst) == finished
    }
}

/// One thread's share of the tasks, and its place to sleep. The alignment gives it cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Seat {
    /// The unclaimed tasks: the start of their range in the low half, and its end in the high half.
    tasks: AtomicU64,
    asleep: AtomicBool,
    bed: Mutex<()>,
    bell: Condvar,
}

impl Seat {
    fn assign(&self, tasks: Range<u64>) {
        self.tasks.store(tasks.end << 32 | tasks.start, SeqCst);
    }

    fn unpack(bits: u64) -> Range<usize> {
        bits as u32 as usize..(bits >> 32) as usize
    }

    fn has_tasks(&self) -> bool {
        !Self::unpack(self.tasks.load(SeqCst)).is_empty()
    }

    fn claim_first(&self) -> Option<usize> {
        self.shrink(|bits| bits + 1).map(|before| before.start)
    }

    /// Thieves take from the far end, so the owner keeps the part that its cache already holds.
    fn claim_last(&self) -> Option<usize> {
        self.shrink(|bits| bits - (1 << 32)).map(|before| before.end - 1)
    }

    fn shrink(&self, step: impl Fn(u64) -> u64) -> Option<Range<usize>> {
        let before =
            self.tasks.fetch_update(AcqRel, Acquire, |bits| (!Self::unpack(bits).is_empty()).then(|| step(bits)));
        before.ok().map(Self::unpack)
    }

    fn wait_until(&self, ready: impl Fn() -> bool) {
        while !ready() {
            self.wait(&ready);
        }
    }

    /// Returns when `ready` holds or after a `wake`, whichever comes first.
    fn wait(&self, ready: impl Fn() -> bool) {
        let start = Instant::now();
        while start.elapsed() < LINGER {
            for _ in 0..32 {
                if ready() {
                    return;
                }
                std::hint::spin_loop();
            }
        }
        let bed = lock(&self.bed);
        // Announced before the last look, so a thread that makes `ready` true after that look sees the announcement.
        self.asleep.store(true, SeqCst);
        if ready() {
            self.asleep.store(false, SeqCst);
        } else {
            drop(self.bell.wait_while(bed, |()| self.asleep.load(SeqCst)));
        }
    }

    fn wake(&self) {
        if self.asleep.load(SeqCst) && self.asleep.swap(false, SeqCst) {
            drop(lock(&self.bed));
            self.bell.notify_one();
        }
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
        let payload = panic::catch_unwind(|| for_each(64, |index| assert!(index != 63, "the last task"))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"the last task"));
        let sum = AtomicUsize::new(0);
        for_each(64, |index| {
            std::thread::sleep(2 * LINGER);
            sum.fetch_add(index, Relaxed);
        });
        assert_eq!(sum.into_inner(), 63 * 64 / 2);
    }
}
