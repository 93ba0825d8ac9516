//! What a stream or a graph holds.

use std::sync::Arc;

use super::{Driver, Handle, Mark};
use crate::collective::Collective;
use crate::convolution::Convolution;
use crate::error::{Result, require};
use crate::gemm::Gemm;
use crate::host_bytes::HostBytes;
use crate::machine::Launch;
use crate::traffic::Meter;

#[derive(Clone)]
pub(crate) enum Work {
    Launch {
        function: Handle,
        launch: Launch,
    },
    /// Writes a pattern of one, two or four bytes over `size` bytes.
    Fill {
        to: u64,
        pattern: Vec<u8>,
        size: usize,
    },
    Copy {
        to: u64,
        from: u64,
        size: usize,
    },
    /// From pageable memory, which was read when the copy was queued.
    Staged {
        to: u64,
        bytes: Arc<[u8]>,
    },
    Upload {
        to: u64,
        from: HostBytes,
    },
    Download {
        to: HostBytes,
        from: u64,
        is_pinned: bool,
    },
    Gemm(Box<Gemm>),
    Convolution(Box<Convolution>),
    Send(Handle, Collective),
    Receive(Handle, Collective),
    Wait(Mark),
}

impl Work {
    pub(super) fn staged_bytes(&self) -> usize {
        if let Self::Staged { bytes, .. } = self { bytes.len() } else { 0 }
    }
}

impl Driver {
    /// Returns false if the work must be tried again later.
    pub(super) fn perform(&mut self, work: &Work, device: usize) -> Result<bool> {
        self.memory.meter = self.traffic.is_some().then(Meter::default);
        let outcome = self.carry_out(work, device);
        if let Some((all, meter)) = self.traffic.as_mut().zip(self.memory.meter.take()) {
            all.extend(Some(meter.finish()).filter(|traffic| !traffic.is_empty()));
        }
        outcome
    }

    fn carry_out(&mut self, work: &Work, device: usize) -> Result<bool> {
        match work {
            Work::Launch { function, launch } => {
                let name = &launch.module.kernels[launch.kernel].name;
                require!(self.functions.get(*function).is_ok(), LaunchFailed, "the module of {name} was unloaded");
                self.kernels_run += 1;
                self.machine.run(launch, device, &mut self.memory)?;
            }
            Work::Fill { to, pattern, size } => {
                let bytes = self.memory.write(device, *to, *size)?;
                bytes.iter_mut().zip(pattern.iter().cycle()).for_each(|(byte, value)| *byte = *value);
            }
            Work::Copy { to, from, size } => self.memory.copy(*to, *from, *size)?,
            Work::Staged { to, bytes } => self.memory.write(device, *to, bytes.len())?.copy_from_slice(bytes),
            Work::Upload { to, from } => {
                self.still_pinned(from)?;
                from.read(self.memory.write(device, *to, from.size())?);
            }
            Work::Download { to, from, is_pinned } => {
                if *is_pinned {
                    self.still_pinned(to)?;
                }
                to.write(&self.memory.download(*from, to.size())?);
            }
            Work::Gemm(gemm) => gemm.run(device, &mut self.memory).map_err(|error| error.within("cuBLAS"))?,
            Work::Convolution(it) => it.run(device, &mut self.memory).map_err(|error| error.within("cuDNN"))?,
            Work::Send(communicator, collective) => {
                self.communicators.get(*communicator)?.send(collective, &mut self.memory)?;
            }
            Work::Receive(communicator, collective) => {
                return self.communicators.get(*communicator)?.receive(collective, &mut self.memory);
            }
            Work::Wait(mark) => return Ok(self.advance(*mark)),
        }
        Ok(true)
    }

    fn still_pinned(&self, bytes: &HostBytes) -> Result {
        require!(self.is_pinned(bytes.address(), bytes.size()), IllegalAddress, "use after free of page-locked memory");
        Ok(())
    }
}
