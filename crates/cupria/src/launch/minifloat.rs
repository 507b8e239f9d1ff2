//! Rounds a number to the float formats of 16 bits and fewer.

use crate::DataType;

/// The bits of the nearest value of `format`, with ties to even. `None` if it is too large for that.
///
/// Going through a `float`, as the `half` crate does, would round twice.
pub(super) fn round(value: f64, format: DataType) -> Option<u64> {
    // The bits of the exponent and of the fraction, and the first pattern that is not a finite number.
    let (exponent_bits, fraction_bits, limit): (i32, i32, u64) = match format {
        DataType::F16 => (5, 10, 0x7c00),
        DataType::BF16 => (8, 7, 0x7f80),
        DataType::F8_E5M2 => (5, 2, 0x7c),
        DataType::F8_E4M3FN => (4, 3, 0x7f),
        _ => return None,
    };
    let sign_bit = 1 << (exponent_bits + fraction_bits);
    let sign = if value.is_sign_negative() { sign_bit } else { 0 };
    if value.is_nan() {
        return Some(sign_bit - 1);
    }
    if value.is_infinite() {
        return (format != DataType::F8_E4M3FN).then_some(sign | limit);
    }
    let lowest = 2 - (1 << (exponent_bits - 1));
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(lowest);
    let steps = (value.abs() * 2f64.powi(fraction_bits - exponent)).round_ties_even() as u64;
    // The leading 1 of a normal number, and any carry from the rounding, add to the exponent.
    let bits = (((exponent - lowest) as u64) << fraction_bits) + steps;
    (bits < limit).then_some(sign | bits)
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn every_value_of_16_bits_is_kept_and_ties_go_to_even() {
        type Decode = fn(u16) -> f64;
        let formats: [(_, Decode); 2] = [
            (DataType::F16, |bits| f16::from_bits(bits).to_f64()),
            (DataType::BF16, |bits| bf16::from_bits(bits).to_f64()),
        ];
        for (format, value) in formats {
            for bits in (0..u16::MAX).filter(|&bits| value(bits).is_finite()) {
                assert_eq!(round(value(bits), format), Some(bits.into()));
                if value(bits + 1).is_finite() {
                    let tie = value(bits).midpoint(value(bits + 1));
                    assert_eq!(round(tie, format), Some(bits.next_multiple_of(2).into()));
                }
            }
        }
    }

    #[test]
    fn the_largest_values_of_8_bits_fit_and_no_more() {
        let e4m3 = [448.0, -1.0, 470.0, f64::INFINITY].map(|value| round(value, DataType::F8_E4M3FN));
        assert_eq!(e4m3, [Some(0x7e), Some(0xb8), None, None]);
        let e5m2 = [57344.0, 61440.0, f64::INFINITY].map(|value| round(value, DataType::F8_E5M2));
        assert_eq!(e5m2, [Some(0x7b), None, Some(0x7c)]);
    }
}
