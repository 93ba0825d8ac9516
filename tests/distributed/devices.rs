//! The ways between ranks: the host's, a device's own, and a device's through the host.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use furnace::backend::{Backend, Call, Outcome, Output, RawTensor};
use furnace::distributed::{ProcessGroup, ReduceOp};
use furnace::prelude::*;
use furnace::{Error, ErrorKind, Result, bf16, f16};
use furnace_core::internal::backends::{Collectives, Communicator};

use crate::{assert_fails, collectives};

pub fn host_sums_go_by_rank(group: &ProcessGroup) {
    let all = Generator::new(2).scope(|| cpu().randn([group.size(), 1001]));
    for dtype in [DType::F32, DType::BF16] {
        let terms = all.to(dtype).to_vec::<f32>();
        let sums: Vec<f32> = (0..1001).map(|column| terms[column..].iter().step_by(1001).sum()).collect();
        assert_eq!(group.all_reduce(&all.i(group.rank()).to(dtype), ReduceOp::Sum), cpu().tensor(sums).to(dtype));
    }
}

/// A device that computes on the CPU.
struct Mock(Option<Library>);

/// Collectives that go through files in a folder, whose name is their id.
#[derive(Clone, Default)]
struct Library {
    folder: PathBuf,
    id_fails: bool,
    failing_rank: Option<usize>,
    rank: usize,
    size: usize,
    calls: Arc<AtomicUsize>,
}

impl Backend for Mock {
    fn name(&self) -> &str {
        "mock"
    }

    fn run(&self, call: &mut Call<'_>) -> Result<Outcome> {
        cpu().backend().run(call)
    }

    fn collectives(&self) -> Option<&dyn Collectives> {
        Some(self.0.as_ref()?)
    }
}

impl Collectives for Library {
    fn unique_id(&self) -> Result<Vec<u8>> {
        if self.id_fails {
            return Err(Error::new(ErrorKind::Device, "mock", "no library"));
        }
        Ok(self.folder.to_str().unwrap().into())
    }

    fn connect(&self, id: &[u8], rank: usize, size: usize) -> Result<Box<dyn Communicator>> {
        match self.failing_rank {
            None => Ok(Box::new(Library { folder: str::from_utf8(id).unwrap().into(), rank, size, ..self.clone() })),
            Some(failing) if failing == rank => Err(Error::new(ErrorKind::Device, "mock", "no cable")),
            // As with NCCL, the others wait for it for ever.
            Some(_) => loop {
                std::thread::park();
            },
        }
    }
}

impl Library {
    /// The bytes of each rank's input.
    fn share(&self, input: RawTensor) -> Vec<Vec<u8>> {
        let (layout, width) = (input.layout(), input.dtype().size());
        assert!(layout.is_contiguous() && layout.numel() > 0 && !matches!(input.dtype(), DType::Bool | DType::I16));
        let call = self.calls.fetch_add(1, SeqCst);
        let path = |rank: usize| self.folder.join(format!("{call}-{rank}"));
        let own = &input.storage().as_slice::<u8>()[layout.offset() * width..][..layout.numel() * width];
        std::fs::write(path(self.rank), own).unwrap();
        let wait_for = |rank| loop {
            match std::fs::read(path(rank)) {
                Ok(bytes) if bytes.len() == own.len() => break bytes,
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        (0..self.size).map(wait_for).collect()
    }
}

impl Communicator for Library {
    fn all_reduce(&self, input: RawTensor<'_>, output: Output<'_>) -> Result<()> {
        let (all, sums) = (self.share(input), output.into_slice::<u8>());
        macro_rules! add {
            ($($dtype:ident $element:ident)*) => {
                match input.dtype() {
                    $(DType::$dtype => {
                        for (position, sum) in sums.as_chunks_mut().0.iter_mut().enumerate() {
                            let terms = all.iter().map(|bytes| $element::from_ne_bytes(bytes.as_chunks().0[position]));
                            *sum = terms.sum::<$element>().to_ne_bytes();
                        }
                    })*
                    other => panic!("NCCL has no {other}"),
                }
            };
        }
        add!(U8 u8 I8 i8 I32 i32 I64 i64 F16 f16 BF16 bf16 F32 f32 F64 f64);
        Ok(())
    }

    fn broadcast(&self, input: RawTensor<'_>, output: Output<'_>, root: usize) -> Result<()> {
        output.into_slice().copy_from_slice(&self.share(input)[root]);
        Ok(())
    }

    fn all_gather(&self, input: RawTensor<'_>, output: Output<'_>) -> Result<()> {
        output.into_slice().copy_from_slice(&self.share(input).concat());
        Ok(())
    }
}

fn run_collectives(group: &ProcessGroup, device: Device) {
    with_default_device(&device, || {
        collectives::every_dtype(group);
        collectives::trees_and_views(group);
        collectives::compiled_calls_keep_their_order(group);
    });
}

pub fn a_device_uses_its_own_collectives(group: &ProcessGroup) {
    let folder = std::env::temp_dir().join(format!("furnace-mock-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let library = Library { folder: folder.clone(), ..Library::default() };
    let device = Device::new(Mock(Some(library.clone())));
    run_collectives(group, device);

    let before = library.calls.load(SeqCst);
    let (there, here) = group.all_reduce(&(vec![device.ones([3]); 50], cpu().ones([3])), ReduceOp::Avg);
    assert_eq!((&there[49], here), (&device.ones([3]), cpu().ones([3])));
    assert_eq!(library.calls.load(SeqCst) - before, usize::from(group.size() > 1), "they go in one bucket");
    group.barrier();
    std::fs::remove_dir_all(folder).unwrap();
}

pub fn staging_must_be_asked_for(group: &ProcessGroup) {
    let (last, staging) = (group.size() - 1, group.clone().stage_through_host(true));
    let troubles = [
        (None, "on rank 0, mock: the device has no collectives".to_owned()),
        (Some(Library { id_fails: group.rank() == last, ..Library::default() }), format!("{last}, mock: no library")),
        (Some(Library { failing_rank: Some(last), ..Library::default() }), format!("{last}, mock: no cable")),
    ];
    for (library, reason) in troubles {
        let device = Device::new(Mock(library));
        if last > 0 {
            assert_fails(|| group.all_gather(&device.ones([2])), &reason);
            assert_fails(|| group.all_gather(&device.ones([2])), "use `group.stage_through_host(true)`");
        }
        run_collectives(&staging, device);
    }
}
