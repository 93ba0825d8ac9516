//! MPI as the transport: starting it, and ending it or the whole job when this process ends.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use mpi::Threading;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};

use crate::link::Link;
use crate::transport::Transport;

/// The exit status of a Rust program that panics.
const PANIC_STATUS: i32 = 101;

static LINK: OnceLock<Link> = OnceLock::new();
static PANICKED: AtomicBool = AtomicBool::new(false);

/// Dropping it finalises MPI, which waits for all ranks.
struct Mpi(Universe);

impl Transport for Mpi {
    fn rank(&self) -> usize {
        self.0.world().rank() as usize
    }

    fn size(&self) -> usize {
        self.0.world().size() as usize
    }

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        // The `mpi` crate checks no lengths.
        assert!(!own.is_empty() && all.len() == own.len() * self.size());
        self.0.world().all_gather_into(own, all);
    }

    fn all_to_all(&self, parts: &[u8], received: &mut [u8]) {
        assert!(!parts.is_empty() && parts.len() == received.len() && parts.len().is_multiple_of(self.size()));
        self.0.world().all_to_all_into(parts, received);
    }

    fn broadcast(&self, bytes: &mut [u8], root: usize) {
        self.0.world().process_at_rank(root as c_int).broadcast_into(bytes);
    }
}

/// Joins the `size` ranks that the launcher says it has started.
pub(crate) fn start(size: usize) -> Result<&'static Link, String> {
    // Any thread may hold the link's lock.
    let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized)
        .ok_or("something else in it has started MPI already; leave that to the process group")?;
    let mpi = Mpi(universe);
    if threading < Threading::Serialized {
        return Err("its MPI library cannot be called from several threads; use one that is built for that".into());
    } else if mpi.size() != size {
        return Err(format!(
            "MPI finds {}; use the `mpirun` of the library that it was built with, or `srun --mpi=pmix`",
            mpi.size()
        ));
    }
    let machine = mpi.0.world().split_shared(0);
    furnace_reference::share_cores(ranks_on_these_cores(&machine));
    let link = LINK.get_or_init(|| Link::new(Box::new(mpi), machine.rank() as usize));
    end_the_job_on_a_panic();
    // If this fails, the launcher will report that the rank ended without a word.
    let _ = atexit(leave);
    Ok(link)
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
