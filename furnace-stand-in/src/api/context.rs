//! Initialisation, devices, contexts and the names of errors.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::atomic::Ordering;

use super::control::DISCARDS_LAUNCHES;
use super::launch::{MOST_BLOCK, MOST_GRID, MOST_SHARED, MOST_SHARED_ON_REQUEST, MOST_THREADS};
use super::{Out, answer, call};
use crate::driver::{CURRENT, DEVICE_MEMORY, Handle, in_context, lock, wait_for, working};
use crate::error::{CODES, Code, Error, Result, fail, require};
use crate::setting;

/// Each device has only its primary context, and their handles count up from here.
const FIRST_CONTEXT: Handle = 0x1000;

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> c_int {
    call!(cuInit, || {
        require!(flags == 0, InvalidValue, "the flags must be zero");
        let planned = setting("INIT_STATUS", 0);
        if let Some(&(code, ..)) = CODES.iter().find(|(code, ..)| planned != 0 && *code as u64 == planned) {
            return Err(Error::quiet(code));
        }
        let mut driver = lock();
        driver.is_initialized = !driver.devices.is_empty();
        if driver.is_initialized { Ok(()) } else { Err(Error::quiet(Code::NoDevice)) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> c_int {
    call!(cuDriverGetVersion, || answer(version, setting("DRIVER_VERSION", 13000) as c_int))
}

fn describe(error: c_int) -> Result<(&'static CStr, &'static CStr)> {
    match CODES.iter().find(|(code, ..)| *code as c_int == error) {
        Some(&(_, name, text)) => Ok((name, text)),
        None => fail!(InvalidValue, "the error {error} is unknown"),
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: c_int, name: Out<*const c_char>) -> c_int {
    call!(cuGetErrorName, || answer(name, describe(error)?.0.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(error: c_int, text: Out<*const c_char>) -> c_int {
    call!(cuGetErrorString, || answer(text, describe(error)?.1.as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> c_int {
    call!(cuDeviceGetCount, || answer(count, working()?.devices.len() as c_int))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> c_int {
    call!(cuDeviceGet, || {
        working()?.device(ordinal)?;
        answer(device, ordinal)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int) -> c_int {
    call!(cuDeviceGetName, || {
        working()?.device(device)?;
        require!(!name.is_null() && room > 0, InvalidValue, "there is no room for the name");
        let bytes: Vec<u8> = "Furnace stand-in (not a GPU)".bytes().take(room as usize - 1).chain([0]).collect();
        // SAFETY: the caller has room for `room` bytes, and these are no more.
        unsafe { name.copy_from_nonoverlapping(bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) -> c_int {
    call!(cuDeviceTotalMem_v2, || {
        working()?.device(device)?;
        answer(bytes, DEVICE_MEMORY as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, device: c_int) -> c_int {
    call!(cuDeviceGetAttribute, || {
        working()?.device(device)?;
        let found = match attribute {
            1 => MOST_THREADS as c_int,
            2..=4 => MOST_BLOCK[attribute as usize - 2] as c_int,
            5..=7 => MOST_GRID[attribute as usize - 5] as c_int,
            8 => MOST_SHARED as c_int,
            10 => 32,   // The size of a warp.
            16 => 4,    // Multiprocessors.
            39 => 2048, // Threads on each multiprocessor.
            41 => 1,    // Unified addressing.
            75 => 8,    // The compute capability, major and minor.
            76 => 0,
            97 => MOST_SHARED_ON_REQUEST as c_int,
            115 => 1, // Memory pools.
            _ => fail!(InvalidValue, "the attribute {attribute} is unsupported"),
        };
        answer(value, found)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) -> c_int {
    call!(cuDevicePrimaryCtxRetain, || {
        working()?.device(device)?.retained += 1;
        answer(context, FIRST_CONTEXT + device as Handle)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> c_int {
    call!(cuDevicePrimaryCtxRelease_v2, || {
        let mut driver = working()?;
        let retained = &mut driver.device(device)?.retained;
        require!(*retained > 0, InvalidContext, "the context is not retained");
        *retained -= 1;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> c_int {
    call!(cuCtxGetCurrent, || {
        if !DISCARDS_LAUNCHES.load(Ordering::Relaxed) {
            require!(lock().is_initialized, NotInitialized, "cuInit has not been called");
        }
        answer(context, CURRENT.get().map_or(0, |device| FIRST_CONTEXT + device))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSetCurrent(context: Handle) -> c_int {
    call!(cuCtxSetCurrent, || {
        let device = (context != 0).then(|| context.wrapping_sub(FIRST_CONTEXT));
        let is_live = device.is_none_or(|device| lock().devices.get(device).is_some_and(|it| it.retained > 0));
        require!(is_live, InvalidContext, "{context:#x} is not a live context");
        CURRENT.set(device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> c_int {
    call!(cuCtxSynchronize, || {
        let (mut driver, device) = in_context()?;
        driver.refuse_if_device_is_captured(device, "synchronising")?;
        drop(driver);
        finish_device("synchronising")
    })
}

/// Waits for all the work on the current device, as calls that take something away from it do.
pub(super) fn finish_device(what: &str) -> Result {
    let (mut driver, device) = in_context()?;
    driver.refuse_while_capturing(what)?;
    let marks = driver.ends_of_device(device);
    drop(driver);
    wait_for(&marks)
}
