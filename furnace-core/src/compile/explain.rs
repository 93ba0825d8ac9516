//! Showing a graph, as text or for Graphviz.

use std::fmt::{self, Write};
use std::sync::Arc;

use super::executable::{Executable, Options};
use super::graph::{Access, Graph, Node, Number, Source, Value, Work};
use super::host::Task;
use super::lower::{specialize, strided_inputs, types_for};
use super::pipeline;
use super::plan::SlotKind;
use crate::Tensor;
use crate::backend::fuser::{Kernel, Register};
use crate::error::OrRaise;
use crate::program::Program;

/// A function's program, and its graph as traced and after each pass, with its fused kernels and its memory plan. It prints as text.
///
/// `v3` is a value of a program, `%3` a buffer, `$3` a run-time number, and `[2, 3]/[1, 2]+5` a view with those strides and that offset.
#[derive(Clone, Debug)]
pub struct Explanation {
    program: String,
    stages: Vec<Stage>,
    memory: String,
    machine_code: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Stage {
    name: &'static str,
    steps: Vec<Step>,
    results: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Step {
    /// The first line is the node, and any others are its kernel or the graphs inside it.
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
        Value::Vacant => "nothing".to_owned(),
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
        let name = instruction.name();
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

fn name(node: &Node) -> String {
    match &node.work {
        Work::Host(work) => match &work.task {
            Task::Routine(primitive, routine, _) => routine.task(primitive.name()).name(),
            task => task.name().to_owned(),
        },
        Work::Primitive(_) | Work::Fused(_) => node.task().expect("it is a kernel").name(),
    }
}

fn step(graph: &Graph, node: &Node) -> Step {
    let outputs: Vec<String> = node.outputs.iter().map(|output| access(graph, output)).collect();
    let (joined, pass) =
        (if node.joins_previous { "& " } else { "" }, if node.origin.backward { "backward of " } else { "" });
    let name = name(node);
    let (inputs, at) = (list(graph, &node.inputs), node.origin.location);
    let mut text = format!("{joined}{} = {name}({inputs})    # {pass}{}:{}", outputs.join(", "), at.file(), at.line());
    if let Work::Fused(fused) = &node.work {
        kernel_lines(&fused.kernel, &mut text).expect("a string takes any text");
    }
    if let Work::Host(work) = &node.work {
        for Executable { graph: inner, .. } in work.task.executables() {
            let lines = inner
                .nodes
                .iter()
                .map(|node| step(inner, node).text)
                .chain([format!("return {}", list(inner, &inner.results))]);
            text.extend(lines.map(|lines| format!("\n{lines}").replace('\n', "\n    ")));
        }
    }
    Step {
        text,
        reads: node.reads().map(|read| read.buffer).collect(),
        writes: node.outputs.iter().map(|output| output.buffer).collect(),
    }
}

impl Explanation {
    pub(super) fn of((program, arguments, options): (Arc<Program>, Vec<Tensor>, Options)) -> Explanation {
        let types = types_for(&program, &strided_inputs(&program, &arguments));
        let mut graph = options.lower(&specialize(&program, &types, false));
        let mut explanation = Explanation {
            program: program.to_string(),
            stages: Vec::new(),
            memory: String::new(),
            machine_code: String::new(),
        };
        explanation.add_stage("trace", &graph);
        pipeline::run(&mut graph, options.objective, &mut |name, graph| explanation.add_stage(name, graph)).or_raise();
        explanation.machine_code = machine_code(&graph);
        explanation.memory = describe_memory(&Executable::from_graph(graph));
        explanation
    }

    fn add_stage(&mut self, name: &'static str, graph: &Graph) {
        self.stages.push(Stage {
            name,
            steps: graph.nodes.iter().map(|node| step(graph, node)).collect(),
            results: list(graph, &graph.results),
        });
    }

    /// The name of each stage, with the number of nodes that the graph has after it.
    pub fn node_counts(&self) -> Vec<(&'static str, usize)> {
        self.stages.iter().map(|stage| (stage.name, stage.steps.len())).collect()
    }

    /// The instructions that were generated for the CPU, in Intel's notation. Each function comes after a line that names it and
    /// its place in the source. It is empty where no code is generated.
    pub fn machine_code(&self) -> &str {
        &self.machine_code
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
        write!(f, "== program\n{}", self.program)?;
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

fn machine_code(graph: &Graph) -> String {
    let of_node = |node: &Node| {
        let listing = match &node.work {
            Work::Primitive(_) => String::new(),
            Work::Fused(fused) => fused.runnable.listing(&fused.kernel),
            Work::Host(work) => match &work.task {
                Task::Routine(_, routine, _) => routine.runnable.listing(),
                task => return task.executables().iter().map(|inner| machine_code(&inner.graph)).collect(),
            },
        };
        let at = node.origin.location;
        if listing.is_empty() {
            listing
        } else {
            format!("{}:    # {}:{}\n{listing}", name(node), at.file(), at.line())
        }
    };
    graph.nodes.iter().map(of_node).collect()
}

fn describe_memory(executable: &Executable) -> String {
    let mut scratch = Vec::new();
    let mut results = Vec::new();
    let mut in_place = 0;
    for slot in &executable.plan.slots {
        match *slot {
            SlotKind::Scratch(_, bytes) => scratch.push(bytes),
            SlotKind::Fresh(_, bytes) => results.push(bytes),
            SlotKind::Argument { overwritten, .. } => in_place += usize::from(overwritten),
            SlotKind::Constant(_) | SlotKind::FromHost => {}
        }
    }
    let [scratch_bytes, result_bytes] = [&scratch, &results].map(|sizes| sizes.iter().sum::<usize>());
    format!(
        "{} scratch buffers of {scratch_bytes} bytes, {} results of {result_bytes} bytes, {in_place} state tensors updated in place",
        scratch.len(),
        results.len()
    )
}
