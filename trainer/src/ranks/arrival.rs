//! What a rank says as it comes to an exchange.

#[derive(Clone, Copy)]
pub struct Arrival {
    /// Of its message, in bytes.
    pub length: usize,
    /// If so, its message says why.
    pub has_failed: bool,
}

impl Arrival {
    /// One word: `has_failed` in the lowest bit, and the length above it.
    pub fn to_bytes(self) -> [u8; 8] {
        let word = ((self.length as u64) << 1) | u64::from(self.has_failed);
        word.to_le_bytes()
    }

    pub fn from_bytes(bytes: &[u8; 8]) -> Self {
        let word = u64::from_le_bytes(*bytes);
        Self { length: (word >> 1) as usize, has_failed: word & 1 == 1 }
    }
}
