//! What only a whole process shows: environment variables, and what is printed.

use std::process::Command;

use furnace::prelude::*;

/// In the parent, runs the test called `name` again as a child, and gives what that wrote to standard error. In the child, runs `f`.
fn in_child(name: &str, variables: &[(&str, &str)], f: impl FnOnce()) -> Option<String> {
    if std::env::var_os("FURNACE_TEST_CHILD").is_some() {
        f();
        return None;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&format!("process::{name}"), "--exact", "--nocapture"]).env("FURNACE_TEST_CHILD", "1");
    let output = command.envs(variables.iter().copied()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    Some(String::from_utf8(output.stderr).unwrap())
}

#[test]
fn catch_prints_nothing() {
    let Some(errors) = in_child("catch_prints_nothing", &[], || drop(catch(|| ones([2]) + ones([3])).unwrap_err()))
    else {
        return;
    };
    assert_eq!(errors, "");
}

#[test]
fn the_environment_turns_on_nan_detection() {
    let (f, line) = (|| drop(tensor(-1.0).log()), line!());
    let Some(errors) = in_child("the_environment_turns_on_nan_detection", &[("FURNACE_DETECT_NAN", "1")], f) else {
        return;
    };
    assert!(errors.contains(&format!("log: made a NaN in its result, called at {}:{line}:", file!())), "{errors}");
}

#[test]
fn an_unknown_device_is_named() {
    let Some(errors) = in_child("an_unknown_device_is_named", &[("FURNACE_DEVICE", "abacus")], || drop(ones([1])))
    else {
        return;
    };
    assert!(errors.contains("FURNACE_DEVICE: there is no device `abacus`"), "{errors}");
}

#[test]
fn a_function_that_keeps_recompiling_warns_once() {
    let f = || {
        let sum = compile(|(_, x): &(Tensor, Tensor)| x.sum());
        (1..30).for_each(|size| drop(sum.call(&(ones([1]), ones([size])))));
    };
    let Some(errors) = in_child("a_function_that_keeps_recompiling_warns_once", &[], f) else { return };
    assert_eq!(errors.lines().count(), 1, "{errors}");
    assert!(
        errors.contains(file!()) && errors.contains("`1` of the input changed from f32[7] on cpu to f32[8] on cpu"),
        "{errors}"
    );
}
