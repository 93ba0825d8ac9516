//! Device memory that knows its bounds and which of its bytes were ever written.

use std::ops::Range;

use crate::address::Space;
use crate::error::{Result, fail, require};
use crate::machine::race::History;
use crate::traffic::Meter;

/// What the host reads from a byte that nothing wrote. It makes every float a NaN.
const POISON: u8 = 0xff;

/// The bytes that an access covers in an object of `length` bytes.
#[inline]
pub(crate) fn span(offset: i64, size: usize, length: usize, object: &str) -> Result<Range<usize>> {
    match usize::try_from(offset) {
        Ok(start) if size <= length && start <= length - size => Ok(start..start + size),
        _ => fail!(IllegalAddress, "out of bounds: {size} bytes at offset {offset} of {object} of {length} bytes"),
    }
}

/// One allocation, one shared variable, or the local memory of a warp.
#[derive(Default)]
pub(crate) struct Region {
    pub bytes: Vec<u8>,
    pub written: Vec<bool>,
    pub history: History,
}

impl Region {
    pub fn new(length: usize) -> Self {
        Self { bytes: vec![0; length], written: vec![false; length], history: History::default() }
    }

    #[inline]
    pub fn read(&self, span: Range<usize>) -> Result<&[u8]> {
        let written = &self.written[span.clone()];
        if !written.iter().fold(true, |all, &one| all & one) {
            let first = span.start + written.iter().take_while(|&&one| one).count();
            fail!(LaunchFailed, "uninitialised read at offset {first} of {} bytes", self.bytes.len());
        }
        Ok(&self.bytes[span])
    }

    #[inline]
    pub fn write(&mut self, span: Range<usize>) -> &mut [u8] {
        self.written[span.clone()].fill(true);
        &mut self.bytes[span]
    }
}

struct Allocation {
    device: usize,
    region: Region,
}

/// The global memory of all devices. Addresses are never reused.
#[derive(Default)]
pub(crate) struct Memory {
    allocations: Vec<Option<Box<Allocation>>>,
    /// That of the running work, if traffic is being counted.
    pub meter: Option<Meter>,
}

impl Memory {
    pub fn allocate(&mut self, device: usize, length: usize) -> u64 {
        self.allocations.push(Some(Box::new(Allocation { device, region: Region::new(length) })));
        Space::Global.address(self.allocations.len() - 1)
    }

    /// The device and the length of the allocation that starts at `address`.
    pub fn describe(&self, address: u64) -> Result<(usize, usize)> {
        if let Some((Space::Global, number, 0)) = Space::split(address)
            && let Some(Some(allocation)) = self.allocations.get(number)
        {
            return Ok((allocation.device, allocation.region.bytes.len()));
        }
        fail!(InvalidValue, "{address:#x} is not the start of a live allocation")
    }

    pub fn free(&mut self, address: u64) {
        if let Some((Space::Global, number, 0)) = Space::split(address) {
            self.allocations[number] = None;
        }
    }

    /// Finds `size` bytes at `address`, which must belong to `device` if one is given.
    #[inline]
    pub fn find(&mut self, device: Option<usize>, address: u64, size: usize) -> Result<(&mut Region, Range<usize>)> {
        let slot = match Space::split(address) {
            Some((Space::Global, number, offset)) => self.allocations.get_mut(number).zip(Some(offset)),
            _ => None,
        };
        let Some((slot, offset)) = slot else { fail!(IllegalAddress, "{address:#x} is not in device memory") };
        let Some(allocation) = slot else { fail!(IllegalAddress, "use after free of the memory at {address:#x}") };
        let owner = allocation.device;
        require!(device.is_none_or(|device| device == owner), IllegalAddress, "{address:#x} belongs to device {owner}");
        let span = span(offset, size, allocation.region.bytes.len(), "an allocation")?;
        Ok((&mut allocation.region, span))
    }

    fn count(&mut self, address: u64, size: usize, writes: bool) {
        if let Some(meter) = &mut self.meter {
            meter.operand(address, size, writes);
        }
    }

    pub fn read(&mut self, device: usize, address: u64, size: usize) -> Result<&[u8]> {
        self.count(address, size, false);
        let (region, span) = self.find(Some(device), address, size)?;
        region.read(span)
    }

    pub fn write(&mut self, device: usize, address: u64, size: usize) -> Result<&mut [u8]> {
        self.count(address, size, true);
        let (region, span) = self.find(Some(device), address, size)?;
        Ok(region.write(span))
    }

    /// Reads bytes whether or not they were written, as a copy to the host may.
    pub fn download(&mut self, address: u64, size: usize) -> Result<Vec<u8>> {
        self.count(address, size, false);
        let (region, span) = self.find(None, address, size)?;
        let pairs = region.bytes[span.clone()].iter().zip(&region.written[span]);
        Ok(pairs.map(|(&byte, &written)| if written { byte } else { POISON }).collect())
    }

    /// Copies bytes together with the record of which were written.
    pub fn copy(&mut self, to: u64, from: u64, size: usize) -> Result {
        self.count(from, size, false);
        self.count(to, size, true);
        let (region, span) = self.find(None, from, size)?;
        let (bytes, written) = (region.bytes[span.clone()].to_vec(), region.written[span].to_vec());
        let (region, span) = self.find(None, to, size)?;
        region.bytes[span.clone()].copy_from_slice(&bytes);
        region.written[span].copy_from_slice(&written);
        Ok(())
    }
}
