//! The way from a program to an executable.

use super::executable::{Executable, Options};
use super::graph::Graph;
use super::objective::Objective;
use super::optimize::optimize;
use super::parts;
use super::passes::{Observer, tidy};
use crate::Result;
use crate::error::OrRaise;
use crate::program::Program;

impl Executable {
    /// Compiles a program that has been specialized.
    pub(super) fn new(specialized: &Program, options: &Options) -> Executable {
        let mut graph = options.lower(specialized);
        run(&mut graph, options.objective, &mut |_, _| {}).or_raise();
        Executable::from_graph(graph)
    }
}

/// Runs all the passes.
pub(super) fn run(graph: &mut Graph, objective: Objective, observe: Observer) -> Result<()> {
    tidy(graph, observe)?;
    parts::split(graph)?;
    observe("split the batch", graph);
    optimize(graph, objective, observe)
}
