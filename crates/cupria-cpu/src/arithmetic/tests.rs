//! Checks against the host's arithmetic. `tests/agreement` holds every form to a GPU's answers.

use cupria_ptx::{CarryOp, Computation, FloatMode, FloatOp, Operation, Rounding, Type, parse};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::exact::Exact;
use super::format::Format;
use super::{approximate, evaluate};

/// Doubles of any size, often with few bits set so that ties and cancellation occur.
fn doubles() -> impl Strategy<Value = f64> {
    let exponents = prop_oneof![0..4_u64, 1000..1080_u64, 2044..2048_u64, 0..2048_u64];
    (any::<bool>(), exponents, any::<u64>(), 0..53_u32).prop_map(|(negative, exponent, bits, zeros)| {
        f64::from_bits((u64::from(negative) << 63) | (exponent << 52) | (bits >> 12 >> zeros << zeros))
    })
}

/// Computations of each kind whose inputs are 32 bits wide.
fn computations() -> Vec<Computation> {
    let text = ".version 8.0 .target sm_90 .entry k() { .reg .b64 r; .reg .pred p;
        mad.hi.s32 r, r, r, r; mul.wide.u32 r, r, r; div.s32 r, r, r; rem.u32 r, r, r; shr.s32 r, r, r;
        shl.b32 r, r, r; shf.r.clamp.b32 r, r, r, r; bfe.s32 r, r, r, r; bfi.b32 r, r, r, r, r; clz.b32 r, r;
        bfind.s32 r, r; fns.b32 r, r, r, r; prmt.b32 r, r, r, r; bmsk.clamp.b32 r, r, r; min.s16x2 r, r, r;
        dp2a.hi.s32.u32 r, r, r, r; madc.hi.cc.u32 r, r, r, r; fma.rm.ftz.f32 r, r, r, r; add.f16x2 r, r, r;
        max.NaN.bf16x2 r, r, r; setp.lt.f32 p, r, r; set.ge.u32.s32 r, r, r; slct.b32.f32 r, r, r, r;
        cvt.rpi.s64.f32 r, r; cvt.rz.f16.u32 r, r; cvt.rn.satfinite.e4m3x2.f32 r, r, r; cvt.f64.f32 r, r;
        cvt.pack.sat.s4.s32.b32 r, r, r, r; vabsdiff4.s32.s32.s32.add r, r, r, r; }";
    let instructions = parse(text).unwrap().functions.remove(0).instructions;
    let found: Vec<_> = (instructions.iter())
        .filter_map(|found| if let Operation::Compute { op, .. } = found.operation { Some(op) } else { None })
        .collect();
    assert_eq!(found.len(), instructions.len() - 1);
    found
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn integer_arithmetic_rounds_to_nearest_as_the_host_does(a in doubles(), b in doubles(), c in doubles()) {
        let [x, y, z] = [a, b, c].map(|value| Exact::decode(Format::F64, value.to_bits()));
        let nearest = Rounding::Nearest;
        let minus_product = Exact::decode(Format::F64, (-a * b).to_bits());
        for (exact, host) in [
            (x.plus(y, nearest), a + b),
            (x.times(y), a * b),
            (x.times(y).plus(z, nearest), a.mul_add(b, c)),
            (x.times(y).plus(minus_product, nearest), a.mul_add(b, -a * b)),
            (x.over(y), a / b),
            (x.square_root(), a.sqrt()),
            (x.to_whole(nearest), a.round_ties_even()),
            (x.to_whole(Rounding::Down), a.floor()),
        ] {
            let bits = exact.encode(Format::F64, nearest);
            prop_assert!(bits == host.to_bits() || (host.is_nan() && Format::F64.is_nan(bits)), "{exact:?}");
        }
    }

    #[test]
    fn directed_products_are_the_neighbours_of_the_true_one(a in prop::num::f32::NORMAL, b in any::<f32>()) {
        let [down, up, zero] = [Rounding::Down, Rounding::Up, Rounding::Zero].map(|rounding| {
            let op = Computation::Float { op: FloatOp::Mul, ty: Type::F32, mode: FloatMode { rounding, ..FloatMode::PLAIN } };
            f32::from_bits(evaluate(op, [a.to_bits().into(), b.to_bits().into(), 0, 0, 0], &mut false)[0] as u32)
        });
        let product = f64::from(a) * f64::from(b);
        prop_assert!(f64::from(down) <= product && product < f64::from(down.next_up()));
        prop_assert!(f64::from(up) >= product && product > f64::from(up.next_down()));
        prop_assert_eq!(zero, if product < 0.0 { up } else { down });
    }

    #[test]
    fn approximations_are_within_their_bound(
        any in prop::num::f32::ANY,
        small in -150_f32..150.0,
        turns in -40_000..40_000,
    ) {
        let near_a_zero = (f64::from(turns) * std::f64::consts::FRAC_PI_2) as f32;
        for x in [any, small, small / 64.0, 1.0 + small / 1e6, near_a_zero].map(f64::from) {
            for (name, ours, host) in [
                ("ex2", approximate::ex2(x), x.clamp(-200.0, 200.0).exp2()),
                ("lg2", approximate::lg2(x), x.log2()),
                ("tanh", approximate::tanh(x), x.tanh()),
                ("sin", approximate::sine_or_cosine_of_any(x, false), x.sin()),
                ("cos", approximate::sine_or_cosine_of_any(x, true), x.cos()),
            ] {
                let is_same = ours.to_bits() == host.to_bits() || (ours.is_nan() && host.is_nan());
                let is_near = (ours - host).abs() < host.abs() * 2_f64.powi(-34);
                prop_assert!(is_same || is_near, "{name}({x}) = {ours}");
            }
        }
    }

    #[test]
    fn carry_chains_make_wider_integers(a: u128, b: u128) {
        for (op, expected) in [(CarryOp::Add, a.wrapping_add(b)), (CarryOp::Sub, a.wrapping_sub(b))] {
            let mut carry = true;
            let [low, high] = [0, 64].map(|shift| {
                let op = Computation::Carry { op, ty: Type::U64, carry_in: shift != 0, carry_out: true };
                u128::from(evaluate(op, [(a >> shift) as u64, (b >> shift) as u64, 0, 0, 0], &mut carry)[0])
            });
            prop_assert_eq!((high << 64) | low, expected);
        }
    }

    #[test]
    fn bits_above_an_input_are_ignored(words: [u32; 5], above: [u32; 5], shift in 0..32_u32) {
        static COMPUTATIONS: std::sync::LazyLock<Vec<Computation>> = std::sync::LazyLock::new(computations);
        let clean: [u64; 5] = std::array::from_fn(|index| (words[index] >> if index == 0 { 0 } else { shift }).into());
        let dirty = std::array::from_fn(|index| clean[index] | (u64::from(above[index]) << 32));
        for &op in COMPUTATIONS.iter() {
            prop_assert_eq!(evaluate(op, clean, &mut false), evaluate(op, dirty, &mut false), "{:?}", op);
        }
    }
}
