//! Finding out how the program was started, and joining the other ranks.

use std::sync::OnceLock;

use furnace_core::{Error, ErrorKind, Result};

use crate::link::Link;

/// Where Open MPI, MPICH and its kin, and Slurm's `srun` put the number of ranks. `mpirun` may itself run under `srun`, so
/// that comes last. `SLURM_NTASKS` would not do: a batch script has it too.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// The link to the other ranks, if there are any. The first call waits for them.
pub(crate) fn world() -> Result<Option<&'static Link>> {
    static WORLD: OnceLock<Result<Option<&'static Link>>> = OnceLock::new();
    let join = || {
        let launched = SIZE_VARIABLES.iter().find_map(|&name| Some((name, std::env::var(name).ok()?.parse().ok()?)));
        let Some((variable, size @ 2..)) = launched else { return Ok(None) };
        start(size).map(Some).map_err(|problem| {
            let problem = format!("the program was started as one of {size} ranks ({variable}), but {problem}");
            Error::new(ErrorKind::Unsupported, "ProcessGroup::world", problem)
        })
    };
    WORLD.get_or_init(join).clone()
}

#[cfg(feature = "mpi")]
use crate::mpi::start;

#[cfg(not(feature = "mpi"))]
fn start(_size: usize) -> Result<&'static Link, String> {
    Err("Furnace was built without its feature `mpi`; build with `--features mpi`".into())
}
