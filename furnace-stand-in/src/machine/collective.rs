//! Shuffles, votes and `__syncwarp`.

use super::Block;
use super::race::WarpSync;
use super::warp::Warp;
use crate::error::Result;
use crate::ptx::{Collective, Shuffle, Source, Tally, WARP_SIZE, lanes};

/// The lane that a shuffle reads, if it lies within the reader's segment of the warp.
fn source_lane(mode: Shuffle, lane: usize, operand: u64, bounds: u64) -> Option<usize> {
    let (operand, clamp, segment) = (operand as usize & 31, bounds as usize & 31, bounds as usize >> 8 & 31);
    let limit = lane & segment | clamp & !segment;
    match mode {
        Shuffle::Up => lane.checked_sub(operand).filter(|&source| source >= limit),
        Shuffle::Down => Some(lane + operand).filter(|&source| source <= limit),
        Shuffle::Butterfly => Some(lane ^ operand).filter(|&source| source <= limit),
        Shuffle::Index => Some(lane & segment | operand & !segment).filter(|&source| source <= limit),
    }
}

impl Warp {
    /// Carries the operation out for those lanes whose partners have all arrived, and returns them.
    pub(super) fn collective(
        &mut self,
        block: &mut Block,
        at: usize,
        arrived: u32,
        members: Source,
        kind: &Collective,
    ) -> Result<u32> {
        let module = block.module;
        let members = self.read(module, members).map(|mask| mask as u32 & self.live);
        if let Some(lane) = lanes(arrived).find(|&lane| members[lane] >> lane & 1 == 0) {
            return Err(self.fault(block, lane, at, "the thread is not in its own mask"));
        }
        let done = lanes(arrived).filter(|&lane| members[lane] & !arrived == 0).fold(0, |mask, lane| mask | 1 << lane);
        match *kind {
            Collective::Synchronize => {
                let time = block.clock.tick();
                lanes(done).for_each(|lane| self.syncs[lane] = WarpSync { time, members: members[lane] });
            }
            Collective::Matrix(_) if done == 0 => {}
            Collective::Matrix(ref instruction) if done == u32::MAX => self.matrix(block, at, instruction)?,
            Collective::Matrix(_) => {
                return Err(self.fault(block, done.trailing_zeros() as usize, at, "it needs all 32 lanes of the warp"));
            }
            Collective::Vote { to, from, tally } => {
                let truths = self.truths(module, from);
                let results = members.map(|members| match tally {
                    Tally::All => u64::from(truths & members == members),
                    Tally::Any => u64::from(truths & members != 0),
                    Tally::Count | Tally::Ballot => u64::from(truths & members),
                });
                self.write(to, &results, done);
            }
            Collective::Shuffle { to, in_range, from, mode } => {
                let [values, operands, bounds] = from.map(|source| self.read(module, source));
                let (mut results, mut found) = ([0; WARP_SIZE], [0; WARP_SIZE]);
                for lane in lanes(done) {
                    let source = source_lane(mode, lane, operands[lane], bounds[lane]);
                    found[lane] = source.is_some().into();
                    let source = source.unwrap_or(lane);
                    if members[lane] >> source & 1 == 0 {
                        let why = if self.live >> source & 1 == 0 { "has exited" } else { "is not in the mask" };
                        return Err(self.fault(block, lane, at, &format!("shuffle from lane {source}, which {why}")));
                    }
                    results[lane] = values[source];
                }
                self.write(to, &results, done);
                self.write(in_range, &found, done);
            }
        }
        Ok(done)
    }
}
