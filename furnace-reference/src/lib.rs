//! The CPU backend of Furnace.
