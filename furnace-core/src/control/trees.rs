//! The public functions, which take trees apart into leaves and put the results together.

use std::cell::RefCell;
use std::ops::Range;

use super::bodies::{self, Branch};
use super::{LoopOptions, ScanOptions};
use crate::args::Int;
use crate::compile::interface::{changed_leaves, write_changed_leaves};
use crate::dispatch::{Scope, Type};
use crate::error::{ensure, fail};
use crate::tree::leading::common_size;
use crate::tree::{self, Point, Skeleton};
use crate::{DType, Device, Error, ErrorKind, Tensor, Tree};

/// Runs `f(carry, x)` for each row `x` of `xs`. It gives the last carry, and the outputs of all steps, stacked.
///
/// `f` is traced once, so the time to compile does not depend on the number of steps. The carry, the rows and the output are any
/// trees, and `f` may capture tensors, tracked ones too.
///
/// ```
/// use furnace::{scan, tensor};
///
/// let (total, sums) = scan(|sum, x| (sum + x, sum + x), &tensor(0.0), &tensor([1.0, 2.0, 3.0]));
/// assert_eq!((total, sums), (tensor(6.0), tensor([1.0, 3.0, 6.0])));
/// ```
///
/// # Panics
/// If the carry changes its structure, a shape or a dtype, or if `f` reads values (`item`, `to_vec`).
#[track_caller]
pub fn scan<C: Tree, X: Tree, Y: Tree>(
    f: impl Fn(&C, &X) -> (C, Y),
    init: &impl Point<C>,
    xs: &impl Point<X>,
) -> (C, Y) {
    scan_with(f, init, xs, ScanOptions::new())
}

/// [`scan`] with options.
///
/// ```
/// use furnace::{ScanOptions, scan_with, tensor};
///
/// let (_, powers) = scan_with(|power, ()| (power * 2, power.clone()), &tensor(1), &(), ScanOptions::new().length(4));
/// assert_eq!(powers, tensor([1, 2, 4, 8]));
/// ```
#[track_caller]
pub fn scan_with<C: Tree, X: Tree, Y: Tree>(
    f: impl Fn(&C, &X) -> (C, Y),
    init: &impl Point<C>,
    xs: &impl Point<X>,
    options: ScanOptions,
) -> (C, Y) {
    scan_as("scan", &f, init, xs, options)
}

#[track_caller]
fn scan_as<C: Tree, X: Tree, Y: Tree>(
    name: &'static str,
    f: &dyn Fn(&C, &X) -> (C, Y),
    init: &impl Point<C>,
    xs: &impl Point<X>,
    options: ScanOptions,
) -> (C, Y) {
    let _scope = Scope::enter(name);
    let init = init.to_tree();
    let mut xs = xs.to_tree();
    let length = match (common_size(name, &xs), options.length) {
        (Some(rows), Some(length)) if rows != length => {
            fail!(Shape, name, "the length is set to {length}, but there are {rows} rows")
        }
        (Some(length), _) | (None, Some(length)) => length,
        (None, None) => {
            fail!(Shape, name, "there is no tensor to go over; give the number of steps with `ScanOptions::length`")
        }
    };
    let (carry, row) = (Skeleton::of(&init), Skeleton::unlinked(&xs));
    let mut output = None;
    let mut written_rows = Vec::new();
    let step = &mut |carries: &[Tensor], rows: &[Tensor]| {
        let (before, x) = (carry.fill(carries), row.fill(rows));
        let rows = tree::flatten(&x);
        let (after, y) = f(&before, &x);
        expect_same(name, CARRY, &before, &after);
        output = Some(Skeleton::unlinked(&y));
        // A `Buffer` in a row, such as the statistics of one of many stacked layers, goes back to its row.
        let changed = changed_leaves(&rows, tree::flatten(&x));
        written_rows = changed.iter().map(Option::is_some).collect();
        (tree::flatten(&after), tree::flatten(&y).into_iter().chain(changed.into_iter().flatten()).collect())
    };
    let (carries, ys) = bodies::counted(name, tree::flatten(&init), tree::flatten(&xs), length, &options, step);
    let output = output.expect("the body has been traced");
    write_changed_leaves(&mut xs, &written_rows, &mut ys[output.len()..].iter().cloned());
    (Skeleton::unlinked(&init).fill(&carries), output.fill(&ys))
}

/// `fori_loop_with`, where the index is on `device` unless the carry has a tensor.
#[track_caller]
pub fn fori_loop_on<C: Tree, I: Int>(
    device: fn() -> Device,
    f: impl Fn(&Tensor, &C) -> C,
    init: &impl Point<C>,
    range: Range<I>,
    options: LoopOptions,
) -> C {
    let _scope = Scope::enter("fori_loop");
    let init = init.to_tree();
    let device = tree::flatten(&init).iter().find_map(|leaf| Some(leaf.node()?.spec.device)).unwrap_or_else(device);
    let (start, end) = (range.start.to_i64(), range.end.to_i64());
    let length = if start < end { usize::try_from(end.abs_diff(start)).unwrap_or(usize::MAX) } else { 0 };
    let options = ScanOptions {
        reverse: false,
        length: Some(length.min(options.max_steps.unwrap_or(length))),
        checkpointing: options.checkpointing,
    };
    let step = |(index, before): &(Tensor, C), (): &()| {
        let after = f(index, before);
        expect_same("fori_loop", CARRY, before, &after);
        ((index + 1, after), ())
    };
    scan_as("fori_loop", &step, &(device.with_dtype(DType::I64).full((), start), init), &(), options).0.1
}

/// Replaces the carry with `body(carry)` as long as `condition(carry)`, one bool, is true.
///
/// It can be differentiated in both modes. Under `vmap`, each example takes its own number of steps.
///
/// ```
/// use furnace::{grad, tensor, while_loop};
///
/// let halved = |x: &_| while_loop(|x: &furnace::Tensor| x.gt(1), |x| x / 2, x);
/// assert_eq!((halved(&tensor(6.0)), grad(halved, &tensor(6.0))), (tensor(0.75), tensor(0.125)));
/// ```
///
/// # Panics
/// As [`scan`] does. In reverse mode, also if the loop takes more steps than memory can keep.
#[track_caller]
pub fn while_loop<C: Tree>(condition: impl Fn(&C) -> Tensor, body: impl Fn(&C) -> C, init: &impl Point<C>) -> C {
    while_loop_with(condition, body, init, LoopOptions::new())
}

/// [`while_loop`] with options.
#[track_caller]
pub fn while_loop_with<C: Tree>(
    condition: impl Fn(&C) -> Tensor,
    body: impl Fn(&C) -> C,
    init: &impl Point<C>,
    options: LoopOptions,
) -> C {
    const NAME: &str = "while_loop";
    let _scope = Scope::enter(NAME);
    let init = init.to_tree();
    let carry = Skeleton::of(&init);
    let first = as_flag(NAME, "condition", &condition(&init));
    let step = &mut |carries: &[Tensor]| {
        let before = carry.fill(carries);
        let after = body(&before);
        expect_same(NAME, CARRY, &before, &after);
        (as_flag(NAME, "condition", &condition(&after)), tree::flatten(&after))
    };
    Skeleton::unlinked(&init).fill(&bodies::conditional(NAME, first, tree::flatten(&init), &options, step))
}

/// Gives `on_true(operand)` if `predicate`, one bool, is true, and otherwise `on_false(operand)`.
///
/// Both are traced, but only one runs. The other gives no NaN and no error, in any derivative, and under `vmap` too.
///
/// ```
/// use furnace::{cond, grad, tensor, vmap};
///
/// let root = |x: &furnace::Tensor| cond(&x.gt(0), |x| x.sqrt(), |x| x * 0, x);
/// assert_eq!(vmap(|x| grad(root, x), &tensor([-4.0, 4.0])), tensor([0.0, 0.25]));
/// ```
///
/// # Panics
/// If the two results differ in structure, a shape or a dtype, or if a branch reads values (`item`, `to_vec`).
#[track_caller]
pub fn cond<X: Tree, Y: Tree>(
    predicate: &Tensor,
    on_true: impl Fn(&X) -> Y,
    on_false: impl Fn(&X) -> Y,
    operand: &impl Point<X>,
) -> Y {
    choose("cond", as_flag("cond", "predicate", predicate), &[&on_false, &on_true], operand)
}

/// Gives `branches[index](operand)`, as [`cond`] does for two. The index is one integer.
///
/// ```
/// use furnace::{Tensor, switch, tensor};
///
/// let (index, x) = (tensor(2), tensor(3.0));
/// assert_eq!(switch(&index, &[&|x: &Tensor| x + 1, &|x| -x, &Tensor::square], &x), tensor(9.0));
/// ```
///
/// # Panics
/// As [`cond`] does, and if there is no branch with that index.
#[track_caller]
pub fn switch<X: Tree, Y: Tree>(index: &Tensor, branches: &[&dyn Fn(&X) -> Y], operand: &impl Point<X>) -> Y {
    const NAME: &str = "switch";
    let (shape, count) = (index.shape(), branches.len());
    ensure!(count > 0, Value, NAME, "needs at least one branch");
    ensure!(
        index.numel() == 1,
        Shape,
        NAME,
        "the index has shape {shape:?}; give it one element, and use `vmap` for many"
    );
    let index = index.as_indices(NAME).reshaped(&[]);
    let problem = format_args!("the index is out of range for {count} branches; use one from 0 to {}", count - 1);
    (index.ge(0) & index.lt(count)).expect_all_or(Error::new(ErrorKind::Index, NAME, problem));
    choose(NAME, index, branches, operand)
}

#[track_caller]
fn choose<X: Tree, Y: Tree>(
    name: &'static str,
    index: Tensor,
    branches: &[&dyn Fn(&X) -> Y],
    operand: &impl Point<X>,
) -> Y {
    let _scope = Scope::enter(name);
    let operand = operand.to_tree();
    let skeleton = Skeleton::of(&operand);
    let first_output = RefCell::new(None::<Y>);
    let on_leaves = |branch: usize, leaves: &[Tensor]| {
        let output = branches[branch](&skeleton.fill(leaves));
        let leaves = tree::flatten(&output);
        match &mut *first_output.borrow_mut() {
            Some(first) => expect_same(name, BRANCHES, first, &output),
            empty => *empty = Some(output),
        }
        leaves
    };
    let outputs = bodies::branches(name, index, tree::flatten(&operand), branches.len(), Branch::OfUser, &on_leaves);
    Skeleton::unlinked(&first_output.into_inner().expect("there is a branch")).fill(&outputs)
}

#[track_caller]
fn as_flag(name: &str, role: &str, flag: &Tensor) -> Tensor {
    let shape = flag.expect_bool(name, role).shape();
    ensure!(
        flag.numel() == 1,
        Shape,
        name,
        "the {role} has shape {shape:?}; reduce it with `.any()` or `.all()`, or use `vmap`"
    );
    flag.reshaped(&[])
}

/// Words for two trees that must be alike.
struct Sides {
    what: &'static str,
    first: &'static str,
    second: &'static str,
}

const CARRY: Sides = Sides { what: "the carry", first: "before a step", second: "after it" };
const BRANCHES: Sides = Sides { what: "the result", first: "in one branch", second: "in another" };

#[track_caller]
fn expect_same<T: Tree>(name: &str, sides: Sides, first: &T, second: &T) {
    let (ours, theirs) = (tree::flatten(first), tree::flatten(second));
    let is_like = |(ours, theirs): (&Tensor, &Tensor)| Type::of(ours).is_like(&Type::of(theirs));
    if !first.same_structure(second) || !ours.iter().zip(&theirs).all(is_like) {
        fail_unlike(name, sides, &describe(first), &describe(second));
    }
}

/// The path of each leaf and plain value, with its type or its text.
fn describe(tree: &impl Tree) -> Vec<(String, String)> {
    let mut parts = Vec::new();
    tree::inspect(tree, &mut |leaf, tensor| parts.push((leaf.path().to_owned(), Type::of(tensor).to_string())));
    tree::visit::inspect_values(tree, &mut |path, value| {
        parts.push((path.to_owned(), format!("the Rust value {}", value.to_text())))
    });
    parts
}

#[cold]
#[track_caller]
fn fail_unlike(
    name: &str,
    Sides { what, first, second }: Sides,
    ours: &[(String, String)],
    theirs: &[(String, String)],
) -> ! {
    let at = |parts: &[(String, String)], path: &str| {
        parts.iter().find(|(other, _)| other == path).map_or("missing".to_owned(), |(_, text)| text.clone())
    };
    let Some((path, _)) = ours.iter().chain(theirs).find(|(path, _)| at(ours, path) != at(theirs, path)) else {
        fail!(Shape, name, "a static field of {what} is not the same {first} as {second}; keep what varies in tensors")
    };
    let (ours, theirs) = (at(ours, path), at(theirs, path));
    let part = if path.is_empty() { what.to_owned() } else { format!("`{path}` of {what}") };
    let mend = match (&ours, &theirs) {
        (ours, _) if ours.starts_with("the Rust value") => "keep what varies in a tensor",
        (ours, theirs) if ours == "missing" || theirs == "missing" => {
            "give both one structure; an optimizer needs one step first"
        }
        _ => "give both one shape, dtype and device",
    };
    fail!(Shape, name, "{part} is {ours} {first}, but {theirs} {second}; {mend}")
}
