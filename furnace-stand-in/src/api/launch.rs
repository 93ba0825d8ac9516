//! Modules, functions and launches.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::context::finish_device;
use super::control::DISCARDS_LAUNCHES;
use super::{Out, answer, call};
use crate::driver::{Function, Handle, LoadedModule, Work, belongs, in_context};
use crate::error::{Result, fail, require};
use crate::machine::{Launch, volume};
use crate::ptx::{self, Kernel, Module, cubin};

pub(super) const MOST_THREADS: u64 = 1024;
pub(super) const MOST_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MOST_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(super) const MOST_SHARED: usize = 48 << 10;
pub(super) const MOST_SHARED_ON_REQUEST: usize = 163 << 10;
/// The limit of the oldest drivers that Furnace supports.
const MOST_ARGUMENT_BYTES: usize = 4096;
const ARCHITECTURE: u32 = 80;

/// # Safety
/// `image` must point to a whole cubin or to a C string.
unsafe fn read_module(image: *const u8) -> Result<Module> {
    // SAFETY: the comparison stops at the first difference, and so at the end of a string.
    let is_cubin = (0..cubin::MAGIC.len()).all(|index| unsafe { *image.add(index) } == cubin::MAGIC[index]);
    let (source, hardware_registers) = if is_cubin {
        // SAFETY: the offsets and sizes come from the cubin's own headers.
        let read = |offset, size| unsafe { slice::from_raw_parts(image.add(offset), size) };
        (cubin::embedded_ptx(&read)?, cubin::most_registers(&read))
    } else {
        // SAFETY: what is not a cubin is a C string.
        (unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy().into_owned(), 0)
    };
    let mut module = ptx::parse(source)?;
    module.hardware_registers = hardware_registers;
    let target = module.target;
    require!(
        !is_cubin || target == ARCHITECTURE,
        NoBinaryForGpu,
        "the cubin is for sm_{target}, not sm_{ARCHITECTURE}"
    );
    require!(target <= ARCHITECTURE, InvalidPtx, "the PTX needs sm_{target}, which is newer than sm_{ARCHITECTURE}");
    for kernel in &module.kernels {
        let name = &kernel.name;
        require!(kernel.static_shared <= MOST_SHARED, InvalidPtx, "{name} has too much static shared memory");
        require!(kernel.argument_bytes() <= MOST_ARGUMENT_BYTES, InvalidPtx, "the parameters of {name} are too large");
    }
    Ok(module)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(handle: Out<Handle>, image: *const u8) -> c_int {
    call!(cuModuleLoadData, || {
        require!(!image.is_null(), InvalidValue, "the image is null");
        // SAFETY: the caller passes a cubin or PTX.
        let module = Arc::new(unsafe { read_module(image) }?);
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing("loading a module")?;
        driver.need_room(device)?;
        let functions = module.kernels.iter().enumerate().map(|(kernel, Kernel { static_shared, .. })| {
            let most_dynamic_shared = MOST_SHARED - static_shared;
            driver.functions.add(Function { device, module: module.clone(), kernel, most_dynamic_shared })
        });
        let functions = functions.collect();
        answer(handle, driver.modules.add(LoadedModule { device, module, functions }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(handle: Handle) -> c_int {
    call!(cuModuleUnload, || {
        finish_device("unloading a module")?;
        let (mut driver, device) = in_context()?;
        let loaded = driver.modules.get(handle)?;
        belongs("module", loaded.device, device)?;
        std::mem::take(&mut loaded.functions).into_iter().try_for_each(|function| driver.functions.remove(function))?;
        driver.modules.remove(handle)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) -> c_int {
    call!(cuModuleGetFunction, || {
        require!(!name.is_null(), InvalidValue, "the name is null");
        // SAFETY: the caller passes a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let (mut driver, device) = in_context()?;
        let loaded = driver.modules.get(module)?;
        belongs("module", loaded.device, device)?;
        match loaded.module.kernels.iter().position(|kernel| kernel.name == name) {
            Some(kernel) => answer(function, loaded.functions[kernel]),
            None => fail!(NotFound, "the module has no kernel named {name}"),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int) -> c_int {
    call!(cuFuncSetAttribute, || {
        const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
        require!(attribute == MAX_DYNAMIC_SHARED_SIZE_BYTES, InvalidValue, "the attribute {attribute} is unsupported");
        let (mut driver, _) = in_context()?;
        let function = driver.functions.get(function)?;
        let most = MOST_SHARED_ON_REQUEST - function.module.kernels[function.kernel].static_shared;
        require!((0..=most as c_int).contains(&value), InvalidValue, "at most {most} bytes of shared memory are left");
        function.most_dynamic_shared = value as usize;
        Ok(())
    })
}

/// Packs the arguments of a launch.
///
/// # Safety
/// `each` and `extra` must be null, or what `cuLaunchKernel` asks for.
unsafe fn arguments(kernel: &Kernel, each: *const *const u8, mut extra: *const *const u8) -> Result<Vec<u8>> {
    const END: usize = 0;
    const BUFFER_POINTER: usize = 1;
    const BUFFER_SIZE: usize = 2;
    let mut packed = vec![0; kernel.argument_bytes()];
    require!(each.is_null() || extra.is_null(), InvalidValue, "both kernelParams and extra are given");
    if !each.is_null() {
        for (index, place) in kernel.parameters.iter().enumerate() {
            // SAFETY: there is a pointer for each parameter, to a value of its size.
            unsafe { packed[place.clone()].as_mut_ptr().copy_from_nonoverlapping(*each.add(index), place.len()) };
        }
        return Ok(packed);
    }
    let (mut buffer, mut size) = (std::ptr::null(), 0);
    // SAFETY: `extra` is a list of keys and values up to `END`, and the size is given as a pointer to it.
    unsafe {
        while !extra.is_null() && (*extra).addr() != END {
            match ((*extra).addr(), *extra.add(1)) {
                (BUFFER_POINTER, value) => buffer = value,
                (BUFFER_SIZE, value) if !value.is_null() => size = *value.cast::<usize>(),
                (key, _) => fail!(InvalidValue, "the key {key} in extra is unknown or has no value"),
            }
            extra = extra.add(2);
        }
    }
    require!(size == packed.len(), InvalidValue, "{size} bytes of arguments were given for {}", packed.len());
    if size > 0 {
        require!(!buffer.is_null(), InvalidValue, "the buffer of arguments is null");
        // SAFETY: the buffer holds `size` bytes, and so does `packed`.
        unsafe { packed.as_mut_ptr().copy_from_nonoverlapping(buffer, size) };
    }
    Ok(packed)
}

fn check_limits(function: &Function, grid: [u32; 3], block: [u32; 3], shared: usize) -> Result {
    for (what, sizes, most) in [("grid", grid, MOST_GRID), ("block", block, MOST_BLOCK)] {
        let fits = sizes.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
        require!(fits, InvalidValue, "the {what} {sizes:?} is empty or exceeds {most:?}");
    }
    let most = function.module.kernels[function.kernel].most_threads.unwrap_or(MOST_THREADS).min(MOST_THREADS);
    require!(volume(block) <= most, InvalidValue, "the block {block:?} has more than {most} threads");
    let most = function.most_dynamic_shared;
    require!(shared <= most, InvalidValue, "{shared} bytes of dynamic shared memory exceed the limit of {most}");
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    handle: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    dynamic_shared: c_uint,
    stream: Handle,
    each: *const *const u8,
    extra: *const *const u8,
) -> c_int {
    call!(cuLaunchKernel, || {
        if DISCARDS_LAUNCHES.load(Ordering::Relaxed) {
            return Ok(());
        }
        let (mut driver, device) = in_context()?;
        let (stream, function) = (driver.stream(stream, device)?, driver.functions.get(handle)?);
        belongs("function", function.device, device)?;
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let (kernel, dynamic_shared) = (&function.module.kernels[function.kernel], dynamic_shared as usize);
        let arguments = check_limits(function, grid, block, dynamic_shared)
            // SAFETY: the caller passes the arguments in one of the two ways.
            .and_then(|()| unsafe { arguments(kernel, each, extra) })
            .map_err(|error| error.within(format_args!("kernel {}", kernel.name)))?;
        let (module, kernel) = (function.module.clone(), function.kernel);
        let launch = Launch { module, kernel, grid, block, dynamic_shared, arguments };
        driver.submit(stream, Work::Launch { function: handle, launch })
    })
}
