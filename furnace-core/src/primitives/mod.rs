pub(crate) mod elementwise;
