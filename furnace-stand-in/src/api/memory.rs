//! Allocations, fills and copies.

use std::ffi::{c_int, c_uint};
use std::sync::MutexGuard;

use super::context::finish_device;
use super::{Out, answer, call};
use crate::driver::{DEVICE_MEMORY, Driver, Handle, Work, belongs, in_context, wait_for};
use crate::error::{Code, Error, Result, require};
use crate::host_bytes::HostBytes;

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> c_int {
    call!(cuMemGetInfo_v2, || {
        let (driver, device) = in_context()?;
        answer(free, driver.free_bytes(device) as usize)?;
        answer(total, DEVICE_MEMORY as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: usize) -> c_int {
    call!(cuMemAlloc_v2, || {
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing("allocating")?;
        answer(address, driver.allocate(device, size)?)
    })
}

fn free(address: u64) -> Result {
    let (mut driver, device) = in_context()?;
    if address == 0 {
        return Ok(());
    }
    belongs("memory", driver.memory.describe(address)?.0, device)?;
    driver.free(address)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> c_int {
    call!(cuMemFree_v2, || finish_device("freeing").and_then(|()| free(address)))
}

/// Graphs cannot own memory here, so this is refused during a capture.
#[unsafe(no_mangle)]
extern "C" fn cuMemAllocAsync(address: Out<u64>, size: usize, stream: Handle) -> c_int {
    call!(cuMemAllocAsync, || {
        let (mut driver, device, stream) = on_stream(stream, &[], 0)?;
        driver.refuse_if_captured(stream, "allocating")?;
        answer(address, driver.allocate(device, size)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> c_int {
    call!(cuMemFreeAsync, || {
        let (mut driver, _, stream) = on_stream(stream, &[], 0)?;
        driver.refuse_if_captured(stream, "freeing")?;
        let end = driver.end_of(stream);
        drop(driver);
        wait_for(&[end]).and_then(|()| free(address))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(pointer: Out<*mut u128>, size: usize, _flags: c_uint) -> c_int {
    call!(cuMemHostAlloc, || {
        let (mut driver, _) = in_context()?;
        driver.refuse_while_capturing("allocating")?;
        require!(size > 0, InvalidValue, "cannot allocate no bytes");
        if size as u64 > DEVICE_MEMORY {
            return Err(Error::quiet(Code::OutOfMemory));
        }
        let mut words = vec![0_u128; size.div_ceil(size_of::<u128>())];
        let start = words.as_mut_ptr();
        driver.pinned.insert(start.addr(), words);
        answer(pointer, start)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(pointer: usize) -> c_int {
    call!(cuMemFreeHost, || {
        finish_device("freeing")?;
        require!(in_context()?.0.pinned.remove(&pointer).is_some(), InvalidValue, "the memory is not page-locked");
        Ok(())
    })
}

/// The driver, the device and the stream for work on `size` bytes at each of these addresses.
fn on_stream(stream: Handle, addresses: &[u64], size: usize) -> Result<(MutexGuard<'static, Driver>, usize, usize)> {
    let (mut driver, device) = in_context()?;
    let stream = driver.stream(stream, device)?;
    for &address in addresses.iter().filter(|_| size > 0) {
        driver.memory.find(None, address, size).map_err(|error| Error::new(Code::InvalidValue, error.cause))?;
    }
    Ok((driver, device, stream))
}

fn submit(driver: &mut Driver, stream: usize, size: usize, work: impl FnOnce() -> Work) -> Result {
    if size == 0 { Ok(()) } else { driver.submit(stream, work()) }
}

fn fill(to: u64, pattern: &[u8], count: usize, stream: Handle) -> Result {
    let size = count.saturating_mul(pattern.len());
    let (mut driver, _, stream) = on_stream(stream, &[to], size)?;
    require!(to.is_multiple_of(pattern.len() as u64), InvalidValue, "the address is misaligned");
    submit(&mut driver, stream, size, || Work::Fill { to, pattern: pattern.to_vec(), size })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, value: u8, count: usize, stream: Handle) -> c_int {
    call!(cuMemsetD8Async, || fill(to, &[value], count, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD16Async(to: u64, value: u16, count: usize, stream: Handle) -> c_int {
    call!(cuMemsetD16Async, || fill(to, &value.to_le_bytes(), count, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(to: u64, value: u32, count: usize, stream: Handle) -> c_int {
    call!(cuMemsetD32Async, || fill(to, &value.to_le_bytes(), count, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) -> c_int {
    call!(cuMemcpyDtoDAsync_v2, || {
        let (mut driver, _, stream) = on_stream(stream, &[to, from], size)?;
        require!(to.abs_diff(from) >= size as u64, InvalidValue, "the source and the destination overlap");
        submit(&mut driver, stream, size, || Work::Copy { to, from, size })
    })
}

/// Whether the host's side of a copy is page-locked. Only then can the copy be captured.
fn is_pinned(driver: &mut Driver, stream: usize, host: *const u8, size: usize) -> Result<bool> {
    require!(size == 0 || !host.is_null(), InvalidValue, "the host pointer is null");
    let is_pinned = driver.is_pinned(host.addr(), size);
    if !is_pinned {
        driver.refuse_if_captured(stream, "copying pageable memory")?;
    }
    Ok(is_pinned)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, size: usize, stream: Handle) -> c_int {
    call!(cuMemcpyHtoDAsync_v2, || {
        let (mut driver, _, stream) = on_stream(stream, &[to], size)?;
        let is_pinned = is_pinned(&mut driver, stream, from, size)?;
        submit(&mut driver, stream, size, || {
            if is_pinned {
                // SAFETY: the driver owns page-locked memory, and checks that it is live before each copy.
                Work::Upload { to, from: unsafe { HostBytes::new(from, size) } }
            } else {
                // SAFETY: the caller passes `size` readable bytes.
                Work::Staged { to, bytes: unsafe { std::slice::from_raw_parts(from, size) }.into() }
            }
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, size: usize, stream: Handle) -> c_int {
    call!(cuMemcpyDtoHAsync_v2, || {
        let (mut driver, _, stream) = on_stream(stream, &[from], size)?;
        let is_pinned = is_pinned(&mut driver, stream, to, size)?;
        // SAFETY: the caller keeps the destination until it has waited for the stream.
        let to = unsafe { HostBytes::new(to, size) };
        submit(&mut driver, stream, size, || Work::Download { to, from, is_pinned })
    })
}
