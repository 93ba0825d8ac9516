//! Finding out how the program was started, and joining the other ranks.

use std::sync::OnceLock;

use furnace_core::{Error, ErrorKind, Result};

use crate::link::Link;

/// Where Open MPI, and MPICH and its kin, put the number of ranks.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"];

/// Launchers that set none of those tell the number only to MPI itself: those of PMIx, Cray's PALS and ALPS, and MPICH's
/// over a port. These hold a process's own rank.
const RANK_VARIABLES: [&str; 5] = ["PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE", "PMI_RANK", "PMI_ID"];

/// These only show that there is a launcher.
const OTHER_VARIABLES: [&str; 3] = ["PMI_PORT", "PMI_FD", "PALS_APID"];

/// Where `srun` puts the number of ranks. `SLURM_NTASKS` would not do: a batch script has it too.
const SLURM_SIZE: &str = "SLURM_STEP_NUM_TASKS";

/// What a launcher has said about the job.
#[derive(Clone, Copy)]
pub(crate) struct Launch {
    variable: &'static str,
    pub(crate) size: Option<usize>,
    /// A lower bound on the size. A library of another launcher finds a job of one, which this can give away.
    #[cfg_attr(not(feature = "mpi"), expect(dead_code, reason = "only MPI's answer is checked against it"))]
    pub(crate) least_size: usize,
}

impl Launch {
    fn find() -> Option<Launch> {
        let number = |variable: &str| std::env::var(variable).ok()?.parse::<usize>().ok();
        let with_size = |variable| number(variable).map(|size| Launch { variable, size: Some(size), least_size: size });
        let without_size = || {
            let mut variables = RANK_VARIABLES.into_iter().chain(OTHER_VARIABLES);
            let variable =
                variables.find(|variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty()))?;
            let rank = RANK_VARIABLES.into_iter().find_map(number).unwrap_or(0);
            let least_size = rank.saturating_add(1).max(number("PALS_LOCAL_SIZE").unwrap_or(0));
            Some(Launch { variable, size: None, least_size })
        };
        // Other launchers start their helpers with `srun`, whose count is then of machines. So it comes last, unless it is
        // Slurm's own PMIx that has set the rank.
        let by_slurm = std::env::var("PMIX_NAMESPACE").is_ok_and(|name| name.starts_with("slurm.pmix."));
        SIZE_VARIABLES
            .into_iter()
            .find_map(with_size)
            .or_else(|| with_size(SLURM_SIZE).filter(|_| by_slurm))
            .or_else(without_size)
            .or_else(|| with_size(SLURM_SIZE))
    }

    fn failure(self, problem: &str) -> Error {
        let Launch { variable, size, .. } = self;
        let problem = match size {
            Some(size) => format!("the program was started as one of {size} ranks ({variable}), but {problem}"),
            None => format!(
                "a launcher started the program ({variable}), but {problem}, or unset its variables to run alone"
            ),
        };
        Error::new(ErrorKind::Unsupported, "ProcessGroup::world", problem)
    }
}

/// The link to the other ranks, if there are any. The first call waits for them.
pub(crate) fn world() -> Result<Option<&'static Link>> {
    static WORLD: OnceLock<Result<Option<&'static Link>>> = OnceLock::new();
    let join = || match Launch::find() {
        None | Some(Launch { size: Some(..2), .. }) => Ok(None),
        Some(launch) => start(launch).map_err(|problem| launch.failure(&problem)),
    };
    WORLD.get_or_init(join).clone()
}

#[cfg(feature = "mpi")]
use crate::mpi::start;

#[cfg(not(feature = "mpi"))]
fn start(_: Launch) -> Result<Option<&'static Link>, String> {
    Err("Furnace was built without its feature `mpi`; build with `--features mpi`".into())
}
