//! From a program to a graph: each kernel becomes a node, and each view a way to read a buffer.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::graph::{Access, BufferId, BufferInfo, Formula, Graph, Node, Number, Source, Value, Work};
use super::host::HostWork;
use super::objective::Objective;
use crate::Tensor;
use crate::backend::Storage;
use crate::dispatch::{Arg, Args, Launch, Plan, Spec, Type};
use crate::error::OrRaise;
use crate::primitives::number::Fold;
use crate::program::{Atom, Equation, Program, Purpose, Trace};

/// The program for inputs of these types, strides included, with only the work that it needs and no primitive to expand. The
/// outputs that are to be `contiguous` are made so.
pub(crate) fn specialize(program: &Program, types: &[Type], contiguous: bool) -> Arc<Program> {
    let pruned = program.pruned(program.inputs.clone(), program.outputs.clone());
    let is_packed = |kind: &Type| kind.spec().is_none_or(|spec| spec.layout.is_contiguous());
    let is_ready =
        pruned.equations.iter().all(|equation| !matches!(equation.plan, Plan::Expansion) && !is_on_constants(equation))
            && pruned.input_types() == types
            && (!contiguous || pruned.output_types().iter().all(is_packed));
    if is_ready {
        return pruned;
    }
    let expanded = Trace::closed(Purpose::Lowering, |inputs| {
        let mut outputs = pruned.evaluate(inputs.add(types.iter().cloned()));
        for output in outputs.iter_mut().filter(|output| contiguous && !output.is_number()) {
            *output = output.contiguous();
        }
        outputs
    });
    expanded.pruned(expanded.inputs.clone(), expanded.outputs.clone())
}

/// A fused primitive in plain operations.
pub(crate) fn definition(equation: &Equation, types: &[Type]) -> Arc<Program> {
    Trace::closed(Purpose::Lowering, |inputs| {
        let mut operands = inputs.add(types.iter().cloned());
        // A definition may look at a number that is known.
        for (operand, atom) in operands.iter_mut().zip(&equation.inputs) {
            if let Atom::Constant(constant) = atom {
                *operand = constant.clone();
            }
        }
        equation.primitive.expand(&mut operands.iter().map(Arg::Kept).collect::<Args>()).into_vec()
    })
}

/// Whether it could be computed while lowering.
fn is_on_constants(equation: &Equation) -> bool {
    equation.reads().next().is_none()
}

/// The graph of a program that has been through [`specialize`]. It may overwrite the inputs that are `spare`.
pub(super) fn lower(program: &Program, spare: &dyn Fn(usize) -> bool, objective: Objective) -> Graph {
    let mut builder = Builder {
        program,
        objective,
        graph: Graph::default(),
        values: vec![Value::Vacant; program.value_count()],
        constants: HashMap::new(),
    };
    for (position, &input) in program.inputs.iter().enumerate().filter(|(_, input)| program.is_used(**input)) {
        builder.values[input.index()] = match program.type_of(input) {
            Type::Tensor(spec) => {
                Value::Tensor(builder.buffer(spec, Source::Argument { position, spare: spare(position) }))
            }
            Type::Number(_) => builder.number(Formula::Argument(position)),
            Type::Vacant => Value::Vacant,
        };
    }
    for equation in &program.equations {
        builder.add(equation);
    }
    builder.graph.results = program.outputs.iter().map(|output| builder.value(output)).collect();
    builder.graph
}

struct Builder<'a> {
    program: &'a Program,
    objective: Objective,
    graph: Graph,
    /// What each value of the program has become.
    values: Vec<Value>,
    /// The buffer of each constant, by its address.
    constants: HashMap<usize, BufferId>,
}

impl Builder<'_> {
    fn buffer(&mut self, spec: &Spec, source: Source) -> Access {
        let info = BufferInfo { dtype: spec.dtype, device: spec.device, numel: spec.layout.extent(), source };
        Access { buffer: self.graph.add_buffer(info), layout: spec.layout.clone() }
    }

    fn number(&mut self, formula: Formula) -> Value {
        self.graph.symbols.push(formula);
        Value::Number(Number::Symbol(self.graph.symbols.len() - 1))
    }

    fn value(&mut self, atom: &Atom) -> Value {
        match atom {
            Atom::Value(id) => self.values[id.index()].clone(),
            Atom::Constant(constant) if constant.is_vacant() => Value::Vacant,
            Atom::Constant(constant) => match constant.constant() {
                Some(number) => Value::Number(Number::Constant(number)),
                None => Value::Tensor(self.constant(constant.spec(), constant.raw().storage)),
            },
        }
    }

    fn constant(&mut self, spec: &Spec, storage: &Storage) -> Access {
        // Its size is unknown. With 0, no pass takes a view of it for the whole.
        let info = || BufferInfo {
            dtype: spec.dtype,
            device: spec.device,
            numel: 0,
            source: Source::Constant(storage.clone()),
        };
        let buffer = *self.constants.entry(storage.address()).or_insert_with(|| self.graph.add_buffer(info()));
        Access { buffer, layout: spec.layout.clone() }
    }

    fn add(&mut self, equation: &Equation) {
        let inputs: SmallVec<[Value; 2]> = equation.inputs.iter().map(|input| self.value(input)).collect();
        let outputs = match &equation.plan {
            Plan::View(layout) => {
                let buffer = inputs[0].access().expect("a view is of a tensor").buffer;
                vec![Value::Tensor(Access { buffer, layout: layout.clone() })]
            }
            Plan::Number { .. } => {
                let fold: &Fold = equation.primitive.downcast().expect("only a fold gives a number");
                let [first, second] =
                    [&inputs[0], &inputs[inputs.len() - 1]].map(|input| input.number().expect("it folds numbers"));
                vec![self.number(Formula::Fold(*fold, first, second))]
            }
            Plan::Kernel(launch) => self.add_kernel(equation, launch, inputs),
            Plan::Host(_) => self.add_host_work(equation, inputs),
            Plan::Expansion | Plan::Inline => unreachable!("the program has been specialized"),
        };
        for (id, output) in equation.outputs.iter().zip(outputs) {
            self.values[id.index()] = output;
        }
    }

    fn add_kernel(&mut self, equation: &Equation, launch: &Launch, mut inputs: SmallVec<[Value; 2]>) -> Vec<Value> {
        if launch.outputs.iter().all(|output| output.layout.numel() == 0) {
            let mut empty = |spec: &Spec| self.constant(spec, &spec.device.backend().allocate(0).or_raise());
            return launch.outputs.iter().map(|spec| Value::Tensor(empty(spec))).collect();
        }
        inputs.truncate(launch.operands);
        let mut donors = SmallVec::new();
        for (output, bits) in (0..).zip(launch.donors) {
            donors.extend(
                (0..inputs.len().min(8) as u32).filter(|input| bits >> input & 1 == 1).map(|input| (output, input)),
            );
        }
        let outputs: SmallVec<[Access; 1]> =
            launch.outputs.iter().map(|spec| self.buffer(spec, Source::Computed)).collect();
        let values = outputs.iter().cloned().map(Value::Tensor).collect();
        let work = Work::Primitive(Arc::new(launch.op.clone()));
        self.graph.nodes.push(Node { work, inputs, outputs, donors, joins_previous: false, origin: equation.origin });
        values
    }

    fn add_host_work(&mut self, equation: &Equation, inputs: SmallVec<[Value; 2]>) -> Vec<Value> {
        let types = self.program.operand_types(equation);
        let mut output = |id: &crate::dispatch::ValueId| match self.program.type_of(*id) {
            Type::Tensor(spec) => Value::Tensor(self.buffer(spec, Source::Computed)),
            Type::Number(_) => self.number(Formula::FromHost),
            Type::Vacant => Value::Vacant,
        };
        let values: Vec<Value> = equation.outputs.iter().map(&mut output).collect();
        let work = HostWork::new(&*equation.primitive, equation.effects, &types, values.clone(), self.objective);
        // A node lists only the outputs that are tensors.
        let position_in_node = |output: usize| values[..output].iter().filter_map(Value::access).count() as u32;
        let takeovers = work.takeovers.iter().copied().filter(|&(output, _)| values[output].access().is_some());
        self.graph.nodes.push(Node {
            donors: takeovers.map(|(output, input)| (position_in_node(output), input as u32)).collect(),
            work: Work::Host(Arc::new(work)),
            inputs,
            outputs: values.iter().filter_map(Value::access).cloned().collect(),
            joins_previous: false,
            origin: equation.origin,
        });
        values
    }
}

/// The types that a program is specialized for, where these tensors are its inputs.
pub(super) fn types_for(program: &Program, strided: &[(usize, Type)]) -> Vec<Type> {
    let mut types: Vec<Type> = program.input_types().iter().map(Type::packed).collect();
    for (position, kind) in strided {
        types[*position] = kind.clone();
    }
    types
}

/// The inputs that the program uses and that are not contiguous, with their types. They decide which graph serves a call.
pub(super) fn strided_inputs(program: &Program, inputs: &[Tensor]) -> Vec<(usize, Type)> {
    let is_strided =
        |(position, input): &(usize, &Tensor)| !input.is_contiguous() && program.is_used(program.inputs[*position]);
    inputs.iter().enumerate().filter(is_strided).map(|(position, input)| (position, Type::of(input))).collect()
}
