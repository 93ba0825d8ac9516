//! What a compiled function captures, and how it stays compiled inside transformations.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, RwLock};

use furnace::prelude::*;

use crate::support::{assert_fails, assert_near, randn64};

#[test]
fn it_stays_compiled_inside_every_transformation() {
    let traces = Arc::new(AtomicUsize::new(0));
    let plain = |x: &Tensor| (x * x.roll(1, 0).detach()).sin().softmax(0) * x.rand_like();
    let counter = traces.clone();
    let compiled = Arc::new(compile(move |x: &Tensor| {
        counter.fetch_add(1, Relaxed);
        plain(x)
    }));
    type Function = Arc<dyn Fn(&Tensor) -> Tensor + Send + Sync>;
    let uses: [fn(Function, &Tensor) -> Tensor; 7] = [
        |f, x| grad(|x| f(x).sum(), x),
        |f, x| jvp(&*f, x, x).1,
        |f, x| vmap(&*f, &stack([x, x], 0)),
        |f, x| jacobian(&*f, x),
        |f, x| hessian(|x| f(x).square().sum(), x),
        |f, x| grad(|x| checkpoint(move |(), x| f(x), &(), x).sum(), x),
        |f, x| {
            let x = x.requires_grad();
            f(&x).sum().backward().wrt(&x)
        },
    ];
    let x = randn64([3]);
    for (seed, used) in (0..).zip(uses.iter().cycle().take(21)) {
        let compiled = compiled.clone();
        let [ours, expected] = [Arc::new(move |x: &Tensor| compiled.call(x)) as Function, Arc::new(plain)].map(|f| {
            manual_seed(seed);
            used(f, &x)
        });
        assert_near(&ours, &expected, 1e-12);
    }
    assert_eq!((traces.load(Relaxed), compiled.stats().eager_calls), (1, 0));
}

#[test]
fn a_step_that_changes_state_can_be_differentiated() {
    let plain = |(w, sgd, steps): &mut (Tensor, optim::Sgd, Buffer), target: &Tensor| {
        let gradient = grad(|w| (w - target).pow(4), w);
        sgd.step(w, &gradient);
        steps.set(steps.get() + 1);
    };
    let compiled = compile_mut(plain);
    let [ours, expected] = [true, false].map(|is_compiled| {
        let trained = |(target, steps): &(Tensor, Buffer)| {
            let mut state = (tensor(0.0), optim::Sgd::new(0.01), Buffer::new(steps.get()));
            for _ in 0..3 {
                if is_compiled { compiled.call(&mut state, target) } else { plain(&mut state, target) }
            }
            steps.set(state.2.get());
            state.0
        };
        let point = (tensor(2.0), Buffer::new(tensor(0)));
        (grad(trained, &point).0, point.1.get())
    });
    assert_near(&ours.0, &expected.0, 1e-12);
    assert_eq!(ours.1, tensor(3));
    assert!(compiled.stats().eager_calls <= 1, "only the step that makes the optimizer's state may run eagerly");
}

#[test]
fn an_eager_call_is_counted_and_explained() {
    let reads = compile(|x: &Tensor| x * x.item());
    let report = profile(|| assert_eq!(grad(|x| reads.call(x), &tensor(3.0)), tensor(3.0)));
    assert!(report.remarks().concat().contains("ran eagerly: it cannot be traced (item:"), "{report}");
    assert_fails(|| reads.call(&tensor(3.0)), "item: the tensor differs from call to call");

    let step = compile_mut(|(w, sgd): &mut (Tensor, optim::Sgd), (): &()| {
        let gradient = w.square().backward().wrt(w);
        sgd.step(w, &gradient);
    });
    let mut state = (tensor(1.0).requires_grad(), optim::Sgd::new(0.25));
    (0..2).for_each(|_| step.call(&mut state, &()));
    assert_eq!((state.0.item(), reads.stats().eager_calls, step.stats().eager_calls), (0.25, 1, 2));
}

#[test]
fn a_captured_generator_goes_on() {
    let (generator, mut twin) = (Arc::new(Mutex::new(Generator::new(1))), Generator::new(1));
    let noise = move || generator.lock().unwrap().scope(|| randn([3]));
    let compiled = compile(|(): &()| noise() + Generator::split().scope(|| rand(())) * 0.0);
    for _ in 0..3 {
        assert_eq!(compiled.call(&()), twin.scope(|| randn([3])));
    }
    assert_eq!(compiled.stats().misses, 1);
    let same = noise.clone();
    let gradient = grad(|w| checkpoint(move |w, ()| w * same(), w, &()).sum(), &ones([3]));
    assert_eq!([gradient, noise()], [(); 2].map(|()| twin.scope(|| randn([3]))));
}

#[test]
fn a_replaced_weight_is_read_again() {
    let weight = RwLock::new(tensor([2f32]));
    let predict = compile(|x: &Tensor| x * weight.read().unwrap().square());
    let answers =
        |batches: &[usize]| batches.iter().map(|&batch| predict.call(&ones([batch])).i(0).item()).collect::<Vec<_>>();
    assert_eq!(answers(&[1, 2, 1]), [4.0; 3]);
    *weight.write().unwrap() += 1;
    assert_eq!(answers(&[1, 2, 1]), [9.0; 3]);
    // The old one lives on here, so only a new trace can show the change. All programs then follow.
    let _old = std::mem::replace(&mut *weight.write().unwrap(), tensor([5f32]));
    assert_eq!(answers(&[3, 2, 1]), [25.0; 3]);
    assert_eq!(predict.stats().misses, 7);
}

#[test]
fn strided_arguments_are_read_where_they_lie() {
    let f = compile(|x: &Tensor| (x.sum_dim(0), x.contiguous()));
    let x = randn([70, 80]);
    for view in [x.t(), x.t().contiguous(), x.i(0).expand([70, 80]).t()] {
        let (sums, copy) = f.call(&view);
        assert_near(&sums, &view.sum_dim(0), 1e-5);
        assert!(copy.is_contiguous() && copy == view);
    }
    assert_eq!(f.stats().misses, 1);
}

#[test]
fn a_program_is_shown_with_its_loops() {
    let f = |steps: usize| compile(move |x: &Tensor| grad(|x| fori_loop(|_, c| (c * x).sin(), x, 0..steps).sum(), x));
    let [short, long] = [3, 3_000_000].map(|steps| f(steps).explain(&ones([100])).to_string());
    assert!(short.contains("fori_loop[3 steps in reverse") && short.contains(" = cos("), "{short}");
    assert_eq!(short.lines().count(), long.lines().count());
}
