//! Matrix products on every instruction set that this processor has, against plain arithmetic on
//! the expanded weights.

use restitch::internals::ops::Dtype::{self, *};
use restitch::internals::ops::Stored;
use restitch::internals::ops::cpu::{Isa, Matrix, Rows};

const COLUMNS: usize = 512;

/// Returns integer inputs in which every block of 32 reaches 127, so that quantising them to 8 bits
/// is lossless and any error comes from the kernel. A value is reduced if it would take the sum of
/// magnitudes in its group of 16 past 1,023.
fn inputs(rows: usize, mut value: impl FnMut() -> i8) -> Rows {
    let mut room = 0.0f32;
    let values = (0..rows * COLUMNS).map(|at| {
        room = if at % 16 == 0 { 1023.0 } else { room };
        let value = if at % 32 == 0 { 127.0 } else { f32::from(value()).clamp(-room, room) };
        room -= value.abs();
        value
    });
    Rows::new(values.collect(), COLUMNS)
}

fn check(parts: &[Stored], input: &Rows) {
    let weights: Vec<f32> =
        parts.iter().flat_map(|part| part.to_f32(0..part.rows).unwrap()).collect();
    for isa in Isa::available() {
        let mut out = Rows::new(vec![], weights.len() / COLUMNS);
        Matrix::new(isa, parts.to_vec()).unwrap().multiply(input, &mut out).unwrap();
        for (row, got) in input.iter().zip(out.iter()) {
            for (weights, &got) in weights.chunks(COLUMNS).zip(got) {
                let terms = row.iter().zip(weights).map(|(&x, &w)| f64::from(x) * f64::from(w));
                let (sum, size) =
                    terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                // candle rounds its inputs in its own way.
                let tolerance = if isa.name() == "portable" { 2e-3 } else { 1e-5 };
                let dtype = parts[0].dtype;
                let rows = input.len();
                assert!(
                    (f64::from(got) - sum).abs() <= tolerance * size,
                    "{dtype:?}, {isa:?}, {rows} rows: {got} for {sum}"
                );
            }
        }
    }
}

fn weights(dtype: Dtype, rows: usize) -> Stored {
    if dtype.candle().is_none() {
        return Stored::random_codes(dtype, rows, COLUMNS, 1.0, rows as u64);
    }
    let mut random = fastrand::Rng::with_seed(rows as u64);
    let values: Vec<_> =
        (0..rows * COLUMNS).map(|at| (random.f32() - 0.4) * (1 + at / 16 % 7) as f32).collect();
    Stored::from_f32(&values, COLUMNS).convert(dtype).unwrap()
}

#[test]
fn every_format_is_right_at_every_tile_height_and_a_ragged_width() {
    let mut random = fastrand::Rng::with_seed(5);
    for dtype in [Q4K, Q5K, Q6K, Q8_0, IQ3S, IQ4NL, IQ4XS, BF16, F16, F32] {
        for rows in (1..=10).chain([21, 31]) {
            check(&[weights(dtype, 149)], &inputs(rows, || random.i8(-127..=127)));
        }
    }
}

#[test]
fn parts_of_different_types_sit_side_by_side() {
    let parts =
        [weights(Q4K, 20), weights(Q4K, 7), weights(Q6K, 33), weights(Q5_0, 16), weights(Q8_0, 1)];
    let mut random = fastrand::Rng::with_seed(6);
    check(&parts, &inputs(3, || random.i8(-127..=127)));
}

#[test]
fn iq3_s_loses_nothing_as_q6_k() {
    let stored = weights(IQ3S, 40);
    assert_eq!(stored.convert(Q6K).unwrap().to_f32(0..40), stored.to_f32(0..40));
}

#[test]
fn the_largest_weights_and_inputs_do_not_overflow_the_narrow_sums() {
    for (dtype, quants, byte) in [
        (Q4K, 16..144, 0xff),
        (Q5K, 16..176, 0xff),
        (IQ4NL, 2..18, 0),
        (IQ4XS, 2..136, 0),
        (Q6K, 0..192, 0xff),
        (Q6K, 0..192, 0),
        (Q8_0, 2..34, 0x80),
    ] {
        let mut extreme = weights(dtype, 48);
        extreme
            .bytes
            .chunks_mut(dtype.type_size())
            .for_each(|block| block[quants.clone()].fill(byte));
        // These groups have the largest sums that keep all 8 bits, sums that are just too large for
        // that, and the largest possible sums.
        let heaviest = |at: usize| [127.0, 56.0].get(at % 16).copied().unwrap_or(60.0);
        for (sign, rows) in [(1.0, 4), (-1.0, 4), (1.0, 12), (-1.0, 12)] {
            for value in [heaviest, |at| if at % 16 < 9 { 127.0 } else { 0.0 }, |_| 127.0] {
                let values = (0..rows * COLUMNS).map(|at| sign * value(at));
                check(&[extreme.clone()], &Rows::new(values.collect(), COLUMNS));
            }
        }
    }
}
