//! A warp. Each lane has its own program counter, and the lanes with the lowest run first, which rejoins them.

use super::async_copy::CopiesInFlight;
use super::race::WarpSync;
use super::{Block, coordinates};
use crate::error::{Code, Error, Result};
use crate::memory::Region;
use crate::ptx::{Kernel, Lanes, Module, Operation, Register, Source, Special, WARP_SIZE, lanes};

/// A warp that jumps this often is taken to loop for ever.
const MOST_JUMPS: u64 = 1 << 28;

#[derive(Default)]
pub(super) struct Warp {
    pub first_thread: usize,
    pub registers: Vec<Lanes>,
    /// The frames of the lanes, one after another.
    pub local: Region,
    /// The next instruction of each lane that is not running.
    pub next: [usize; WARP_SIZE],
    /// The lanes that have not exited.
    pub live: u32,
    at_barrier: u32,
    /// The lanes that wait for others of this warp.
    parked: u32,
    pub syncs: [WarpSync; WARP_SIZE],
    pub in_flight: CopiesInFlight,
    jumps: u64,
}

impl Warp {
    pub fn begin(&mut self, kernel: &Kernel, first_thread: usize, threads: usize) {
        if self.registers.len() < kernel.registers {
            self.registers.resize(kernel.registers, [0; _]);
        }
        let local_bytes = kernel.frame * WARP_SIZE;
        if self.local.bytes.len() < local_bytes {
            self.local = Region::new(local_bytes);
        }
        self.local.written[..local_bytes].fill(false);
        self.first_thread = first_thread;
        self.next = [kernel.start; _];
        self.live = u32::MAX >> WARP_SIZE.saturating_sub(threads - first_thread);
        self.in_flight = CopiesInFlight::default();
        self.jumps = 0;
    }

    pub fn leave_barrier(&mut self, barrier: usize) {
        self.next = [barrier + 1; _];
        self.at_barrier = 0;
    }

    #[inline]
    pub fn read<'a>(&'a self, module: &'a Module, source: Source) -> &'a Lanes {
        match source {
            Source::Register(register) => &self.registers[register as usize],
            Source::Constant(constant) => &module.constants[constant as usize],
        }
    }

    #[inline]
    pub fn write(&mut self, to: Register, values: &Lanes, mask: u32) {
        let register = &mut self.registers[to as usize];
        if mask == u32::MAX { *register = *values } else { lanes(mask).for_each(|lane| register[lane] = values[lane]) }
    }

    /// The lanes in which a predicate holds.
    #[inline]
    pub fn truths(&self, module: &Module, predicate: Source) -> u32 {
        self.read(module, predicate).iter().rev().fold(0, |mask, &bits| mask << 1 | bits as u32 & 1)
    }

    fn send(&mut self, mask: u32, to: usize) {
        lanes(mask).for_each(|lane| self.next[lane] = to);
    }

    fn waiting_at(&self, among: u32, instruction: usize) -> u32 {
        lanes(among).filter(|&lane| self.next[lane] == instruction).fold(0, |mask, lane| mask | 1 << lane)
    }

    /// Runs until every lane has exited or reached a barrier.
    pub fn run(&mut self, block: &mut Block) -> Result {
        loop {
            let ready = self.live & !self.at_barrier & !self.parked;
            let Some(lowest) = lanes(ready).map(|lane| self.next[lane]).min() else { break };
            let group = self.waiting_at(ready, lowest);
            let others = lanes(ready & !group).map(|lane| self.next[lane]).min().unwrap_or(usize::MAX);
            self.run_group(block, group, lowest, others)?;
        }
        match lanes(self.parked).next() {
            Some(lane) => Err(self.fault(block, lane, self.next[lane], "some lanes in the mask never arrive")),
            None => Ok(()),
        }
    }

    #[cold]
    pub fn fault(&self, block: &Block, lane: usize, at: usize, cause: &str) -> Box<Error> {
        block.blame(Error::new(Code::LaunchFailed, cause), self.first_thread + lane, at)
    }

    /// Runs the lanes of `group` from `at` until they part, wait, or catch up with the lanes at `others`.
    fn run_group(&mut self, block: &mut Block, group: u32, mut at: usize, others: usize) -> Result {
        let module = block.module;
        let mut values = [0; WARP_SIZE];
        while at < others {
            let instruction = &module.code[at];
            if let Some(meter) = &mut block.memory.meter {
                meter.traffic.instructions += 1;
            }
            let active = match instruction.guard {
                None => group,
                Some((predicate, true)) => group & self.truths(module, Source::Register(predicate)),
                Some((predicate, false)) => group & !self.truths(module, Source::Register(predicate)),
            };
            match &instruction.operation {
                _ if active == 0 => {}
                Operation::Compute { to, from, formula } => {
                    formula(&mut values, from.map(|source| self.read(module, source)), active);
                    self.write(*to, &values, active);
                }
                Operation::Special { to, which } => self.write(*to, &self.special(block, *which, active), active),
                Operation::Load { to, place } => self.load(block, at, active, to, place)?,
                Operation::Store { from, place } => self.store(block, at, active, from, place)?,
                Operation::Atomic { to, from, place, update } => {
                    let old = self.update(block, at, active, *from, place, update)?;
                    self.write(*to, &old, active);
                }
                Operation::AsyncCopy(copy) => self.async_copy(block, at, active, copy)?,
                Operation::Pass { to, from } => {
                    for frame in lanes(active).map(|lane| lane * block.kernel.frame) {
                        let start = frame + from.offset;
                        self.local.bytes.copy_within(start..start + from.size.min(to.size), frame + to.offset);
                    }
                }
                Operation::Branch { target } if active == group && self.jumps < MOST_JUMPS => {
                    self.jumps += 1;
                    at = *target;
                    continue;
                }
                _ => {
                    self.send(group & !active, at + 1);
                    return self.redirect(block, at, active);
                }
            }
            at += 1;
        }
        self.send(group, at);
        Ok(())
    }

    /// Carries out an instruction after which the lanes to run must be chosen afresh.
    fn redirect(&mut self, block: &mut Block, at: usize, active: u32) -> Result {
        let (module, first) = (block.module, active.trailing_zeros() as usize);
        self.jumps += 1;
        if self.jumps > MOST_JUMPS {
            return Err(self.fault(block, first, at, "the thread seems to loop for ever"));
        }
        match &module.code[at].operation {
            Operation::Branch { target } => self.send(active, *target),
            Operation::Switch { index, targets } => {
                for lane in lanes(active) {
                    let target = targets.get(self.read(module, *index)[lane] as u32 as usize);
                    self.next[lane] = *target.ok_or_else(|| self.fault(block, lane, at, "no such branch target"))?;
                }
            }
            Operation::Call { function, link } => {
                self.write(*link, &[at as u64 + 1; _], active);
                self.send(active, module.functions[*function]);
            }
            Operation::Return { link } => {
                lanes(active).for_each(|lane| self.next[lane] = self.registers[*link as usize][lane] as usize);
            }
            Operation::Exit => {
                self.live &= !active;
                // Nobody waits for a lane that has exited, so the parked lanes try again.
                self.parked = 0;
            }
            Operation::Barrier { .. } => {
                self.send(active, at);
                self.at_barrier |= active;
            }
            Operation::Collective { members, kind } => {
                let arrived = active | self.waiting_at(self.parked, at);
                let done = self.collective(block, at, arrived, *members, kind)?;
                self.send(arrived & !done, at);
                self.send(done, at + 1);
                self.parked = (self.parked | arrived) & !done;
            }
            Operation::Trap => return Err(self.fault(block, first, at, "the kernel trapped")),
            _ => unreachable!("the other operations keep their lanes together"),
        }
        Ok(())
    }

    fn special(&self, block: &Block, which: Special, active: u32) -> Lanes {
        let sizes = block.launch.block;
        let uniform = match which {
            Special::Thread(0) if sizes[1..] == [1, 1] => {
                return std::array::from_fn(|lane| (self.first_thread + lane) as u64);
            }
            Special::Thread(axis) => {
                return std::array::from_fn(|lane| coordinates((self.first_thread + lane) as u64, sizes)[axis].into());
            }
            Special::Lane => return std::array::from_fn(|lane| lane as u64),
            Special::BlockSize(axis) => sizes[axis],
            Special::Block(axis) => block.index[axis],
            Special::GridSize(axis) => block.launch.grid[axis],
            Special::ActiveMask => active,
        };
        [uniform.into(); _]
    }
}
