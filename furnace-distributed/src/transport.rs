//! Moving bytes between the ranks' hosts.

use furnace_core::Result;

/// No buffer that a transport gets is larger, because MPI counts in 32 bits.
pub(crate) const MAX_BYTES: usize = 1 << 30;

/// Operations that all ranks call together, with buffers of one length that are not empty. They only move bytes: an
/// engine's own sums would come in an order of its choosing.
pub(crate) trait Transport: Send {
    fn rank(&self) -> usize;

    fn size(&self) -> usize;

    /// Fills `all` with each rank's `own`, in the order of the ranks.
    fn all_gather(&self, own: &[u8], all: &mut [u8]);

    /// Sends part `r` of `parts` to rank `r`, and fills part `r` of `received` from rank `r`.
    fn all_to_all(&self, parts: &[u8], received: &mut [u8]);

    /// Overwrites `bytes` with those of rank `root`.
    fn broadcast(&self, bytes: &mut [u8], root: usize);

    fn gather_words(&self, own: u64) -> Vec<u64> {
        let mut all = vec![[0; 8]; self.size()];
        self.all_gather(&own.to_le_bytes(), all.as_flattened_mut());
        all.into_iter().map(u64::from_le_bytes).collect()
    }

    /// Each rank's bytes, which may have any length.
    fn gather_bytes(&self, own: &[u8]) -> Vec<Vec<u8>> {
        let lengths = self.gather_words(own.len() as u64);
        let longest = lengths.iter().fold(1, |longest, &length| longest.max(length as usize));
        let (mut padded, mut all) = (own.to_vec(), vec![0; longest * self.size()]);
        padded.resize(longest, 0);
        self.all_gather(&padded, &mut all);
        all.chunks(longest).zip(lengths).map(|(bytes, length)| bytes[..length as usize].to_vec()).collect()
    }

    fn gather_text(&self, own: &str) -> Vec<String> {
        self.gather_bytes(own.as_bytes()).iter().map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect()
    }
}

impl dyn Transport + '_ {
    /// Tells all ranks the first of them whose `outcome` is a failure, and what that says.
    pub(crate) fn first_failure<T>(&self, outcome: &Result<T>) -> Option<String> {
        let texts = self.gather_text(&outcome.as_ref().err().map(ToString::to_string).unwrap_or_default());
        texts.iter().position(|text| !text.is_empty()).map(|rank| format!("on rank {rank}, {}", texts[rank]))
    }
}
