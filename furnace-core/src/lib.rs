//! Tensors, operations and differentiation for Furnace.
