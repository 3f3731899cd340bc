//! Scalar quantization (SQ): each value becomes one byte.

use std::ops::Range;

/// Spreads one range of values, the same for every dimension, over the 256 values of a byte.
#[derive(Debug, Clone, PartialEq)]
pub struct ScalarQuantizer {
    bounds: Range<f64>,
}

impl ScalarQuantizer {
    /// Values outside `bounds` get the code of the nearer end.
    pub fn new(bounds: Range<f64>) -> Self {
        Self { bounds }
    }

    /// The quantizer whose bounds are the extremes of `sample`.
    pub fn train(sample: &[f32]) -> Self {
        let extreme = |pick: fn(f32, f32) -> f32| f64::from(sample.iter().copied().reduce(pick).unwrap_or(0.0));
        Self::new(extreme(f32::min)..extreme(f32::max))
    }

    /// The values that the codes 0 and 255 stand for.
    pub fn bounds(&self) -> Range<f64> {
        self.bounds.clone()
    }

    /// The code of each value, rounded down.
    pub fn encode(&self, values: &[f32]) -> Vec<u8> {
        let Range { start, end } = self.bounds;
        if start == end {
            return vec![0; values.len()];
        }
        values.iter().map(|&value| ((f64::from(value) - start) * 255.0 / (end - start)) as u8).collect()
    }

    /// The middle of the values that each code stands for.
    pub fn decode(&self, codes: &[u8]) -> Vec<f32> {
        let Range { start, end } = self.bounds;
        codes.iter().map(|&code| (start + (f64::from(code) + 0.5) * (end - start) / 255.0) as f32).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_round_down_and_stop_at_the_bounds() {
        assert_eq!(ScalarQuantizer::train(&[1.0, -1.0]).encode(&[-9.0, -1.0, 0.0, 1.0, 9.0]), [0, 0, 127, 255, 255]);
        assert_eq!(ScalarQuantizer::train(&[2.0]).encode(&[1.0, 3.0]), [0, 0]);
    }
}
