//! Everything that a case must pass: values and derivatives, on plain inputs, on views, compiled and under `vmap`.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use furnace::prelude::*;
use furnace::{ErrorKind, Point};

use crate::arguments::Arguments;
use crate::case::{Case, Derivatives, Tolerance};

type Tensors = BTreeMap<String, Tensor>;
/// Each thing that is compared, by name.
type Results = BTreeMap<String, Vec<Tensor>>;
type Outcome = Result<(), String>;

/// The batch size under `vmap`.
const EXAMPLES: usize = 2;

pub fn check(case: &Case) -> Outcome {
    catch_unwind(AssertUnwindSafe(|| check_all_ways(case))).unwrap_or_else(|_| Err("panicked".to_owned()))
}

fn call(case: &Case, tensors: &Tensors) -> Vec<Tensor> {
    let arguments = Arguments { json: &case.arguments, tensors };
    crate::run(&case.op, &arguments).unwrap_or_else(|| panic!("unknown operation `{}`", case.op))
}

fn check_all_ways(case: &Case) -> Outcome {
    if case.outputs.is_none() {
        let read = |outputs: Vec<Tensor>| outputs.iter().map(Tensor::to_vec::<f64>).collect::<Vec<_>>();
        return match [
            catch(|| read(call(case, &case.tensors))),
            catch(|| read(compile(|tensors| call(case, tensors)).call(&case.tensors))),
        ] {
            [Ok(_), _] => Err("was not refused".to_owned()),
            [_, Ok(_)] => Err("was not refused when compiled".to_owned()),
            _ => Ok(()),
        };
    }
    let attempt = |way: &str, compute: &dyn Fn() -> Results| {
        catch(|| compare(case, &compute()))
            .unwrap_or_else(|error| Err(error.to_string()))
            .map_err(|problem| format!("{way}: {problem}"))
    };
    attempt("contiguous", &|| evaluate(case, &case.tensors))?;
    attempt("strided", &|| evaluate(case, &case.tensors.map_tensors(strided)))?;
    attempt("offset", &|| evaluate(case, &case.tensors.map_tensors(offset)))?;
    if shape_depends_on_data(case) {
        return Ok(());
    }
    let compiled = compile(|tensors: &Tensors| evaluate(case, tensors));
    attempt("compiled", &|| compiled.call(&case.tensors))?;
    attempt("compiled, second call", &|| compiled.call(&case.tensors.map_tensors(offset)))?;
    if compiled.stats().misses != 1 {
        return Err("compiled: the second call was traced again".to_owned());
    } else if case.tensors.is_empty() {
        return Ok(());
    }
    // All tensors are batched, and then each alone, which takes other paths through the batching rules.
    let mut choices = vec![case.tensors.keys().cloned().collect::<Vec<_>>()];
    if (2..=4).contains(&case.tensors.len()) {
        choices.extend(case.tensors.keys().map(|path| vec![path.clone()]));
    }
    for (choice, paths) in choices.iter().enumerate() {
        let batch: Tensors =
            paths.iter().map(|path| (path.clone(), stack([&case.tensors[path]; EXAMPLES], 0))).collect();
        let mapped = catch(|| vmap(|some: &Tensors| evaluate(case, &overridden(&case.tensors, some)), &batch));
        match mapped {
            Err(error)
                if writes_buffer(case)
                    && error.kind() == ErrorKind::Transform
                    && error.to_string().starts_with("Buffer::set") => {}
            Ok(_) if writes_buffer(case) && choice == 0 => {
                return Err("vmap: a batched write to a buffer was not refused".to_owned());
            }
            Err(error) => return Err(format!("vmap over {paths:?}: {error}")),
            Ok(results) => (0..EXAMPLES).try_for_each(|example| {
                attempt(&format!("vmap over {paths:?}"), &|| results.map_tensors(|x| x.i(example)))
            })?,
        }
    }
    Ok(())
}

fn shape_depends_on_data(case: &Case) -> bool {
    matches!(&*case.op, "nonzero" | "masked_select")
        || (case.op == "repeat_interleave" && case.tensors.contains_key("repeats"))
}

fn writes_buffer(case: &Case) -> bool {
    let tracks = case.tensors.contains_key("running_mean") || case.tensors.contains_key("state/running_mean");
    tracks && case.arguments["training"] == true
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

fn compare(case: &Case, results: &Results) -> Outcome {
    results.iter().rev().try_for_each(|(what, actual)| {
        let (expected, tolerance): (Option<&Vec<Tensor>>, Tolerance) = match (&**what, &case.derivatives) {
            ("vjp", Some(derivatives)) => (Some(&derivatives.vjp), derivatives.tolerance),
            ("jvp", Some(derivatives)) => (derivatives.jvp.as_ref(), derivatives.tolerance),
            (what, Some(derivatives)) if what.starts_with("hvp") => (derivatives.hvp.as_ref(), derivatives.tolerance),
            _ => (case.outputs.as_ref(), case.tolerance),
        };
        tolerance.compare(what, actual, expected.expect("only what is expected is computed"))
    })
}
