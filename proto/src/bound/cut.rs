//! Shortens the texts and the lists of a protobuf message, and marks each cut.

use prost::Message;

use crate::v1;

/// A list may be this many times as large as a text.
pub const TEXTS_IN_A_LIST: usize = 4;
/// The most that an item's tag and length add to a list.
pub const ITEM_OVERHEAD: usize = 8;
/// The most that the mark of a cut adds to a text.
const MARK_BYTES: usize = 80;

pub trait Cut {
    /// Shortens every text to `limit` bytes, and every list to [`TEXTS_IN_A_LIST`] times that.
    fn cut(&mut self, limit: usize);
}

/// What a list can hold.
pub trait Item: Cut + Message + Sized {
    /// A last item that says how many are missing, if the type can hold such words.
    fn saying(_words: String) -> Option<Self> {
        None
    }
}

include!(concat!(env!("OUT_DIR"), "/cuts.rs"));

/// The mark has a hash of the whole text, so that different IDs stay different.
impl Cut for String {
    fn cut(&mut self, limit: usize) {
        if self.len() <= limit {
            return;
        }
        let kept = limit.saturating_sub(MARK_BYTES) / 2;
        let middle = self.floor_char_boundary(kept)..self.ceil_char_boundary(self.len() - kept);
        let hash = blake3::hash(self.as_bytes()).to_hex();
        let mark = format!("[... {} bytes cut, hash {} ...]", middle.len(), &hash[..32]);
        *self = [&self[..middle.start], &mark, &self[middle.end..]].concat();
    }
}

/// The first item always stays, so a list that has been split into parts loses none.
impl<T: Item> Cut for Vec<T> {
    fn cut(&mut self, limit: usize) {
        let mut bytes = 0;
        let first_beyond = self.iter_mut().position(|item| {
            item.cut(limit);
            bytes += item.encoded_len() + ITEM_OVERHEAD;
            bytes > TEXTS_IN_A_LIST * limit
        });
        let kept = first_beyond.map_or(self.len(), |index| index.max(1));
        let missing = self.drain(kept..).len();
        if missing > 0 {
            self.extend(T::saying(format!("[... {missing} more cut ...]")));
        }
    }
}

impl<T: Cut> Cut for Option<T> {
    fn cut(&mut self, limit: usize) {
        self.iter_mut().for_each(|value| value.cut(limit));
    }
}

impl<T: Cut> Cut for Box<T> {
    fn cut(&mut self, limit: usize) {
        T::cut(self, limit);
    }
}

impl Cut for u32 {
    fn cut(&mut self, _: usize) {}
}

impl Cut for u64 {
    fn cut(&mut self, _: usize) {}
}

impl Item for String {
    fn saying(words: String) -> Option<Self> {
        Some(words)
    }
}

impl Item for v1::Pair {
    fn saying(value: String) -> Option<Self> {
        Some(Self { key: "chipherd".into(), value })
    }
}

impl Item for v1::Warning {
    fn saying(text: String) -> Option<Self> {
        Some(Self { text, count: 1, tests: Vec::new() })
    }
}

// Lists of these are sent in parts, and never cut.
impl Item for v1::Artifact {}
impl Item for v1::Case {}
impl Item for v1::FoundTest {}
impl Item for v1::ListedFile {}
impl Item for v1::Problem {}
impl Item for v1::ReusableCase {}
impl Item for v1::TestFile {}

// No test decides the length of a list of these.
impl Item for u32 {}
impl Item for u64 {}
impl Item for v1::Device {}
impl Item for v1::KnownFailure {}
impl Item for v1::NotReused {}
impl Item for v1::Placement {}
impl Item for v1::VariantHeading {}
