//! The shape of attention's heads.

#[derive(Clone, Copy, Debug)]
pub struct Heads {
    /// J
    pub kv: usize,
    /// G
    pub group: usize,
    /// D
    pub width: usize,
    /// A token sees so many of the latest tokens, of which it is one. With `None` it sees them all.
    pub window: Option<usize>,
}

impl Heads {
    pub const fn new(kv: usize, group: usize, width: usize) -> Self {
        Self { kv, group, width, window: None }
    }

    pub const fn with_window(self, window: Option<usize>) -> Self {
        Self { window, ..self }
    }

    pub fn query_width(self) -> usize {
        self.kv * self.group * self.width
    }

    pub fn kv_width(self) -> usize {
        self.kv * self.width
    }

    pub fn fused_width(self) -> usize {
        self.query_width() + 2 * self.kv_width()
    }

    /// The first position that the token at `position` sees.
    pub(crate) fn first_seen(self, position: usize) -> usize {
        (position + 1).saturating_sub(self.reach())
    }

    /// The first tokens of a prefix, and of the branch after it, that the token at `position` sees.
    pub(crate) fn first_seen_of_parts(self, prefix: usize, position: usize) -> [usize; 2] {
        let first = self.first_seen(position);
        [first, first.saturating_sub(prefix)]
    }

    /// The window as a kernel takes it.
    pub(crate) fn reach(self) -> usize {
        self.window.unwrap_or(i32::MAX as usize)
    }

    pub(crate) fn scale(self) -> f32 {
        1.0 / (self.width as f32).sqrt()
    }
}
