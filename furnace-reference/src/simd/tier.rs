//! Chooses the tier once, and runs kernels in it.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use super::vector::Tiers;

/// The tiers' names, slowest first. A processor that has one has all before it.
const NAMES: [&str; 3] = ["portable", "avx2", "avx512"];
const UNCHOSEN: u8 = u8::MAX;

/// An index into `NAMES`, never above `best_available()`; or `UNCHOSEN`.
static CHOSEN: AtomicU8 = AtomicU8::new(UNCHOSEN);

fn best_available() -> usize {
    #[cfg(x86_kernels)]
    {
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("fma") && has!("f16c") && has!("bmi1") && has!("bmi2") && has!("popcnt") {
            return if has!("avx512f") && has!("avx512dq") && has!("avx512bw") && has!("avx512vl") { 2 } else { 1 };
        }
    }
    0
}

/// The size of a core's second-level cache, as the processor reports it, or else a common one.
pub(crate) fn second_cache_bytes() -> usize {
    #[cfg(x86_kernels)]
    {
        #[allow(unused_unsafe, reason = "the function is safe only in recent versions of Rust")]
        // SAFETY: every x86-64 processor has the instruction.
        let kibibytes = unsafe { std::arch::x86_64::__cpuid(0x8000_0006) }.ecx as usize >> 16;
        if kibibytes > 0 {
            return kibibytes << 10;
        }
    }
    512 << 10
}

/// Finds the tier that `request` names among those up to `best`.
fn resolve(request: &str, best: usize) -> Result<usize, String> {
    let wanted = request.trim().to_ascii_lowercase();
    let offer = NAMES[..=best].join(", ");
    match NAMES.iter().position(|name| *name == wanted) {
        Some(tier) if tier <= best => Ok(tier),
        Some(_) => Err(format!("FURNACE_ISA asks for {wanted}, which this processor lacks; it has: {offer}")),
        None if wanted.is_empty() => Ok(best),
        None => Err(format!("FURNACE_ISA is {request:?}, which is no instruction set; this processor has: {offer}")),
    }
}

/// Chooses the tier, if that has not been done. The error says what is wrong with `FURNACE_ISA`; kernels then run in
/// the portable tier.
#[cold]
pub(crate) fn choose_tier() -> Result<(), &'static str> {
    static OUTCOME: OnceLock<Result<(), String>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| {
        let request = std::env::var_os("FURNACE_ISA").unwrap_or_default();
        let tier = resolve(&request.to_string_lossy(), best_available());
        CHOSEN.store(*tier.as_ref().unwrap_or(&0) as u8, Ordering::Relaxed);
        tier.map(drop)
    });
    outcome.as_ref().map_err(String::as_str).copied()
}

#[inline(always)]
fn chosen() -> u8 {
    if CHOSEN.load(Ordering::Relaxed) == UNCHOSEN {
        // `Cpu::new` is where a bad request is reported.
        let _ = choose_tier();
    }
    CHOSEN.load(Ordering::Relaxed)
}

#[cfg(x86_kernels)]
pub(crate) fn has_avx2() -> bool {
    chosen() >= 1
}

/// The instruction set that the CPU kernels use: `"avx512"`, `"avx2"` or `"portable"`.
///
/// It is the best that the processor has, unless the environment variable `FURNACE_ISA` names another.
pub fn instruction_set() -> &'static str {
    NAMES[usize::from(chosen())]
}

/// Calls the one of three copies of a kernel that belongs to the chosen tier. See [`vectorized!`](super::vectorized).
#[inline(always)]
#[cfg_attr(not(x86_kernels), expect(unused_variables))]
pub(crate) fn dispatch<T: Tiers, Args, Output>(
    args: Args,
    portable: impl FnOnce(PhantomData<T::Portable>, Args) -> Output,
    avx2: impl FnOnce(PhantomData<T::Avx2>, Args) -> Output,
    avx512: impl FnOnce(PhantomData<T::Avx512>, Args) -> Output,
) -> Output {
    #[cfg(x86_kernels)]
    match chosen() {
        // SAFETY: `best_available` found every feature that the function enables.
        1 => return unsafe { with_avx2(avx2, args) },
        // SAFETY: as above.
        2 => return unsafe { with_avx512(avx512, args) },
        _ => {}
    }
    with_baseline(portable, args)
}

// Out of line like the other two, so that their callers do not pay for this copy's stack frame.
#[inline(never)]
fn with_baseline<V, Args, Output>(kernel: impl FnOnce(PhantomData<V>, Args) -> Output, args: Args) -> Output {
    kernel(PhantomData, args)
}

#[cfg(x86_kernels)]
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt")]
fn with_avx2<V, Args, Output>(kernel: impl FnOnce(PhantomData<V>, Args) -> Output, args: Args) -> Output {
    kernel(PhantomData, args)
}

#[cfg(x86_kernels)]
#[target_feature(enable = "avx2,fma,f16c,bmi1,bmi2,popcnt,avx512f,avx512dq,avx512bw,avx512vl")]
fn with_avx512<V, Args, Output>(kernel: impl FnOnce(PhantomData<V>, Args) -> Output, args: Args) -> Output {
    kernel(PhantomData, args)
}

#[cfg(test)]
mod tests {
    use super::resolve;

    #[test]
    fn a_request_is_met_or_explained() {
        assert_eq!(resolve("", 1), Ok(1));
        assert_eq!(resolve(" AVX2 ", 2), Ok(1));
        assert_eq!(
            resolve("avx512", 1).unwrap_err(),
            "FURNACE_ISA asks for avx512, which this processor lacks; it has: portable, avx2"
        );
        assert_eq!(
            resolve("sse9", 0).unwrap_err(),
            "FURNACE_ISA is \"sse9\", which is no instruction set; this processor has: portable"
        );
    }
}
