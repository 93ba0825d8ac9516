//! Native routines between guard pages. The public API cannot place its buffers so exactly.

use furnace_core::DType;
use furnace_core::internal::routine::*;

use super::native::NativeRoutine;
use crate::native::{Guarded, Target};

const TABLE: usize = 5;

/// `output[step] = table[indices[step]]`, for the arrays `[indices, table, output]`.
fn lookup(dtype: DType) -> Routine {
    let [step, index, position, value] = [0, 1, 2, 3].map(Variable);
    let at = |array, position| Element { array, offset: 0, moves: [Move { position, stride: 1 }].into() };
    let body = vec![
        Statement::Load { element: at(0, step), result: index },
        Statement::Position { index, count: Count::Fixed(TABLE), result: position },
        Statement::Load { element: at(1, position), result: value },
        Statement::Store { element: at(2, step), value },
    ];
    let rounds = Rounds::Counted { position: step, count: Count::Steps, reverse: dtype.size() == 4 };
    Routine {
        variables: vec![DType::I64, DType::I64, DType::I64, dtype],
        arrays: vec![DType::I64, dtype, dtype],
        body: vec![Statement::Loop { rounds, carries: Vec::new(), body }],
        kernels: 1,
    }
}

fn look_up(target: Target, dtype: DType, indices: &[i64], steps: usize, is_at_end: bool) -> (Ending, Vec<u64>) {
    let [mut given, mut table, mut output] =
        [8 * indices.len(), TABLE * dtype.size(), indices.len() * dtype.size()].map(|len| Guarded::new(len, is_at_end));
    given.copy_from_slice(bytemuck::cast_slice(indices));
    write_bits(&mut table, dtype, TABLE - 1, 1);
    let routine = NativeRoutine::new(&lookup(dtype), target, "lookup").unwrap();
    let arrays = &mut [Array::Read(&given), Array::Read(&table), Array::Written(&mut output)];
    let ending = routine.run(arrays, [steps, 0], &mut |_, _, _| false).unwrap();
    (ending, (0..indices.len()).map(|position| read_bits(&output, dtype, position)).collect())
}

#[test]
fn native_code_stays_within_its_arrays() {
    for target in Target::available() {
        for dtype in [DType::Bool, DType::I32, DType::I64, DType::F32, DType::F64] {
            for is_at_end in [false, true] {
                assert_eq!(look_up(target, dtype, &[4, 0, 4], 3, is_at_end), (Ending::Done, vec![1, 0, 1]));
                for bad in [-1, 5, i64::MIN] {
                    assert_eq!(look_up(target, dtype, &[4, bad, 4], 3, is_at_end).0, Ending::Failed);
                }
            }
        }
        assert!(std::panic::catch_unwind(|| look_up(target, DType::F64, &[4, 0, 4], 4, true)).is_err());
    }
}
