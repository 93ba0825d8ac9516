//! The collectives as linear maps from all ranks' tensors to all ranks' tensors, each with its transpose.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Receiver;

use furnace_core::internal::context::Effect;
use furnace_core::{Device, Result, Tensor, catch};
use furnace_device::cpu;

use crate::agreement::Request;
use crate::buckets;
use crate::link::{Exchange, Link};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Sum,
    Mean,
    /// All ranks get the tensors of this one.
    Broadcast(usize),
    /// This rank gets the sum, and the others get zeros.
    SumTo(usize),
    /// Stacks the ranks' tensors in a new first dimension.
    Gather,
    /// Each rank gets its own row of the sum.
    SumAndScatter,
    /// As `SumAndScatter`, divided by the number of ranks.
    MeanAndScatter,
    /// As `Gather`, divided by the number of ranks.
    GatherShares,
}

impl Kind {
    fn transposed(self) -> Kind {
        match self {
            Kind::Sum | Kind::Mean => self,
            Kind::Broadcast(root) => Kind::SumTo(root),
            Kind::SumTo(root) => Kind::Broadcast(root),
            Kind::Gather => Kind::SumAndScatter,
            Kind::SumAndScatter => Kind::Gather,
            Kind::MeanAndScatter => Kind::GatherShares,
            Kind::GatherShares => Kind::MeanAndScatter,
        }
    }

    fn gathers(self) -> bool {
        matches!(self, Kind::Gather | Kind::GatherShares)
    }

    fn scatters(self) -> bool {
        matches!(self, Kind::SumAndScatter | Kind::MeanAndScatter)
    }
}

/// A call of a method of the group, or a derivative of one.
#[derive(Clone)]
pub(crate) struct Collective {
    link: &'static Link,
    kind: Kind,
    operation: &'static str,
    /// The call with its arguments, as errors show it.
    call: String,
    /// Words for each input.
    leaves: Vec<String>,
    may_stage: bool,
    /// The number of the exchange that it last ran as.
    ran_as: Arc<AtomicU64>,
    /// That of the collective whose derivative it is. The order of a backward pass depends on each rank's own graph, so
    /// without this two ranks could pair the derivatives of different calls.
    derived_from: Option<Arc<AtomicU64>>,
}

impl Collective {
    pub(crate) fn new(link: &'static Link, call: &Call, leaves: Vec<String>, may_stage: bool) -> Collective {
        let Call { operation, kind, ref arguments } = *call;
        let staging = if may_stage { " with staging through the host" } else { "" };
        let call = format!("`{operation}({arguments})`{staging}");
        Collective { link, kind, operation, call, leaves, may_stage, ran_as: Arc::default(), derived_from: None }
    }

    /// `devices` are those that have been used before.
    fn request(&self, inputs: &[Tensor], mut devices: Vec<Device>) -> Request {
        let mut request = Request::new(&match &self.derived_from {
            Some(original) => format!("{} from exchange {}", self.call, original.load(Relaxed)),
            None => self.call.clone(),
        });
        for (leaf, input) in self.leaves.iter().zip(inputs) {
            let place = place(input.device(), &mut devices);
            request.add_leaf(leaf, &format!("{}{:?} on {place}", input.dtype(), input.shape()));
        }
        request
    }

    fn exchange(
        &self,
        inputs: &[Tensor],
        Exchange { transport, connections, number }: Exchange,
    ) -> Result<Vec<Tensor>> {
        self.ran_as.store(number, Relaxed);
        let mut routes = std::collections::HashMap::new();
        for device in inputs.iter().map(Tensor::device) {
            routes.insert(device, connections.route(self.operation, transport, device, self.may_stage)?);
        }
        let ranks = self.link.size;
        let rows = |has_row_for_each_rank: bool| if has_row_for_each_rank { ranks } else { 1 };
        let shape = buckets::Shape { rows_in: rows(self.kind.scatters()), rows_out: rows(self.kind.gathers()), ranks };
        let results = buckets::map(inputs, shape, |vector| {
            let route = &routes[&vector.device()];
            match self.kind {
                Kind::Sum | Kind::SumTo(_) => route.all_reduce(vector, false),
                Kind::Mean => route.all_reduce(vector, true),
                Kind::Broadcast(root) => route.broadcast(vector, root),
                Kind::Gather => route.all_gather(vector),
                Kind::GatherShares => route.all_gather(&(vector / ranks)),
                Kind::SumAndScatter => route.reduce_scatter(vector, false),
                Kind::MeanAndScatter => route.reduce_scatter(vector, true),
            }
        });
        let output = |(input, result): (&Tensor, Option<Tensor>)| match (self.kind, result) {
            (Kind::SumTo(root), _) if root != self.link.rank => input.zeros_like(),
            (_, Some(result)) => result.reshape(self.output_shape(input.shape())),
            (_, None) => input.like().zeros(self.output_shape(input.shape())),
        };
        Ok(inputs.iter().zip(results).map(output).collect())
    }

    /// Runs it after what the link is already doing in the background. Without a thread for that, it gives `None`.
    pub(crate) fn run_in_background(&self, inputs: Vec<Tensor>) -> Option<Receiver<Result<Vec<Tensor>>>> {
        let collective = self.clone();
        self.link.in_background(move || catch(|| collective.run(&inputs))?)
    }
}

/// What the user asked for.
pub(crate) struct Call {
    pub(crate) operation: &'static str,
    pub(crate) kind: Kind,
    /// Those beside the tree, on which the ranks must agree.
    pub(crate) arguments: String,
}

impl Call {
    pub(crate) fn plain(operation: &'static str, kind: Kind) -> Call {
        Call { operation, kind, arguments: String::new() }
    }
}

/// Names a device as all ranks do. One's `cuda:0` goes with another's `cuda:1`, so they count their devices as they use them.
fn place(device: Device, used: &mut Vec<Device>) -> String {
    if device == cpu() {
        return device.to_string();
    }
    if !used.contains(&device) {
        used.push(device);
    }
    let family = device.name().split(':').next().unwrap_or_default();
    match used.iter().take_while(|&&other| other != device).count() {
        0 => family.to_owned(),
        earlier => format!("{family} (the rank's device number {})", earlier + 1),
    }
}

impl Effect for Collective {
    fn name(&self) -> &'static str {
        self.operation
    }

    fn output_shape(&self, input: &[usize]) -> Vec<usize> {
        match self.kind {
            kind if kind.gathers() => [&[self.link.size], input].concat(),
            kind if kind.scatters() => input[1..].to_vec(),
            _ => input.to_vec(),
        }
    }

    fn run(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.link.exchange(
            self.operation,
            |connections| self.request(inputs, connections.devices()),
            |exchange| self.exchange(inputs, exchange),
        )
    }

    fn derivative(&self, positions: &[usize], transposed: bool) -> Arc<dyn Effect> {
        Arc::new(Collective {
            kind: if transposed { self.kind.transposed() } else { self.kind },
            call: format!("the {} derivative of {}", if transposed { "reverse" } else { "forward" }, self.call),
            leaves: positions.iter().map(|&position| self.leaves[position].clone()).collect(),
            ran_as: Arc::default(),
            derived_from: Some(self.ran_as.clone()),
            ..*self
        })
    }
}
