//! A progress bar, which becomes a few plain lines where there is no terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress(ProgressBar);

impl Progress {
    /// Starts a bar that counts `total` of some unit, such as "epoch".
    pub fn new(unit: &'static str, total: usize) -> Progress {
        let style = ProgressStyle::with_template("{prefix} {pos}/{len} {bar:30} {msg}").expect("the template is valid");
        Progress(
            ProgressBar::new(total as u64).with_style(style).with_prefix(unit).with_finish(ProgressFinish::AndLeave),
        )
    }

    /// Counts one unit, and shows a named figure.
    pub fn advance(&self, name: &str, figure: f64) {
        self.0.set_message(format!("{name} {figure:.5}"));
        self.0.inc(1);
        let (done, total) = (self.0.position(), self.0.length().unwrap_or(1));
        if self.0.is_hidden() && done.is_multiple_of(total.div_ceil(5)) {
            println!("{} {done}/{total} {}", self.0.prefix(), self.0.message());
        }
        if done == total {
            self.0.finish();
        }
    }
}
