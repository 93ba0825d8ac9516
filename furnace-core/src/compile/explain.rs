//! Showing a graph, as text or for Graphviz.

use std::fmt::{self, Write};

use super::graph::{Access, Graph, Node, Number, Source, Value, Work};
use super::plan::Home;
use super::replay::Program;
use crate::backend::fuser::{Kernel, Register};
use crate::profile::Task;

/// A function's graph as traced and after each pass, with its fused kernels and its memory plan. It prints as text.
///
/// `%3` is a buffer, `$3` a run-time number, and `[2, 3]/[1, 2]+5` a view with those strides and that offset.
#[derive(Clone, Debug)]
pub struct Explanation {
    stages: Vec<Stage>,
    memory: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Stage {
    name: &'static str,
    steps: Vec<Step>,
    results: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Step {
    /// The first line is the node, and any others are its kernel.
    text: String,
    reads: Vec<usize>,
    writes: Vec<usize>,
}

fn access(graph: &Graph, Access { buffer, layout }: &Access) -> String {
    let info = &graph.buffers[*buffer];
    let name = match info.source {
        Source::Argument { position, .. } => format!("arg{position}"),
        Source::Constant(_) => format!("const{buffer}"),
        Source::Computed => format!("%{buffer}"),
    };
    let strides = if layout.is_contiguous() { String::new() } else { format!("/{:?}", layout.strides()) };
    let offset = if layout.offset() == 0 { String::new() } else { format!("+{}", layout.offset()) };
    format!("{name}:{}{:?}{strides}{offset}", info.dtype, layout.shape())
}

fn list(graph: &Graph, values: &[Value]) -> String {
    let value = |value: &Value| match value {
        Value::Tensor(read) => access(graph, read),
        Value::Number(Number::Constant(number)) => number.to_string(),
        Value::Number(Number::Symbol(symbol)) => format!("${symbol}"),
        Value::Output(output) => format!("in place of output {output}"),
    };
    values.iter().map(value).collect::<Vec<_>>().join(", ")
}

fn kernel_lines(kernel: &Kernel, text: &mut String) -> fmt::Result {
    let register = |register: &Register| match register {
        Register::Load(load) => format!("in{load}"),
        Register::Result(result) => format!("r{result}"),
    };
    if let Some(producer) = &kernel.producer {
        write!(text, "\n    out{} = {}(the last two inputs)", producer.output, producer.op.name().to_lowercase())?;
    }
    for (position, instruction) in kernel.instructions.iter().enumerate() {
        let name = instruction.function.map_or(instruction.result.name(), |function| function.name());
        write!(
            text,
            "\n    r{position} = {name}({})",
            instruction.operands.iter().map(register).collect::<Vec<_>>().join(", ")
        )?;
    }
    for (output, store) in kernel.stores.iter().enumerate() {
        let reduce = store
            .reduce
            .map_or(String::new(), |(reduction, across)| format!(", {reduction:?} across {across:?}").to_lowercase());
        write!(text, "\n    out{output} = r{}{reduce}", store.instruction)?;
    }
    Ok(())
}

fn step(graph: &Graph, node: &Node) -> Step {
    let outputs: Vec<String> = node.outputs.iter().map(|output| access(graph, output)).collect();
    let (joined, pass) =
        (if node.joins_previous { "& " } else { "" }, if node.origin.backward { "backward of " } else { "" });
    let (name, inputs, at) = (task_name(&node.work), list(graph, &node.inputs), node.origin.location);
    let mut text = format!("{joined}{} = {name}({inputs})    # {pass}{}:{}", outputs.join(", "), at.file(), at.line());
    if let Work::Fused(fused) = &node.work {
        kernel_lines(&fused.kernel, &mut text).expect("a string takes any text");
    }
    Step {
        text,
        reads: node.reads().map(|read| read.buffer).collect(),
        writes: node.outputs.iter().map(|output| output.buffer).collect(),
    }
}

impl Explanation {
    pub(super) fn of(graph: &Graph) -> Explanation {
        let mut explanation = Explanation { stages: Vec::new(), memory: String::new() };
        explanation.add_stage("trace", graph);
        explanation
    }

    pub(super) fn add_stage(&mut self, name: &'static str, graph: &Graph) {
        self.stages.push(Stage {
            name,
            steps: graph.nodes.iter().map(|node| step(graph, node)).collect(),
            results: list(graph, &graph.results),
        });
    }

    pub(super) fn finish(mut self, program: &Program) -> Explanation {
        let (mut scratch, mut results, mut in_place) = ((0, 0), (0, 0), 0);
        for home in &program.plan.homes {
            match *home {
                Home::Scratch(_, bytes) => scratch = (scratch.0 + 1, scratch.1 + bytes),
                Home::Result(_, bytes) => results = (results.0 + 1, results.1 + bytes),
                Home::Argument { overwritten, .. } => in_place += usize::from(overwritten),
                Home::Constant(_) => {}
            }
        }
        self.memory = format!(
            "{} scratch buffers of {} bytes, {} results of {} bytes, {in_place} state tensors updated in place",
            scratch.0, scratch.1, results.0, results.1
        );
        self
    }

    /// The name of each stage, with the number of nodes that the graph has after it.
    pub fn node_counts(&self) -> Vec<(&'static str, usize)> {
        self.stages.iter().map(|stage| (stage.name, stage.steps.len())).collect()
    }

    /// The stages that differ from the one before, with the others as `None`.
    fn changes(&self) -> impl Iterator<Item = (&'static str, Option<&Stage>)> {
        let earlier = [None].into_iter().chain(self.stages.iter().map(Some));
        self.stages.iter().zip(earlier).map(|(stage, earlier)| {
            (
                stage.name,
                earlier
                    .is_none_or(|earlier| (&earlier.steps, &earlier.results) != (&stage.steps, &stage.results))
                    .then_some(stage),
            )
        })
    }

    /// The same in Graphviz's DOT language, with a cluster for each stage that changed the graph.
    pub fn graphviz(&self) -> String {
        let mut dot = "digraph furnace {\n  node [shape=box, fontname=monospace];\n".to_owned();
        for (number, stage) in self.changes().filter_map(|(_, stage)| stage).enumerate() {
            dot += &format!("  subgraph cluster{number} {{\n    label=\"{}\";\n", stage.name);
            let mut makers = std::collections::HashMap::new();
            for (position, Step { text, reads, writes }) in stage.steps.iter().enumerate() {
                let label =
                    text.replace('\\', "\\\\").replace('"', "\\\"").replace("    # ", "\n# ").replace('\n', "\\l");
                dot += &format!("    n{number}_{position} [label=\"{label}\\l\"];\n");
                for maker in reads.iter().filter_map(|read| makers.get(read)) {
                    dot += &format!("    n{number}_{maker} -> n{number}_{position};\n");
                }
                makers.extend(writes.iter().map(|&buffer| (buffer, position)));
            }
            dot += "  }\n";
        }
        dot + "}\n"
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, stage) in self.changes() {
            let Some(Stage { steps, results, .. }) = stage else {
                writeln!(f, "== {name}: no change")?;
                continue;
            };
            writeln!(f, "== {name}: {} nodes", steps.len())?;
            steps.iter().try_for_each(|step| writeln!(f, "{}", step.text))?;
            writeln!(f, "return {results}")?;
        }
        write!(f, "== memory: {}", self.memory)
    }
}

fn task_name(work: &Work) -> String {
    match work {
        Work::Primitive(op) => Task::Primitive(op).name(),
        Work::Fused(fused) => Task::Fused(&fused.kernel).name(),
        Work::Transfer => "transfer".to_owned(),
        Work::Check(_) => "check".to_owned(),
        Work::Effect(effect) => effect.name().to_owned(),
    }
}
