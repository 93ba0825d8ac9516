//! A backend from outside gets derivatives, `vmap`, `compile`, layers and optimizers from its few primitives.

use furnace::prelude::*;

use crate::case::Case;
use crate::plain_backend::Plain;

#[test]
fn a_plain_backend_passes_every_case_that_it_has_the_primitives_for() {
    let texts = crate::case_files(&crate::own_cases()).into_iter().map(|file| std::fs::read_to_string(file).unwrap());
    let (text, mut passed, mut failures) = (texts.collect::<String>(), 0, Vec::new());
    with_default_device(&Device::new(Plain), || {
        for case in text.lines().map(|line| Case::parse(line).unwrap()) {
            match crate::check::check(&case) {
                Ok(()) => passed += 1,
                Err(problem) if problem.contains("plain has no kernel for") => {}
                Err(problem) => failures.push(format!("{}: {problem}", case.id)),
            }
        }
    });
    assert!(failures.is_empty() && passed >= 350, "{passed} passed, and these failed: {failures:#?}");
}

#[test]
fn a_plain_backend_trains_a_model_as_the_cpu_does() {
    let losses = |device: Device| {
        manual_seed(0);
        let model = nn::Sequential::new().layer(nn::Linear::new(2, 8)).layer(nn::LayerNorm::new(8));
        let model = model.func(Tensor::tanh).layer(nn::Linear::new(8, 2)).to(device.with_dtype(DType::F64));
        let (x, labels) =
            (device.tensor([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]), device.tensor([0, 1, 1, 0]));
        let step = compile_mut(|(model, adam): &mut (nn::Sequential, optim::Adam), x: &Tensor| {
            let (loss, gradients) = value_and_grad(|model| model.forward(x).cross_entropy(&labels), model);
            adam.step(model, &gradients);
            loss
        });
        let mut state = (model, optim::Adam::new(0.05));
        stack((0..60).map(|_| step.call(&mut state, &x)), 0)
    };
    let (plain, expected) = (losses(Device::new(Plain)), losses(cpu()));
    assert_eq!(plain.device().name(), "plain");
    assert!(plain.i(-1).item() < 0.01 && plain.to(cpu()).allclose(&expected), "{plain} against {expected}");
}
