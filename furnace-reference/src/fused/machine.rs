//! Runs a program's steps, tile by tile.
//!
//! A step reads some places and writes another, and all threads write the same outputs at different positions. Slices cannot
//! say that cheaply, so this module holds pointers, and makes a slice of each only for the length of one step.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::OnceLock;
use std::{ptr, slice};

use furnace_core::Result;
use furnace_core::backend::Input;
use furnace_core::internal::Across;
use smallvec::SmallVec;

use super::gather::gather;
use super::program::{Access, LINE, Place, Program, Reduction, Work, period};
use super::uncached::{finish_writing_through, write_through};
use crate::cast::Element;
use crate::map::Source;
use crate::parallel;
use crate::simd::prefetch;
use crate::view::{Scratch, View};

enum Loaded<'a> {
    Tensor(&'a [u8]),
    Number(Element),
    Output(usize),
}

pub(super) struct Machine<'a> {
    program: &'a Program,
    loads: SmallVec<[Loaded<'a>; 8]>,
    /// Borrowed exclusively for `'a`. One that a product is writing is empty, and comes part by part.
    outputs: SmallVec<[*mut [u8]; 4]>,
    /// That output's position, and the addresses that its parts lie in.
    produced: Option<(usize, Range<usize>)>,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: threads run disjoint positions, and so touch disjoint parts of the outputs. See `run_all` and `run_part`.
unsafe impl Sync for Machine<'_> {}

impl<'a> Machine<'a> {
    /// An output that reduces all positions or columns is a row of partial results for each tile.
    pub(super) fn new(program: &'a Program, inputs: &[Input<'a>], outputs: &'a mut [&mut [u8]]) -> Self {
        assert!(inputs.len() == program.loads.len() && outputs.len() == program.outputs.len());
        let load = |(input, (load, _)): (&Input<'a>, &(furnace_core::internal::Load, Access))| match *input {
            Input::Tensor(tensor) => Loaded::Tensor(View::from(tensor).bytes),
            Input::Scalar(number) => Loaded::Number(Element::new(number, load.dtype)),
            Input::Output(output) => Loaded::Output(output),
            _ => unreachable!("the compiler makes no other input"),
        };
        let (loads, outputs) = (
            inputs.iter().zip(&program.loads).map(load).collect(),
            outputs.iter_mut().map(|output| &raw mut **output).collect(),
        );
        Machine { program, loads, outputs, produced: None, borrow: PhantomData }
    }

    /// A machine that goes on with the parts of `result`, which is output number `output`, as a product finishes them.
    pub(super) fn following(
        program: &'a Program,
        inputs: &[Input<'a>],
        outputs: &'a mut [&mut [u8]],
        output: usize,
        result: &[u8],
    ) -> Self {
        let addresses = result.as_ptr().addr()..result.as_ptr().addr() + result.len();
        Machine { produced: Some((output, addresses)), ..Self::new(program, inputs, outputs) }
    }

    pub(super) fn run_all(self) -> Result<()> {
        let (task_len, len, failure) =
            (self.program.tile * self.program.tiles_per_task, self.program.len, OnceLock::new());
        parallel::for_each(len.div_ceil(task_len), |task| {
            // SAFETY: each task has its own positions, and `self` is ours alone.
            if let Err(error) = unsafe { self.run(task * task_len..len.min((task + 1) * task_len), ptr::null_mut()) } {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// Runs the positions of one part of the product's result.
    pub(super) fn run_part(&self, part: &mut [u8]) -> Result<()> {
        let (output, addresses) = self.produced.as_ref().expect("this machine follows a product");
        let (size, address) = (self.program.outputs[*output], part.as_ptr().addr());
        assert!(
            self.program.reductions.is_empty() && addresses.start <= address && address + part.len() <= addresses.end
        );
        let (start, skipped) = ((address - addresses.start) / size, address - addresses.start);
        assert!(skipped % size == 0);
        // SAFETY: parts that are borrowed mutably at one time are disjoint, and so are their positions.
        unsafe { self.run(start..start + part.len() / size, part.as_mut_ptr().wrapping_sub(skipped)) }
    }

    /// # Safety
    /// Nothing else may run any of these positions meanwhile. With reductions, they start at a tile's edge. If there is a
    /// produced output, `produced` is its start, and may be used for these positions.
    unsafe fn run(&self, positions: Range<usize>, produced: *mut u8) -> Result<()> {
        let Program { loads, outputs, registers, register_bytes, tile, .. } = self.program;
        let mut scratch = Scratch::new(registers * register_bytes)?;
        let scratch = scratch.get_mut::<u8>().as_mut_ptr();
        let register = |number: usize| scratch.wrapping_add(number * register_bytes);
        let mut places = SmallVec::<[*mut u8; 32]>::from_elem(ptr::null_mut(), loads.len() + outputs.len());
        places.extend((0..*registers).map(register));
        // For each gathered load, where in its period the tile in its register starts.
        let mut held = SmallVec::<[usize; 8]>::from_elem(usize::MAX, loads.len());
        for start in positions.clone().step_by(*tile) {
            let len = (positions.end - start).min(*tile);
            for (output, &size) in outputs.iter().enumerate() {
                places[loads.len() + output] = match &self.produced {
                    Some((position, _)) if *position == output => produced.wrapping_add(start * size),
                    _ => self.part(output, start * size, len * size),
                };
            }
            for (number, (load, access)) in loads.iter().enumerate() {
                let (size, loaded) = (load.dtype.size(), &self.loads[number]);
                let bytes = match loaded {
                    Loaded::Tensor(bytes) => bytes,
                    Loaded::Number(element) => &element.0[..],
                    &Loaded::Output(output) => {
                        assert!(outputs[output] == size && *access == Access::Contiguous);
                        places[number] = places[loads.len() + output];
                        continue;
                    }
                };
                places[number] = match *access {
                    Access::Contiguous => bytes[start * size..][..len * size].as_ptr().cast_mut(),
                    Access::Repeated => bytes[..size].as_ptr().cast_mut(),
                    Access::Gathered(buffer) => {
                        // Only the last tile is shorter, so one that is held is long enough.
                        if std::mem::replace(&mut held[number], start % period(load)) != held[number] {
                            assert!(len * size <= *register_bytes);
                            // SAFETY: the register is this load's alone, and is long enough.
                            gather(
                                &load.axes,
                                size,
                                start,
                                unsafe { slice::from_raw_parts_mut(register(buffer), len * size) },
                                bytes,
                            );
                        }
                        register(buffer)
                    }
                };
            }
            // SAFETY: each place now holds `len` elements of the size that the steps give it, or one if it is repeated.
            unsafe { self.run_tile(&places, start, len) };
        }
        if self.program.writes_through {
            finish_writing_through();
        }
        Ok(())
    }

    /// Asks for one step's share of the next tile. Without this, the arithmetic and the waits for memory take turns.
    fn fetch_ahead(&self, places: &[*mut u8], len: usize, step: usize) {
        for &(place, size, lines) in &self.program.fetched {
            let share = places[place].wrapping_add(len * size + step * lines * LINE);
            (0..lines).for_each(|line| prefetch(share.wrapping_add(line * LINE)));
        }
    }

    /// The start of some bytes of an output, which are checked to lie in it.
    fn part(&self, output: usize, skipped: usize, len: usize) -> *mut u8 {
        assert!(skipped + len <= self.outputs[output].len());
        self.outputs[output].cast::<u8>().wrapping_add(skipped)
    }

    /// # Safety
    /// Each place is valid for `len` of its elements, or for one if it is repeated. Two are either the same or disjoint, and
    /// the outputs and registers may be written.
    unsafe fn run_tile(&self, places: &[*mut u8], start: usize, len: usize) {
        for (number, step) in self.program.steps.iter().enumerate() {
            self.fetch_ahead(places, len, number);
            let target = places[step.target.number as usize];
            let source = |Place { number, size, repeated }: Place| match places[number as usize] {
                place if place == target => Source::Output,
                // SAFETY: the place is valid, and is not the target, so nothing writes it during this step.
                place if repeated => Source::Repeated(unsafe { slice::from_raw_parts(place, size.into()) }),
                // SAFETY: as above.
                place => Source::Run(unsafe { slice::from_raw_parts(place, len * usize::from(size)) }),
            };
            let source = |slot: usize| step.sources[slot].map_or(Source::Output, source);
            let sources = [source(0), source(1), source(2)];
            // SAFETY: a target is an output or a register, and no source overlaps it.
            let target = unsafe { slice::from_raw_parts_mut(target, len * usize::from(step.target.size)) };
            match (step.work, sources[0]) {
                (Work::Map(tile), _) => assert!(tile(target, &sources).is_ok(), "nothing that can fail is fused"),
                (Work::Cast(cast), Source::Run(source)) => cast(target, source),
                // SAFETY: no step reads an output that is written through, and `run` finishes the writing.
                (Work::WriteThrough, Source::Run(source)) => unsafe { write_through(target, source) },
                (Work::Cast(_) | Work::WriteThrough, _) => unreachable!("it reads a run of its own"),
                // SAFETY: these positions are ours.
                (Work::Reduce(reduction), _) => unsafe {
                    self.reduce(&self.program.reductions[reduction], target, start, len)
                },
            }
        }
    }

    /// # Safety
    /// As for `run`.
    unsafe fn reduce(&self, Reduction { output, across, folder }: &Reduction, values: &[u8], start: usize, len: usize) {
        let (row, tile) = (self.program.row, start / self.program.tile);
        let (first, count) = match across {
            Across::All => (tile, 1),
            Across::Row => (start / row, len / row),
            Across::Column => (tile * row, row),
        };
        let bytes = count * folder.size;
        // SAFETY: these results belong to this tile alone, and no place points into a reduced output.
        let results = unsafe { slice::from_raw_parts_mut(self.part(*output, first * folder.size, bytes), bytes) };
        match across {
            Across::All => (folder.rows)(results, values, len),
            Across::Row => (folder.rows)(results, values, row),
            Across::Column => (folder.columns)(results, values, len / row, row),
        }
    }
}
