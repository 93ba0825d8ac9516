//! What loops and branches refuse, and what they say.

use furnace::ErrorKind;
use furnace::prelude::*;

use crate::support::{assert_fails, message};

#[test]
fn a_carry_must_keep_its_type() {
    #[derive(Clone, Tree)]
    struct State {
        position: Tensor,
        steps: usize,
    }
    let start = State { position: zeros([2]), steps: 0 };
    let run = |step: fn(&State) -> State| message(|| fori_loop(|_, state| step(state), &start, 0..3));
    let device = default_device();
    assert_eq!(
        run(|state| State { position: state.position.sum(), steps: 0 }),
        format!(
            "fori_loop: `position` of the carry is f32[2] on {device} before a step, but f32[] on {device} after it; give both one shape, dtype and device"
        )
    );
    assert_eq!(
        run(|state| State { steps: state.steps + 1, ..state.clone() }),
        "fori_loop: `steps` of the carry is the Rust value 0 before a step, but the Rust value 1 after it; keep what varies in a tensor"
    );
    assert_fails(|| while_loop(|x| x.lt(1), |x| x + 0.5, &tensor(0)), "the carry is i32[]");
    assert_fails(
        || scan(|all: &Vec<Tensor>, x| (vec![x.clone(); all.len() + 1], ()), &Vec::new(), &ones([2])),
        "`0` of the carry is missing",
    );
    assert_fails(|| cond(&tensor(true), |x| x.sum(), Tensor::clone, &ones([2])), "cond: the result is f32[2]");
}

#[test]
fn arguments_are_checked() {
    assert_fails(
        || scan(|(), _| ((), ()), &(), &(ones([2]), ones([3]))),
        "scan: `0` has shape [2], but `1` has shape [3]",
    );
    assert_fails(|| scan(|(), ()| ((), ()), &(), &()), "give the number of steps");
    assert_fails(|| scan_with(|(), _| ((), ()), &(), &ones([2]), ScanOptions::new().length(3)), "there are 2 rows");
    assert_fails(|| while_loop(|x| x.gt(0), Tensor::clone, &ones([2])), "the condition has shape [2]");
    assert_fails(|| cond(&tensor(1), |()| (), |()| (), &()), "the predicate must be bools");
    let pick = |index: &Tensor| switch(index, &[&|()| tensor(1), &|()| tensor(2)], &());
    assert_fails(|| pick(&tensor(2)), "switch: the index is out of range for 2 branches");
    assert_fails(|| compile(|all| vmap(pick, all)).call(&tensor([0, -1])), "switch: the index is out of range");
}

#[test]
fn a_body_cannot_read_values() {
    let read = message(|| scan(|c, x| (c + x.item(), ()), &tensor(0.0), &ones([2])));
    assert!(read.contains("inside `scan`") && read.contains("`cond`"), "{read}");
    // A captured tensor has its values.
    let rate = tensor(2.0);
    assert_eq!(fori_loop(|_, c| c * rate.item(), &tensor(1.0), 0..3), tensor(8.0));
    assert_fails(
        || fori_loop(|_, c| c + Generator::current().normal(), &tensor(0.0), 0..2),
        "cannot be read as a Rust number",
    );

    let escaped = std::cell::RefCell::new(Vec::new());
    scan(|(), x| (escaped.borrow_mut().push(x + 1), ()), &(), &ones([2]));
    assert_fails(|| escaped.borrow()[0].exp(), "exp: a tensor escaped from `scan`");
}

#[test]
fn an_error_names_the_line_and_the_step() {
    // A GPU reports a bad index later, when it is next read.
    with_default_device(&cpu(), || {
        let table = tensor([1.0, 2.0, 3.0]);
        let (sum, line) = (|start: &Tensor| fori_loop(|i, sum| sum + table.i(i), start, 1..9), line!());
        let compiled = compile(sum);
        for error in
            [catch(|| sum(&tensor(0.0))), catch(|| grad(|x| compiled.call(x), &tensor(0.0)))].map(Result::unwrap_err)
        {
            assert_eq!((error.kind(), error.location().unwrap().line()), (ErrorKind::Index, line));
            assert!(error.to_string().ends_with("in step 2 of `fori_loop`"), "{error}");
        }
    });
    let (roots, line) = (|| scan(|c, x| ((c + x).sqrt(), ()), &tensor(0.0), &tensor([1.0, -3.0])), line!());
    assert_fails(
        || furnace::detect_nan(roots),
        &format!("sqrt: made a NaN in its result, called at {}:{line}", file!()),
    );
}

#[test]
fn what_must_be_the_same_for_all_examples_is_refused() {
    let count = Buffer::new(tensor(0));
    let counting = |flag: &Tensor| cond(flag, |()| count.set(count.get() + 1), |()| (), &());
    assert_fails(|| vmap(counting, &tensor([true, false])), "Buffer::set: the tensor differs by example");

    let mut start = (tensor(1.0), optim::Adam::new(0.1));
    start.1.step(&mut start.0, &tensor(1.0));
    let train = |limit: &Tensor| {
        let step = |state: &(Tensor, optim::Adam)| {
            let (mut weight, mut adam) = state.clone();
            adam.step(&mut weight, &tensor(1.0));
            (weight, adam)
        };
        while_loop(|(weight, _)| weight.gt(limit), step, &start).0
    };
    assert!(train(&tensor(0.55)).item() < 0.55);
    assert_fails(|| vmap(train, &tensor([0.5, 0.0])), "a step count or a setting would differ by example");
}
