//! Recording a stretch of a compiled program as one CUDA graph.
//!
//! A graph freezes its kernels' arguments. So the program's run-time numbers lie in a table on the device, each in every
//! dtype, and the graph holds on to the scratch memory that its kernels use.

use std::cell::{Cell, RefCell};

use furnace_core::internal::backends::Recording;
use furnace_core::{DType, Result, Scalar};

use crate::allocator::Buffer;
use crate::driver::Stream;
use crate::driver::graph::Graph;
use crate::gpu::Gpu;
use crate::lock;
use crate::view::bits_of;

/// Where the launches of a thread that is recording go.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(crate) stream: Stream,
    symbols: u64,
}

impl Target {
    pub(crate) fn address_of(self, symbol: usize, dtype: DType) -> u64 {
        self.symbols + (8 * (1 + symbol * DType::REAL.len() + dtype as usize)) as u64
    }

    /// The table starts with the address of the launching thread's note, if a kernel asks for that.
    pub(crate) fn address_of_note(self) -> u64 {
        CAN_FAULT.set(true);
        self.symbols
    }
}

thread_local! {
    static TARGET: Cell<Option<Target>> = const { Cell::new(None) };
    /// The scratch memory of the kernels recorded so far, which later ones can use again.
    static SCRATCH: RefCell<Vec<Buffer>> = const { RefCell::new(Vec::new()) };
    static CAN_FAULT: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn target() -> Option<Target> {
    TARGET.get()
}

pub(crate) fn is_recording() -> bool {
    target().is_some()
}

/// The smallest of the graph's idle buffers that holds `bytes`.
pub(crate) fn take_scratch(bytes: usize) -> Option<Buffer> {
    SCRATCH.with_borrow_mut(|idle| {
        let fitting = (0..idle.len()).filter(|&at| idle[at].bytes() >= bytes).min_by_key(|&at| idle[at].bytes())?;
        Some(idle.swap_remove(fitting))
    })
}

pub(crate) fn keep_scratch(buffers: impl Iterator<Item = Buffer>) {
    SCRATCH.with_borrow_mut(|idle| idle.extend(buffers));
}

pub(crate) struct Recorded {
    gpu: &'static Gpu,
    graph: Graph,
    symbols: Buffer,
    /// The table as the host builds it.
    table: Vec<u8>,
    can_fault: bool,
    _scratch: Vec<Buffer>,
}

impl Recorded {
    pub(crate) fn new(gpu: &'static Gpu, symbols: usize, launch: &mut dyn FnMut() -> Result<()>) -> Result<Recorded> {
        gpu.with_room(|| Recorded::capture(gpu, symbols, launch))
    }

    fn capture(gpu: &'static Gpu, symbols: usize, launch: &mut dyn FnMut() -> Result<()>) -> Result<Recorded> {
        struct Stop;
        impl Drop for Stop {
            fn drop(&mut self) {
                TARGET.set(None);
            }
        }
        let symbols = gpu.allocate(8 * (1 + symbols * DType::REAL.len()))?;
        let graph = {
            let (stream, _stop) = (lock(&gpu.capture_stream), Stop);
            TARGET.set(Some(Target { stream: *stream, symbols: symbols.address }));
            Graph::capture(&gpu.context, *stream, launch)
        };
        let (can_fault, _scratch) = (CAN_FAULT.take(), SCRATCH.take());
        Ok(Recorded { gpu, graph: graph?, table: Vec::with_capacity(symbols.bytes()), symbols, can_fault, _scratch })
    }
}

impl Recording for Recorded {
    fn launch(&mut self, symbols: &[Scalar]) -> Result<()> {
        let (gpu, current) = (self.gpu, self.gpu.context.enter()?);
        if self.can_fault || !symbols.is_empty() {
            self.table.clear();
            let note = if self.can_fault { gpu.faults.watch_own(*current, gpu.stream)? } else { 0 };
            self.table.extend(note.to_le_bytes());
            for &symbol in symbols {
                self.table.extend(DType::REAL.iter().flat_map(|&dtype| bits_of(symbol, dtype).to_le_bytes()));
            }
            gpu.upload(self.symbols.address, &self.table)?;
        }
        // Another thread's product may be several launches, which use the same workspace as the graph's products.
        let between_products = lock(&gpu.blas);
        self.graph.launch(*current, gpu.stream)?;
        drop(between_products);
        if gpu.settings.sync { gpu.synchronize() } else { Ok(()) }
    }
}
