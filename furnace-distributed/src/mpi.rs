//! MPI as the transport: starting it, and ending it or the whole job when this process ends.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use mpi::Threading;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use crate::launch::Launch;
use crate::link::Link;
use crate::transport::Transport;

/// The exit status of a Rust program that panics.
const PANIC_STATUS: i32 = 101;

static LINK: OnceLock<Link> = OnceLock::new();
static PANICKED: AtomicBool = AtomicBool::new(false);

/// MPI, while it runs. Dropping this finalises it, which waits for all ranks.
///
/// The standard wants MPI finalised by the thread that initialised it. But any thread may ask for the group first, and any
/// may end the process. So a thread of its own does both, and sleeps in between.
struct Mpi {
    owner: Option<JoinHandle<()>>,
    ending: Arc<Barrier>,
}

impl Mpi {
    fn initialize() -> Result<(Mpi, Threading), String> {
        let (report, started) = mpsc::channel();
        let ending = Arc::new(Barrier::new(2));
        let told_to_end = ending.clone();
        let own = move || {
            // Any thread may hold the link's lock.
            if let Some((_universe, threading)) = mpi::initialize_with_threading(Threading::Serialized) {
                let _ = report.send(threading);
                told_to_end.wait();
            }
        };
        // An MPI library may expect as much stack as a main thread has.
        let owner = thread::Builder::new().name("furnace-mpi".into()).stack_size(8 << 20).spawn(own);
        let owner = owner.map_err(|error| format!("no thread can be started for MPI: {error}; allow more threads"))?;
        let threading = started
            .recv()
            .map_err(|_| "something else in it has started MPI already; leave that to the process group")?;
        Ok((Mpi { owner: Some(owner), ending }, threading))
    }

    fn world(&self) -> SimpleCommunicator {
        SimpleCommunicator::world()
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        self.ending.wait();
        let _ = self.owner.take().map(JoinHandle::join);
    }
}

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.world().rank() as usize
    }

    fn size(&self) -> usize {
        self.world().size() as usize
    }

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        // The `mpi` crate checks no lengths.
        assert!(!own.is_empty() && all.len() == own.len() * self.size());
        self.world().all_gather_into(own, all);
    }

    fn all_to_all(&self, parts: &[u8], received: &mut [u8]) {
        assert!(!parts.is_empty() && parts.len() == received.len() && parts.len().is_multiple_of(self.size()));
        self.world().all_to_all_into(parts, received);
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) {
        self.world().process_at_rank(root as c_int).broadcast_into(bytes);
    }
}

/// Joins the ranks that the launcher has started, if there are several.
pub(crate) fn start(launch: Launch) -> Result<Option<&'static Link>, String> {
    let (mpi, threading) = Mpi::initialize()?;
    if threading < Threading::Serialized {
        return Err("its MPI library cannot be called from several threads; use one that is built for that".into());
    }
    let size = mpi.size();
    if size < launch.least_size || launch.size.is_some_and(|stated| stated != size) {
        return Err(format!(
            "MPI finds {size}; use the `mpirun` of the library that it was built with, or `srun --mpi=pmix`"
        ));
    } else if size == 1 {
        return Ok(None);
    }
    let machine = mpi.world().split_shared(0);
    furnace_reference::share_cores(ranks_on_these_cores(&machine));
    let link = LINK.get_or_init(|| Link::new(Box::new(mpi), machine.rank() as usize));
    end_the_job_on_a_panic();
    // If this fails, the launcher will report that the rank ended without a word.
    let _ = atexit(leave);
    Ok(Some(link))
}

/// How many of this machine's ranks are bound to the same cores as this one. Where the system does not say, all are.
fn ranks_on_these_cores(machine: &SimpleCommunicator) -> usize {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:"));
    let own = BuildHasherDefault::<DefaultHasher>::default().hash_one(cores);
    let mut all = vec![0u64; machine.size() as usize];
    machine.all_gather_into(&own, &mut all[..]);
    all.into_iter().filter(|&other| other == own).count()
}

/// The others would wait for a thread that has panicked. A launcher ends them when a rank exits without finalising MPI.
fn end_the_job_on_a_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        PANICKED.store(true, SeqCst);
        std::process::exit(PANIC_STATUS);
    }));
}

/// Runs when the process exits, and not when a handle is dropped, because by then `main` has printed its error.
extern "C" fn leave() {
    if let Some(link) = LINK.get().filter(|_| !PANICKED.load(SeqCst)) {
        link.leave();
    }
}

// SAFETY: this is the function's signature in the C standard, and it can be given any function.
#[allow(unsafe_code)]
unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}
