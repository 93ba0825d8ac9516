//! Loads, stores and atomics, with their checks of space, alignment, bounds, initialisation and races.

use std::ops::Range;

use super::Block;
use super::race::{Access, Accessor, Clock};
use super::warp::Warp;
use crate::address::Space;
use crate::error::{Result, fail, require};
use crate::memory::{Region, span};
use crate::number::{read_bits, write_bits};
use crate::ptx::{Formula, Lanes, Module, Place, Register, Source, WARP_SIZE, lanes};

/// What an address leads to.
enum Found<'a> {
    ReadOnly(&'a [u8]),
    /// Global or shared memory.
    Common(&'a mut Region, Range<usize>),
    Local {
        region: &'a mut Region,
        span: Range<usize>,
        is_parameter: bool,
    },
}

impl<'a> Found<'a> {
    #[inline]
    fn read(&self) -> Result<&[u8]> {
        match self {
            Self::ReadOnly(bytes) => Ok(bytes),
            Self::Common(region, span) => region.read(span.clone()),
            Self::Local { region, span, is_parameter } => {
                // Compilers copy structures together with their padding, so one written byte is enough.
                let is_written = *is_parameter || region.written[span.clone()].contains(&true);
                require!(is_written, LaunchFailed, "uninitialised read of local memory");
                Ok(&region.bytes[span.clone()])
            }
        }
    }

    #[inline]
    fn write(self) -> Result<&'a mut [u8]> {
        match self {
            Self::ReadOnly(_) => fail!(IllegalAddress, "write to a parameter or to a module's variable"),
            Self::Common(region, span) | Self::Local { region, span, .. } => Ok(region.write(span)),
        }
    }
}

impl Warp {
    pub(super) fn load(&mut self, block: &mut Block, at: usize, active: u32, to: &[Register], place: &Place) -> Result {
        self.count(block, at, active, place, to.len(), Access::Read);
        let (element, extension) = (place.element.bytes(), place.element.extension());
        // Most loads are of arguments, and give every lane the same value.
        let bases = self.read(block.module, place.base);
        let base = bases[active.trailing_zeros() as usize];
        let is_uniform = matches!(Space::split(base), Some((Space::Parameter | Space::Table, ..)))
            && (matches!(place.base, Source::Constant(_)) || lanes(active).all(|lane| bases[lane] == base));
        let readers = if is_uniform { 1 << active.trailing_zeros() } else { active };
        for lane in lanes(readers) {
            let mut values = [0; 4];
            let read = self.find(block, lane, place, to.len(), Access::Read).and_then(|found| {
                let bytes = found.read()?;
                (0..to.len()).for_each(|index| values[index] = read_bits(&bytes[index * element..][..element]));
                Ok(())
            });
            read.map_err(|error| block.blame(error, self.first_thread + lane, at))?;
            for (&register, value) in to.iter().zip(values) {
                if is_uniform {
                    self.write(register, &[extension.extend(value); _], active);
                } else {
                    self.registers[register as usize][lane] = extension.extend(value);
                }
            }
        }
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        block: &mut Block,
        at: usize,
        active: u32,
        from: &[Source],
        place: &Place,
    ) -> Result {
        self.count(block, at, active, place, from.len(), Access::Write);
        let element = place.element.bytes();
        for lane in lanes(active) {
            let mut values = [0; 4];
            values.iter_mut().zip(from).for_each(|(value, &source)| *value = self.read(block.module, source)[lane]);
            let written =
                self.find(block, lane, place, from.len(), Access::Write).and_then(Found::write).map(|bytes| {
                    (0..from.len())
                        .for_each(|index| write_bits(&mut bytes[index * element..][..element], values[index]));
                });
            written.map_err(|error| block.blame(error, self.first_thread + lane, at))?;
        }
        Ok(())
    }

    /// Updates memory atomically and returns the old values.
    pub(super) fn update(
        &mut self,
        block: &mut Block,
        at: usize,
        active: u32,
        from: [Source; 2],
        place: &Place,
        update: &Formula,
    ) -> Result<Lanes> {
        self.count(block, at, active, place, 1, Access::Atomic);
        let [a, b] = from.map(|source| *self.read(block.module, source));
        let (mut old, mut new) = ([0; WARP_SIZE], [0; WARP_SIZE]);
        for lane in lanes(active) {
            let updated = self.find(block, lane, place, 1, Access::Atomic).and_then(|found| {
                require!(matches!(found, Found::Common(..)), IllegalAddress, "atomics need global or shared memory");
                old[lane] = read_bits(found.read()?);
                update(&mut new, [&old, &a, &b, &b], 1 << lane);
                write_bits(found.write()?, new[lane]);
                Ok(())
            });
            updated.map_err(|error| block.blame(error, self.first_thread + lane, at))?;
        }
        Ok(old)
    }

    #[inline(always)]
    fn address(&self, module: &Module, lane: usize, place: &Place) -> u64 {
        let address = self.read(module, place.base)[lane].wrapping_add(place.offset);
        if place.space == Some(Space::Shared) { Space::widen_shared(address) } else { address }
    }

    /// Tells the meter, if there is one, of an access to `count` elements in each active lane.
    #[inline]
    fn count(&self, block: &mut Block, at: usize, active: u32, place: &Place, count: usize, how: Access) {
        let Some(meter) = &mut block.memory.meter else { return };
        let (mut global, mut shared) = ([None; WARP_SIZE], [None; WARP_SIZE]);
        for lane in lanes(active) {
            let address = self.address(block.module, lane, place);
            match Space::split(address) {
                Some((Space::Global, ..)) => global[lane] = Some(address),
                Some((Space::Shared, ..)) => shared[lane] = Some(address),
                _ => {}
            }
        }
        let size = place.element.bytes() * count;
        meter.global(at, &global, size, !matches!(how, Access::Read));
        meter.shared(&shared, size);
    }

    /// Finds `count` elements at a lane's address, and records the access.
    #[inline(always)]
    fn find<'a>(
        &'a mut self,
        block: &'a mut Block,
        lane: usize,
        place: &Place,
        count: usize,
        how: Access,
    ) -> Result<Found<'a>> {
        let address = self.address(block.module, lane, place);
        let (element, size) = (place.element.bytes(), place.element.bytes() * count);
        let Some((space, object, offset)) = Space::split(address) else { return wild(address) };
        let is_in_space = match (place.space, space) {
            (None, _) | (Some(Space::Parameter), Space::Local) | (Some(Space::Global), Space::Table) => true,
            (Some(named), _) => named == space,
        };
        require!(is_in_space, IllegalAddress, "the address lies in the {space:?} space");
        require!(address as usize & (size - 1) == 0, MisalignedAddress, "misaligned: {size} bytes at offset {offset}");
        let mut clock = *block.clock;
        let (region, span) = match space {
            Space::Global => block.memory.find(Some(block.device), address, size)?,
            Space::Shared => {
                let Some(&fixed) = block.module.shared.get(object) else { return wild(address) };
                let length = if object == 0 { block.launch.dynamic_shared } else { fixed };
                if block.shared.len() <= object {
                    block.shared.resize_with(object + 1, || None);
                }
                // Each block has its own shared memory, so it cannot race with an earlier block.
                clock = Clock { launch_start: clock.block_start, ..clock };
                let span = span(offset, size, length, "a shared array")?;
                (block.shared[object].get_or_insert_with(|| Region::new(length)), span)
            }
            Space::Local => {
                let local = block.module.locals.get(object).filter(|it| it.offset + it.size <= block.kernel.frame);
                let Some(local) = local else { return wild(address) };
                let start = span(offset, size, local.size, "a local array")?.start;
                let start = lane * block.kernel.frame + local.offset + start;
                let (region, is_parameter) = (&mut self.local, local.is_parameter);
                return Ok(Found::Local { region, span: start..start + size, is_parameter });
            }
            Space::Parameter if object == 0 => {
                let arguments = &block.launch.arguments;
                return Ok(Found::ReadOnly(&arguments[span(offset, size, arguments.len(), "the arguments")?]));
            }
            Space::Parameter => return wild(address),
            Space::Table => {
                let Some(table) = block.module.tables.get(object) else { return wild(address) };
                return Ok(Found::ReadOnly(&table[span(offset, size, table.len(), "a table")?]));
            }
        };
        let by = Accessor { clock, thread: self.first_thread + lane, warp_sync: self.syncs[lane] };
        region.history.record(&by, how, span.clone(), element, region.bytes.len())?;
        Ok(Found::Common(region, span))
    }
}

fn wild<T>(address: u64) -> Result<T> {
    fail!(IllegalAddress, "{address:#x} is not in device memory")
}
