//! The ways that a vector can take to the other ranks: between the hosts, or between the devices themselves.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use furnace_core::internal::backends::{Collectives, Communicator, fill_raw};
use furnace_core::internal::bytes::{from_bytes, with_bytes};
use furnace_core::internal::errors::OrRaise;
use furnace_core::{DType, Device, Error, ErrorKind, Result, Tensor, catch};
use furnace_device::cpu;

use crate::transport::Transport;

/// How often ranks that are connecting ask each other whether one has failed.
const POLL: Duration = Duration::from_millis(20);

/// A device's communicator, or why some rank has none.
type Connection = Result<Arc<dyn Communicator>, String>;

/// The devices other than the CPU that have been used, in that order.
#[derive(Default)]
pub(crate) struct Connections(Vec<(Device, Connection)>);

impl Connections {
    pub(crate) fn devices(&self) -> Vec<Device> {
        self.0.iter().map(|(device, _)| *device).collect()
    }

    /// The route for tensors on `device`. All ranks ask together, and get the same answer.
    pub(crate) fn route<'a>(
        &mut self,
        operation: &str,
        transport: &'a dyn Transport,
        device: Device,
        may_stage: bool,
    ) -> Result<Route<'a>> {
        if device == cpu() {
            return Ok(Route { transport, communicator: None });
        }
        let position = self.0.iter().position(|(known, _)| *known == device).unwrap_or_else(|| {
            self.0.push((device, connect(transport, device)));
            self.0.len() - 1
        });
        match &self.0[position].1 {
            Err(reason) if !may_stage => {
                let problem = format!(
                    "tensors on {device} cannot reach the other ranks directly ({reason}); \
                     to copy them through the host, use `group.stage_through_host(true)`"
                );
                Err(Error::new(ErrorKind::Device, operation, problem))
            }
            connection => Ok(Route { transport, communicator: connection.clone().ok() }),
        }
    }
}

fn connect(transport: &dyn Transport, device: Device) -> Connection {
    let missing = || Error::new(ErrorKind::Unsupported, device.name(), "the device has no collectives");
    let library = device.backend().collectives().ok_or_else(missing);
    let prepared = library.and_then(|library| Ok((library, catch(|| library.unique_id())??)));
    if let Some(failure) = transport.first_failure(&prepared) {
        return Err(failure);
    }
    let (library, own_id) = prepared.expect("no rank has failed");
    join(transport, library, transport.gather_bytes(&own_id).swap_remove(0))
}

/// Connecting waits for all ranks, even one that has failed. So it runs on a thread that can be left behind.
fn join(transport: &dyn Transport, library: &'static dyn Collectives, id: Vec<u8>) -> Connection {
    let (rank, size, (sender, receiver)) = (transport.rank(), transport.size(), channel());
    std::thread::spawn(move || drop(sender.send(catch(|| library.connect(&id, rank, size)).flatten())));
    let mut progress = Ok(None);
    loop {
        if let Ok(None) = progress {
            progress = match receiver.recv_timeout(POLL) {
                Err(RecvTimeoutError::Timeout) => Ok(None),
                outcome => outcome.expect("the thread sends, or its panic ends the job").map(Some),
            };
        }
        if let Some(failure) = transport.first_failure(&progress) {
            // Closing a communicator may wait for the other ranks too.
            std::mem::forget(progress);
            return Err(failure);
        }
        let all_connected = !transport.gather_words(matches!(progress, Ok(Some(_))).into()).contains(&0);
        if all_connected && let Ok(Some(communicator)) = progress {
            return Ok(communicator.into());
        }
    }
}

/// Collectives on vectors that are not empty.
pub(crate) struct Route<'a> {
    transport: &'a dyn Transport,
    /// Without one, the way is through the hosts.
    communicator: Option<Arc<dyn Communicator>>,
}

impl Route<'_> {
    /// The sum over the ranks, or their mean. The length must be a multiple of their number.
    pub(crate) fn all_reduce(&self, vector: &Tensor, mean: bool) -> Tensor {
        // A sum of bools is whether any is true, so the count must not wrap around to 0.
        self.send(vector, DType::I32, |vector| match &self.communicator {
            Some(communicator) => {
                // Dividing first keeps a sum of `f16` from overflowing.
                let terms = if mean { vector / self.transport.size() } else { vector.clone() };
                fill_raw(&terms, terms.shape(), |input, output| communicator.all_reduce(input, output)).or_raise()
            }
            None => self.all_reduce_on_hosts(vector, mean),
        })
    }

    /// Each rank adds up one part, and then shares it. So the bits are the same on all ranks and in every run, and each rank
    /// sends less than twice the vector.
    fn all_reduce_on_hosts(&self, vector: &Tensor, mean: bool) -> Tensor {
        let part = self.reduce_scatter_on_hosts(vector, mean);
        fill_on_host(&part, vector.shape(), |own, all| self.transport.all_gather(own, all))
    }

    /// This rank's part of what [`all_reduce`](Self::all_reduce) gives.
    pub(crate) fn reduce_scatter(&self, vector: &Tensor, mean: bool) -> Tensor {
        if self.communicator.is_some() {
            let parts = self.all_reduce(vector, mean).reshape((self.transport.size(), -1));
            return parts.select(0, self.transport.rank());
        }
        self.send(vector, DType::I32, |vector| self.reduce_scatter_on_hosts(vector, mean))
    }

    /// The sum goes in the order of the ranks.
    fn reduce_scatter_on_hosts(&self, vector: &Tensor, mean: bool) -> Tensor {
        let (size, dtype) = (self.transport.size(), vector.dtype());
        let shape = [size, vector.numel() / size];
        let parts = fill_on_host(vector, &shape, |parts, received| self.transport.all_to_all(parts, received));
        let wide = if dtype.is_floating_point() { dtype.accumulator() } else { dtype };
        let sum = (1..size).fold(parts.select(0, 0).to(wide), |sum, rank| sum + parts.select(0, rank));
        if mean { sum / size } else { sum }.to(dtype)
    }

    pub(crate) fn broadcast(&self, vector: &Tensor, root: usize) -> Tensor {
        self.send(vector, DType::U8, |vector| match &self.communicator {
            Some(communicator) => {
                fill_raw(vector, vector.shape(), |input, output| communicator.broadcast(input, output, root)).or_raise()
            }
            None => fill_on_host(vector, vector.shape(), |own, bytes| {
                if self.transport.rank() == root {
                    bytes.copy_from_slice(own);
                }
                self.transport.broadcast(bytes, root);
            }),
        })
    }

    /// A matrix with a row from each rank.
    pub(crate) fn all_gather(&self, vector: &Tensor) -> Tensor {
        let shape = [self.transport.size(), vector.numel()];
        self.send(vector, DType::U8, |vector| match &self.communicator {
            Some(communicator) => {
                fill_raw(vector, &shape, |input, output| communicator.all_gather(input, output)).or_raise()
            }
            None => fill_on_host(vector, &shape, |own, all| self.transport.all_gather(own, all)),
        })
    }

    /// Runs `exchange` in a dtype that NCCL has, and brings its result back to the vector's dtype and device.
    fn send(&self, vector: &Tensor, for_bools: DType, exchange: impl FnOnce(&Tensor) -> Tensor) -> Tensor {
        let sent = match vector.dtype() {
            DType::Bool => for_bools,
            DType::I16 => DType::I32,
            dtype => dtype,
        };
        exchange(&vector.to(sent)).to(vector.dtype()).to(vector.device())
    }
}

/// Makes a tensor on the CPU that `fill` writes from the bytes of `input`, wherever that is.
fn fill_on_host(input: &Tensor, shape: &[usize], fill: impl FnOnce(&[u8], &mut [u8])) -> Tensor {
    with_bytes(input, |bytes| from_bytes(&cpu(), input.dtype(), shape, |output| fill(bytes, output)))
}
