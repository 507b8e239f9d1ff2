//! Every option of a program: its builder method, its type and NVRTC's flag.

use super::ProgramOptions;

options! {
    ProgramOptions, "a program";

    /// Names the source in diagnostics, and the object code. `#include "..."` looks in its directory.
    name: one Path = "";
    /// The target: `sm_90` for any kind of code, or `compute_90` for PTX and LTO IR.
    /// The default is the current device's, or else device 0's, at the time of the compile.
    arch: one Text = "";
    /// Lets the code be linked with other device code.
    relocatable_device_code: one Toggle = "--relocatable-device-code";
    /// Compiles as a whole program that may still call into the device runtime.
    extensible_whole_program: one Switch = "--extensible-whole-program";
    /// Adds debug information, and turns the optimiser off.
    debug: one Switch = "--device-debug";
    /// Adds line numbers, for profilers.
    lineinfo: one Switch = "--generate-line-info";
    /// Keeps the optimiser on under [`debug`](Self::debug).
    device_code_optimize: one Switch = "--dopt=on";
    /// Adds one option for the assembler, such as `-v`.
    ptxas_options: many Text = "--ptxas-options";
    /// Caps the registers of each thread.
    max_register_count: one Count = "--maxrregcount";
    /// Flushes subnormal `float`s to zero.
    ftz: one Toggle = "--ftz";
    /// Rounds `float` square roots correctly, which is the default.
    prec_sqrt: one Toggle = "--prec-sqrt";
    /// Rounds `float` divisions correctly, which is the default.
    prec_div: one Toggle = "--prec-div";
    /// Fuses multiplications with additions, which is the default.
    fma: one Toggle = "--fmad";
    /// Trades floating-point accuracy for speed.
    use_fast_math: one Switch = "--use_fast_math";
    /// Vectorises more eagerly.
    extra_device_vectorization: one Switch = "--extra-device-vectorization";
    /// Prepares for link-time optimisation. A compile goes by its target: LTO IR implies it, and no other has it.
    link_time_optimization: one Switch = "--dlink-time-opt";
    /// Optimises LTO IR before it is linked, too.
    gen_opt_lto: one Switch = "--gen-opt-lto";
    /// Adds a macro.
    define_macro: many Macro = "--define-macro";
    /// Adds a macro to undefine.
    undefine_macro: many Text = "--undefine-macro";
    /// Adds a directory to search for headers, ahead of CUDA's own.
    include_path: many Path = "--include-path";
    /// Takes CUDA's headers from the copy inside NVRTC, which unpacks it into the user's cache directory.
    use_bundled_headers: one Switch = "--use-bundled-headers";
    /// Adds a header to include ahead of the source.
    pre_include: many Path = "--pre-include";
    /// Stops `#include "..."` from looking beside the file that includes.
    no_source_include: one Switch = "--no-source-include";
    /// The dialect, such as `c++20`.
    std: one Text = "--std";
    /// Offers `std::move` and `std::forward` with no header, which is the default.
    builtin_move_forward: one Toggle = "--builtin-move-forward";
    /// Offers `std::initializer_list` with no header, which is the default.
    builtin_initializer_list: one Toggle = "--builtin-initializer-list";
    /// Silences every warning.
    disable_warnings: one Switch = "--disable-warnings";
    /// Promises that no two pointer parameters of a kernel alias.
    restrict: one Switch = "--restrict";
    /// Takes functions and variables with no annotation as `__device__`.
    device_as_default_execution_space: one Switch = "--device-as-default-execution-space";
    /// Allows `__int128`.
    device_int128: one Switch = "--device-int128";
    /// Allows `__float128`.
    device_float128: one Switch = "--device-float128";
    /// Logs optimisations of one kind, such as `inline`.
    optimization_info: one Text = "--optimization-info";
    /// Leaves the numbers out of warnings.
    no_display_error_number: one Switch = "--no-display-error-number";
    /// Adds a diagnostic, by its number, to treat as an error.
    diag_error: many Count = "--diag-error";
    /// Adds a diagnostic, by its number, to silence.
    diag_suppress: many Count = "--diag-suppress";
    /// Adds a diagnostic, by its number, to treat as a warning.
    diag_warn: many Count = "--diag-warn";
    /// Leaves the source line out of diagnostics.
    brief_diagnostics: one Toggle = "--brief-diagnostics";
    /// Appends the time of each phase to a CSV file, or to the log for `-`.
    time: one Path = "--time";
    /// Optimises on up to this many threads, or on all for 0.
    split_compile: one Count = "--split-compile";
    /// Only checks the source: the object code has no kernels.
    fdevice_syntax_only: one Switch = "--fdevice-syntax-only";
    /// Compiles sooner, without textures, surfaces and the device runtime.
    minimal: one Switch = "--minimal";
    /// Turns NVRTC's own cache off.
    no_cache: one Switch = "--no-cache";
    /// Writes a profile of the compile, as a JSON trace.
    fdevice_time_trace: one Path = "--fdevice-time-trace";
    /// Seeds the names that the compiler makes up, so that its output repeats.
    frandom_seed: one Text = "--frandom-seed";
    /// Gives up optimisation for compile time: `0`, `min`, `mid` or `max`.
    ofast_compile: one Text = "--Ofast-compile";
    /// Creates and reuses precompiled headers automatically.
    pch: one Switch = "--pch";
    /// Writes the source's leading includes to this precompiled header.
    create_pch: one Path = "--create-pch";
    /// Reads this precompiled header.
    use_pch: one Path = "--use-pch";
    /// The directory of precompiled headers.
    pch_dir: one Path = "--pch-dir";
    /// Logs why a precompiled header was passed over.
    pch_verbose: one Toggle = "--pch-verbose";
    /// Logs when a precompiled header is created or used.
    pch_messages: one Toggle = "--pch-messages";
    /// Instantiates templates before a precompiled header is written.
    instantiate_templates_in_pch: one Toggle = "--instantiate-templates-in-pch";
    extra_sources: many Source = "";
    /// Links NVIDIA's maths library into NVVM IR. C++ programs always have it.
    use_libdevice: one Switch = "";
    /// Lays out [`debug`](Self::debug) information as Numba expects.
    numba_debug: one Switch = "--numba-debug";
}
