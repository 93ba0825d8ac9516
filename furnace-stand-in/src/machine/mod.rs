//! Runs a kernel: blocks one after another, and in each block the warps in turn, up to a barrier.

mod access;
mod async_copy;
mod collective;
mod matrix;
pub(crate) mod race;
mod warp;

use std::sync::Arc;

use crate::error::{Error, Result, require};
use crate::memory::{Memory, Region};
use crate::ptx::{Kernel, Module, Operation, Tally, WARP_SIZE, lanes};
use crate::traffic::Meter;
use race::Clock;
use warp::Warp;

#[derive(Clone)]
pub(crate) struct Launch {
    pub module: Arc<Module>,
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: usize,
    pub arguments: Vec<u8>,
}

/// What lasts from one launch to the next.
pub(crate) struct Machine {
    clock: Clock,
    random: u64,
    /// Warps that have exited, kept for their storage.
    idle: Vec<Warp>,
}

/// What the warps of the running block have in common.
struct Block<'a> {
    launch: &'a Launch,
    module: &'a Module,
    kernel: &'a Kernel,
    device: usize,
    index: [u32; 3],
    memory: &'a mut Memory,
    /// By variable, each made when it is first used.
    shared: Vec<Option<Region>>,
    clock: &'a mut Clock,
}

/// The coordinates of the item with this index, the first varying fastest.
fn coordinates(index: u64, [x, y, _]: [u32; 3]) -> [u32; 3] {
    let (x, y) = (u64::from(x), u64::from(y));
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

pub(crate) fn volume(sizes: [u32; 3]) -> u64 {
    sizes.iter().fold(1, |product, &size| product.saturating_mul(size.into()))
}

/// The numbers below `count`, from a random start and by a random stride.
fn shuffled(count: u64, random: &mut u64) -> impl Iterator<Item = u64> + use<> {
    fn common_divisor(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { common_divisor(b, a % b) }
    }
    let mut draw = || {
        *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (*random >> 33) % count
    };
    let (start, least) = (draw(), draw());
    let stride = (least..=count).find(|&stride| common_divisor(count, stride) == 1).unwrap_or(1);
    std::iter::successors(Some(start), move |index| Some((index + stride) % count)).take(count as usize)
}

impl Machine {
    pub fn new(seed: u64) -> Self {
        Self { clock: Clock::default(), random: seed, idle: Vec::new() }
    }

    pub fn run(&mut self, launch: &Launch, device: usize, memory: &mut Memory) -> Result {
        let Self { clock, random, idle } = self;
        clock.launch_start = clock.tick();
        let (module, threads) = (&*launch.module, volume(launch.block) as usize);
        let kernel = &module.kernels[launch.kernel];
        if let Some(Meter { traffic, .. }) = &mut memory.meter {
            traffic.name.clone_from(&kernel.name);
            (traffic.blocks, traffic.threads) = (volume(launch.grid), threads as u64);
            traffic.registers = module.hardware_registers;
            traffic.shared_bytes = kernel.static_shared + launch.dynamic_shared;
        }
        let mut block = Block { launch, module, kernel, device, index: [0; 3], memory, shared: Vec::new(), clock };
        let mut waiting = Vec::new();
        for index in shuffled(volume(launch.grid), random) {
            block.begin(index);
            for number in shuffled(threads.div_ceil(WARP_SIZE) as u64, random) {
                let mut warp = idle.pop().unwrap_or_default();
                warp.begin(kernel, number as usize * WARP_SIZE, threads);
                warp.run(&mut block)?;
                if warp.live == 0 { idle.push(warp) } else { waiting.push(warp) }
            }
            while !waiting.is_empty() {
                block.pass_barrier(&mut waiting)?;
                for number in shuffled(waiting.len() as u64, random) {
                    waiting[number as usize].run(&mut block)?;
                }
                idle.extend(waiting.extract_if(.., |warp| warp.live == 0));
            }
        }
        Ok(())
    }
}

impl Block<'_> {
    fn begin(&mut self, index: u64) {
        self.index = coordinates(index, self.launch.grid);
        self.clock.block_start = self.clock.tick();
        self.shared.iter_mut().flatten().for_each(|region| region.written.fill(false));
    }

    /// Lets the warps go on. Every thread that has not exited is waiting at a barrier.
    fn pass_barrier(&mut self, warps: &mut [Warp]) -> Result {
        let at = warps[0].next[warps[0].live.trailing_zeros() as usize];
        let Operation::Barrier { tally } = self.module.code[at].operation else {
            unreachable!("a warp stops only at a barrier")
        };
        let (mut threads, mut votes) = (0, 0);
        for warp in &*warps {
            for lane in lanes(warp.live) {
                let check = || {
                    require!(warp.next[lane] == at, LaunchFailed, "other threads wait at a different barrier");
                    Ok(())
                };
                check().map_err(|error| self.blame(error, warp.first_thread + lane, warp.next[lane]))?;
            }
            threads += warp.live.count_ones();
            votes += tally.map_or(0, |(_, from, _)| (warp.truths(self.module, from) & warp.live).count_ones());
        }
        for warp in warps {
            if let Some((to, _, tally)) = tally {
                let result = match tally {
                    Tally::All => u64::from(votes == threads),
                    Tally::Any => u64::from(votes > 0),
                    Tally::Count | Tally::Ballot => u64::from(votes),
                };
                warp.registers[to as usize].fill(result);
            }
            warp.leave_barrier(at);
        }
        self.clock.last_barrier = self.clock.tick();
        Ok(())
    }

    #[cold]
    fn blame(&self, error: Box<Error>, thread: usize, instruction: usize) -> Box<Error> {
        let (thread, text) = (coordinates(thread as u64, self.launch.block), self.module.quote(instruction));
        error.within(format_args!("kernel {}, block {:?}, thread {thread:?}, `{text}`", self.kernel.name, self.index))
    }
}
