//! Product quantization (PQ): a vector is cut into subvectors, and each is replaced by the number of a codeword.

use crate::{Centroids, Metric, Threads};

/// Vectors are encoded in blocks of this many, which stay in the cache while each subvector is matched.
const BLOCK_ROWS: usize = 96;

/// The codewords of each subvector.
#[derive(Debug, Clone)]
pub struct ProductQuantizer {
    codebooks: Vec<Centroids>,
    bits: usize,
}

impl ProductQuantizer {
    /// Whether vectors of `dimension` can be cut into that many subvectors, with codes of `bits` that fill whole bytes.
    pub fn is_possible(dimension: usize, subvectors: usize, bits: usize) -> bool {
        dimension > 0
            && dimension.is_multiple_of(subvectors)
            && (bits == 8 || (bits == 4 && subvectors.is_multiple_of(2)))
    }

    /// Takes a codebook in the order subvector, codeword, dimension. Returns `None` if the sizes do not agree.
    pub fn new(codebook: &[f32], dimension: usize, subvectors: usize, bits: usize) -> Option<Self> {
        (Self::is_possible(dimension, subvectors, bits) && codebook.len() == dimension << bits).then_some(())?;
        let width = dimension / subvectors;
        let codebooks = codebook.chunks(width << bits).map(|words| Centroids::new(words.to_vec(), width, Metric::L2));
        Some(Self { codebooks: codebooks.collect(), bits })
    }

    /// Learns codewords from `sample`, which must have a vector. Panics on an impossible shape.
    pub fn train(sample: &[f32], dimension: usize, subvectors: usize, bits: usize, threads: Threads) -> Self {
        assert!(Self::is_possible(dimension, subvectors, bits));
        let width = dimension / subvectors;
        let train = |start: &usize| {
            let parts: Vec<f32> =
                sample.chunks(dimension).flat_map(|vector| &vector[*start..][..width]).copied().collect();
            // Each subvector starts from other rows. In a small sample the same rows would otherwise be coded badly in
            // every subvector, and searches would rank them wrongly.
            let (seed, threads) = (*start as u64, threads.alone().for_share(1.0 / subvectors as f64));
            Centroids::train_seeded(&parts, width, 1 << bits, Metric::L2, seed, threads)
        };
        let starts: Vec<usize> = (0..dimension).step_by(width).collect();
        Self { codebooks: threads.map(&starts, 1, |starts| starts.iter().map(train).collect()), bits }
    }

    /// The codebook, as [`new`](Self::new) takes it.
    pub fn codebook(&self) -> Vec<f32> {
        self.codebooks.iter().flat_map(Centroids::values).copied().collect()
    }

    /// How many bytes the code of one vector has.
    pub fn code_bytes(&self) -> usize {
        self.codebooks.len() * self.bits / 8
    }

    /// The code of each vector. Of two 4-bit numbers in a byte, the first is in the low half.
    pub fn encode(&self, vectors: &[f32]) -> Vec<u8> {
        let width = self.codebooks[0].dimension();
        let dimension = width * self.codebooks.len();
        let mut codes = vec![0; vectors.len() / dimension * self.code_bytes()];
        for (vectors, codes) in
            vectors.chunks(BLOCK_ROWS * dimension).zip(codes.chunks_mut(BLOCK_ROWS * self.code_bytes()))
        {
            for (subvector, codebook) in self.codebooks.iter().enumerate() {
                let bit = subvector * self.bits;
                let words = codebook.nearest_strided(&vectors[subvector * width..], dimension);
                for (code, word) in codes.chunks_exact_mut(self.code_bytes()).zip(words) {
                    code[bit / 8] |= (word as u8) << (bit % 8);
                }
            }
        }
        codes
    }

    /// The vectors that codes stand for.
    pub fn decode(&self, codes: &[u8]) -> Vec<f32> {
        let mut vectors = Vec::new();
        for code in codes.chunks_exact(self.code_bytes()) {
            for (subvector, codebook) in self.codebooks.iter().enumerate() {
                let bit = subvector * self.bits;
                vectors.extend(codebook.get(usize::from(code[bit / 8] >> (bit % 8)) % codebook.count()));
            }
        }
        vectors
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random_vectors;

    #[test]
    fn codes_stand_for_vectors_near_the_encoded_ones() {
        let vectors = random_vectors(1000, 8, 1);
        for (bits, most_error) in [(8, 0.01), (4, 0.1)] {
            let trained = ProductQuantizer::train(&vectors, 8, 4, bits, Threads::new(2));
            let quantizer = ProductQuantizer::new(&trained.codebook(), 8, 4, bits).unwrap();
            let decoded = quantizer.decode(&quantizer.encode(&vectors));
            let error = Metric::L2.distance(&decoded, &vectors) / Metric::L2.distance(&vectors, &vec![0.0; 8000]);
            assert!(error < most_error, "{error}");
        }
    }

    #[test]
    fn no_vector_of_a_small_sample_bears_the_error_of_every_subvector() {
        let vectors = random_vectors(300, 32, 1);
        let quantizer = ProductQuantizer::train(&vectors, 32, 16, 8, Threads::new(2));
        let decoded = quantizer.decode(&quantizer.encode(&vectors));
        for (vector, decoded) in vectors.chunks(32).zip(decoded.chunks(32)) {
            assert!(vector.chunks(2).zip(decoded.chunks(2)).any(|(part, codeword)| part == codeword));
        }
    }

    #[test]
    fn impossible_shapes_are_refused() {
        for (dimension, subvectors, bits) in [(8, 3, 8), (8, 0, 8), (9, 3, 4), (8, 4, 5), (16, 4, 8)] {
            assert!(ProductQuantizer::new(&[0.0; 8 << 8], dimension, subvectors, bits).is_none());
        }
    }
}
