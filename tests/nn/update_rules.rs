//! The newer optimizers beyond their recorded cases, those that users write, and averages of weights.

use furnace::optim::*;
use furnace::prelude::*;

use crate::{assert_near, assert_refused};

/// Adam as a user would write it, with one more state that has no dimensions.
#[derive(Clone, Tree)]
pub struct OwnAdam {
    pub corrects_bias: bool,
}

impl UpdateRule for OwnAdam {
    const NAME: &str = "OwnAdam";
    const SETTINGS: &[Setting] =
        &[Setting::new("beta1", 0.9).at_least(0.0).less_than(1.0), Setting::new("beta2", 0.999)];
    const STATE: &[&str] = &["mean", "square", "distance"];

    fn state_shape(&self, name: &str, shape: &[usize]) -> Vec<usize> {
        if name == "distance" { Vec::new() } else { shape.to_vec() }
    }

    fn update(&self, parameter: &mut Tensor, state: &mut [Tensor], step: &Step) {
        let (beta1, beta2) = (step.setting("beta1"), step.setting("beta2"));
        state[0] = step.gradient().lerp(&state[0], &beta1);
        state[1] = step.gradient().square().lerp(&state[1], &beta2);
        let corrected = |moment: &Tensor, beta: &Tensor| match self.corrects_bias {
            true => moment / (1 - beta.pow(step.count())),
            false => moment.clone(),
        };
        let change = step.lr() * corrected(&state[0], &beta1) / (corrected(&state[1], &beta2).sqrt() + 1e-8);
        state[2] += change.norm();
        *parameter -= change;
    }
}

pub fn own_adam(lr: impl furnace::Operand) -> Custom<OwnAdam> {
    Custom::new(OwnAdam { corrects_bias: true }, lr)
}

type Model = [Tensor; 2];

fn model() -> Model {
    [tensor([[1.0, -2.0, 0.5], [0.25, 3.0, -1.0]]), tensor([[0.5, 1.5], [-1.0, 2.0], [0.75, 0.1]])]
}

type State<O> = (Model, O, LrScheduler<LinearLr>, LrScheduler<CosineAnnealingLr>);

fn scheduled<O: Optimizer>(mut optimizer: O) -> State<O> {
    let warm_up = LrScheduler::new(&mut optimizer, LinearLr::new(3));
    let cosine = LrScheduler::new(&mut optimizer, CosineAnnealingLr::new(12));
    (model(), optimizer, warm_up, cosine)
}

fn step<O: Optimizer>((model, optimizer, warm_up, cosine): &mut State<O>, (): &()) {
    let gradients = grad(|[a, b]| (a.matmul(b) - 1).square().sum(), model);
    optimizer.step(model, &gradients);
    warm_up.step(optimizer);
    cosine.step(optimizer);
}

/// Ten steps take RAdam past the point at which it starts to adapt.
fn trained(optimizer: impl Optimizer) -> Tensor {
    let mut state = scheduled(optimizer);
    (0..10).for_each(|_| step(&mut state, &()));
    tree::to_vector(&state.0)
}

#[test]
fn a_users_rule_has_groups_and_chained_schedules_even_under_a_base_rate_of_zero() {
    for base in [0.1, 0.0] {
        let own = own_adam(base).set("beta2", 0.9).group("1", |group| group.lr(0.05).set("beta1", 0.5));
        let adam = Adam::new(base).betas(0.9, 0.9).group("1", |group| group.lr(0.05).betas(0.5, 0.9));
        assert_near(&trained(own), &trained(adam), 1e-12);
    }
}

#[test]
fn each_compiles_without_a_new_trace_at_each_step() {
    fn check<O: Optimizer + 'static>(optimizer: O) {
        let (compiled, mut state) = (compile_mut(step::<O>), scheduled(optimizer.mirror()));
        (0..10).for_each(|_| compiled.call(&mut state, &()));
        assert_near(&tree::to_vector(&state.0), &trained(optimizer), 1e-10);
        assert_eq!(compiled.stats().misses, 2, "{}", std::any::type_name::<O>());
    }
    check(own_adam(0.1).group("1", |group| group.lr(0.05)));
    check(NAdam::new(0.1).weight_decay(0.1));
    check(RAdam::new(0.1).weight_decay(0.1).decoupled_weight_decay(true));
    check(Adafactor::new(0.5).weight_decay(0.1));
    check(Muon::new(0.1));
    check(SparseAdam::new(0.1));
}

#[test]
fn each_is_differentiable_by_a_scheduled_rate_and_its_settings() {
    let at = (tensor(0.02), tensor(0.7));
    gradcheck(|(lr, beta)| trained(own_adam(lr).set("beta1", beta)), &at).unwrap();
    gradcheck(|(lr, beta)| trained(NAdam::new(lr).betas(beta, beta)), &at).unwrap();
    gradcheck(|(lr, beta)| trained(RAdam::new(lr).betas(beta, beta + 0.25)), &at).unwrap();
    gradcheck(|(lr, power)| trained(Adafactor::new(lr).beta2_decay(-power)), &at).unwrap();
    gradcheck(|(lr, momentum)| trained(Muon::new(lr).momentum(momentum).ns_steps(2)), &at).unwrap();
}

#[test]
fn sixteen_bit_weights_get_the_step_of_f32_ones() {
    fn check(optimizer: impl Optimizer) {
        let (gradient, mut narrow) =
            (tensor([[1e-4f32, -2e-4], [3e-4, 0.0]]).to(DType::F16), ones([2, 2]).to(DType::F16));
        let mut wide = narrow.to(DType::F32);
        optimizer.mirror().step(&mut wide, &gradient.to(DType::F32));
        optimizer.mirror().step(&mut narrow, &gradient);
        assert!(narrow == wide.to(DType::F16) && narrow.dtype() == DType::F16 && narrow.ne(1).any().item_as::<bool>());
    }
    check(own_adam(0.1));
    check(NAdam::new(0.1));
    check(RAdam::new(100));
    check(Adafactor::new(0.1));
    check(Muon::new(0.1));
}

#[test]
fn muon_applies_its_polynomial_to_the_singular_values() {
    for gradient in model() {
        let (u, s, vh) = linalg::svd(&gradient);
        let s = (0..5).fold(&s / s.norm(), |s, _| &s * 3.4445 - s.pow(3) * 4.775 + s.pow(5) * 2.0315);
        let adjustment = if gradient.size(0) == 3 { 1.5f64.sqrt() } else { 1.0 };
        let mut weights = gradient.ones_like();
        Muon::new(0.5).step(&mut weights, &gradient);
        assert_near(&weights, &(0.95 - (u * s).matmul(&vh) * 0.5 * adjustment), 1e-12);
    }
}

#[test]
fn two_optimizers_share_a_model_by_params() {
    let mut layer = nn::Linear::new(3, 2);
    let (before, gradients) = (layer.clone(), layer.map_tensors(Tensor::ones_like));
    assert_refused(
        || Muon::new(0.1).step(&mut layer, &gradients),
        "Muon: `bias` has shape [2], and is no matrix; choose the matrices with `params`, and give the rest to `AdamW`",
    );
    Muon::new(0.1).params("weight").step(&mut layer, &gradients);
    assert!(layer.weight != before.weight && layer.bias == before.bias);
    let weight = layer.weight.clone();
    Sgd::new(1).params(!Selector::from("weight")).step(&mut layer, &gradients);
    assert_eq!((&layer.weight, layer.bias.clone()), (&weight, before.bias.map(|bias| bias - 1)));
    assert_refused(
        || Sgd::new(1).params("*.weight").step(&mut layer, &gradients),
        r#"Sgd: the model has no tensor under the `params` `*.weight`; the tree's paths begin ["weight", "bias"]"#,
    );
}

#[test]
fn mistakes_in_a_rule_are_named() {
    #[derive(Tree)]
    struct Careless<const HAS_BAD_NAME: bool>;

    impl<const HAS_BAD_NAME: bool> UpdateRule for Careless<HAS_BAD_NAME> {
        const NAME: &str = "Careless";
        const STATE: &[&str] = &[if HAS_BAD_NAME { "step" } else { "sum" }];

        fn update(&self, _: &mut Tensor, state: &mut [Tensor], step: &Step) {
            state[0] = step.gradient().sum();
        }
    }
    assert_refused(|| Custom::new(Careless::<true>, 1), "Careless: the name `step` is in use; give the state another");
    assert_refused(
        || Custom::new(Careless::<false>, 1).step(&mut ones([2]), &ones([2])),
        "Careless: `update` gave `sum` the shape []; keep it at [2]",
    );
    assert_refused(|| own_adam(1).set("beta1", 1), "OwnAdam: `beta1` must be at least 0 and less than 1, but is 1");
    assert_refused(
        || own_adam(1).set("beta", 0.5),
        r#"OwnAdam: there is no setting `beta`; beside the learning rate, it has ["beta1", "beta2"]"#,
    );
}

#[test]
fn an_average_copies_buffers_and_counts_all_updates_equally() {
    let model = |value: f64| (tensor(value), Buffer::new(tensor(value)), Frozen(tensor(value)));
    let update = compile_mut(|average: &mut AveragedModel<_>, model| average.update_parameters(model));
    let mut average = AveragedModel::new(&model(1e30));
    for value in [1.0, 2.0, 6.0, 7.0] {
        update.call(&mut average, &model(value));
    }
    let (weight, buffer, frozen) = average.module();
    assert_eq!([weight, buffer.get(), frozen.0], [4.0, 7.0, 7.0].map(tensor));
    assert_eq!(update.stats().misses, 1);
}

#[test]
fn an_average_of_sixteen_bit_weights_keeps_small_changes() {
    let weight = |value: f64| tensor([value]).to(DType::BF16).requires_grad();
    let mut average = AveragedModel::new(&weight(0.0)).ema(0.999);
    average.update_parameters(&weight(1.0));
    (0..1000).for_each(|_| average.update_parameters(&weight(2.0)));
    assert_eq!(average.module(), weight(2.0 - 0.999f64.powi(1000)));
    assert!(catch(|| average.update_parameters(&zeros([2]))).unwrap_err().to_string().contains("is [2] on"));
}
