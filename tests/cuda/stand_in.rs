//! The controls of the stand-in driver, which a real one lacks.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};

pub struct StandIn(libloading::Library);

impl StandIn {
    /// The driver that this process uses, if it is the stand-in.
    pub fn find() -> Option<StandIn> {
        // SAFETY: a driver's initialisers are sound to run, and the symbol is not used.
        unsafe {
            let library = libloading::Library::new("libcuda.so").ok()?;
            library.get::<*const ()>("furnace_stand_in_calls").is_ok().then_some(StandIn(library))
        }
    }

    /// The control `name`, for which `F` must be the type that `furnace-stand-in` declares.
    unsafe fn control<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller names the type.
        *unsafe { self.0.get::<F>(&*format!("furnace_stand_in_{name}")) }.unwrap()
    }

    /// The calls so far of one function of the driver, or with an empty name of all.
    pub fn calls(&self, function: &str) -> u64 {
        let function = CString::new(function).unwrap();
        // SAFETY: that is its type, and the name is a C string.
        unsafe { self.control::<unsafe extern "C" fn(*const c_char) -> u64>("calls")(function.as_ptr()) }
    }

    pub fn kernels_run(&self) -> u64 {
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn() -> u64>("kernels_run")() }
    }

    /// The counts of each piece of work that is waited for during `f`, as `furnace-stand-in` names them.
    pub fn traffic(&self, f: impl FnOnce()) -> Vec<serde_json::Value> {
        type Receive = extern "C" fn(*mut c_void, *const u8, usize);
        extern "C" fn receive(json: *mut c_void, text: *const u8, length: usize) {
            // SAFETY: `json` is the vector below, and the stand-in lends `length` bytes.
            unsafe { (*json.cast::<Vec<u8>>()).extend_from_slice(std::slice::from_raw_parts(text, length)) }
        }
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn()>("start_counting")() };
        f();
        let mut json = Vec::<u8>::new();
        // SAFETY: that is its type.
        unsafe {
            self.control::<extern "C" fn(*mut c_void, Receive)>("stop_counting")((&raw mut json).cast(), receive)
        };
        serde_json::from_slice(&json).unwrap()
    }

    pub fn live_bytes(&self) -> u64 {
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn() -> u64>("live_bytes")() }
    }

    pub fn set_memory_limit(&self, bytes: u64) {
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn(u64)>("set_memory_limit")(bytes) }
    }

    /// After `after` more allocations, the next `count` fail.
    pub fn fail_allocations(&self, after: u64, count: u64) {
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn(u64, u64)>("fail_allocations")(after, count) }
    }

    /// Acts as if queued work had used a bad address.
    pub fn fault(&self) {
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn()>("fault")() }
    }

    pub fn discard_launches(&self, discard: bool) {
        // SAFETY: that is its type.
        unsafe { self.control::<extern "C" fn(c_int)>("discard_launches")(discard.into()) }
    }
}
