//! The kernels over strings of bytes, in which a graph over scalar codes spends most of its time.

use std::ops::Range;

use pulp::Arch;

/// The dot product of two strings of bytes of one length. It is exact for up to 33,025 dimensions.
#[inline]
pub(crate) fn dot_of_bytes(arch: Arch, a: &[u8], b: &[u8]) -> u32 {
    match arch {
        #[cfg(target_arch = "x86_64")]
        Arch::V4(simd) => x86::dot_avx512(simd, a, b),
        #[cfg(target_arch = "x86_64")]
        Arch::V3(simd) => x86::dot_avx2(simd, a, b),
        #[cfg(target_arch = "aarch64")]
        Arch::Neon(simd) => arm::dot_neon(simd, a, b),
        _ => plain_dot(a, b),
    }
}

#[inline(always)]
fn plain_dot(a: &[u8], b: &[u8]) -> u32 {
    a.iter().zip(b).fold(0, |sum, (&a, &b)| sum.wrapping_add(u32::from(a) * u32::from(b)))
}

/// Asks the processor to bring `values` into its cache, without waiting for them.
#[inline]
pub(crate) fn prefetch<T>(values: &[T]) {
    const CACHE_LINE_BYTES: usize = 64;
    let Range { start, end } = values.as_ptr_range();
    let mut line = start.cast::<u8>().map_addr(|address| address & !(CACHE_LINE_BYTES - 1));
    while line < end.cast() {
        branches::prefetch_read_data::<_, 0>(line);
        line = line.wrapping_add(CACHE_LINE_BYTES);
    }
}

/// The compiler would widen each byte to 32 bits. These kernels treat the even and the odd bytes as 16-bit lanes, in
/// place, for an instruction that multiplies lanes and adds them in pairs.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use pulp::cast;
    use pulp::x86::{V3, V4};

    use super::plain_dot;

    #[inline]
    pub(super) fn dot_avx512(simd: V4, a: &[u8], b: &[u8]) -> u32 {
        simd.vectorize(
            #[inline(always)]
            || {
                let even = |bytes| simd.avx512f._mm512_and_si512(cast(bytes), cast([0xffu16; 32]));
                let odd = |bytes| simd.avx512bw._mm512_srli_epi16::<8>(cast(bytes));
                let (a, a_rest) = a.as_chunks::<64>();
                let (b, b_rest) = b.as_chunks::<64>();
                let mut sums = cast([0u32; 16]);
                for (&a, &b) in a.iter().zip(b) {
                    sums = simd.avx512f._mm512_add_epi32(sums, simd.avx512bw._mm512_madd_epi16(even(a), even(b)));
                    sums = simd.avx512f._mm512_add_epi32(sums, simd.avx512bw._mm512_madd_epi16(odd(a), odd(b)));
                }
                (simd.avx512f._mm512_reduce_add_epi32(sums) as u32).wrapping_add(plain_dot(a_rest, b_rest))
            },
        )
    }

    #[inline]
    pub(super) fn dot_avx2(simd: V3, a: &[u8], b: &[u8]) -> u32 {
        simd.vectorize(
            #[inline(always)]
            || {
                let even = |bytes| simd.avx2._mm256_and_si256(cast(bytes), cast([0xffu16; 16]));
                let odd = |bytes| simd.avx2._mm256_srli_epi16::<8>(cast(bytes));
                let (a, a_rest) = a.as_chunks::<32>();
                let (b, b_rest) = b.as_chunks::<32>();
                let mut sums = cast([0u32; 8]);
                for (&a, &b) in a.iter().zip(b) {
                    sums = simd.avx2._mm256_add_epi32(sums, simd.avx2._mm256_madd_epi16(even(a), even(b)));
                    sums = simd.avx2._mm256_add_epi32(sums, simd.avx2._mm256_madd_epi16(odd(a), odd(b)));
                }
                cast::<_, [u32; 8]>(sums).into_iter().fold(plain_dot(a_rest, b_rest), u32::wrapping_add)
            },
        )
    }
}

/// NEON multiplies bytes into 16-bit lanes, and adds pairs of those to 32-bit sums.
#[cfg(target_arch = "aarch64")]
mod arm {
    use pulp::aarch64::Neon;
    use pulp::cast;

    use super::plain_dot;

    #[inline]
    pub(super) fn dot_neon(Neon { neon }: Neon, a: &[u8], b: &[u8]) -> u32 {
        let (a, a_rest) = a.as_chunks::<16>();
        let (b, b_rest) = b.as_chunks::<16>();
        // Two sums, so that neither addition waits for the other.
        let (mut low, mut high) = (cast([0u32; 4]), cast([0u32; 4]));
        for (&a, &b) in a.iter().zip(b) {
            low = neon.vpadalq_u16(low, neon.vmull_u8(neon.vget_low_u8(cast(a)), neon.vget_low_u8(cast(b))));
            high = neon.vpadalq_u16(high, neon.vmull_high_u8(cast(a), cast(b)));
        }
        neon.vaddvq_u32(neon.vaddq_u32(low, high)).wrapping_add(plain_dot(a_rest, b_rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_of_this_machine_agrees_with_the_definition_at_every_length() {
        let kernels = crate::kernels();
        for length in (0..200).chain([33_025]) {
            let a: Vec<u8> = (0..length).map(|n| 255 - (n % 7) as u8).collect();
            let b: Vec<u8> = (0..length).map(|n| (n * 37) as u8).collect();
            for other in [&a, &b] {
                let expected: u64 = a.iter().zip(other).map(|(&a, &b)| u64::from(a) * u64::from(b)).sum();
                assert!(kernels.iter().all(|&arch| u64::from(dot_of_bytes(arch, &a, other)) == expected));
            }
        }
    }
}
