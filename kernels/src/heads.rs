//! The shape of attention's heads.

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// J
    pub kv: usize,
    /// G
    pub group: usize,
    /// D
    pub width: usize,
}

impl Heads {
    pub fn query_width(self) -> usize {
        self.kv * self.group * self.width
    }

    pub fn kv_width(self) -> usize {
        self.kv * self.width
    }

    pub fn fused_width(self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }

    pub(crate) fn scale(self) -> f32 {
        1.0 / (self.width as f32).sqrt()
    }
}
