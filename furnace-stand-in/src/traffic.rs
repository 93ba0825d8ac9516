//! Counts what decides the speed of a kernel that memory bounds. These are counts, never timings.
//!
//! Global memory is served in sectors of 32 bytes, so each access of a warp costs every sector that it touches. The one
//! exception stands in for the caches: a read is free if the same instruction has read the same bytes before in this launch.
//! So a broadcast operand counts once, while a second pass over a row, or a column read element by element, counts in full.

use std::collections::HashSet;

const SECTOR: u64 = 32;
const BANKS: usize = 32;
const BANK_BYTES: u64 = 4;

/// The counts of one launch, library call, copy or fill.
#[derive(Default)]
pub(crate) struct Traffic {
    pub name: String,
    pub blocks: u64,
    pub threads: u64,
    /// For each thread, as `ptxas` assigned them. It is 0 for a module that came as PTX.
    pub registers: u32,
    pub shared_bytes: usize,
    /// The instructions of PTX that warps ran. Hardware needs no instruction for many of the moves, and many for a division.
    pub instructions: u64,
    sectors_read: u64,
    sectors_written: u64,
    /// The sectors that were free to read again.
    sectors_cached: u64,
    /// The threads' accesses to global memory of 1, 2, 4, 8 and 16 bytes.
    accesses_by_width: [u64; 5],
    /// The extra turns that accesses to shared memory took, because lanes wanted different words of one bank.
    bank_conflicts: u64,
}

/// Counts one piece of work.
#[derive(Default)]
pub(crate) struct Meter {
    pub traffic: Traffic,
    /// Each instruction, a sector that it has read, and the mask of the bytes there.
    reads: HashSet<(usize, u64, u32)>,
    /// The sectors that a library has read and written.
    whole_operands: [HashSet<u64>; 2],
}

impl Meter {
    /// One instruction of one warp, in which each lane with an address moves `size` bytes of global memory.
    pub fn global(&mut self, instruction: usize, addresses: &[Option<u64>], size: usize, writes: bool) {
        let mut sectors: Vec<(u64, u32)> = Vec::new();
        for address in addresses.iter().flatten() {
            self.traffic.accesses_by_width[size.ilog2().min(4) as usize] += 1;
            let bytes = (u32::MAX >> (SECTOR as usize - size)) << (address % SECTOR);
            match sectors.iter_mut().rev().find(|(sector, _)| *sector == address / SECTOR) {
                Some((_, mask)) => *mask |= bytes,
                None => sectors.push((address / SECTOR, bytes)),
            }
        }
        for (sector, mask) in sectors {
            if writes {
                self.traffic.sectors_written += 1;
            } else if self.reads.insert((instruction, sector, mask)) {
                self.traffic.sectors_read += 1;
            } else {
                self.traffic.sectors_cached += 1;
            }
        }
    }

    /// The same for shared memory. It serves 128 bytes in a turn, so wide accesses go by halves or quarters of the warp.
    pub fn shared(&mut self, addresses: &[Option<u64>], size: usize) {
        let words = (size as u64).div_ceil(BANK_BYTES);
        for together in addresses.chunks(BANKS / words as usize) {
            let firsts = together.iter().flatten().map(|address| address / BANK_BYTES);
            let wanted: HashSet<u64> = firsts.flat_map(|first| first..first + words).collect();
            let mut turns = [0_u64; BANKS];
            wanted.into_iter().for_each(|word| turns[word as usize % BANKS] += 1);
            self.traffic.bank_conflicts += turns.into_iter().fold(1, u64::max) - 1;
        }
    }

    /// Bytes that a library, a copy or a fill uses. Each counts once, however often it is used.
    pub fn operand(&mut self, address: u64, size: usize, writes: bool) {
        if size > 0 {
            let sectors = address / SECTOR..(address + size as u64).div_ceil(SECTOR);
            self.whole_operands[usize::from(writes)].extend(sectors);
        }
    }

    pub fn finish(mut self) -> Traffic {
        self.traffic.sectors_read += self.whole_operands[0].len() as u64;
        self.traffic.sectors_written += self.whole_operands[1].len() as u64;
        self.traffic
    }
}

impl Traffic {
    pub fn is_empty(&self) -> bool {
        self.blocks + self.sectors_read + self.sectors_written == 0
    }

    /// The name needs no escapes, since it is an identifier of PTX.
    pub fn json(&self) -> String {
        let fields = [
            ("name", format!("\"{}\"", self.name)),
            ("blocks", self.blocks.to_string()),
            ("threads", self.threads.to_string()),
            ("registers", self.registers.to_string()),
            ("shared_bytes", self.shared_bytes.to_string()),
            ("instructions", self.instructions.to_string()),
            ("sectors_read", self.sectors_read.to_string()),
            ("sectors_written", self.sectors_written.to_string()),
            ("sectors_cached", self.sectors_cached.to_string()),
            ("accesses_by_width", format!("{:?}", self.accesses_by_width)),
            ("bank_conflicts", self.bank_conflicts.to_string()),
        ];
        format!("{{{}}}", fields.map(|(name, value)| format!("\"{name}\": {value}")).join(", "))
    }
}
