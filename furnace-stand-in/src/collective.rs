//! The collectives of NCCL. Each rank leaves a file for every rank, which reads it and removes it.
//!
//! A file starts with a line that describes the call, so ranks that disagree find out.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::error::{Code, Error, Result, fail, require};
use crate::memory::Memory;
use crate::number::{Type, read_bits, write_bits};
use crate::setting;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reduction {
    Sum,
    Product,
    Max,
    Min,
    Average,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// The meeting with which a communicator starts.
    Join,
    AllReduce(Reduction),
    Broadcast {
        root: usize,
    },
    AllGather,
}

#[derive(Clone, Copy)]
pub(crate) struct Collective {
    pub kind: Kind,
    pub from: u64,
    pub to: u64,
    pub count: usize,
    pub element: Type,
}

pub(crate) struct Communicator {
    pub device: usize,
    pub rank: usize,
    pub ranks: usize,
    /// `NotReady` if a rank did not come, `IllegalState` if the ranks disagreed.
    pub failure: Option<Code>,
    /// An aborted communicator drops the work that is queued for it.
    pub is_aborted: bool,
    folder: PathBuf,
    timeout: Duration,
    round: u64,
    sent_at: Instant,
}

fn io_failure(error: std::io::Error) -> Box<Error> {
    Error::new(Code::LaunchFailed, format!("NCCL: cannot use the ranks' folder: {error}"))
}

impl Communicator {
    pub fn new(name: &str, device: usize, rank: usize, ranks: usize) -> Self {
        let (folder, timeout) = (std::env::temp_dir().join(name), Duration::from_secs(setting("TIMEOUT", 120)));
        Self {
            device,
            rank,
            ranks,
            failure: None,
            is_aborted: false,
            folder,
            timeout,
            round: 0,
            sent_at: Instant::now(),
        }
    }

    fn file(&self, from: usize, to: usize) -> PathBuf {
        self.folder.join(format!("round-{}-from-{from}-to-{to}", self.round))
    }

    fn heading(&self, Collective { kind, count, element, .. }: &Collective) -> String {
        format!("{kind:?} of {count} {element:?} among {} ranks\n", self.ranks)
    }

    pub fn send(&mut self, collective: &Collective, memory: &mut Memory) -> Result {
        if self.is_aborted {
            return Ok(());
        }
        let mut message = self.heading(collective).into_bytes();
        let only_receives = matches!(collective.kind, Kind::Broadcast { root } if root != self.rank);
        if collective.count > 0 && !only_receives {
            let size = collective.count * collective.element.bytes();
            message.extend(memory.read(self.device, collective.from, size).map_err(|error| error.within("NCCL"))?);
        }
        fs::create_dir_all(&self.folder).map_err(io_failure)?;
        for to in 0..self.ranks {
            // Renaming makes the file appear whole.
            let (file, draft) = (self.file(self.rank, to), self.file(self.rank, to).with_extension("draft"));
            fs::write(&draft, &message).and_then(|()| fs::rename(draft, file)).map_err(io_failure)?;
        }
        self.sent_at = Instant::now();
        Ok(())
    }

    /// Returns false while some rank has yet to send.
    pub fn receive(&mut self, collective: &Collective, memory: &mut Memory) -> Result<bool> {
        if self.is_aborted {
            return Ok(true);
        }
        let parts = self.gather(collective).map_err(|error| {
            self.failure = Some(error.code);
            Error::new(Code::LaunchFailed, error.cause).within(format_args!("NCCL rank {}", self.rank))
        });
        let Some(mut parts) = parts? else { return Ok(false) };
        let result = match collective.kind {
            Kind::Join | Kind::AllGather => parts.concat(),
            Kind::Broadcast { root } => parts.swap_remove(root),
            Kind::AllReduce(reduction) => reduce(&parts, collective.element, reduction),
        };
        if !result.is_empty() {
            let to = memory.write(self.device, collective.to, result.len()).map_err(|error| error.within("NCCL"))?;
            to.copy_from_slice(&result);
        }
        Ok(true)
    }

    fn gather(&mut self, collective: &Collective) -> Result<Option<Vec<Vec<u8>>>> {
        let (heading, files) = (self.heading(collective), (0..self.ranks).map(|from| self.file(from, self.rank)));
        if let Some(late) = files.clone().position(|file| !file.exists()) {
            let (waited, call) = (self.sent_at.elapsed(), heading.trim_end());
            require!(waited < self.timeout, NotReady, "rank {late} did not come to {call} within {:?}", self.timeout);
            return Ok(None);
        }
        let messages = files.map(|file| fs::read(&file).and_then(|bytes| fs::remove_file(file).map(|()| bytes)));
        let mut messages = messages.collect::<std::io::Result<Vec<_>>>().map_err(io_failure)?;
        self.round += 1;
        for (rank, message) in messages.iter_mut().enumerate() {
            if !message.starts_with(heading.as_bytes()) {
                let theirs = String::from_utf8_lossy(message.split(|&byte| byte == b'\n').next().unwrap_or_default());
                fail!(IllegalState, "ranks disagree: this is {}, but rank {rank} has {theirs}", heading.trim_end());
            }
            message.drain(..heading.len());
        }
        Ok(Some(messages))
    }

    /// Removes the files of an unfinished round, and the folder unless another rank has yet to read from it.
    pub fn tidy(&self) {
        let others = (0..self.ranks).flat_map(|other| [self.file(other, self.rank), self.file(self.rank, other)]);
        others.for_each(|file| _ = fs::remove_file(file));
        _ = fs::remove_dir(&self.folder);
    }
}

/// Combines in the order of the ranks, and rounds after each step as the device does.
fn reduce(parts: &[Vec<u8>], element: Type, reduction: Reduction) -> Vec<u8> {
    let combine = |a: u64, b: u64| match (element, reduction) {
        (Type::Integer(_), Reduction::Sum | Reduction::Average) => a.wrapping_add(b),
        (Type::Integer(_), Reduction::Product) => a.wrapping_mul(b),
        (Type::Integer(int), Reduction::Max) => std::cmp::max_by_key(a, b, |&bits| int.rank(bits)),
        (Type::Integer(int), Reduction::Min) => std::cmp::min_by_key(a, b, |&bits| int.rank(bits)),
        (Type::Float(float), Reduction::Sum | Reduction::Average) => float.nearest(float.value(a) + float.value(b)),
        (Type::Float(float), Reduction::Product) => float.nearest(float.value(a) * float.value(b)),
        (Type::Float(float), Reduction::Max) => float.nearest(float.value(a).max(float.value(b))),
        (Type::Float(float), Reduction::Min) => float.nearest(float.value(a).min(float.value(b))),
    };
    // An average scales floats before the sum, and divides integers after it.
    let divisor = if reduction == Reduction::Average { parts.len() as u32 } else { 1 };
    let (mut result, size) = (parts[0].clone(), element.bytes());
    for (index, out) in result.chunks_exact_mut(size).enumerate() {
        let terms = parts.iter().map(|part| read_bits(&part[index * size..][..size]));
        let total = match element {
            Type::Integer(int) => terms.reduce(combine).map(|total| (int.value(total) / i128::from(divisor)) as u64),
            Type::Float(float) => {
                terms.map(|bits| float.nearest(float.value(bits) / f64::from(divisor))).reduce(combine)
            }
        };
        write_bits(out, total.unwrap_or_default());
    }
    result
}
