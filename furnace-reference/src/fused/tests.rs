//! Native passes between guard pages. The public API cannot place its buffers so exactly.

use bytemuck::{cast_slice, cast_slice_mut};
use furnace_core::DType;
use furnace_core::backend::{Elementwise, ReduceKind};
use furnace_core::internal::backends::{Across, Instruction, Kernel, Load, Producer, Register, Store};

use super::machine::Loaded;
use super::native_product::Right;
use super::schedule::Schedule;
use crate::cast::Element;
use crate::matrix::Mat;
use crate::native::{Guarded, Target};

/// It has every way to read, and every dtype to read and write.
fn kernel(rows: usize, columns: usize, float: DType, narrow: DType) -> Kernel {
    use Register::{Load as Input, Result};
    let len = rows * columns;
    let load = |dtype, axes: &[(usize, usize)]| Load { dtype, axes: axes.into(), rotation: None };
    let map = |function, result, operands: &[Register]| Instruction {
        function: Some(function),
        dtype: float,
        result,
        operands: operands.into(),
    };
    let cast = |dtype, result, operand| Instruction { function: None, dtype, result, operands: [operand][..].into() };
    let store = |instruction, reduce| Store { instruction, reduce };
    Kernel {
        len,
        row: columns,
        producer: None,
        loads: vec![
            load(float, &[(len, 1)]),
            load(float, &[(rows, columns + 3), (columns, 1)]),
            load(float, &[(rows, 1), (columns, 0)]),
            load(float, &[(len, 0)]),
            load(DType::Bool, &[(len, 1)]),
            load(narrow, &[(rows, 0), (columns, 1)]),
        ],
        instructions: vec![
            map(Elementwise::Add, float, &[Input(0), Input(1)]),
            map(Elementwise::Mul, float, &[Result(0), Input(2)]),
            cast(narrow, float, Input(5)),
            map(Elementwise::Where, float, &[Input(4), Result(1), Result(2)]),
            map(Elementwise::Sin, float, &[Result(3)]),
            map(Elementwise::Lt, DType::Bool, &[Result(4), Input(3)]),
            cast(float, narrow, Result(4)),
        ],
        stores: vec![store(4, None), store(5, None), store(6, None), store(4, Some((ReduceKind::Sum, Across::Row)))],
    }
}

fn run(kernel: &Kernel, target: Option<Target>, is_at_end: bool) -> Vec<Vec<u8>> {
    let input = |load: &Load| {
        let mut bytes = Guarded::new(load.extent() * load.dtype.size(), is_at_end);
        for (position, element) in bytes.chunks_mut(load.dtype.size()).enumerate() {
            element.copy_from_slice(&Element::new((position as i64 % 5).into(), load.dtype).0[..element.len()]);
        }
        bytes
    };
    let output = |store: &Store| {
        let len = if store.reduce.is_some() { kernel.len / kernel.row } else { kernel.len };
        Guarded::new(len * kernel.instructions[store.instruction].result.size(), is_at_end)
    };
    let inputs: Vec<Guarded> = kernel.loads.iter().map(input).collect();
    let mut outputs: Vec<Guarded> = kernel.stores.iter().map(output).collect();
    let schedule = Schedule::new(kernel, target).unwrap();
    assert_eq!(schedule.native_passes().count(), usize::from(target.is_some()));
    let loads: Vec<Loaded> = inputs.iter().map(|input| Loaded::Tensor(input)).collect();
    schedule.run_on(&loads, &mut outputs.iter_mut().map(|output| &mut **output).collect::<Vec<_>>()).unwrap();
    outputs.iter().map(|output| output.to_vec()).collect()
}

#[test]
fn native_code_stays_within_its_operands() {
    let dtypes = [(DType::F32, DType::BF16), (DType::F32, DType::F16), (DType::F64, DType::Bool)];
    for target in Target::available() {
        for (float, narrow) in dtypes {
            for (rows, columns) in
                (1..=70).map(|columns| (3, columns)).chain([(1, 128), (90, 48), (37, 192), (41, 101)])
            {
                let kernel = kernel(rows, columns, float, narrow);
                for is_at_end in [false, true] {
                    let [native, interpreted] = [Some(target), None].map(|target| run(&kernel, target, is_at_end));
                    assert!(native[..3] == interpreted[..3], "{target:?}, {float}, {rows} by {columns}");
                }
            }
        }
    }
}

#[test]
fn a_native_product_stays_within_its_operands() {
    let Some(target) = Target::chosen() else { return };
    let filled = |len: usize, is_at_end: bool| {
        let mut bytes = Guarded::new(4 * len, is_at_end);
        cast_slice_mut(&mut bytes).iter_mut().enumerate().for_each(|(at, element)| *element = (at % 5) as f32);
        bytes
    };
    for (m, k, n, is_at_end) in [(7, 3, 16, false), (7, 3, 16, true), (17, 8, 64, false), (17, 8, 64, true)] {
        let add = [Register::Load(0), Register::Load(1)][..].into();
        let kernel = Kernel {
            len: m * n,
            row: 1,
            producer: Some(Producer::of_matmul(0)),
            loads: vec![
                Load::contiguous(DType::F32, m * n),
                Load { axes: [(m, 0), (n, 1)][..].into(), ..Load::repeated(DType::F32, 1) },
            ],
            instructions: vec![Instruction {
                function: Some(Elementwise::Add),
                dtype: DType::F32,
                result: DType::F32,
                operands: add,
            }],
            stores: vec![Store { instruction: 0, reduce: None }],
        };
        let [a, b, bias, mut out] = [m * k, k * n, n, m * n].map(|len| filled(len, is_at_end));
        let (left, right) = (Mat::<f32>::new(cast_slice(&a), m, k), Mat::new(cast_slice(&b), k, n));
        let schedule = Schedule::new(&kernel, Some(target)).unwrap();
        let (products, native) = (schedule.products.as_ref().unwrap(), schedule.native_passes().next().unwrap());
        let loads = [Loaded::Output(0), Loaded::Tensor(&bias)];
        assert!(products.run(native, (left, Right::Matrix(right)), &loads, &mut [&mut out]).unwrap());
        let expected = |at: usize| {
            (0..k).map(|term| left.at(at / n, term) * right.at(term, at % n)).sum::<f32>() + (at % n % 5) as f32
        };
        assert!(cast_slice::<_, f32>(&out).iter().copied().eq((0..m * n).map(expected)));
    }
}
