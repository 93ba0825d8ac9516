//! Exchanges between the GPUs of several processes, queued in order with the device's other work.

use std::sync::Mutex;

use furnace_core::Result;
use furnace_core::backend::{Output, RawTensor};
use furnace_core::internal::backends::{Collectives, Communicator};

use crate::driver::nccl::{self, Connection, Exchange};
use crate::gpu::Gpu;
use crate::queue::Queue;
use crate::{Cuda, lock};

impl Collectives for Cuda {
    fn unique_id(&self) -> Result<Vec<u8>> {
        nccl::unique_id()
    }

    fn connect(&self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        // NCCL allocates memory of its own. A rank cannot try again alone, so it makes room first.
        self.gpu.empty_cache()?;
        let current = self.gpu.context.enter()?;
        let connection = Connection::new(*current, id, rank, size)?;
        Ok(Box::new(Link { gpu: self.gpu, connection: Mutex::new(connection) }))
    }
}

struct Link {
    gpu: &'static Gpu,
    connection: Mutex<Connection>,
}

impl Link {
    fn exchange(&self, exchange: Exchange, input: RawTensor<'_>, output: Output<'_>) -> Result<()> {
        Queue::run(self.gpu, |queue| {
            let addresses =
                [queue.address(input.storage(), input.dtype(), input.layout())?, queue.output(&output)?.address()];
            lock(&self.connection).exchange(
                queue.current,
                queue.stream,
                exchange,
                input.dtype(),
                input.layout().numel(),
                addresses,
            )
        })
    }
}

impl Communicator for Link {
    fn all_reduce(&self, input: RawTensor<'_>, output: Output<'_>) -> Result<()> {
        self.exchange(Exchange::Sum, input, output)
    }

    fn broadcast(&self, input: RawTensor<'_>, output: Output<'_>, root: usize) -> Result<()> {
        self.exchange(Exchange::Broadcast { root }, input, output)
    }

    fn all_gather(&self, input: RawTensor<'_>, output: Output<'_>) -> Result<()> {
        self.exchange(Exchange::Gather, input, output)
    }
}
