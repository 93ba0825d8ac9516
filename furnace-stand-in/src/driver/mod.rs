//! The state of the driver: devices, handles and memory, all behind one lock.

mod capture;
mod stream;
mod work;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::collective::Communicator;
use crate::convolution::{Slide, Tensor};
use crate::error::{Code, Error, Result, fail, require};
use crate::machine::Machine;
use crate::memory::Memory;
use crate::ptx::Module;
use crate::setting;
use crate::traffic::Traffic;
pub(crate) use capture::CaptureMode;
pub(crate) use stream::{Mark, wait_for};
pub(crate) use work::Work;

pub(crate) const DEVICE_MEMORY: u64 = 8 << 30;

/// What the program holds in place of a pointer. No two objects ever have the same one, whatever their kinds.
pub(crate) type Handle = usize;

/// The live objects of one kind.
pub(crate) struct Handles<T> {
    kind: &'static str,
    objects: BTreeMap<Handle, T>,
}

impl<T> Handles<T> {
    fn new(kind: &'static str) -> Self {
        Self { kind, objects: BTreeMap::new() }
    }

    pub fn add(&mut self, object: T) -> Handle {
        use std::sync::atomic::{AtomicUsize, Ordering};
        static NEXT: AtomicUsize = AtomicUsize::new(1 << 20);
        let handle = NEXT.fetch_add(16, Ordering::Relaxed);
        self.objects.insert(handle, object);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Result<&mut T> {
        match self.objects.get_mut(&handle) {
            Some(object) => Ok(object),
            None => fail!(InvalidHandle, "{handle:#x} is not a live {}", self.kind),
        }
    }

    pub fn remove(&mut self, handle: Handle) -> Result {
        self.get(handle)?;
        self.objects.remove(&handle);
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct Device {
    /// How often its primary context is retained.
    pub retained: usize,
    pub allocations: u64,
    pub bytes: u64,
}

pub(crate) struct LoadedModule {
    pub device: usize,
    pub module: Arc<Module>,
    /// A handle for each kernel.
    pub functions: Vec<Handle>,
}

#[derive(Clone)]
pub(crate) struct Function {
    pub device: usize,
    pub module: Arc<Module>,
    pub kernel: usize,
    pub most_dynamic_shared: usize,
}

pub(crate) struct Event {
    pub device: usize,
    pub is_timed: bool,
    pub recorded: Option<(Mark, std::time::Instant)>,
}

#[derive(Clone)]
pub(crate) struct Graph {
    pub device: usize,
    pub work: Arc<[Work]>,
}

#[derive(Clone, Copy)]
pub(crate) struct Blas {
    pub device: usize,
    pub stream: Handle,
    pub workspace: Option<(u64, usize)>,
    pub allows_tf32: bool,
}

/// One of cuBLASLt's objects. An operation and a preference hold their attributes by number.
pub(crate) enum BlasLt {
    Handle { device: usize },
    Operation([u64; 9]),
    Preference([u64; 9]),
    Layout { data_type: i32, sizes: [usize; 2], leading: i64 },
}

/// One of cuDNN's objects. A descriptor is blank until it is set.
pub(crate) enum Dnn {
    Handle { device: usize, stream: Handle },
    Tensor(Option<Tensor>),
    Filter(Option<Tensor>),
    Convolution { slides: Vec<Slide>, groups: usize, math: i32 },
}

pub(crate) struct Driver {
    pub is_initialized: bool,
    pub devices: Vec<Device>,
    pub memory: Memory,
    pub memory_limit: u64,
    /// The allocations that are to succeed, and those that are then to fail.
    pub planned_failures: (u64, u64),
    pub pinned: BTreeMap<usize, Vec<u128>>,
    pub modules: Handles<LoadedModule>,
    pub functions: Handles<Function>,
    pub events: Handles<Event>,
    pub graphs: Handles<Graph>,
    pub executables: Handles<Graph>,
    pub blas: Handles<Blas>,
    pub blas_lt: Handles<BlasLt>,
    pub dnn: Handles<Dnn>,
    pub communicators: Handles<Communicator>,
    pub kernels_run: u64,
    /// The work so far, while traffic is being counted.
    pub traffic: Option<Vec<Traffic>>,
    machine: Machine,
    /// Every stream there ever was, starting with the default stream of each device.
    streams: Vec<stream::Stream>,
    stream_handles: Handles<usize>,
    /// The first fault in queued work.
    pub fault: Option<Code>,
    fault_is_reported: bool,
}

thread_local! {
    /// The device whose context is current.
    pub(crate) static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(crate) fn lock() -> MutexGuard<'static, Driver> {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| Mutex::new(Driver::new()));
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks a driver that is initialised and has reported no fault.
pub(crate) fn working() -> Result<MutexGuard<'static, Driver>> {
    let driver = lock();
    require!(driver.is_initialized, NotInitialized, "cuInit has not been called");
    match driver.fault {
        Some(code) if driver.fault_is_reported => Err(Error::quiet(code)),
        _ => Ok(driver),
    }
}

/// Locks the driver for a call that needs a current context, and gives that context's device.
pub(crate) fn in_context() -> Result<(MutexGuard<'static, Driver>, usize)> {
    let driver = working()?;
    let Some(device) = CURRENT.get() else { fail!(InvalidContext, "no context is current on this thread") };
    require!(driver.devices[device].retained > 0, InvalidContext, "the current context has been released");
    Ok((driver, device))
}

/// Checks that an object of `owner` is used with that device's context current.
pub(crate) fn belongs(object: &str, owner: usize, current: usize) -> Result {
    require!(owner == current, InvalidContext, "the {object} belongs to device {owner}, but {current} is current");
    Ok(())
}

impl Driver {
    fn new() -> Self {
        let devices = 0..setting("DEVICES", 2) as usize;
        Self {
            is_initialized: false,
            devices: devices.clone().map(|_| Device::default()).collect(),
            memory: Memory::default(),
            memory_limit: DEVICE_MEMORY,
            planned_failures: (0, 0),
            pinned: BTreeMap::new(),
            modules: Handles::new("module"),
            functions: Handles::new("function"),
            events: Handles::new("event"),
            graphs: Handles::new("graph"),
            executables: Handles::new("executable graph"),
            blas: Handles::new("cuBLAS handle"),
            blas_lt: Handles::new("object of cuBLASLt"),
            dnn: Handles::new("object of cuDNN"),
            communicators: Handles::new("communicator"),
            kernels_run: 0,
            traffic: None,
            machine: Machine::new(setting("SEED", 0)),
            streams: devices.map(|device| stream::Stream::new(device, true)).collect(),
            stream_handles: Handles::new("stream"),
            fault: None,
            fault_is_reported: false,
        }
    }

    pub fn device(&mut self, ordinal: i32) -> Result<&mut Device> {
        match self.devices.get_mut(ordinal as usize) {
            Some(device) => Ok(device),
            None => fail!(InvalidDevice, "there is no device {ordinal}"),
        }
    }

    pub fn free_bytes(&self, device: usize) -> u64 {
        self.memory_limit.saturating_sub(self.devices[device].bytes)
    }

    /// Modules and graphs take device memory too, though it is not counted.
    pub fn need_room(&self, device: usize) -> Result {
        if self.free_bytes(device) == 0 { Err(Error::quiet(Code::OutOfMemory)) } else { Ok(()) }
    }

    pub fn allocate(&mut self, device: usize, size: usize) -> Result<u64> {
        require!(size > 0, InvalidValue, "cannot allocate no bytes");
        let fits = size as u64 <= self.free_bytes(device);
        match &mut self.planned_failures {
            (0, failures @ 1..) => *failures -= 1,
            (successes, _) if fits => {
                *successes = successes.saturating_sub(1);
                self.devices[device].allocations += 1;
                self.devices[device].bytes += size as u64;
                return Ok(self.memory.allocate(device, size));
            }
            _ => {}
        }
        Err(Error::quiet(Code::OutOfMemory))
    }

    pub fn free(&mut self, address: u64) -> Result {
        let (device, size) = self.memory.describe(address)?;
        self.memory.free(address);
        self.devices[device].allocations -= 1;
        self.devices[device].bytes -= size as u64;
        Ok(())
    }

    /// Whether these bytes of the host lie in one page-locked allocation.
    pub fn is_pinned(&self, address: usize, size: usize) -> bool {
        let nearest = self.pinned.range(..=address).next_back();
        nearest.is_some_and(|(start, words)| address.saturating_add(size) <= start + size_of_val(&words[..]))
    }
}
