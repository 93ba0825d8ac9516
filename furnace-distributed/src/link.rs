//! This process's link to the other ranks, which carries one exchange at a time.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, PoisonError};
use std::thread;

use furnace_core::{Error, ErrorKind, Result};

use crate::agreement::{Disagreement, Request};
use crate::route::Connections;
use crate::transport::Transport;

pub(crate) struct Link {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) local_rank: usize,
    state: Mutex<State>,
    /// It is closed when the last work that was started in the background has ended.
    background: Mutex<Option<Receiver<()>>>,
}

thread_local! {
    static IS_IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

struct State {
    /// `None` once this rank has left.
    transport: Option<Box<dyn Transport>>,
    connections: Connections,
    /// How many exchanges the ranks have agreed on.
    exchanges: u64,
    health: Health,
}

#[derive(Clone, Copy)]
enum Health {
    InStep,
    /// All ranks know that this one has exited.
    Exited(usize),
    /// An exchange has begun and not ended. If it failed, the others may still be waiting inside it.
    MidExchange,
}

/// An exchange that is about to begin.
pub(crate) struct Exchange<'a> {
    pub(crate) transport: &'a dyn Transport,
    pub(crate) connections: &'a mut Connections,
    /// Its place among all exchanges, which is the same on all ranks.
    pub(crate) number: u64,
}

impl Link {
    /// Runs `work` on another thread, whose exchanges come after all earlier ones and before all later ones.
    ///
    /// If the system has no more threads, it gives `None`, and nothing is done.
    pub(crate) fn in_background<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<Receiver<T>> {
        let ((running, ended), (report, result)) = (channel(), channel());
        let (hand_over, earlier) = channel::<Option<Receiver<()>>>();
        let after_earlier = move || {
            IS_IN_BACKGROUND.set(true);
            wait_for(earlier.recv().ok().flatten());
            drop((report.send(work()), running));
        };
        thread::Builder::new().name("furnace-exchange".into()).spawn(after_earlier).ok()?;
        hand_over.send(self.background.lock().unwrap_or_else(PoisonError::into_inner).replace(ended)).ok()?;
        Some(result)
    }

    /// Runs `work`, if all ranks make the same request.
    ///
    /// `work` returns the failures that all ranks learn of, and raises those of this rank alone, which end the link.
    pub(crate) fn exchange<T>(
        &self,
        operation: &str,
        request: impl FnOnce(&Connections) -> Request,
        work: impl FnOnce(Exchange) -> Result<T>,
    ) -> Result<T> {
        if !IS_IN_BACKGROUND.get() {
            wait_for(self.background.lock().unwrap_or_else(PoisonError::into_inner).take());
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State { transport, connections, exchanges, health } = &mut *state;
        let transport = match (*health, transport) {
            (Health::InStep, Some(transport)) => &**transport,
            (Health::Exited(rank), _) => return Err(Disagreement::Exited(rank).to_error(operation)),
            _ => {
                let problem = "an earlier exchange failed half way on this rank; end the program, and resume the job";
                return Err(Error::new(ErrorKind::Io, operation, problem));
            }
        };
        if let Err(disagreement) = request(connections).compare(transport) {
            if let Disagreement::Exited(rank) = disagreement {
                *health = Health::Exited(rank);
            }
            return Err(disagreement.to_error(operation));
        }
        (*exchanges, *health) = (*exchanges + 1, Health::MidExchange);
        let outcome = work(Exchange { transport, connections, number: *exchanges });
        *health = Health::InStep;
        outcome
    }
}

fn wait_for(ended: Option<Receiver<()>>) {
    if let Some(ended) = ended {
        // Nothing is ever sent.
        let _ = ended.recv();
    }
}

#[cfg(feature = "mpi")]
impl Link {
    pub(crate) fn new(transport: Box<dyn Transport>, local_rank: usize) -> Link {
        let (rank, size, connections) = (transport.rank(), transport.size(), Connections::default());
        let state = State { transport: Some(transport), connections, exchanges: 0, health: Health::InStep };
        Link { rank, size, local_rank, state: Mutex::new(state), background: Mutex::new(None) }
    }

    /// Tells the others that this rank is exiting, and closes the transport. In the middle of an exchange, on this thread
    /// or another, it does neither, and the launcher ends the job.
    pub(crate) fn leave(&self) {
        let Ok(mut state) = self.state.try_lock() else { return };
        match (state.health, &state.transport) {
            (Health::InStep, Some(transport)) => drop(Request::exit().compare(&**transport)),
            (Health::Exited(_), _) => {}
            _ => return,
        }
        (state.transport, state.health) = (None, Health::Exited(self.rank));
    }
}
