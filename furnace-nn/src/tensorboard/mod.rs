//! Logs of a training run, as the event files that TensorBoard shows.
//!
//! ```
//! use furnace::prelude::*;
//! use furnace::tensorboard::SummaryWriter;
//!
//! let folder = std::env::temp_dir().join("furnace-run");
//! let mut log = SummaryWriter::new(&folder)?;
//! for step in 0..3 {
//!     log.add_scalar("loss", 1.0 / f64::from(step + 1), step)?;
//! }
//! log.add_histogram("weights", &randn([1000]), 2)?;
//! log.add_image("sample", &rand([3, 8, 8]), 2)?;
//! # drop(log);
//! # std::fs::remove_dir_all(folder).unwrap();
//! # furnace::Result::<()>::Ok(())
//! ```

mod events;
mod wire;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use furnace_core::internal::arguments::int;
use furnace_core::internal::errors::ensure;
use furnace_core::internal::numbers::operand;
use furnace_core::{Int, Operand, Result, Tensor};

use self::events::Content;
use crate::data::image_file::{encode_png, expect_image};
use crate::io::problem::about;

/// Writes scalars, histograms and images for `tensorboard --logdir`, as `torch.utils.tensorboard.SummaryWriter` does.
///
/// Each call hands a whole record to the system before it returns. So there is nothing to flush, and a run that is killed
/// loses at most the record that it was writing.
#[derive(Debug)]
pub struct SummaryWriter {
    path: PathBuf,
    file: File,
    /// The length of the whole records.
    len: u64,
}

impl SummaryWriter {
    /// Starts a new file in the folder of a run, which is made if it is missing. TensorBoard shows the folder's files as one log.
    pub fn new(folder: impl AsRef<Path>) -> Result<SummaryWriter> {
        static WRITERS: AtomicUsize = AtomicUsize::new(0);
        // TensorBoard reads the files in the order of their names.
        let (time, process, number) = (now(), std::process::id(), WRITERS.fetch_add(1, Relaxed));
        let name = format!("events.out.tfevents.{:010}.{:09}.{process}.{number}", time.as_secs(), time.subsec_nanos());
        let path = folder.as_ref().join(name);
        let file = about("SummaryWriter", folder.as_ref(), || {
            fs::create_dir_all(&folder)?;
            Ok(File::options().append(true).create_new(true).open(&path)?)
        })?;
        let mut writer = SummaryWriter { path, file, len: 0 };
        writer.write("SummaryWriter", 0, &Content::FileVersion)?;
        Ok(writer)
    }

    /// Hides what the folder's log so far has for `step` and later. Call it on resuming from a checkpoint, with the first step
    /// that is to be logged again.
    pub fn purge_step(&mut self, step: impl Int) -> Result<()> {
        let step = int(step);
        // Readers take a log's first start for that of the run, and only later ones for restarts.
        self.write("purge_step", step, &Content::SessionStart)?;
        self.write("purge_step", step, &Content::SessionStart)
    }

    /// Logs a number, or a tensor with one element, as an `f32`. A `/` in the tag groups the charts.
    ///
    /// # Panics
    /// If the tensor has more elements.
    #[track_caller]
    pub fn add_scalar(&mut self, tag: &str, value: impl Operand, step: impl Int) -> Result<()> {
        let value = operand(value);
        let shape = value.shape();
        ensure!(
            value.numel() == 1,
            Shape,
            "add_scalar",
            "needs one element, but got shape {shape:?}; use `add_histogram`"
        );
        self.write("add_scalar", int(step), &Content::Scalar { tag, value: value.item_as() })
    }

    /// Logs how a tensor's finite elements are distributed, in 64 bins of one width.
    #[track_caller]
    pub fn add_histogram(&mut self, tag: &str, values: &Tensor, step: impl Int) -> Result<()> {
        let mut values = values.to_vec::<f64>();
        values.retain(|value| value.is_finite());
        self.write("add_histogram", int(step), &Content::Histogram { tag, values: &values })
    }

    /// Logs an image, which is as [`save_image`](crate::data::save_image) takes it. For a batch, use
    /// [`make_grid`](crate::data::make_grid).
    #[track_caller]
    pub fn add_image(&mut self, tag: &str, image: &Tensor, step: impl Int) -> Result<()> {
        expect_image("add_image", image);
        let png = about("add_image", &self.path, || encode_png(image))?;
        let (height, width) = (image.size(-2), image.size(-1));
        let channels = image.numel() / (height * width);
        self.write("add_image", int(step), &Content::Image { tag, height, width, channels, png: &png })
    }

    fn write(&mut self, operation: &str, step: i64, content: &Content) -> Result<()> {
        let record = wire::record(&events::event(now().as_secs_f64(), step, content));
        about(operation, &self.path, || {
            if let Err(error) = self.file.write_all(&record) {
                // A reader would stop at half a record, and miss those that follow once the disk has room again.
                let _ = self.file.set_len(self.len);
                return Err(error.into());
            }
            self.len += record.len() as u64;
            Ok(())
        })
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
