//! The video instructions, which work on the one, two or four integers in a word.

use cupria_ptx::{Video, VideoOp};

use super::{bits, compare, field, saturate};

pub(super) fn evaluate(video: Video, [a, b, c]: [u64; 3]) -> u64 {
    let width = 32 / u32::from(video.lanes.max(1));
    let [result_signed, a_signed, b_signed] = video.signed;
    let mut total = if video.accumulate { c } else { 0 };
    for shift in (0..32).step_by(width as usize) {
        let x = field(a >> shift, width, a_signed);
        let y = field(b >> shift, width, b_signed);
        let exact = match video.op {
            // An H100 drops this one's carry before it saturates.
            VideoOp::Add if width == 32 && video.signed == [false; 3] => (x + y) & 0xffff_ffff,
            VideoOp::Add => x + y,
            VideoOp::Sub => x - y,
            VideoOp::Average => (x + y + i64::from(x + y >= 0)) >> 1,
            VideoOp::AbsDiff => (x - y).abs(),
            VideoOp::Min => x.min(y),
            VideoOp::Max => x.max(y),
            VideoOp::Set(comparison) => compare::holds(comparison, Some(x.cmp(&y))).into(),
        };
        let value = if video.saturate { saturate(exact.into(), width, result_signed) } else { exact as u64 };
        total = total.wrapping_add(if video.accumulate {
            value
        } else {
            (value & bits::low_ones(width)) << shift
        });
    }
    field(total, 32, result_signed) as u64
}
