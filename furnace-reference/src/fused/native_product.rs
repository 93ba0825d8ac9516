//! Choosing, keeping and calling the native code of a small product and the kernel after it.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use furnace_core::Result;
use furnace_core::backend::Op;
use furnace_core::internal::backends::Kernel;

use super::loads::Access;
use super::machine::Loaded;
use super::native_pass::{Arguments, NativePass, lane_bits};
use super::pass::Role;
use super::product_code::{Geometry, Strips};
use super::schedule::{Schedule, Step};
use crate::matmul::{Packed, Panels, TILE_ROWS, is_summed_by_one_tile, lanes_and_width, task_count};
use crate::matrix::Mat;
use crate::native::Function;
use crate::parallel;
use crate::simd::Real;

/// A larger right factor leaves the first caches, and its product takes so long that the pass after it does not count.
const LARGEST_FACTOR_BYTES: usize = 64 << 10;
/// The kernel's code is repeated for each row of a tile.
const MOST_INSTRUCTIONS: usize = 16;
/// The rows of one strip are addressed by 32-bit offsets.
const LARGEST_STRIDE: usize = 1 << 20;
/// Programs share kernels, so one may meet several geometries. Further ones run as two steps.
const MOST_GEOMETRIES: usize = 8;

pub(super) struct NativeProducts {
    kernel: Kernel,
    made: RwLock<Vec<(Geometry, Option<Arc<Functions>>)>>,
}

/// For the full strips, and for the rows after them.
struct Functions {
    full: Function,
    rest: Option<Function>,
}

/// The right factor, as it lies or as the compiler has packed it.
pub(super) enum Right<'a, T> {
    Matrix(Mat<'a, T>),
    Panels(Panels<'a, T>),
}

impl NativeProducts {
    /// `None` unless the kernel follows a matrix product, and is one native pass that reads each operand where it lies.
    pub(super) fn new(kernel: &Kernel, schedule: &Schedule) -> Option<Box<NativeProducts>> {
        let is_direct = |access: &Access| matches!(access, Access::Contiguous | Access::Repeated | Access::ByRows);
        let suits = matches!(*kernel.producer.as_ref()?.op, Op::Matmul(_))
            && matches!(schedule.steps[..], [Step::Native(_)])
            && schedule.loads.iter().all(|(_, access)| is_direct(access))
            && kernel.instructions.len() <= MOST_INSTRUCTIONS;
        suits.then(|| Box::new(NativeProducts { kernel: kernel.clone(), made: RwLock::default() }))
    }

    /// Computes the product and the kernel, or says that it has done nothing.
    pub(super) fn run<T: Real>(
        &self,
        native: &NativePass,
        (left, right): (Mat<T>, Right<T>),
        loads: &[Loaded],
        outputs: &mut [&mut [u8]],
    ) -> Result<bool> {
        let ((lanes, panel_width), pass) = (lanes_and_width(T::zero()), &native.pass);
        let (m, k) = (left.rows(), left.cols());
        let n = self.kernel.len / m.max(1);
        let width = n.min(panel_width);
        let is_near =
            |role: Role| !matches!(role, Role::Rows { stride } | Role::PerRow { stride } if stride > LARGEST_STRIDE);
        let suits = is_summed_by_one_tile([m, k, n])
            && k * n * size_of::<T>() <= LARGEST_FACTOR_BYTES
            && (pass.shape.is_double, pass.shape.lanes) == (T::IS_DOUBLE, lanes)
            && width.is_multiple_of(lanes)
            && n.is_multiple_of(width)
            && pass.row.is_none_or(|row| row == n)
            && pass.operands.iter().all(|operand| is_near(operand.role))
            && left.has_contiguous_rows()
            && left.row_stride() <= LARGEST_STRIDE;
        if !suits {
            return Ok(false);
        }
        let packed;
        let right = match right {
            Right::Panels(panels) => panels,
            Right::Matrix(matrix) => match Panels::in_place(matrix).filter(|_| matrix.row_stride() <= 2 * n) {
                Some(panels) => panels,
                None => {
                    packed = Packed::new(matrix)?;
                    packed.panels()
                }
            },
        };
        assert!((right.rows(), right.cols(), m * n) == (k, n, self.kernel.len));
        let produced = self.kernel.producer.as_ref().expect("it follows a product").output;
        let product = loads.iter().position(|load| matches!(*load, Loaded::Output(output) if output == produced));
        let geometry = Geometry {
            sizes: [m, k, n],
            left_stride: left.row_stride(),
            width,
            right_stride: right.row_stride(),
            panel_stride: right.panel_stride(),
            product: product.expect("a load reads the product"),
        };
        let Some(functions) = self.functions(native, geometry) else { return Ok(false) };

        let mut arguments = Arguments::from_slice(&[0, address_of(left.address(0, 0)), address_of(right.first())]);
        arguments.extend(self.operands(native, loads, outputs));
        let arguments_from = |row: usize, strips: usize| {
            let row_bytes = pass.operands.iter().map(|operand| operand.row_bytes(n, pass.shape));
            let steps = [0, left.row_stride() * size_of::<T>(), 0].into_iter().chain(row_bytes);
            let mut moved: Arguments =
                arguments.iter().zip(steps).map(|(start, step)| start + (row * step) as u64).collect();
            moved[0] = strips as u64;
            moved
        };
        let (strips, failure) = (m / TILE_ROWS, OnceLock::new());
        let per_task = strips.div_ceil(task_count(1, m, k, n));
        parallel::for_each(strips.div_ceil(per_task), |task| {
            let (first, end) = (task * per_task, strips.min((task + 1) * per_task));
            let rest = functions.rest.as_ref().filter(|_| end == strips).map(|rest| (rest, strips, 1));
            for (function, strip, count) in [(&functions.full, first, end - first)].into_iter().chain(rest) {
                // SAFETY: the code was made for this geometry, `operands` has checked that each operand covers all positions, and
                // the outputs are borrowed exclusively. Each task writes rows of its own, and reads no others of an output.
                if let Err(error) = unsafe { function.call(&arguments_from(strip * TILE_ROWS, count)) } {
                    failure.get_or_init(|| error);
                }
            }
        });
        failure.into_inner().map_or(Ok(true), Err)
    }

    /// The word for each operand of the pass, for the first row.
    fn operands(&self, native: &NativePass, loads: &[Loaded], outputs: &mut [&mut [u8]]) -> Arguments {
        let outputs: smallvec::SmallVec<[*mut [u8]; 4]> = outputs.iter_mut().map(|output| &raw mut **output).collect();
        let mut words = Arguments::new();
        for operand in &native.pass.operands {
            let (bytes, elements): (*const [u8], usize) = match loads.get(operand.place) {
                None => (outputs[operand.place - loads.len()], self.kernel.len),
                Some(&Loaded::Output(output)) => (outputs[output], self.kernel.len),
                Some(&Loaded::Tensor(bytes)) => (bytes, self.kernel.loads[operand.place].extent()),
                Some(Loaded::Number(element)) => (&element.0[..], self.kernel.loads[operand.place].extent()),
            };
            assert!(elements * operand.dtype.size() <= bytes.len());
            words.push(match operand.role {
                // SAFETY: it has an element, as was just checked.
                Role::Repeated => unsafe { lane_bits(bytes.cast(), operand.dtype) },
                _ => address_of(bytes.cast::<u8>()),
            });
        }
        words
    }

    /// `None` if there are too many already, or the system refuses executable memory.
    fn functions(&self, native: &NativePass, geometry: Geometry) -> Option<Arc<Functions>> {
        let find = |made: &[(Geometry, Option<Arc<Functions>>)]| {
            made.iter().find(|(known, _)| *known == geometry).map(|(_, functions)| functions.clone())
        };
        if let Some(functions) = find(&self.made.read().unwrap_or_else(PoisonError::into_inner)) {
            return functions;
        }
        let mut made = self.made.write().unwrap_or_else(PoisonError::into_inner);
        if find(&made).is_none() && made.len() < MOST_GEOMETRIES {
            made.push((geometry, self.make(native, geometry).map(Arc::new)));
        }
        find(&made).flatten()
    }

    fn make(&self, native: &NativePass, geometry: Geometry) -> Option<Functions> {
        let name = format!("matmul+{}", native.pass.name(&self.kernel));
        let function = |rows: usize| {
            Function::new(
                &Strips { kernel: &self.kernel, pass: &native.pass, geometry, rows }.code(native.target),
                &name,
            )
        };
        let rest = match geometry.sizes[0] % TILE_ROWS {
            0 => None,
            rows => Some(function(rows)?),
        };
        Some(Functions { full: function(TILE_ROWS)?, rest })
    }

    /// The code of the full strips, for each geometry that has run.
    pub(super) fn listing(&self, native: &NativePass) -> String {
        let listing = |&(geometry, _): &(Geometry, _)| {
            Function::listing(
                &Strips { kernel: &self.kernel, pass: &native.pass, geometry, rows: TILE_ROWS }.code(native.target),
            )
        };
        self.made.read().unwrap_or_else(PoisonError::into_inner).iter().map(listing).collect()
    }
}

fn address_of<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}
