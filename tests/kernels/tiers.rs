//! A process uses one instruction set, so these tests start others.

use std::process::{Command, Output};

use furnace::{instruction_set, prelude::*};

fn run_in(tier: &str, arguments: &[&str]) -> Output {
    Command::new(std::env::current_exe().unwrap()).args(arguments).env("FURNACE_ISA", tier).output().unwrap()
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into_owned()
}

const PRINT_TIER: [&str; 4] = ["tiers::print_tier", "--exact", "--ignored", "--nocapture"];

#[test]
#[ignore = "run by the other tests of this module"]
fn print_tier() {
    println!("{} in {}", (ones([3]) + 1).sum().item(), instruction_set());
}

#[test]
fn every_test_passes_in_each_lower_tier() {
    for tier in ["portable", "avx2", "avx512"].into_iter().take_while(|&tier| tier != instruction_set()) {
        assert!(printed(&run_in(tier, &PRINT_TIER)).contains(&format!("6 in {tier}")));
        let output = run_in(tier, &["--skip", "tiers::"]);
        assert!(output.status.success(), "in {tier}: {}", printed(&output));
    }
}

#[test]
fn an_unknown_or_missing_tier_is_a_clear_error() {
    let unknown = run_in("sse9", &PRINT_TIER);
    assert!(!unknown.status.success());
    assert!(
        printed(&unknown).contains("FURNACE_ISA is \"sse9\", which is no instruction set"),
        "{}",
        printed(&unknown)
    );

    let best = printed(&run_in("avx512", &PRINT_TIER));
    assert!(best.contains("6 in avx512") || best.contains("asks for avx512, which this processor lacks"), "{best}");
}
