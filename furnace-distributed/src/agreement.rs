//! Making sure that all ranks are about to do the same thing, because MPI and NCCL hang or mix up data if they are not.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use furnace_core::{Error, ErrorKind};

use crate::transport::Transport;

/// What a rank is about to do: the call on one line, then a line for each leaf.
pub(crate) struct Request(String);

impl Request {
    pub(crate) fn new(call: &str) -> Request {
        Request(call.to_owned())
    }

    /// The last request of each rank.
    pub(crate) fn exit() -> Request {
        Request::new("exit")
    }

    pub(crate) fn add_leaf(&mut self, name: &str, kind: &str) {
        self.0.extend(["\n", &name.replace(['\n', '\t'], " "), "\t", kind]);
    }

    /// Compares the requests of all ranks. If they agree, only a hash of each is sent.
    pub(crate) fn compare(&self, transport: &dyn Transport) -> Result<(), Disagreement> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&self.0);
        if transport.gather_words(hash).iter().all(|&other| other == hash) {
            return Ok(());
        }
        let requests: Vec<Request> = transport.gather_text(&self.0).into_iter().map(Request).collect();
        if let Some(rank) = requests.iter().position(|request| request.0 == Request::exit().0) {
            return Err(Disagreement::Exited(rank));
        }
        // Programs from different compilers may hash alike requests differently.
        let Some(rank) = requests.iter().position(|request| request.0 != requests[0].0) else { return Ok(()) };
        Err(requests[0].difference(&requests[rank], rank))
    }

    fn call(&self) -> &str {
        self.0.lines().next().unwrap_or_default()
    }

    fn leaves(&self) -> Vec<(&str, &str)> {
        self.0.lines().skip(1).filter_map(|line| line.split_once('\t')).collect()
    }

    /// How the request of `rank` differs from this one, which is rank 0's.
    fn difference(&self, other: &Request, rank: usize) -> Disagreement {
        if self.call() != other.call() {
            return Disagreement::Calls(format!(
                "rank 0 is in {}, but rank {rank} is in {}",
                self.call(),
                other.call()
            ));
        }
        let (ours, theirs) = (self.leaves(), other.leaves());
        let stray = |leaves: &[(&str, &str)], others: &[(&str, &str)], has: usize, lacks: usize| {
            let (name, _) = leaves.iter().find(|(name, _)| others.iter().all(|(other, _)| other != name))?;
            Some(format!("rank {has} has {name}, but rank {lacks} does not"))
        };
        let unlike = || {
            let ((name, kind), (_, other)) = ours.iter().zip(&theirs).find(|(a, b)| a.0 == b.0 && a.1 != b.1)?;
            Some(format!("{name} is {kind} on rank 0, but {other} on rank {rank}"))
        };
        let found = stray(&ours, &theirs, 0, rank).or_else(|| stray(&theirs, &ours, rank, 0)).or_else(unlike);
        Disagreement::Trees(
            found.unwrap_or_else(|| format!("ranks 0 and {rank} have their leaves in different orders")),
        )
    }
}

/// All ranks find the same one.
pub(crate) enum Disagreement {
    Exited(usize),
    Calls(String),
    Trees(String),
}

impl Disagreement {
    pub(crate) fn to_error(&self, operation: &str) -> Error {
        let (kind, problem) = match self {
            Self::Exited(rank) => (ErrorKind::Io, format!("rank {rank} has exited, so the group cannot go on")),
            Self::Calls(calls) => {
                (ErrorKind::Value, format!("{calls}; all ranks must make the same calls in one order"))
            }
            Self::Trees(leaf) => (ErrorKind::Shape, format!("{leaf}; give all ranks trees of one structure")),
        };
        Error::new(kind, operation, problem)
    }
}
