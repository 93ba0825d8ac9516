//! Checks each vector operation of the chosen tier against the scalar operation.

use super::{Mask, Real, Vector};

const SAMPLES: [f64; 13] = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.75, 7.0, 1e10, -1e30, 1e-40, f64::INFINITY, f64::NAN];

fn assert_lanes<V: Vector>(name: &str, actual: V, expected: V::Elem) {
    let expected = expected.widen();
    for lane in actual.to_array().as_ref().iter().map(|lane| lane.widen()) {
        assert!(
            lane.to_bits() == expected.to_bits() || lane.is_nan() && expected.is_nan(),
            "{name}: {lane} {expected}"
        );
    }
}

vectorized!(
    fn check_arithmetic<T: Real>(a: T, b: T)
    where
        V: Vector<Elem = T>,
    {
        let (x, y) = (V::splat(a), V::splat(b));
        assert_lanes("arithmetic", -(x + y) * x / (x - y), -(a + b) * a / (a - b));
        assert_lanes("mul_add", x.mul_add(y, x), if V::FUSED { a.mul_add(b, a) } else { a * b + a });
        assert_lanes("min", x.min(y), if a < b { a } else { b });
        assert_lanes("max", x.max(y), if a > b { a } else { b });
        assert_lanes("sqrt", x.sqrt(), a.sqrt());
        assert_lanes("floor", x.floor(), a.floor());
        assert_lanes("ceil", x.ceil(), a.ceil());
        assert_lanes("trunc", x.trunc(), a.trunc());
        assert_lanes("round", x.round(), T::of(a.widen().round_ties_even()));
        assert_lanes("copysign", x.copysign(y), a.copysign(b));
        assert_lanes(
            "select",
            V::select(x.le(y) & !x.eq(y) | y.is_nan(), x, y),
            if a < b || b.is_nan() { a } else { b },
        );
        let bits = V::with_bits(5).shift_bits_left(4).add_bits(V::with_bits(9)).sub_bits(V::with_bits(1));
        assert_lanes("bits", bits.shift_bits_right(3), T::with_bits(11));
    }
);

vectorized!(
    fn check_lanes<T: Real>()
    where
        V: Vector<Elem = T>,
    {
        let values: Vec<T> = (1..=V::LANES).map(|value| T::of(value as f64)).collect();
        for count in 0..=V::LANES {
            let vector = V::load_partial(&values[..count], T::of(-1.0));
            assert_eq!(vector.sum().widen(), (count * (count + 1) / 2) as f64 - (V::LANES - count) as f64);
            assert_eq!(vector.largest().widen(), if count == 0 { -1.0 } else { count as f64 });
            assert_eq!(vector.gt(V::zero()).bits(), (1 << count) - 1);
            let mut written = vec![T::zero(); V::LANES];
            vector.store_partial(&mut written[..count]);
            assert_eq!(written[..count], values[..count]);
            assert!(written[count..].iter().all(T::is_zero));
        }
    }
);

#[test]
fn vectors_agree_with_scalars() {
    for a in SAMPLES {
        for b in SAMPLES {
            check_arithmetic(a, b);
            check_arithmetic(a as f32, b as f32);
        }
    }
    check_lanes::<f32>();
    check_lanes::<f64>();
}
