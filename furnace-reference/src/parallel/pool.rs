//! The thread pool.
//!
//! Handing a job to a general pool costs many microseconds, as much as a whole small kernel. Here each thread has a queue that is
//! only a range of task numbers, so handing out a job is one store to each queue. The caller works too, on queue 0. A thread that
//! has emptied its own queue steals from the others, so a worker that is asleep or has lost its core delays nobody.
#![allow(unsafe_code)]

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::{lock, num_threads};

/// How long a waiting thread spins before it sleeps: enough to bridge the gap between two kernels of a training step,
/// and far less than a time slice, so that a busy machine loses little.
pub(super) const SPIN_TIME: Duration = Duration::from_micros(100);

/// Does the task with a given number.
pub(super) type Job<'a> = &'a (dyn Fn(usize) + Sync);

pub(super) static POOL: LazyLock<ThreadPool> = LazyLock::new(ThreadPool::start);

/// The worker threads, and the one job that they are helping with.
#[derive(Default)]
pub(super) struct ThreadPool {
    /// The first is for whichever thread has brought the job.
    workers: Vec<Worker>,
    is_busy: AtomicBool,
    /// Points to a `Job` on the caller's stack. Only a thread that has claimed a task, and not yet reported it, may follow it.
    job: AtomicPtr<()>,
    workers_in_use: AtomicUsize,
    unfinished_tasks: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// What belongs to one thread. The alignment gives it cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Worker {
    queue: Queue,
    sleep: Sleep,
}

/// The numbers of some unclaimed tasks: the start of their range in the low half, and its end in the high half.
#[derive(Default)]
struct Queue(AtomicU64);

/// How a thread waits, and is woken up.
#[derive(Default)]
struct Sleep {
    is_asleep: AtomicBool,
    mutex: Mutex<()>,
    wake_up: Condvar,
}

impl ThreadPool {
    fn start() -> ThreadPool {
        let threads = num_threads();
        for index in 1..threads {
            // If the system refuses a thread, the others steal its tasks.
            std::thread::Builder::new().name(format!("furnace-{index}")).spawn(move || POOL.serve(index)).ok();
        }
        ThreadPool { workers: (0..threads).map(|_| Worker::default()).collect(), ..ThreadPool::default() }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.is_busy.load(Relaxed)
    }

    /// Runs all tasks of a job, unless the pool is busy with another. It says whether it has.
    pub(super) fn try_run(&self, tasks: u32, job: Job) -> bool {
        if self.is_busy() || self.is_busy.swap(true, Acquire) {
            return false;
        }
        self.hand_out(tasks, &job);
        self.work(0);
        while self.unfinished_tasks.load(SeqCst) != 0 {
            self.workers[0].sleep.wait(|| self.unfinished_tasks.load(SeqCst) == 0);
        }
        let panic = lock(&self.panic).take();
        self.is_busy.store(false, Release);
        if let Some(payload) = panic {
            panic::resume_unwind(payload);
        }
        true
    }

    /// Gives each worker an equal part of the tasks.
    fn hand_out(&self, tasks: u32, job: &Job) {
        let count = self.workers.len().min(num_threads()).min(tasks as usize);
        self.job.store(std::ptr::from_ref(job).cast_mut().cast(), Relaxed);
        self.workers_in_use.store(count, Relaxed);
        self.unfinished_tasks.store(tasks as usize, Relaxed);
        let start = |worker: usize| (u64::from(tasks) * worker as u64).div_ceil(count as u64);
        for (index, worker) in self.workers[..count].iter().enumerate().rev() {
            worker.queue.fill(start(index)..start(index + 1));
            worker.sleep.wake();
        }
    }

    /// The life of a worker thread.
    fn serve(&self, index: usize) {
        let Worker { queue, sleep } = &self.workers[index];
        loop {
            sleep.wait(|| !queue.is_empty());
            if self.work(index) {
                self.workers[0].sleep.wake();
            }
        }
    }

    /// Runs tasks until none is left to claim, and says whether that has finished the job.
    fn work(&self, index: usize) -> bool {
        let mut finished = 0;
        while let Some(task) = self.workers[index].queue.pop_front() {
            self.run_claimed(task);
            finished += 1;
        }
        let count = self.workers_in_use.load(Relaxed);
        for other in (1..count).map(|distance| &self.workers[(index + distance) % count]) {
            // A thief takes from the far end, so that the owner keeps the part that its cache already holds.
            while let Some(task) = other.queue.pop_back() {
                self.run_claimed(task);
                finished += 1;
            }
        }
        finished > 0 && self.unfinished_tasks.fetch_sub(finished, SeqCst) == finished
    }

    fn run_claimed(&self, task: usize) {
        // SAFETY: the pointer was stored before the claimed task was handed out, and `try_run` neither returns nor unwinds until
        // `work` has reported that task.
        let job = unsafe { *self.job.load(Relaxed).cast::<Job>() };
        if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| job(task))) {
            lock(&self.panic).get_or_insert(payload);
        }
    }
}

impl Queue {
    fn fill(&self, tasks: Range<u64>) {
        self.0.store(tasks.end << 32 | tasks.start, SeqCst);
    }

    fn unpack(bits: u64) -> Range<usize> {
        bits as u32 as usize..(bits >> 32) as usize
    }

    fn is_empty(&self) -> bool {
        Queue::unpack(self.0.load(SeqCst)).is_empty()
    }

    fn pop_front(&self) -> Option<usize> {
        self.shrink(|bits| bits + 1).map(|before| before.start)
    }

    fn pop_back(&self) -> Option<usize> {
        self.shrink(|bits| bits - (1 << 32)).map(|before| before.end - 1)
    }

    /// Takes one task away, if there is one, and gives the range as it was.
    fn shrink(&self, take: impl Fn(u64) -> u64) -> Option<Range<usize>> {
        let before = self.0.fetch_update(AcqRel, Acquire, |bits| (!Queue::unpack(bits).is_empty()).then(|| take(bits)));
        before.ok().map(Queue::unpack)
    }
}

impl Sleep {
    /// Returns when `is_ready` holds or after a `wake`, whichever comes first.
    fn wait(&self, is_ready: impl Fn() -> bool) {
        let start = Instant::now();
        while start.elapsed() < SPIN_TIME {
            for _ in 0..32 {
                if is_ready() {
                    return;
                }
                std::hint::spin_loop();
            }
        }
        let guard = lock(&self.mutex);
        // This is set before the last look, so a thread that makes `is_ready` true after that look sees it.
        self.is_asleep.store(true, SeqCst);
        if is_ready() {
            self.is_asleep.store(false, SeqCst);
        } else {
            drop(self.wake_up.wait_while(guard, |()| self.is_asleep.load(SeqCst)));
        }
    }

    fn wake(&self) {
        if self.is_asleep.load(SeqCst) && self.is_asleep.swap(false, SeqCst) {
            // The sleeper holds the mutex until it waits, so the signal cannot come too early.
            drop(lock(&self.mutex));
            self.wake_up.notify_one();
        }
    }
}
