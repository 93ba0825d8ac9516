//! Runs a schedule's steps, tile by tile.
//!
//! A step reads some places and writes others, and all threads write the same outputs at different positions. Slices cannot
//! say that cheaply, so this module holds pointers, and makes a slice of each only for the length of one step.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;
use std::{ptr, slice};

use furnace_core::Result;
use furnace_core::internal::backends::{Across, Load};
use smallvec::SmallVec;

use super::gather::{gather, gather_rotated, rotated_run};
use super::loads::{Access, period};
use super::schedule::{Place, Reduction, Schedule, Step};
use crate::cast::Element;
use crate::map::Source;
use crate::parallel;
use crate::view::Scratch;

/// What a load reads.
pub(super) enum Loaded<'a> {
    /// From the first element on.
    Tensor(&'a [u8]),
    Number(Element),
    /// The present contents of an output.
    Output(usize),
}

pub(super) struct Machine<'a> {
    schedule: &'a Schedule,
    loads: &'a [Loaded<'a>],
    /// Borrowed exclusively for `'a`. One that a product is writing is empty, and comes part by part.
    outputs: SmallVec<[*mut [u8]; 4]>,
    produced: Option<Produced>,
    borrow: PhantomData<&'a mut [u8]>,
}

/// The output that a product is writing.
struct Produced {
    output: usize,
    addresses: Range<usize>,
}

/// What one thread has of its own.
struct Worker {
    places: SmallVec<[*mut u8; 32]>,
    /// For each gathered load, which part of its period is in its buffer.
    gathered: SmallVec<[Range<usize>; 4]>,
    _buffers: Option<Scratch>,
}

// SAFETY: threads run disjoint positions, and so touch disjoint parts of the outputs. See `run_all` and `run_part`.
unsafe impl Sync for Machine<'_> {}

impl<'a> Machine<'a> {
    /// An output that reduces all positions or columns is a row of partial results for each tile.
    pub(super) fn new(schedule: &'a Schedule, loads: &'a [Loaded<'a>], outputs: &'a mut [&mut [u8]]) -> Self {
        assert!(loads.len() == schedule.loads.len() && outputs.len() == schedule.outputs.len());
        let outputs = outputs.iter_mut().map(|output| &raw mut **output).collect();
        Machine { schedule, loads, outputs, produced: None, borrow: PhantomData }
    }

    /// Makes it go on with the parts of `result`, which is output number `output`, as a product finishes them.
    pub(super) fn following(self, output: usize, result: &[u8]) -> Self {
        let addresses = result.as_ptr().addr()..result.as_ptr().addr() + result.len();
        Machine { produced: Some(Produced { output, addresses }), ..self }
    }

    pub(super) fn run_all(self) -> Result<()> {
        assert!(self.produced.is_none());
        let (len, task_len) = (self.schedule.len, self.schedule.tile.saturating_mul(self.schedule.tiles_per_task));
        // SAFETY: each task has its own positions, and `self` is ours alone.
        let run_task = |task: usize| unsafe {
            self.run(task * task_len..task * task_len + task_len.min(len - task * task_len), ptr::null_mut())
        };
        if len <= task_len {
            return run_task(0);
        }
        let failure = OnceLock::new();
        parallel::for_each(len.div_ceil(task_len), |task| {
            if let Err(error) = run_task(task) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Runs the positions of one part of the product's result.
    pub(super) fn run_part(&self, part: &mut [u8]) -> Result<()> {
        let Produced { output, addresses } = self.produced.as_ref().expect("this machine follows a product");
        let address = part.as_ptr().addr();
        assert!(self.schedule.reductions.is_empty());
        assert!(addresses.start <= address && address + part.len() <= addresses.end);
        let (skipped, size) = (address - addresses.start, self.schedule.outputs[*output]);
        assert!(skipped % size == 0);
        let positions = skipped / size..(skipped + part.len()) / size;
        // SAFETY: parts that are borrowed mutably at one time are disjoint, and so are their positions.
        unsafe { self.run(positions, part.as_mut_ptr().wrapping_sub(skipped)) }
    }

    /// # Safety
    /// Nothing else may run any of these positions meanwhile. With reductions, they start at a tile's edge. If there is a
    /// produced output, `produced` is its start, and may be used for these positions.
    unsafe fn run(&self, positions: Range<usize>, produced: *mut u8) -> Result<()> {
        assert!(positions.end <= self.schedule.len);
        let mut worker = self.new_worker()?;
        let mut start = positions.start;
        while start < positions.end {
            let len = self.tile_len(start).min(positions.end - start);
            self.find_outputs(&mut worker, start, len, produced);
            self.find_loads(&mut worker, start, len);
            // SAFETY: each place now holds the elements that the steps expect there.
            unsafe { self.run_tile(&worker.places, start, len)? };
            start += len;
        }
        Ok(())
    }

    /// The length of the longest tile that can begin at a position.
    fn tile_len(&self, start: usize) -> usize {
        let in_runs = self.schedule.loads.iter().filter(|(_, access)| matches!(access, Access::InRuns { .. }));
        let runs = in_runs.filter_map(|(load, _)| load.axes.last());
        runs.fold(self.schedule.tile, |len, &(run, _)| len.min(run - start % run))
    }

    fn new_worker(&self) -> Result<Worker> {
        let Schedule { loads, outputs, buffers, buffer_bytes, .. } = self.schedule;
        let mut places = SmallVec::from_elem(ptr::null_mut(), loads.len() + outputs.len());
        if *buffers == 0 {
            return Ok(Worker { places, gathered: SmallVec::new(), _buffers: None });
        }
        let mut scratch = Scratch::new(buffers * buffer_bytes)?;
        let first = scratch.get_mut::<u8>().as_mut_ptr();
        places.extend((0..*buffers).map(|buffer| first.wrapping_add(buffer * buffer_bytes)));
        Ok(Worker { places, gathered: SmallVec::from_elem(0..0, loads.len()), _buffers: Some(scratch) })
    }

    fn find_outputs(&self, worker: &mut Worker, start: usize, len: usize, produced: *mut u8) {
        for (output, &size) in self.schedule.outputs.iter().enumerate() {
            worker.places[self.loads.len() + output] = match &self.produced {
                Some(product) if product.output == output => produced.wrapping_add(start * size),
                _ => self.part(output, start * size, len * size),
            };
        }
    }

    fn find_loads(&self, worker: &mut Worker, start: usize, len: usize) {
        let (first_output, first_buffer) = (self.loads.len(), self.loads.len() + self.outputs.len());
        for (number, (load, access)) in self.schedule.loads.iter().enumerate() {
            let size = load.dtype.size();
            let bytes = match &self.loads[number] {
                Loaded::Tensor(bytes) => bytes,
                Loaded::Number(element) => &element.0[..],
                &Loaded::Output(output) => {
                    assert!(self.schedule.outputs[output] == size && *access == Access::Contiguous);
                    worker.places[number] = worker.places[first_output + output];
                    continue;
                }
            };
            let (run_start, run_len) = load.rotation.map_or((0, 0), |rotation| rotated_run(rotation, start));
            worker.places[number] = match *access {
                Access::Contiguous => bytes[start * size..][..len * size].as_ptr().cast_mut(),
                Access::Repeated | Access::ByRows => bytes[..load.extent() * size].as_ptr().cast_mut(),
                Access::InRuns { is_repeated } => bytes[offset_of(load, start) * size..]
                    [..if is_repeated { size } else { len * size }]
                    .as_ptr()
                    .cast_mut(),
                // Most tiles of a rolled tensor are one run of it.
                Access::Gathered(_) if len <= run_len => bytes[run_start * size..][..len * size].as_ptr().cast_mut(),
                Access::Gathered(buffer) => {
                    let buffer = worker.places[first_buffer + buffer];
                    let (phase, held) = (start % period(load), &mut worker.gathered[number]);
                    if held.start != phase || held.len() < len {
                        *held = phase..phase + len;
                        assert!(len * size <= self.schedule.buffer_bytes);
                        // SAFETY: the buffer is this load's alone, and is long enough.
                        let target = unsafe { slice::from_raw_parts_mut(buffer, len * size) };
                        match load.rotation {
                            Some(rotation) => gather_rotated(rotation, size, start, target, bytes),
                            None => gather(&load.axes, size, start, target, bytes),
                        }
                    }
                    buffer
                }
            };
        }
    }

    /// The start of some bytes of an output, which are checked to lie in it.
    fn part(&self, output: usize, skipped: usize, len: usize) -> *mut u8 {
        assert!(skipped + len <= self.outputs[output].len());
        self.outputs[output].cast::<u8>().wrapping_add(skipped)
    }

    /// # Safety
    /// Each place is valid for `len` of its elements, for one if it is repeated, and for the whole load if that goes by rows. Two
    /// are either the same or disjoint, and the outputs and buffers may be written.
    unsafe fn run_tile(&self, places: &[*mut u8], start: usize, len: usize) -> Result<()> {
        // SAFETY: promised by the caller. No step reads the place that it writes through a slice.
        let read = |place: Place, len: usize| unsafe { slice::from_raw_parts(places[place.number], len * place.size) };
        // SAFETY: as above. A target is an output or a buffer.
        let write = |place: Place| unsafe { slice::from_raw_parts_mut(places[place.number], len * place.size) };
        for step in &self.schedule.steps {
            match *step {
                Step::Map { function, tile, target, sources } => {
                    let source = |source: Option<Place>| match source {
                        Some(place) if place.is_repeated => Source::Repeated(read(place, 1)),
                        Some(place) if places[place.number] != places[target.number] => Source::Run(read(place, len)),
                        _ => Source::Output,
                    };
                    tile(write(target), &sources.map(source)).map_err(|error| error.during(function))?;
                }
                Step::Cast { cast, target, source } => {
                    assert!(places[source.number] != places[target.number], "a cast cannot work in place");
                    cast(write(target), read(source, len));
                }
                // SAFETY: promised by the caller.
                Step::Native(ref native) => unsafe { native.run(places, start, len)? },
                Step::Reduce { reduction, source, lanes } => {
                    let reduction = &self.schedule.reductions[reduction];
                    let (first, count) = self.results_of_tile(reduction.across, start, len);
                    let values = read(source, lanes.map_or(len, |lanes| count * lanes));
                    // SAFETY: these results belong to this tile alone.
                    unsafe { self.reduce(reduction, values, first, count) };
                }
            }
        }
        Ok(())
    }

    /// The first of the results that a tile gives, and their number.
    fn results_of_tile(&self, across: Across, start: usize, len: usize) -> (usize, usize) {
        let (row, tile) = (self.schedule.row, start / self.schedule.tile);
        match across {
            Across::All => (tile, 1),
            Across::Row => (start / row, len / row),
            Across::Column => (tile * row, row),
        }
    }

    /// # Safety
    /// Nothing else may touch these results meanwhile.
    unsafe fn reduce(
        &self,
        Reduction { output, across, folder }: &Reduction,
        values: &[u8],
        first: usize,
        count: usize,
    ) {
        let bytes = count * folder.size;
        // SAFETY: promised by the caller, and no place points into a reduced output.
        let results = unsafe { slice::from_raw_parts_mut(self.part(*output, first * folder.size, bytes), bytes) };
        match across {
            Across::All | Across::Row => (folder.rows)(results, values, values.len() / bytes),
            Across::Column => (folder.columns)(results, values, values.len() / bytes, count),
        }
    }
}

/// Where a load has the element of a position.
fn offset_of(load: &Load, mut position: usize) -> usize {
    let mut offset = 0;
    for &(len, stride) in load.axes[1..].iter().rev() {
        offset += position % len * stride;
        position /= len;
    }
    offset + position * load.axes[0].1
}
