//! What mistakes say, and where they are blamed.

use furnace::ErrorKind;
use furnace::prelude::*;

use crate::support::message;

#[test]
fn messages_name_the_operation_the_shapes_and_the_mend() {
    assert_eq!(
        message(|| zeros([32, 784]).matmul(&zeros([128, 784]))),
        "matmul: cannot multiply [32, 784] by [128, 784]: inner sizes 784 and 128 differ; transpose the right operand with `.t()`"
    );
    assert_eq!(
        message(|| zeros([2, 3]) * zeros([4])),
        "mul: cannot broadcast [2, 3] with [4]: sizes 3 and 4 differ in dimension -1; make them equal, or one of them 1"
    );
    assert_eq!(
        message(|| zeros([2, 3]).sum_dim(2)),
        "sum: dimension 2 is out of range for shape [2, 3]; use one from -2 to 1"
    );
    assert_eq!(
        message(|| zeros([2, 3]).i((0, 3))),
        "index: index 3 is out of range for dimension 1 of [2, 3]; use one in -3..3"
    );
    assert_eq!(
        message(|| zeros([2]).gather(0, &zeros([1]))),
        "gather: indices must be integers, but are f32; cast with `.to(DType::I64)`"
    );
}

/// Checks the kind of error, and that it is blamed on the line of the call.
macro_rules! assert_blamed {
    ($kind:ident, $call:expr) => {
        let error = catch(|| $call).map(drop).unwrap_err();
        let location = error.location().unwrap();
        assert_eq!((error.kind(), location.file(), location.line()), (ErrorKind::$kind, file!(), line!()), "{error}");
    };
}

#[test]
fn mistakes_are_blamed_on_the_callers_line() {
    let (x, layer) = (zeros([2, 3]), nn::Linear::new(4, 1));
    assert_blamed!(Shape, &x + zeros([2]));
    assert_blamed!(Shape, x.requires_grad().maximum(zeros([2])));
    assert_blamed!(Shape, x.reshape([4, -1]));
    assert_blamed!(Shape, layer.forward(&x));
    assert_blamed!(Shape, cat([&x, &x.t()], 0));
    assert_blamed!(Shape, x.conv1d(&zeros([1, 2, 5]), None));
    assert_blamed!(Shape, x.mse_loss(&x.t()));
    assert_blamed!(Shape, x.item());
    assert_blamed!(Index, x.cross_entropy(&tensor([0, 3])));
    assert_blamed!(Index, x.requires_grad().index_select(0, &tensor([2])));
    assert_blamed!(Index, x.i((.., tensor([7]))));
    assert_blamed!(DType, !&x);
    assert_blamed!(Numerical, linalg::inv(&zeros([2, 2])));
    assert_blamed!(Value, randint(3..3, [1]));
}

#[test]
fn impossible_sizes_are_errors() {
    let huge = 1usize << 40;
    assert_blamed!(Shape, zeros([huge, huge]));
    assert_blamed!(Shape, zeros([0, huge, huge]));
    assert_blamed!(Shape, zeros([1]).expand([huge, huge]));
    assert_blamed!(Shape, zeros([-1]));
    assert_blamed!(Shape, zeros(vec![1; 65]));
    assert_blamed!(OutOfMemory, zeros([huge, 1 << 15]));
    assert_blamed!(OutOfMemory, zeros([1]).expand([huge << 15]) + 1);
    assert_blamed!(OutOfMemory, zeros([1]).expand([huge << 15]).unbind(0));
    assert_eq!(ones([2]).sum(), tensor(2));
}

#[test]
fn work_never_moves_between_devices_silently() {
    struct Other;

    impl furnace::backend::Backend for Other {
        fn name(&self) -> &str {
            "other"
        }

        fn run(&self, _: &mut furnace::backend::Call<'_>) -> furnace::Result<furnace::backend::Outcome> {
            Ok(furnace::backend::Outcome::Unsupported)
        }
    }

    let (here, there) = (cpu().ones([1, 1]), Device::new(Other).tensor([[1f32]]));
    assert_eq!(message(|| &here + &there), "add: the operands are on cpu and on other; move one with `.to(&device)`");
    assert_blamed!(Device, here.matmul(&there));
    assert_blamed!(Unsupported, there.exp());
    assert_eq!(there.to(cpu()) + here, tensor([[2]]));
}

#[test]
fn catch_lets_other_panics_through() {
    assert!(std::panic::catch_unwind(|| catch(|| std::panic::resume_unwind(Box::new(7)))).is_err());
}
