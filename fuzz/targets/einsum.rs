//! Equations. A bad one is a mistake in the program, so here Furnace's own panic is the right answer.
#![no_main]

libfuzzer_sys::fuzz_target!(|equation: &str| {
    // Each term gets as many dimensions as it has letters, so that many equations fit their operands.
    let terms = equation.split("->").next().unwrap_or_default().split(',').take(4);
    let rank = |term: &str| term.chars().filter(char::is_ascii_alphabetic).count() + usize::from(term.contains('.'));
    let operands: Vec<_> = terms.map(|term| furnace::ones(vec![2; rank(term).min(3)])).collect();
    if let Ok(result) = furnace::catch(|| furnace::einsum(equation, &operands)) {
        assert!(result.ge(1).all().item_as::<bool>());
    }
});
