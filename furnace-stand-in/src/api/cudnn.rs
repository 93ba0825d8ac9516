//! The part of cuDNN that convolves dense tensors with their channels last.
//!
//! Its advice starts with algorithms that must not be taken, and it has no algorithm for a kernel of more than 128 taps, so that
//! tests see a caller cope with both.

use std::ffi::c_int;

use super::{Out, answer, call};
use crate::convolution::{Convolution, FEATURES, IMAGE, KERNEL, Slide, Tensor};
use crate::driver::{Dnn, Driver, Handle, Work, belongs, in_context, lock};
use crate::error::{Code, Error, Result, fail, require};
use crate::number::Float;
use crate::setting;

const MOST_TAPS: usize = 128;
const WORKSPACE_BYTES: usize = 1000;
/// In each part, this algorithm is direct and repeatable.
const SOUND_ALGORITHM: c_int = 1;
const FMA_MATH: c_int = 3;

/// A `cudnnStatus_t`.
fn status(outcome: Result) -> c_int {
    match outcome.map_err(|error| error.code) {
        Ok(()) => 0,
        Err(Code::NotInitialized | Code::InvalidContext) => 1001,
        Err(Code::InvalidValue | Code::InvalidHandle) => 2000,
        Err(Code::NotSupported) => 3000,
        Err(_) => 5000,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetProperty(property: c_int, value: Out<c_int>) -> c_int {
    const MAJOR_VERSION: c_int = 0;
    let major = setting("CUDNN_VERSION", 9) as c_int;
    call!(cudnnGetProperty, status, || answer(value, if property == MAJOR_VERSION { major } else { 0 }))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreate(handle: Out<Handle>) -> c_int {
    call!(cudnnCreate, status, || {
        let (mut driver, device) = in_context()?;
        driver.refuse_while_capturing("creating a cuDNN handle")?;
        answer(handle, driver.dnn.add(Dnn::Handle { device, stream: 0 }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetStream(handle: Handle, stream: Handle) -> c_int {
    call!(cudnnSetStream, status, || {
        let (mut driver, device) = in_context()?;
        driver.stream(stream, device)?;
        stream_of(&mut driver, handle, device)?;
        *driver.dnn.get(handle)? = Dnn::Handle { device, stream };
        Ok(())
    })
}

fn stream_of(driver: &mut Driver, handle: Handle, current: usize) -> Result<Handle> {
    let Dnn::Handle { device, stream } = *driver.dnn.get(handle)? else { fail!(InvalidValue, "that is no handle") };
    belongs("cuDNN handle", device, current).map(|()| stream)
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreateTensorDescriptor(handle: Out<Handle>) -> c_int {
    call!(cudnnCreateTensorDescriptor, status, || answer(handle, lock().dnn.add(Dnn::Tensor(None))))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreateFilterDescriptor(handle: Out<Handle>) -> c_int {
    call!(cudnnCreateFilterDescriptor, status, || answer(handle, lock().dnn.add(Dnn::Filter(None))))
}

#[unsafe(no_mangle)]
extern "C" fn cudnnCreateConvolutionDescriptor(handle: Out<Handle>) -> c_int {
    let blank = Dnn::Convolution { slides: Vec::new(), groups: 1, math: 0 };
    call!(cudnnCreateConvolutionDescriptor, status, || answer(handle, lock().dnn.add(blank)))
}

/// # Safety
/// `first` must be null or point to `count` numbers.
unsafe fn sizes(first: *const c_int, count: c_int, least: c_int) -> Result<Vec<usize>> {
    require!(!first.is_null() && (2..=5).contains(&count), InvalidValue, "a list is null or has {count} numbers");
    // SAFETY: the caller passes that many.
    let sizes = unsafe { std::slice::from_raw_parts(first, count as usize) };
    require!(sizes.iter().all(|&size| size >= least), InvalidValue, "{sizes:?} has a number below {least}");
    Ok(sizes.iter().map(|&size| size as usize).collect())
}

fn tensor(data_type: c_int, shape: Vec<usize>) -> Result<Tensor> {
    require!(shape.len() >= 4, NotSupported, "a convolution needs four or five dimensions, not {shape:?}");
    let element = match data_type {
        0 => Float::F32,
        2 => Float::F16,
        9 => Float::Bf16,
        _ => fail!(NotSupported, "the data type {data_type} is unsupported"),
    };
    Ok(Tensor { element, shape })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnSetTensorNdDescriptor(
    handle: Handle,
    data_type: c_int,
    rank: c_int,
    shape: *const c_int,
    strides: *const c_int,
) -> c_int {
    call!(cudnnSetTensorNdDescriptor, status, || {
        // SAFETY: the caller passes a size and a stride for each dimension.
        let (tensor, strides) = unsafe { (tensor(data_type, sizes(shape, rank, 1)?)?, sizes(strides, rank, 1)?) };
        let dense = |dim: usize| {
            if dim == 1 { 1 } else { tensor.shape[(dim + 1).max(2)..].iter().product::<usize>() * tensor.shape[1] }
        };
        require!((0..strides.len()).all(|dim| strides[dim] == dense(dim)), NotSupported, "the strides are {strides:?}");
        let mut driver = lock();
        let Dnn::Tensor(slot) = driver.dnn.get(handle)? else { fail!(InvalidValue, "that is no tensor descriptor") };
        *slot = Some(tensor);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnSetFilterNdDescriptor(
    handle: Handle,
    data_type: c_int,
    format: c_int,
    rank: c_int,
    shape: *const c_int,
) -> c_int {
    call!(cudnnSetFilterNdDescriptor, status, || {
        const CHANNELS_LAST: c_int = 1;
        require!(format == CHANNELS_LAST, NotSupported, "the format {format} is unsupported");
        let mut driver = lock();
        let Dnn::Filter(slot) = driver.dnn.get(handle)? else { fail!(InvalidValue, "that is no filter descriptor") };
        // SAFETY: the caller passes a size for each dimension.
        *slot = Some(tensor(data_type, unsafe { sizes(shape, rank, 1) }?)?);
        Ok(())
    })
}

/// Changes the slides, the groups or the kind of mathematics of a convolution's descriptor.
fn change(handle: Handle, f: impl FnOnce(&mut Vec<Slide>, &mut usize, &mut c_int)) -> Result {
    let mut driver = lock();
    let Dnn::Convolution { slides, groups, math } = driver.dnn.get(handle)? else {
        fail!(InvalidValue, "that is no convolution descriptor")
    };
    f(slides, groups, math);
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudnnSetConvolutionNdDescriptor(
    handle: Handle,
    rank: c_int,
    padding: *const c_int,
    stride: *const c_int,
    dilation: *const c_int,
    mode: c_int,
    compute_type: c_int,
) -> c_int {
    call!(cudnnSetConvolutionNdDescriptor, status, || {
        require!((mode, compute_type) == (1, 0), NotSupported, "only cross-correlation with `f32` sums is supported");
        // SAFETY: the caller passes one of each for each spatial dimension.
        let (padding, stride, dilation) =
            unsafe { (sizes(padding, rank, 0)?, sizes(stride, rank, 1)?, sizes(dilation, rank, 1)?) };
        let slide = |dim: usize| Slide { padding: padding[dim], stride: stride[dim], dilation: dilation[dim] };
        change(handle, |slides, _, _| *slides = (0..padding.len()).map(slide).collect())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetConvolutionGroupCount(handle: Handle, count: c_int) -> c_int {
    call!(cudnnSetConvolutionGroupCount, status, || {
        require!(count > 0, InvalidValue, "there are {count} groups");
        change(handle, |_, groups, _| *groups = count as usize)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cudnnSetConvolutionMathType(handle: Handle, kind: c_int) -> c_int {
    call!(cudnnSetConvolutionMathType, status, || {
        require!((0..=FMA_MATH).contains(&kind), InvalidValue, "the math type {kind} is unknown");
        change(handle, |_, _, math| *math = kind)
    })
}

/// Checks a problem. `order` says which tensors the two operands and the result are, and the descriptors are in that order.
fn problem(handle: Handle, order: [usize; 3], descriptors: [Handle; 3], convolution: Handle) -> Result<Convolution> {
    let (mut driver, device) = in_context()?;
    stream_of(&mut driver, handle, device)?;
    let mut tensor = |wanted: usize| {
        let position = order.iter().position(|&it| it == wanted).expect("the order names each");
        match (driver.dnn.get(descriptors[position])?, wanted) {
            (Dnn::Tensor(Some(tensor)), IMAGE | FEATURES) | (Dnn::Filter(Some(tensor)), KERNEL) => Ok(tensor.clone()),
            _ => fail!(InvalidValue, "descriptor {position} is blank or of the wrong kind"),
        }
    };
    let tensors = [tensor(IMAGE)?, tensor(KERNEL)?, tensor(FEATURES)?];
    let Dnn::Convolution { slides, groups, math } = driver.dnn.get(convolution)? else {
        fail!(InvalidValue, "that is no convolution descriptor")
    };
    let [image, kernel, features] = tensors.each_ref().map(|tensor| &tensor.shape);
    let windows_fit = |(dim, slide): (usize, &Slide)| {
        let room = (image[dim] + 2 * slide.padding).checked_sub((kernel[dim] - 1) * slide.dilation + 1);
        room.is_some_and(|room| room / slide.stride + 1 == features[dim])
    };
    let fits = tensors.iter().all(|it| it.shape.len() == 2 + slides.len() && it.element == tensors[0].element)
        && [image[0], image[1], kernel[0]] == [features[0], kernel[1] * *groups, features[1]]
        && kernel[0].is_multiple_of(*groups)
        && (2..).zip(&*slides).all(windows_fit);
    require!(fits, InvalidValue, "the image {image:?}, the kernel {kernel:?} and the features {features:?} do not fit");
    let uses_tf32 = tensors[0].element == Float::F32 && *math != FMA_MATH;
    Ok(Convolution {
        tensors,
        addresses: [0; 3],
        result: order[2],
        slides: slides.clone(),
        uses_tf32,
        workspace: (0, 0),
    })
}

fn workspace_bytes(problem: &Convolution) -> Result<usize> {
    let taps: usize = problem.tensors[KERNEL].shape[2..].iter().product();
    if taps <= MOST_TAPS { Ok(WORKSPACE_BYTES) } else { Err(Error::quiet(Code::NotSupported)) }
}

/// A `cudnnConvolutionFwdAlgoPerf_t`, or one of its two siblings.
#[repr(C)]
struct Advice {
    algorithm: c_int,
    status: c_int,
    time: f32,
    memory: usize,
    is_deterministic: c_int,
    math: c_int,
    reserved: [c_int; 3],
}

/// # Safety
/// `list` must be null, or have room for `room` entries.
unsafe fn advise(problem: &Convolution, room: c_int, count: Out<c_int>, list: *mut Advice) -> Result {
    // In each part, one is an algorithm of Winograd's or Fourier's. The gradients' first adds with atomics.
    let algorithms = [(4, true), (0, false), (SOUND_ALGORITHM, true)];
    require!(!list.is_null() && room >= 3, InvalidValue, "there is no room for the advice");
    for (position, (algorithm, is_deterministic)) in algorithms.into_iter().enumerate() {
        let (status, is_deterministic) = (status(workspace_bytes(problem).map(drop)), is_deterministic.into());
        let advice = Advice {
            algorithm,
            status,
            time: -1.0,
            memory: WORKSPACE_BYTES,
            is_deterministic,
            math: 0,
            reserved: [0; 3],
        };
        // SAFETY: the caller has room for it.
        unsafe { list.add(position).write(advice) };
    }
    answer(count, algorithms.len() as c_int)
}

fn submit(handle: Handle, problem: Convolution, algorithm: c_int, factors: [Option<&f32>; 2]) -> Result {
    require!(algorithm == SOUND_ALGORITHM, InvalidValue, "the algorithm {algorithm} is inexact or not repeatable");
    require!(factors == [Some(&1.0), Some(&0.0)], InvalidValue, "alpha and beta are {factors:?}");
    require!(problem.workspace.1 >= workspace_bytes(&problem)?, InvalidValue, "the workspace is too small");
    let is_aligned = problem.addresses.iter().chain([&problem.workspace.0]).all(|address| address.is_multiple_of(16));
    require!(is_aligned, InvalidValue, "a tensor or the workspace is not aligned to 16 bytes");
    let (mut driver, device) = in_context()?;
    let stream = stream_of(&mut driver, handle, device)?;
    let stream = driver.stream(stream, device)?;
    driver.submit(stream, Work::Convolution(Box::new(problem)))
}

/// Exports the three functions of one part of a convolution.
macro_rules! part {
    ($order:expr, $advise:ident, $measure:ident, $run:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $advise(
            handle: Handle,
            a: Handle,
            b: Handle,
            convolution: Handle,
            result: Handle,
            room: c_int,
            count: Out<c_int>,
            list: *mut Advice,
        ) -> c_int {
            call!($advise, status, || {
                let problem = problem(handle, $order, [a, b, result], convolution)?;
                // SAFETY: the caller has that much room.
                unsafe { advise(&problem, room, count, list) }
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $measure(
            handle: Handle,
            a: Handle,
            b: Handle,
            convolution: Handle,
            result: Handle,
            _algorithm: c_int,
            bytes: Out<usize>,
        ) -> c_int {
            call!($measure, status, || {
                answer(bytes, workspace_bytes(&problem(handle, $order, [a, b, result], convolution)?)?)
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $run(
            handle: Handle,
            alpha: Option<&f32>,
            a: Handle,
            a_address: u64,
            b: Handle,
            b_address: u64,
            convolution: Handle,
            algorithm: c_int,
            workspace: u64,
            workspace_bytes: usize,
            beta: Option<&f32>,
            result: Handle,
            result_address: u64,
        ) -> c_int {
            call!($run, status, || {
                let mut problem = problem(handle, $order, [a, b, result], convolution)?;
                for (tensor, address) in $order.into_iter().zip([a_address, b_address, result_address]) {
                    problem.addresses[tensor] = address;
                }
                problem.workspace = (workspace, workspace_bytes);
                submit(handle, problem, algorithm, [alpha, beta])
            })
        }
    };
}

part!(
    [IMAGE, KERNEL, FEATURES],
    cudnnGetConvolutionForwardAlgorithm_v7,
    cudnnGetConvolutionForwardWorkspaceSize,
    cudnnConvolutionForward
);
part!(
    [KERNEL, FEATURES, IMAGE],
    cudnnGetConvolutionBackwardDataAlgorithm_v7,
    cudnnGetConvolutionBackwardDataWorkspaceSize,
    cudnnConvolutionBackwardData
);
part!(
    [IMAGE, FEATURES, KERNEL],
    cudnnGetConvolutionBackwardFilterAlgorithm_v7,
    cudnnGetConvolutionBackwardFilterWorkspaceSize,
    cudnnConvolutionBackwardFilter
);
