//! The standard headers that kernels include, which NVRTC lacks. Most stand on libcu++.
//!
//! NVRTC prefers a header in memory to any file, so these are given only to a compile that has failed for want of one.

use super::job::Header;
use super::user_headers::UserHeaders;

macro_rules! from_libcudacxx {
    ($name:literal) => {
        concat!(
            "#pragma once\n#include <cuda/std/",
            $name,
            ">\nnamespace std { using namespace ::cuda::std; }\n"
        )
    };
}

const HEADERS: [(&str, &str); 26] = [
    ("algorithm", include_str!("algorithm")),
    ("array", from_libcudacxx!("array")),
    ("limits", from_libcudacxx!("limits")),
    ("tuple", from_libcudacxx!("tuple")),
    ("type_traits", from_libcudacxx!("type_traits")),
    ("utility", from_libcudacxx!("utility")),
    ("assert.h", "// NVRTC has assert.\n"),
    ("cassert", "#include <assert.h>\n"),
    ("float.h", include_str!("float.h")),
    ("cfloat", "#include <float.h>\n"),
    ("limits.h", "#include <cuda/std/climits>\n"),
    ("climits", "#include <limits.h>\n"),
    ("math.h", include_str!("math.h")),
    ("cmath", include_str!("cmath")),
    ("stddef.h", "#include <cuda/std/cstddef>\n"),
    ("cstddef", from_libcudacxx!("cstddef")),
    ("stdint.h", "#include <cuda/std/cstdint>\n"),
    ("cstdint", from_libcudacxx!("cstdint")),
    ("stdio.h", "// NVRTC has printf.\n"),
    ("cstdio", "namespace std { using ::printf; using ::size_t; }\n"),
    ("stdlib.h", "// NVRTC has malloc, free and abs.\n"),
    ("cstdlib", "namespace std { using ::abs; using ::free; using ::malloc; using ::size_t; }\n"),
    ("string.h", "// NVRTC has memcpy and memset.\n"),
    ("cstring", "namespace std { using ::memcpy; using ::memset; using ::size_t; }\n"),
    ("stdbool.h", "// C++ has bool.\n"),
    ("cuda.h", include_str!("cuda.h")),
];

pub(super) fn named(name: &[u8]) -> Option<&'static str> {
    HEADERS.iter().find(|header| header.0.as_bytes() == name).map(|header| header.1)
}

/// If the log is that of a compile which lacked one of them: all that the user does not have.
pub(super) fn wanted_by(log: &str, own: &UserHeaders) -> Vec<Header> {
    if !HEADERS.iter().any(|(name, _)| log.contains(&format!("open source file \"{name}\""))) {
        return Vec::new();
    }
    HEADERS
        .into_iter()
        .filter(|(name, _)| !own.has(name))
        .map(|(name, text)| (name.into(), text.into()))
        .collect()
}
