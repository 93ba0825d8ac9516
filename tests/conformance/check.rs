//! Everything that a case must pass: values and derivatives, on plain inputs, on views, compiled and under `vmap`.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use furnace::prelude::*;
use furnace::{Complex, Error, ErrorKind, Point};

use crate::arguments::Arguments;
use crate::case::{Case, Derivatives};

type Tensors = BTreeMap<String, Tensor>;
/// Each thing that is compared, by name.
type Results = BTreeMap<String, Vec<Tensor>>;
type Outcome = Result<(), String>;

pub fn check(case: &Case) -> Outcome {
    catch_unwind(AssertUnwindSafe(|| check_all_ways(case))).unwrap_or_else(|_| Err("panicked".to_owned()))
}

fn call(case: &Case, tensors: &Tensors) -> Vec<Tensor> {
    let arguments = Arguments { json: &case.arguments, tensors };
    crate::run(&case.op, &arguments).unwrap_or_else(|| panic!("unknown operation `{}`", case.op))
}

fn check_all_ways(case: &Case) -> Outcome {
    if case.outputs.is_none() {
        return check_refusal(case);
    }
    let attempt = |way: &str, tensors: &Tensors| expect_recorded(case, way, &|| evaluate(case, tensors));
    attempt("contiguous", &case.tensors)?;
    attempt("strided", &case.tensors.map_tensors(strided))?;
    attempt("offset", &case.tensors.map_tensors(offset))?;
    if shape_depends_on_data(case) {
        return Ok(());
    }
    check_compiled(case)?;
    // All tensors are batched, and then each alone, which takes other paths through the batching rules.
    if !case.tensors.is_empty() {
        check_batched(case, case.tensors.keys().cloned().collect())?;
    }
    if (2..=4).contains(&case.tensors.len()) {
        case.tensors.keys().try_for_each(|path| check_batched(case, vec![path.clone()]))?;
    }
    Ok(())
}

/// The call must fail as a user's mistake does: with an error that names the cause, not for a lack in the library.
fn check_refusal(case: &Case) -> Outcome {
    let read = |outputs: Vec<Tensor>| outputs.iter().for_each(|output| drop(output.to_vec::<Complex<f64>>()));
    let eager = catch(|| read(call(case, &case.tensors))).err().ok_or("was not refused")?;
    let compiled = catch(|| read(compile(|tensors| call(case, tensors)).call(&case.tensors)));
    let compiled = compiled.err().ok_or("was not refused when compiled")?;
    let is_mistake = |error: &Error| {
        use ErrorKind::{DType, Index, Numerical, Shape, Value};
        matches!(error.kind(), Shape | DType | Index | Value | Numerical)
    };
    // Inside `compile`, a shape that depends on values is refused before the mistake is met.
    let errors = [Some(eager), (!shape_depends_on_data(case)).then_some(compiled)];
    match errors.iter().flatten().find(|error| !is_mistake(error)) {
        Some(error) => Err(format!("was refused with an error of kind {:?}: {error}", error.kind())),
        None => Ok(()),
    }
}

/// The program is traced on other values than the recorded ones, so one that kept any of them would be wrong.
fn check_compiled(case: &Case) -> Outcome {
    let compiled = compile(|tensors: &Tensors| evaluate(case, tensors));
    let other = Variation::of(case, &case.tensors.keys().cloned().collect::<Vec<_>>());
    other.expect(case, "compiled", &|| compiled.call(&other.tensors))?;
    expect_recorded(case, "compiled, second call", &|| compiled.call(&case.tensors.map_tensors(offset)))?;
    if compiled.stats().misses == 1 { Ok(()) } else { Err("compiled: the second call was traced again".to_owned()) }
}

/// The second example is the recorded one and the first has other values, so mixing them up would be wrong.
fn check_batched(case: &Case, paths: Vec<String>) -> Outcome {
    let (way, other) = (format!("vmap over {paths:?}"), Variation::of(case, &paths));
    let both = |path: &String| (path.clone(), stack([&other.tensors[path], &case.tensors[path]], 0));
    let batch: Tensors = paths.iter().map(both).collect();
    match catch(|| vmap(|some: &Tensors| evaluate(case, &overridden(&case.tensors, some)), &batch)) {
        Err(error)
            if writes_buffer(case)
                && error.kind() == ErrorKind::Transform
                && error.to_string().starts_with("Buffer::set") =>
        {
            Ok(())
        }
        Ok(_) if writes_buffer(case) && paths.len() == case.tensors.len() => {
            Err("vmap: a batched write to a buffer was not refused".to_owned())
        }
        Err(error) => Err(format!("{way}: {error}")),
        Ok(results) => {
            other.expect(case, &way, &|| results.map_tensors(|x| x.i(0)))?;
            expect_recorded(case, &way, &|| results.map_tensors(|x| x.i(1)))
        }
    }
}

/// A case's tensors with other values in some, and what the plain call gives for those.
struct Variation {
    tensors: Tensors,
    results: Results,
}

impl Variation {
    /// Takes the greatest change that the operation accepts, and that leaves its results finite where they were.
    fn of(case: &Case, paths: &[String]) -> Variation {
        let shrunk = |x: &Tensor| if x.is_floating_point() || x.is_complex() { x * 0.875 } else { x.clone() };
        let reversed = |x: &Tensor| x.flip((0..x.ndim()).collect::<Vec<_>>());
        let changes: [&dyn Fn(&Tensor) -> Tensor; 3] = [&|x| reversed(&shrunk(x)), &reversed, &shrunk];
        let not_finite = |results: &Results| {
            let all = results.values().flatten().flat_map(Tensor::to_vec::<Complex<f64>>);
            all.filter(|value| !value.is_finite()).count()
        };
        let unchanged = Variation { tensors: case.tensors.clone(), results: evaluate(case, &case.tensors) };
        let changed = changes.iter().find_map(|change| {
            let some = paths.iter().map(|path| (path.clone(), change(&case.tensors[path]).contiguous())).collect();
            let tensors = overridden(&case.tensors, &some);
            let results = catch(|| {
                Some(evaluate(case, &tensors)).filter(|new| not_finite(new) <= not_finite(&unchanged.results))
            });
            Some(Variation { results: results.ok()??, tensors })
        });
        changed.unwrap_or(unchanged)
    }

    fn expect(&self, case: &Case, way: &str, compute: &dyn Fn() -> Results) -> Outcome {
        expect(case, &format!("{way}, on other values"), compute, &|what| &self.results[what])
    }
}

fn expect_recorded(case: &Case, way: &str, compute: &dyn Fn() -> Results) -> Outcome {
    let recorded = |what: &str| {
        let expected = match (what, &case.derivatives) {
            ("vjp", Some(derivatives)) => Some(&derivatives.vjp),
            ("jvp", Some(derivatives)) => derivatives.jvp.as_ref(),
            (what, Some(derivatives)) if what.starts_with("hvp") => derivatives.hvp.as_ref(),
            _ => case.outputs.as_ref(),
        };
        expected.expect("only what is expected is computed")
    };
    expect(case, way, compute, &recorded)
}

fn expect<'a>(
    case: &Case,
    way: &str,
    compute: &dyn Fn() -> Results,
    expected: &dyn Fn(&str) -> &'a Vec<Tensor>,
) -> Outcome {
    let compare = |(what, actual): (&String, &Vec<Tensor>)| {
        if let Some(stray) = actual.iter().find(|result| result.device() != default_device()) {
            return Err(format!("{what} is on {}", stray.device()));
        }
        let derivatives = case.derivatives.as_ref().filter(|_| what != "output");
        derivatives.map_or(case.tolerance, |derivatives| derivatives.tolerance).compare(what, actual, expected(what))
    };
    catch(|| compute().iter().rev().try_for_each(compare))
        .unwrap_or_else(|error| Err(error.to_string()))
        .map_err(|problem| format!("{way}: {problem}"))
}

fn shape_depends_on_data(case: &Case) -> bool {
    matches!(&*case.op, "nonzero" | "masked_select" | "unique" | "unique_consecutive")
        || (case.op == "index_put" && case.tensors["indices/0"].dtype() == DType::Bool)
        || (case.op == "repeat_interleave" && case.tensors.contains_key("repeats"))
}

fn writes_buffer(case: &Case) -> bool {
    let tracks = case.tensors.contains_key("running_mean") || case.tensors.contains_key("state/running_mean");
    tracks && (case.arguments["training"] == true || case.arguments["use_input_stats"] == true)
}

/// The same values, with the dimensions reversed in memory and every other element a decoy.
fn strided(x: &Tensor) -> Tensor {
    let reversed: Vec<usize> = (0..x.ndim()).rev().collect();
    let flipped = x.permute(&reversed);
    stack([&flipped.full_like(77), &flipped], -1).select(-1, 1).permute(&reversed)
}

/// The same values, contiguous, but not at the start or the end of their buffer.
fn offset(x: &Tensor) -> Tensor {
    let decoy = x.like().full([3], 77);
    cat([&decoy, &x.ravel(), &decoy], 0).narrow(0, 3, x.numel()).reshape(x.shape())
}

fn overridden(tensors: &Tensors, some: &Tensors) -> Tensors {
    tensors.iter().chain(some).map(|(path, x)| (path.clone(), x.clone())).collect()
}

fn evaluate(case: &Case, tensors: &Tensors) -> Results {
    let mut results = Results::from([("output".to_owned(), call(case, tensors))]);
    let Some(Derivatives { wrt, of, cotangents, tangents, jvp: expected_jvp, hvp: expected_hvp, .. }) =
        &case.derivatives
    else {
        return results;
    };
    let x: Vec<Tensor> = wrt.iter().map(|path| tensors[path].clone()).collect();
    let f = |x: &Vec<Tensor>| -> Vec<Tensor> {
        let outputs = call(case, &overridden(tensors, &wrt.iter().cloned().zip(x.clone()).collect()));
        of.iter().map(|&position| outputs[position].clone()).collect()
    };
    let pulled = |x: &Vec<Tensor>| pull(f, x, cotangents);
    results.insert("vjp".to_owned(), pulled(&x));
    if expected_jvp.is_some() {
        results.insert("jvp".to_owned(), jvp(f, &x, tangents).1);
    }
    if expected_hvp.is_some() {
        results.insert("hvp, forward over reverse".to_owned(), jvp(pulled, &x, tangents).1);
        results.insert("hvp, reverse over reverse".to_owned(), pull(pulled, &x, tangents));
    }
    results
}

fn pull<T: Tree>(f: impl FnOnce(&T) -> T, x: &impl Point<T>, cotangents: &T) -> T {
    vjp(f, x).1.call(cotangents)
}
