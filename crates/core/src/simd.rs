//! Running a loop with the widest vectors that the processor has.

/// Compiles `work` once for each instruction set. That reaches only inlined code, so `work` and all that it calls must
/// be `#[inline(always)]`.
///
/// The bound makes the closure an `FnOnce`. Any other is called through a shim, which need not be inlined.
#[inline(always)]
pub fn widest<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}
