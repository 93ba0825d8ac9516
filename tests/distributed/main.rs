//! Process groups, with any number of ranks. `cargo test` runs this as a group of one, and `scripts/check-distributed` under
//! `mpirun`. All ranks must take the same steps in one order, so it does without the test harness.
//!
//! A plain argument selects the tests whose names contain it. `--job NAME ..` runs one of the jobs that end badly instead.

mod collectives;
mod devices;
#[cfg(feature = "mpi")]
mod finalize;
mod jobs;
mod mistakes;
mod overlap;
mod sharding;
mod training;

use furnace::distributed::ProcessGroup;
use furnace::prelude::*;

macro_rules! named {
    ($($test:path),* $(,)?) => { vec![$((stringify!($test), $test as fn(&ProcessGroup))),*] };
}

fn main() -> furnace::Result<()> {
    // Any thread may be the first to ask, also one that ends long before the process does.
    let group = std::thread::spawn(ProcessGroup::world).join().unwrap()?;
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let ["--job", job @ ..] = &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        return jobs::run(&group, job);
    }
    let mut tests = named![
        collectives::every_dtype,
        collectives::trees_and_views,
        collectives::more_than_a_bucket,
        collectives::derivatives_in_every_mix_of_modes,
        collectives::compiled_calls_keep_their_order,
        collectives::from_another_thread,
        devices::host_sums_go_by_rank,
        devices::a_device_uses_its_own_collectives,
        devices::staging_must_be_asked_for,
        mistakes::bad_arguments,
        overlap::the_result_is_that_of_averaging_afterwards,
        overlap::a_collective_may_stand_in_the_loss,
        overlap::a_parameter_is_unused_only_if_no_rank_uses_it,
        sharding::each_rank_holds_its_share_and_trains_as_one_process_does,
        sharding::a_checkpoint_is_that_of_one_process,
        sharding::an_overflow_on_one_rank_stops_all_and_tied_variables_stay_tied,
        training::ranks_train_as_one_process_does,
        training::ranks_draw_differently,
        training::ranks_share_the_cores,
        training::all_ranks_learn_of_a_failed_save,
    ];
    if group.size() > 1 {
        tests.extend(named![
            mistakes::disagreements_are_named,
            mistakes::derivatives_of_different_calls_are_not_paired,
            overlap::a_compiled_program_starts_to_send_before_its_last_products
        ]);
    }
    if !cfg!(feature = "mpi") {
        tests.extend(named![mistakes::a_launcher_needs_the_feature]);
    }
    let filter = arguments.iter().find(|argument| !argument.starts_with('-')).map_or("", String::as_str);
    for (name, test) in tests.into_iter().filter(|(name, _)| name.contains(filter)) {
        test(&group);
        group.barrier();
        if group.rank() == 0 {
            println!("test {name} with {} ranks on {} ... ok", group.size(), default_device());
        }
    }
    Ok(())
}

#[track_caller]
fn assert_near<T: Tree>(actual: &T, expected: &T, tolerance: f64) {
    for ((path, actual), (_, expected)) in actual.named_tensors().into_iter().zip(expected.named_tensors()) {
        assert_eq!(actual.shape(), expected.shape(), "at `{path}`");
        let error = (&actual - &expected).abs().max().item();
        assert!(error <= tolerance, "`{path}` is off by {error:e}: got {actual}, expected {expected}");
    }
}

#[track_caller]
fn assert_fails<T>(f: impl FnOnce() -> T, expected: &str) {
    let message = catch(|| drop(f())).expect_err("the call succeeded").to_string();
    assert!(message.contains(expected), "`{message}` does not say `{expected}`");
}
