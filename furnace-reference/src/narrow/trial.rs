//! Kernels for instructions that few machines have are compared with the plain one before their first use.

/// Whether the results agree. If not, it says so, and the caller must use the plain kernel from then on.
pub(super) fn passes(instructions: &str, results: &[f32], plain: &[f32]) -> bool {
    let passes = results == plain;
    if !passes {
        eprintln!("furnace: the {instructions} kernel failed its trial, so a slower one is used; please report this");
    }
    passes
}

/// Bytes that look random.
pub(super) fn bytes() -> impl Iterator<Item = u8> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(1), next).map(|state| (state >> 24) as u8)
}
