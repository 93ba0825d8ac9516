//! A program as text, for `explain`.

use std::fmt::{self, Write};

use super::nested::{Loop, Nested, Steps};
use super::{Atom, Equation, Program};
use crate::backend::Map;
use crate::dispatch::{Type, ValueId};
use crate::primitives::view::View;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

impl Program {
    fn write(&self, text: &mut dyn Write, indent: usize) -> fmt::Result {
        let inputs: Vec<ValueId> = self.inputs.iter().copied().filter(|&input| self.is_used(input)).collect();
        writeln!(text, "{:indent$}given {}", "", self.declarations(&inputs))?;
        for equation in &self.equations {
            let (at, pass) = (equation.origin.location, if equation.origin.backward { "backward of " } else { "" });
            let (outputs, inputs) = (self.declarations(&equation.outputs), operands(&equation.inputs));
            let name = describe(equation);
            writeln!(text, "{:indent$}{outputs} = {name}({inputs})    # {pass}{}:{}", "", at.file(), at.line())?;
            for inner in Nested::of(&*equation.primitive).map_or(Vec::new(), Nested::programs) {
                inner.write(text, indent + 4)?;
            }
        }
        writeln!(text, "{:indent$}return {}", "", operands(&self.outputs))
    }

    fn declarations(&self, ids: &[ValueId]) -> String {
        let declare = |&id: &ValueId| match self.type_of(id) {
            Type::Tensor(spec) => format!("v{}:{}{:?}", id.0, spec.dtype, spec.shape()),
            Type::Number(_) | Type::Vacant => format!("v{}:number", id.0),
        };
        ids.iter().map(declare).collect::<Vec<_>>().join(", ")
    }
}

fn operands(atoms: &[Atom]) -> String {
    let operand = |atom: &Atom| match atom {
        Atom::Value(id) => format!("v{}", id.0),
        Atom::Constant(number) if number.is_number() => number.to_string(),
        Atom::Constant(tensor) => format!("const:{}{:?}", tensor.dtype(), tensor.shape()),
    };
    atoms.iter().map(operand).collect::<Vec<_>>().join(", ")
}

fn describe(equation: &Equation) -> String {
    let (primitive, name) = (&*equation.primitive, equation.primitive.name());
    match Nested::of(primitive) {
        Some(Nested::Loop(&Loop { steps: Steps::Count { length, reverse }, carries, xs, .. })) => {
            format!(
                "{name}[{length} steps{}, {carries} carried, {xs} by rows]",
                if reverse { " in reverse" } else { "" }
            )
        }
        Some(Nested::Loop(repeat)) => format!("{name}[{} carried]", repeat.carries),
        Some(Nested::Sweep(_)) => format!("backward of {name}"),
        Some(Nested::Switch(_)) => name.to_owned(),
        None => match (primitive.downcast::<View>(), primitive.downcast::<Map>()) {
            (Some(View::Slice(spans)), _) => {
                format!("{name}[from {:?}]", spans.iter().map(|span| span.start).collect::<Vec<_>>())
            }
            (Some(View::Permute(order)), _) => format!("{name}{order:?}"),
            _ => name.to_owned(),
        },
    }
}
