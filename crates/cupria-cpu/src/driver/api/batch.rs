//! How the batch calls give their options.

use crate::driver::call::{self, Result, ensure};

/// The option of each of `count` operations. An option holds from the index in `firsts` up to the next one.
///
/// # Safety
/// `options` and `firsts` must be null, or hold `option_count` elements.
pub unsafe fn spread<T: Copy>(
    options: *mut T,
    firsts: *mut usize,
    option_count: usize,
    count: usize,
) -> Result<Vec<T>> {
    // SAFETY: the contract gives arrays that are null or of that length.
    let (options, firsts) =
        unsafe { (call::array(options, option_count)?, call::array(firsts, option_count)?) };
    let is_valid = firsts.first() == Some(&0) && firsts.iter().chain([&count]).is_sorted_by(|a, b| a < b);
    ensure!(
        is_valid,
        CUDA_ERROR_INVALID_VALUE,
        "a batch's indices must start at 0, rise, and stay below its size"
    );
    Ok((0..count).map(|index| options[firsts.partition_point(|&first| first <= index) - 1]).collect())
}
