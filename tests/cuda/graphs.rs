//! Compiled functions, which replay as CUDA graphs.

use furnace::prelude::*;

use crate::support::{alone, assert_matches, gpu, stand_in};

type Model = (nn::Embedding, nn::LayerNorm, nn::Linear);
type State = (Model, optim::Adam);

fn train((model, adam): &mut State, (tokens, labels): &(Tensor, Tensor)) -> Tensor {
    let loss =
        |(embed, norm, head): &Model| head.forward(&norm.forward(&embed.forward(tokens)).gelu()).cross_entropy(labels);
    let (loss, gradients) = value_and_grad(loss, model);
    adam.step(model, &gradients);
    loss
}

fn new_state() -> State {
    manual_seed(3);
    (
        (nn::Embedding::new(11, 8), nn::LayerNorm::new(8), nn::Linear::new(8, 5)).cast_floats(DType::F64),
        optim::Adam::new(0.05),
    )
}

#[test]
fn a_training_step_is_one_graph_launch_after_its_checks_and_follows_the_cpu() {
    alone(|| {
        let (mut on_cpu, mut on_gpu) = (new_state().to(cpu()), new_state().to(gpu()));
        let data = (cpu().randint(0..11, [12, 6]), cpu().randint(0..5, [12, 6]));
        let (uploaded, step, stand_in) = (data.to(gpu()), compile_mut(train), stand_in());
        let (mut losses, mut expected) = (Vec::new(), Vec::new());
        for batch in 0..12 {
            // The batch lies elsewhere each time, the losses are kept, and the rate and the step count change.
            on_cpu.1.set_lr(0.05 / f64::from(batch + 1));
            on_gpu.1.set_lr(0.05 / f64::from(batch + 1));
            expected.push(train(&mut on_cpu, &data.map_tensors(|x| x.i(batch))));
            let calls = || {
                ["cuGraphLaunch", "cuLaunchKernel", "cublasGemmStridedBatchedEx", "cuStreamSynchronize"]
                    .map(|name| stand_in.as_ref().map(|driver| driver.calls(name)))
            };
            let before = calls();
            losses.push(step.call(&mut on_gpu, &uploaded.map_tensors(|x| x.i(batch))));
            if let ([Some(graphs), Some(kernels), products, Some(waits)], 4..) = (before, batch) {
                // One kernel finds the labels that are ignored, and one checks each index.
                assert_eq!(calls(), [Some(graphs + 1), Some(kernels + 3), products, Some(waits + 1)]);
            }
        }
        assert_matches("losses", &losses, &expected, 1e-10);
        assert_matches("weights", &[on_gpu.0.2.weight], &[on_cpu.0.2.weight], 1e-10);
    });
}

#[test]
fn a_step_without_indices_is_one_graph_launch_and_never_waits() {
    alone(|| {
        let Some(driver) = stand_in() else { return };
        let step = compile_mut(|(layer, adam): &mut (nn::Linear, optim::Adam), x: &Tensor| {
            let gradients = grad(|layer| layer.forward(x).tanh().square().mean(), layer);
            adam.step(layer, &gradients);
        });
        let (mut state, x) = ((nn::Linear::new(8, 8), optim::Adam::new(0.1)).to(gpu()), gpu().randn([4, 8]));
        (0..4).for_each(|_| step.call(&mut state, &x));
        let calls = || ["cuGraphLaunch", "cuLaunchKernel", "cuStreamSynchronize"].map(|name| driver.calls(name));
        let [graphs, kernels, waits] = calls();
        step.call(&mut state, &x);
        assert_eq!(calls(), [graphs + 1, kernels, waits]);
    });
}

#[test]
fn a_bad_index_leaves_the_state_of_a_step_as_it_was() {
    alone(|| {
        let (mut state, mut undisturbed) = (new_state().to(gpu()), new_state().to(gpu()));
        let (step, good) = (compile_mut(train), (gpu().tensor([1, 2, 10]), gpu().tensor([0, 4, 2])));
        for _ in 0..5 {
            for bad in [(gpu().tensor([1, 11, 10]), good.1.clone()), (good.0.clone(), gpu().tensor([0, 5, 2]))] {
                assert_eq!(catch(|| step.call(&mut state, &bad)).unwrap_err().kind(), furnace::ErrorKind::Index);
            }
            assert_matches("loss", &[step.call(&mut state, &good)], &[train(&mut undisturbed, &good)], 1e-10);
        }
        assert_matches("weights", &[state.0.0.weight], &[undisturbed.0.0.weight], 1e-10);

        // These indices depend on the state, so they are checked where they are used, in the end inside a graph.
        let pick = compile_mut(|x: &mut Tensor, shift: &Tensor| {
            let place = (0..9).fold(x.clone(), |x, _| x.cumsum(0)).argmax() + shift;
            *x = &*x + x.i(&place);
        });
        let mut x = gpu().ones([4]);
        for round in 1..6 {
            pick.call(&mut x, &gpu().tensor(0));
            assert!(catch(|| pick.call(&mut x, &gpu().tensor(1))).is_err());
            assert_eq!(x.to_vec::<i64>(), [1 << round; 4]);
        }

        let write = compile_mut(|cache: &mut Tensor, (first, second): &(Tensor, Tensor)| {
            cache.set(first, cache.sum() + 1);
            cache.set(second, cache.sum());
        });
        let (mut cache, mut expected) = (gpu().zeros([8]), gpu().zeros([8]));
        for position in 0..4 {
            let at = |second: i64| (gpu().tensor(position), gpu().tensor(second));
            write.call(&mut cache, &at(7));
            expected.set(position, expected.sum() + 1);
            expected.set(7, expected.sum());
            assert!(catch(|| write.call(&mut cache, &at(8))).is_err());
            assert_eq!(cache, expected);
        }
    });
}

#[test]
fn a_graph_draws_new_numbers_each_time() {
    let (draw, x) = (|x: &Tensor| x.rand_like() + x.randn_like() * x, gpu().ones([5]));
    let compiled = compile(draw);
    let five = |f: &dyn Fn() -> Tensor| {
        manual_seed(1);
        (0..5).map(|_| f()).collect::<Vec<_>>()
    };
    let replayed = five(&|| compiled.call(&x));
    assert_matches("draws", &replayed, &five(&|| draw(&x)), 0.0);
    assert_ne!(replayed[3], replayed[4]);
}

#[test]
fn a_graph_never_overwrites_what_the_caller_keeps() {
    let step = compile_mut(|state: &mut Tensor, x: &Tensor| {
        *state = state.cumsum(0) + x;
        state.sum()
    });
    let (mut state, mut kept) = (gpu().zeros([2]), Vec::new());
    for round in 1..=10 {
        step.call(&mut state, &gpu().ones([2]));
        kept.extend((round % 4 == 0).then(|| state.clone()));
        gpu().empty_cache();
    }
    kept.push(state);
    assert_eq!(kept.iter().map(Tensor::to_vec::<i64>).collect::<Vec<_>>(), [[4, 10], [8, 36], [10, 55]]);
}

#[test]
fn work_on_the_host_cuts_a_program_into_several_graphs() {
    let f = |x: &Tensor| {
        let factor = linalg::cholesky(&(x.matmul(&x.t()) + x.like().eye(3)));
        (factor.matmul(x).sin().to(cpu()) * 2.0).to(x.device()).softmax(0).sum_dim(1)
    };
    let compiled = compile(f);
    for x in (0..5).map(|_| cpu().randn([3, 4])) {
        assert_matches("a mixed program", &[compiled.call(&x.to(gpu()))], &[f(&x)], 1e-5);
    }
}
