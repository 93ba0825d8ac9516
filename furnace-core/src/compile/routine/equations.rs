//! Going through a program's equations, and choosing for each how it is written out.

use super::tensors::{Item, SMALL, dtype_of, numel_of};
use super::{HostTask, MOST_VARIABLES, Writer};
use crate::DType;
use crate::backend::Elementwise as E;
use crate::backend::routine::{Statement, Variable};
use crate::compile::lower::{definition, specialize};
use crate::dispatch::{Effects, Launch, Plan, Type};
use crate::primitives::as_fused;
use crate::primitives::check::Check;
use crate::primitives::number::Fold;
use crate::program::nested::Nested;
use crate::program::{Atom, Equation, Program};

impl Writer {
    /// Writes out a program for these inputs. `None` if it has something that a routine cannot do.
    pub(super) fn evaluate(&mut self, program: &Program, inputs: &[Item]) -> Option<Vec<Item>> {
        let declared = program.input_types();
        let types: Vec<Type> = inputs.iter().zip(&declared).map(|(input, kind)| input.type_like(kind)).collect();
        let program = specialize(program, &types, false);
        let mut items: Vec<Option<Item>> = vec![None; program.value_count()];
        for (id, input) in program.inputs.iter().zip(inputs) {
            items[id.index()] = Some(input.rebased());
        }
        for equation in &program.equations {
            let operands = self.read_all(&items, &equation.inputs)?;
            let is_held = equation.outputs.iter().all(|&output| self.can_hold(program.type_of(output)));
            if !is_held || equation.effects == Effects::External || self.builder.dtypes.len() > MOST_VARIABLES {
                return None;
            }
            self.builder.ignores_zero_signs = equation.origin.backward;
            for (id, output) in equation.outputs.iter().zip(self.equation(&program, equation, &operands)?) {
                items[id.index()] = Some(output);
            }
        }
        self.read_all(&items, &program.outputs)
    }

    fn read_all(&mut self, items: &[Option<Item>], atoms: &[Atom]) -> Option<Vec<Item>> {
        let read = |atom: &Atom| match atom {
            Atom::Value(id) => items[id.index()].clone(),
            Atom::Constant(constant) => self.constant(constant),
        };
        atoms.iter().map(read).collect()
    }

    fn equation(&mut self, program: &Program, equation: &Equation, inputs: &[Item]) -> Option<Vec<Item>> {
        let primitive = &*equation.primitive;
        match (&equation.plan, Nested::of(primitive)) {
            (_, Some(nested)) => self.nested(nested, inputs),
            (Plan::View(layout), _) => Some(vec![Item { layout: layout.clone(), ..inputs[0].clone() }]),
            (Plan::Kernel(launch), _) => self.launch(program, equation, launch, inputs),
            (Plan::Number { kind, .. }, _) => match self.fold(*primitive.downcast()?, inputs, kind.dtype) {
                Some(result) => Some(vec![Item::of_type(&Type::Number(*kind), &[result])]),
                None => self.on_host(program, equation, inputs),
            },
            _ if primitive.downcast::<Check>().is_some() => {
                let holds = self.elements(&inputs[0])?[0];
                self.builder.push(Statement::Require(holds));
                Some(Vec::new())
            }
            _ => self.on_host(program, equation, inputs),
        }
    }

    fn launch(
        &mut self,
        program: &Program,
        equation: &Equation,
        Launch { op, operands, outputs, .. }: &Launch,
        inputs: &[Item],
    ) -> Option<Vec<Item>> {
        self.kernels += 1;
        if outputs.iter().all(|output| output.layout.numel() == 0) {
            Some(outputs.iter().map(|output| Item::new(output.dtype, &output.layout, &[])).collect())
        } else if Writer::has_kernel(op) {
            Some(vec![self.kernel(op, &inputs[..*operands], &outputs[0])?])
        } else if Writer::has_factorization(op, inputs) {
            self.factorization(op, inputs, outputs, &|writer| writer.on_host(program, equation, inputs))
        } else if as_fused(op).is_some() {
            let results = self.evaluate(&definition(equation, &program.operand_types(equation)), inputs)?;
            let laid_out = |(result, output): (&Item, &crate::dispatch::Spec)| {
                Some(Item::new(output.dtype, &output.layout, &self.spread(result, output.shape(), output.dtype)?))
            };
            results.iter().zip(outputs).map(laid_out).collect()
        } else {
            self.on_host(program, equation, inputs)
        }
    }

    /// Arithmetic on numbers, where it is exact and so the same as on the host.
    fn fold(&mut self, fold: Fold, inputs: &[Item], dtype: DType) -> Option<Variable> {
        let [first, second] = [&inputs[0], &inputs[inputs.len() - 1]].map(|input| self.spread(input, &[], dtype));
        let (function, second) = match fold {
            Fold::NextStream => (E::Add, self.builder.constant(1, dtype)),
            Fold::Function(function @ (E::Add | E::Sub | E::Mul | E::Div | E::Neg | E::Square | E::Sqrt)) => {
                (function, second?[0])
            }
            Fold::Function(_) | Fold::Philox => return None,
        };
        Some(self.builder.apply(function, [first?[0], second]))
    }

    /// Has an equation evaluated as in eager mode, on tensors that are made for the purpose.
    pub(super) fn on_host(&mut self, program: &Program, equation: &Equation, inputs: &[Item]) -> Option<Vec<Item>> {
        let input_types = program.operand_types(equation);
        let output_types: Vec<Type> = equation.outputs.iter().map(|&id| program.type_of(id).clone()).collect();
        if output_types.iter().any(|kind| numel_of(kind) > SMALL) {
            return None;
        }
        let operands = inputs.iter().map(|input| self.elements(input)).collect::<Option<Vec<_>>>()?.concat();
        let mut results = Vec::new();
        let mut outputs = Vec::new();
        for kind in &output_types {
            let elements: Vec<Variable> = (0..numel_of(kind)).map(|_| self.builder.variable(dtype_of(kind))).collect();
            outputs.push(match kind.spec() {
                Some(spec) => Item::new(spec.dtype, &spec.layout, &elements),
                None => Item::of_type(kind, &elements),
            });
            results.extend(elements);
        }
        self.builder.push(Statement::Host { task: self.tasks.len(), operands, results });
        let has_effect = equation.effects != Effects::None;
        self.tasks.push(HostTask { primitive: equation.primitive.boxed(), input_types, has_effect });
        Some(outputs)
    }
}
