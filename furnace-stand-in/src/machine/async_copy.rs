//! `cp.async`. Hardware may write at any time from the start of a copy to the wait for it, so here it writes at both: NaNs
//! at the start, and the data at the wait. A read that comes too early then sees NaNs, or is found to be a race.

use super::Block;
use super::warp::Warp;
use crate::error::Result;
use crate::ptx::{AsyncCopy, Lanes, Operation, Place, STAGED_ADDRESS, STAGED_WORDS, Source, WARP_SIZE, lanes};

/// A warp's copies that have started, and that it has not waited for.
#[derive(Default)]
pub(super) struct CopiesInFlight {
    copies: Vec<InFlight>,
    /// How many groups each lane has closed.
    commits: Lanes,
}

struct InFlight {
    /// The instruction that started it.
    at: usize,
    lanes: u32,
    /// The number of the group that it belongs to in each lane.
    groups: Lanes,
    addresses: Lanes,
    words: [Lanes; 4],
}

impl Warp {
    pub(super) fn async_copy(&mut self, block: &mut Block, at: usize, active: u32, instruction: &AsyncCopy) -> Result {
        if matches!(instruction, AsyncCopy::Commit | AsyncCopy::WaitAll) {
            lanes(active).for_each(|lane| self.in_flight.commits[lane] += 1);
        }
        match instruction {
            AsyncCopy::Start { to, from, bytes, read } => {
                let read = read.map_or([*bytes as u64; WARP_SIZE], |read| *self.read(block.module, read));
                let mut readers = 0;
                for lane in lanes(active) {
                    match read[lane] as u32 as usize {
                        0 => {}
                        size if size == *bytes => readers |= 1 << lane,
                        _ => return Err(self.fault(block, lane, at, "a copy of a part of its size is unsupported")),
                    }
                }
                self.start_copy(block, at, [active, readers], [to, from], bytes / 4)
            }
            AsyncCopy::Commit => Ok(()),
            AsyncCopy::Wait { left } => self.complete_copies(block, active, self.read(block.module, *left)[0]),
            AsyncCopy::WaitAll => self.complete_copies(block, active, 0),
        }
    }

    fn start_copy(
        &mut self,
        block: &mut Block,
        at: usize,
        [active, readers]: [u32; 2],
        [to, from]: [&Place; 2],
        count: usize,
    ) -> Result {
        self.stage(&[[0; WARP_SIZE]; 4]);
        if readers != 0 {
            self.load(block, at, readers, &STAGED_WORDS[..count], from)?;
        }
        self.in_flight.copies.push(InFlight {
            at,
            lanes: active,
            groups: self.in_flight.commits,
            addresses: *self.read(block.module, to.base),
            words: STAGED_WORDS.map(|register| self.registers[register as usize]),
        });
        self.stage(&[[u64::MAX; WARP_SIZE]; 4]);
        self.store(block, at, active, &STAGED_WORDS.map(Source::Register)[..count], to)
    }

    fn complete_copies(&mut self, block: &mut Block, active: u32, groups_left: u64) -> Result {
        let module = block.module;
        for mut copy in std::mem::take(&mut self.in_flight.copies) {
            let Operation::AsyncCopy(AsyncCopy::Start { to, bytes, .. }) = &module.code[copy.at].operation else {
                unreachable!("only that starts a copy")
            };
            let is_due = |lane: &usize| copy.groups[*lane] + groups_left < self.in_flight.commits[*lane];
            let due = lanes(copy.lanes & active).filter(is_due).fold(0, |mask, lane| mask | 1 << lane);
            if due != 0 {
                self.stage(&copy.words);
                self.write(STAGED_ADDRESS, &copy.addresses, due);
                let place = Place { base: Source::Register(STAGED_ADDRESS), ..*to };
                self.store(block, copy.at, due, &STAGED_WORDS.map(Source::Register)[..bytes / 4], &place)?;
            }
            copy.lanes &= !due;
            if copy.lanes != 0 {
                self.in_flight.copies.push(copy);
            }
        }
        Ok(())
    }

    fn stage(&mut self, words: &[Lanes; 4]) {
        for (register, words) in STAGED_WORDS.into_iter().zip(words) {
            self.write(register, words, u32::MAX);
        }
    }
}
