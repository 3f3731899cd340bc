//! Records in memory.

/// Sorting needs room for up to one more copy of each record's place.
const OVERHEAD_BYTES: usize = 2 * size_of::<Place>();

/// The first bytes of a key, as numbers that compare as the bytes do. A prefix decides most comparisons without a look
/// at the rest, which would miss the cache.
pub(super) type Prefix = [u64; 2];

pub(super) fn prefix_of(key: &[u8]) -> Prefix {
    let mut bytes = [0; size_of::<Prefix>()];
    let length = key.len().min(bytes.len());
    bytes[..length].copy_from_slice(&key[..length]);
    let number = u128::from_be_bytes(bytes);
    [(number >> 64) as u64, number as u64]
}

#[derive(Debug, Default)]
pub(super) struct Held {
    bytes: Vec<u8>,
    places: Vec<Place>,
}

#[derive(Debug, Clone, Copy)]
struct Place {
    prefix: Prefix,
    start: usize,
    key_bytes: u32,
    value_bytes: u32,
}

impl Place {
    fn record<'a>(&self, bytes: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        let (key, rest) = bytes[self.start..].split_at(self.key_bytes as usize);
        (key, &rest[..self.value_bytes as usize])
    }
}

impl Held {
    /// Adds a record, unless its key or its value has 4 GiB or more.
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        let key_bytes = key.len().try_into().ok()?;
        let value_bytes = value.len().try_into().ok()?;
        self.places.push(Place { prefix: prefix_of(key), start: self.bytes.len(), key_bytes, value_bytes });
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        Some(())
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.bytes.len() + OVERHEAD_BYTES * self.places.len()
    }

    /// Equal keys keep their order.
    pub(super) fn sort(&mut self) {
        let bytes = &self.bytes;
        self.places.sort_by(|a, b| {
            a.prefix.cmp(&b.prefix).then_with(|| match a.key_bytes.max(b.key_bytes) as usize <= size_of::<Prefix>() {
                true => a.key_bytes.cmp(&b.key_bytes),
                false => a.record(bytes).0.cmp(b.record(bytes).0),
            })
        });
    }

    /// The key and the value of a record.
    pub(super) fn get(&self, position: usize) -> Option<(&[u8], &[u8])> {
        Some(self.places.get(position)?.record(&self.bytes))
    }

    /// Keeps up to `kept_bytes` of memory for the next records.
    pub(super) fn clear(&mut self, kept_bytes: usize) {
        self.bytes.clear();
        self.bytes.shrink_to(kept_bytes);
        self.places.clear();
    }
}
