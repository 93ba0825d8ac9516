//! What the compiler is asked to save.

/// What a compiled function is made to save. The results are the same bits for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Objective {
    /// Time.
    #[default]
    Speed,
    /// Peak memory, at some cost in time: values such as the activations that a backward pass needs are computed again
    /// instead of kept.
    Memory,
}
