//! Bit-packs blocks of integers with Lance's own kernels.

use std::hash::Hash;
use std::ops::BitOr;

use arrow::datatypes::ArrowNativeType;
use lance_bitpacking::BitPacking;

/// Values are bit-packed this many at a time.
pub(super) const BLOCK: usize = 1024;

/// An unsigned integer that stands for any type of its width.
pub(super) trait Word: ArrowNativeType + BitPacking + BitOr<Output = Self> + Into<u64> + Hash + Eq {}
impl<T: ArrowNativeType + BitPacking + BitOr<Output = T> + Into<u64> + Hash + Eq> Word for T {}

/// Appends a block of values at `bits` bits each.
pub(super) fn pack_block<T: Word>(bits: usize, block: &[T; BLOCK], out: &mut Vec<T>) {
    assert!(bits <= 8 * size_of::<T>());
    let start = out.len();
    out.resize(start + BLOCK * bits / (8 * size_of::<T>()), T::default());
    // SAFETY: the kernel wants 1,024 values, a width no larger than the type's, and room for exactly 1,024 times
    // that many bits, which the type and the lines above ensure. docs/performance.md has the gain.
    unsafe { T::unchecked_pack(bits, block, &mut out[start..]) }
}
