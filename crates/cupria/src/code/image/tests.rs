//! Checks the readers of cubins and of PTX against the installed NVRTC, and against each other.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{mem, ptr};

use cupria_ptx::ParamKind::{Bytes, Float, Integer, Pointer};
use cupria_ptx::{read_signatures, read_variables};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{check, embedded_ptx, fatbin, kernels, variables};

const SOURCE: &CStr = cr#"
struct Mixed { char c; double d; int i[3]; };
struct Empty {};
struct Large { char bytes[20000]; };
struct alignas(64) Aligned { char bytes[128]; };
__device__ int table[1 << 20];
extern "C" {
__global__ void none() { printf("} .entry fake( {"); }
__global__ void scalars(bool b, char c, short s, int i, long long l, float f, double d, float* out) {
    __shared__ float staged[12000];
    staged[i] = b + c + s + l + f + d + table[i];
    __syncthreads();
    *out = staged[s];
}
__global__ void __launch_bounds__(128, 2)
records(char, float2, __int128, Mixed, Empty, const __grid_constant__ Mixed) {}
__global__ void aligned(char, Aligned, int) {}
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
__global__ void large(int, Large, short) {}
#endif
}
"#;

struct Build {
    options: String,
    ptx: String,
    cubin: Vec<u8>,
}

/// Empty where NVRTC is not installed.
static BUILDS: LazyLock<Vec<Build>> = LazyLock::new(|| {
    if let Err(error) = cupria_pathfinder::load_library("nvrtc") {
        eprintln!("skipped, for want of NVRTC: {error}");
        return Vec::new();
    }
    let options = ["sm_75", "sm_90", "sm_100", "sm_120"]
        .into_iter()
        .flat_map(|arch| ["", "-G", "-lineinfo", "-rdc=true"].map(|flag| format!("-arch={arch} {flag}")));
    let builds: Vec<_> = options.filter_map(compile).collect();
    assert!(builds.len() >= 8, "every NVRTC from 12.0 on knows sm_75 and sm_90");
    builds
});

/// `None` if this NVRTC is too old for the architecture.
fn compile(options: String) -> Option<Build> {
    const INVALID_OPTION: c_int = 5;
    let nvrtc = cupria_pathfinder::load_library("nvrtc").unwrap();
    macro_rules! call {
        ($name:expr, $($argument:expr => $type:ty),*) => {
            // SAFETY: each use spells out the function's C signature, and passes live pointers with room
            // for what NVRTC writes.
            unsafe {
                let address = nvrtc.symbol($name).unwrap().as_ptr();
                mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> c_int>(address)($($argument),*)
            }
        };
    }
    type Program = *mut c_void;
    type Strings = *const *const c_char;

    let mut program: Program = ptr::null_mut();
    call!(c"nvrtcCreateProgram", &mut program => *mut Program, SOURCE.as_ptr() => *const c_char,
        ptr::null() => *const c_char, 0 => c_int, ptr::null() => Strings, ptr::null() => Strings);
    let flags = options.split_whitespace().chain(["--device-int128"]);
    let flags: Vec<_> = flags.map(|flag| CString::new(flag).unwrap()).collect();
    let pointers: Vec<_> = flags.iter().map(|flag| flag.as_ptr()).collect();
    let status = call!(c"nvrtcCompileProgram", program => Program, pointers.len() as c_int => c_int,
        pointers.as_ptr() => Strings);
    let fetch = |get_size: &CStr, get: &CStr| {
        let mut size = 0;
        call!(get_size, program => Program, &mut size => *mut usize);
        let mut bytes = vec![0; size];
        call!(get, program => Program, bytes.as_mut_ptr() => *mut u8);
        bytes
    };
    let build = (status != INVALID_OPTION).then(|| {
        let log = fetch(c"nvrtcGetProgramLogSize", c"nvrtcGetProgramLog");
        assert_eq!(status, 0, "{options}: {}", String::from_utf8_lossy(&log));
        let ptx = String::from_utf8(fetch(c"nvrtcGetPTXSize", c"nvrtcGetPTX")).unwrap();
        Build { options, ptx, cubin: fetch(c"nvrtcGetCUBINSize", c"nvrtcGetCUBIN") }
    });
    call!(c"nvrtcDestroyProgram", &mut program => *mut Program);
    build
}

/// Wraps cubins as nvFatbin does when it does not compress.
fn fatbin_of(cubins: &[&[u8]]) -> Vec<u8> {
    let mut entries = Vec::new();
    for cubin in cubins {
        let size = (cubin.len() as u64).to_le_bytes();
        entries.extend([&[2, 0, 1, 1, 64, 0, 0, 0][..], &size, &[0; 48], cubin].concat());
    }
    [&fatbin::MAGIC[..], &[1, 0, 16, 0], &(entries.len() as u64).to_le_bytes(), &entries].concat()
}

#[test]
fn ptx_tells_floats_from_integers_and_records() {
    for Build { options, ptx, .. } in &*BUILDS {
        let kernels = read_signatures(ptx).unwrap();
        let params = |name: &str| -> Vec<_> {
            let kernel = kernels.iter().find(|kernel| kernel.name == name).unwrap();
            kernel.params.iter().map(|param| (param.kind, param.size)).collect()
        };
        let pointer = if options.starts_with("-arch=sm_1") { Pointer } else { Integer };
        let integers = [1, 1, 2, 4, 8].map(|size| (Integer, size));
        let records = [8, 16, 32, 1, 32].map(|size| (Bytes, size));
        assert_eq!(params("none"), [], "{options}");
        assert_eq!(params("scalars"), [&integers[..], &[(Float, 4), (Float, 8), (pointer, 8)]].concat());
        assert_eq!(params("records"), [&[(Integer, 1)], &records[..]].concat(), "{options}");
    }
}

#[test]
fn a_cubin_and_its_ptx_agree_on_the_variables() {
    for Build { options, ptx, cubin } in &*BUILDS {
        let mut in_cubin = variables(cubin).unwrap();
        let mut in_ptx = read_variables(ptx).unwrap();
        in_cubin.sort_unstable();
        in_ptx.sort_unstable();
        assert_eq!(in_ptx, ["$str", "table"], "{options}");
        assert_eq!(in_cubin, in_ptx, "{options}");
    }
}

#[test]
fn a_cubin_and_its_ptx_agree_on_the_layout() {
    for Build { options, ptx, cubin } in &*BUILDS {
        for kernel in read_signatures(ptx).unwrap() {
            let layouts = kernels(cubin).unwrap()[&kernel.name].clone().unwrap();
            assert_eq!(layouts.len(), kernel.params.len(), "{options} {}", kernel.name);
            for ((offset, size), param) in layouts.into_iter().zip(&kernel.params) {
                assert_eq!(size, param.size, "{options} {}", kernel.name);
                assert!(offset == param.offset || kernel.name == "aligned", "{options} {}", kernel.name);
            }
        }
        assert!(!kernels(cubin).unwrap().contains_key("missing"));
        assert!(kernels(ptx.as_bytes()).is_err());
    }
}

#[test]
fn only_a_cubin_with_line_information_holds_ptx() {
    for Build { options, ptx, cubin } in &*BUILDS {
        let has_lines = options.ends_with("-G") || options.ends_with("-lineinfo");
        let embedded = embedded_ptx(cubin).map(|ptx| read_signatures(&ptx).unwrap());
        assert_eq!(embedded, has_lines.then(|| read_signatures(ptx).unwrap()), "{options}");
    }
}

#[test]
fn a_whole_image_passes_and_a_short_one_does_not() {
    for Build { options, cubin, .. } in &*BUILDS {
        for image in [cubin, &fatbin_of(&[cubin, cubin])] {
            assert_eq!(check(image), Ok(()), "{options}");
            assert_eq!(check(&[image, &[0; 9][..]].concat()), Ok(()), "{options}");
            for length in (4..image.len()).rev().step_by(61).chain(4..100) {
                assert!(check(&image[..length]).is_err(), "{options} cut to {length}");
            }
        }
        let error = check(&fatbin_of(&[cubin, &cubin[..cubin.len() / 2]])).unwrap_err();
        assert!(error.contains("cut short") && error.contains("entry 1"), "{error}");
    }
}

#[test]
fn a_fatbin_entry_must_hold_what_it_claims() {
    let whole = fatbin_of(&[b"payload!"]);
    assert_eq!(check(&whole), Ok(()));
    let (header_size, payload_size, compressed_size) = (20, 24, 32);
    for (at, value) in [(header_size, 0), (header_size, 80), (payload_size, 9), (compressed_size, 9)] {
        let mut damaged = whole.clone();
        damaged[at] = value;
        assert!(check(&damaged).unwrap_err().contains("entry 0"), "{value} at {at}");
    }
}

#[test]
fn other_input_passes() {
    for bytes in [&b""[..], b".version 8.0", b"\xed\x43\x4e\x7f"] {
        assert_eq!(check(bytes), Ok(()));
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damage_never_panics_or_lets_a_short_cubin_through(
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..200),
    ) {
        for build in BUILDS.iter().take(3) {
            let mut cubin = build.cubin.clone();
            let (_, after_header) = cubin.split_at_mut(64);
            for (at, byte) in &edits {
                *at.get_mut(after_header) = *byte;
            }
            let _ = (check(&cubin), kernels(&cubin), embedded_ptx(&cubin));
            prop_assert!(check(&cubin[..cubin.len() - 1]).is_err());
        }
    }
}
