//! Running out of memory: an optimizer's step changes nothing, and an endless loop ends.
//!
//! The budget is the whole process's, so this is a binary of its own.
#![allow(unsafe_code, reason = "only an allocator can run out of memory on demand")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use furnace::optim::{Adafactor, Adagrad, Adam, GradScaler, Lbfgs, NAdam, Optimizer, RAdam, RmsProp, Sgd, SparseAdam};
use furnace::prelude::*;
use furnace::{ErrorKind, memory};

/// The elements of the largest weight. Blocks too small for half of its bools are never refused.
const SIZE: usize = 1 << 16;
const UNLIMITED: isize = isize::MAX / 2;

/// The bytes that large blocks may still take.
static BUDGET: AtomicIsize = AtomicIsize::new(UNLIMITED);

struct Budgeted;

fn cost(layout: Layout) -> isize {
    if layout.size() < SIZE / 2 { 0 } else { layout.size().cast_signed() }
}

// SAFETY: it refuses a request, or passes it on to the system's allocator.
unsafe impl GlobalAlloc for Budgeted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let cost = cost(layout);
        match BUDGET.fetch_update(Relaxed, Relaxed, |left| (cost <= left).then_some(left - cost)) {
            // SAFETY: the caller's promises are the same.
            Ok(_) => unsafe { System.alloc(layout) },
            Err(_) => std::ptr::null_mut(),
        }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BUDGET.fetch_add(cost(layout), Relaxed);
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Budgeted = Budgeted;

type Model = Vec<Tensor>;

/// The small weight comes first, so that a step could fail after it.
fn model(dtype: DType, value: f64) -> Model {
    [16, SIZE, SIZE].map(|size| cpu().with_dtype(dtype).full([size], value) + 0).into()
}

/// Raises the budget until the step succeeds. After each failure, a retry without a limit must make exactly one step.
#[track_caller]
fn assert_whole<S: Tree>(name: &str, new: impl Fn() -> (Model, S), step: impl Fn(&mut Model, &mut S)) {
    let (mut expected, mut state) = new();
    step(&mut expected, &mut state);
    for (attempt, budget) in (0..).step_by(2 * SIZE).enumerate() {
        let (mut model, mut state) = new();
        memory::empty_cache();
        BUDGET.store(budget, Relaxed);
        let outcome = catch(|| step(&mut model, &mut state));
        BUDGET.store(UNLIMITED, Relaxed);
        if let Err(error) = &outcome {
            assert_eq!(error.kind(), ErrorKind::OutOfMemory, "{name}: {error}");
            catch(|| step(&mut model, &mut state)).unwrap_or_else(|error| panic!("{name}, {budget} bytes: {error}"));
        }
        assert!(model == expected, "{name}, with {budget} bytes to spare");
        if outcome.is_ok() {
            return assert!(attempt > 0, "{name} needs no memory, so nothing was tested");
        }
    }
}

fn check(name: &str, optimizer: impl Optimizer) {
    for dtype in [DType::F32, DType::BF16] {
        let name = format!("{name} in {dtype}");
        let gradients = model(dtype, 0.5);
        let fresh = || (model(dtype, 1.0), optimizer.mirror());
        assert_whole(&name, fresh, |model, optimizer| optimizer.step(model, &gradients));

        let with_snapshot = || {
            let (mut model, mut optimizer) = (model(dtype, 1.0).requires_grad(), optimizer.mirror());
            optimizer.step(&mut model, &gradients);
            (model.clone(), (optimizer.mirror(), optimizer, model))
        };
        assert_whole(&name, with_snapshot, |model, (optimizer, ..)| optimizer.step(model, &gradients));

        let scaled = || (model(dtype, 1.0), (optimizer.mirror(), GradScaler::new().init_scale(2.0)));
        assert_whole(&name, scaled, |model, (optimizer, scaler)| scaler.step(optimizer, model, &gradients));
    }
}

/// They share the budget, so they run in turn.
#[test]
fn running_out_of_memory() {
    with_default_device(&cpu(), || {
        a_step_is_whole_or_not_made();
        reverse_mode_through_an_endless_loop_is_an_error();
    });
}

fn reverse_mode_through_an_endless_loop_is_an_error() {
    // The first is a routine, and the second runs kernel by kernel.
    for size in [2, 1000] {
        let endless = |x: &Tensor| while_loop(|x| x.sum().gt(0), |x| x.sin().abs() + 1, x).sum();
        let (gradient, x) = (|x: &Tensor| grad(endless, x), ones([size]));
        let compiled = compile(gradient);
        for way in [&gradient as &dyn Fn(&Tensor) -> Tensor, &|x| compiled.call(x)] {
            memory::empty_cache();
            BUDGET.store(20 << 20, Relaxed);
            let outcome = catch(|| way(&x));
            BUDGET.store(UNLIMITED, Relaxed);
            assert_eq!(outcome.unwrap_err().kind(), ErrorKind::OutOfMemory);
        }
    }
}

fn a_step_is_whole_or_not_made() {
    check("Sgd", Sgd::new(0.25).momentum(0.5).weight_decay(0.1));
    check("Adam", Adam::new(0.25));
    check("AMSGrad", Adam::new(0.25).amsgrad(true));
    check("Adagrad", Adagrad::new(0.25).weight_decay(0.1));
    check("RmsProp", RmsProp::new(0.25).weight_decay(0.1).momentum(0.5));
    check("centered RmsProp", RmsProp::new(0.25).weight_decay(0.1).momentum(0.5).centered(true));
    check("NAdam", NAdam::new(0.25).weight_decay(0.1));
    check("RAdam", RAdam::new(0.25).weight_decay(0.1));
    check("Adafactor", Adafactor::new(0.25).weight_decay(0.1));
    check("SparseAdam", SparseAdam::new(0.25));
    let new = || (model(DType::F16, 1.0)[..2].to_vec(), Lbfgs::new(1.0).max_iter(2));
    let loss = |model: &Model| model.iter().map(|x| x.to(DType::F32).pow(4).mean()).sum();
    assert_whole("Lbfgs", new, |model, lbfgs| drop(lbfgs.step(model, loss)));
}
