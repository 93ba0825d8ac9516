//! Pairing a file's tensors with a tree's leaves.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};

use furnace_core::internal::trees::Leaf;
use furnace_core::internal::{gradients, numbers, trees, variables};
use furnace_core::{DType, Quantization, Tensor, Tree};

use super::contents::Stored;
use super::memory;
use super::problem::{Outcome, Problem, excerpt, require};
use super::values::{self, Notes, Values, ancestors};
use super::{LoadOptions, LoadReport};

/// Fills leaves, and notes everything that does not fit.
pub(super) struct Matching<'a> {
    options: &'a LoadOptions,
    values: &'a Values,
    unused: BTreeMap<String, Stored>,
    seen: HashSet<String>,
    /// The new variable for each old one, by the id of that.
    variables: BTreeMap<usize, Tensor>,
    missing: Vec<String>,
    misshapen: Vec<String>,
    mistyped: Vec<String>,
    unreadable: Vec<String>,
    repeated: Vec<String>,
    /// What has ended the load early.
    failure: Option<Problem>,
}

impl<'a> Matching<'a> {
    pub(super) fn new(options: &'a LoadOptions, values: &'a Values, unused: BTreeMap<String, Stored>) -> Self {
        let (seen, variables, missing, misshapen, mistyped, unreadable, repeated, failure) = Default::default();
        Matching {
            options,
            values,
            unused,
            seen,
            variables,
            missing,
            misshapen,
            mistyped,
            unreadable,
            repeated,
            failure,
        }
    }

    pub(super) fn fill(&mut self, leaf: Leaf, old: &mut Tensor) {
        let (path, vacant) = (leaf.path(), numbers::is_vacant(old));
        if self.failure.is_some() || self.options.skips(path) || vacant && !self.unused.contains_key(path) {
            return;
        }
        if !self.seen.insert(path.to_owned()) {
            return self.repeated.push(excerpt(path));
        }
        let Some(new) = self.unused.remove(path) else { return self.missing.push(path.to_owned()) };
        let is_cast = self.options.cast && !numbers::is_number(old);
        let new = match if is_cast { new.into_tensor_like(old) } else { new.into_tensor(self.options.cast) } {
            Ok(new) => new,
            Err(problem) if problem.is_out_of_memory() => return self.failure = Some(problem),
            Err(problem) => return self.unreadable.push(format!("{} ({problem})", leaf.describe())),
        };
        if vacant {
            *old = new.contiguous();
        } else if new.shape() != old.shape() {
            self.misshapen.push(format!(
                "{} is {:?} in the file and {:?} here",
                leaf.describe(),
                new.shape(),
                old.shape()
            ));
        } else if new.is_complex() && !old.is_complex() {
            self.unreadable
                .push(format!("{} is complex in the file, and a cast would lose its imaginary parts", leaf.describe()));
        } else if numbers::as_number(old).is_some() {
            *old = if new.is_floating_point() {
                numbers::operand(new.item())
            } else {
                numbers::operand(new.item_as::<i64>())
            };
        } else if new.quantization().is_some() && old.is_floating_point() {
            *old = new.to(old.dtype()).to(old.device());
        } else if (new.dtype() != old.dtype() || old.quantization().is_some()) && !self.options.cast {
            let ours = old.quantization().map_or(old.dtype().name(), Quantization::name);
            self.mistyped.push(format!("{} is {} in the file and {ours} here", leaf.describe(), new.dtype()));
        } else if let (Some(format), Some(_)) = (old.quantization(), old.blocks()) {
            *old = new.to(DType::F32).quantize(format).to(old.dtype()).to(old.device());
        } else if self.values.contains_key(&values::unused_mark(path))
            && !variables::has_outermost(old)
            && !new.ne(0).any().item_as::<bool>()
        {
            *old = gradients::unused_like(old);
        } else {
            let new = new.to(old.dtype()).contiguous().to(old.device());
            *old = self.in_place_of(old, &new);
        }
    }

    /// Fields that hold one variable still do afterwards, unless the file has different values for them.
    fn in_place_of(&mut self, old: &Tensor, new: &Tensor) -> Tensor {
        let new = variables::with_outermost(new, variables::has_outermost(old));
        match variables::variable_id(old).map(|id| self.variables.entry(id)) {
            Some(Entry::Vacant(entry)) => entry.insert(new).clone(),
            Some(Entry::Occupied(entry)) if *entry.get() == new => entry.get().clone(),
            _ => new,
        }
    }

    /// A field that the file lacks follows the one that it is tied to. Many files have a tied weight under only one name.
    pub(super) fn restore_ties(&self, tree: &mut impl Tree) {
        trees::update_unnamed(tree, &mut |_, tensor| {
            if let Some(new) = variables::variable_id(tensor).and_then(|id| self.variables.get(&id)) {
                tensor.clone_from(new);
            }
        });
    }

    /// Sorts out what was left over on either side.
    fn report(&mut self, notes: &Notes, passed_over: Vec<String>) -> Outcome<LoadReport> {
        let mut report = LoadReport { missing_values: notes.missing.clone(), passed_over, ..LoadReport::default() };
        for path in std::mem::take(&mut self.missing) {
            let optional = ancestors(&path).any(|above| notes.optional.contains(above));
            if optional { report.missing_values.push(path) } else { report.missing.push(path) }
        }
        for name in &notes.scalars {
            self.unused.remove(name);
        }
        report.unexpected = memory::collect(std::mem::take(&mut self.unused).into_keys())?;
        // A tree may lack a field that was saved. But if it has a `Vec` of structs, say, that is shorter than the saved one,
        // passing over the rest would lose it in silence. Where the container has tensors, those decide whether it fits.
        let above_tensors: HashSet<&str> = self.seen.iter().flat_map(|path| ancestors(path)).collect();
        // Nor may a saved value be passed over while a field beside it gets none, since that is what a renamed field looks like.
        let parent = |path| ancestors(path).nth(1);
        let is_required = |path: &&String| !ancestors(path).any(|above| notes.optional.contains(above));
        let beside_missing: HashSet<_> = notes.missing.iter().filter(is_required).map(|path| parent(path)).collect();
        for name in self.values.keys().filter(|&name| !notes.restored.contains(name) && !values::is_bookkeeping(name)) {
            let wanted = (!self.options.allow_missing && beside_missing.contains(&parent(name)))
                || ancestors(name).any(|above| notes.containers.contains(above) && !above_tensors.contains(above));
            memory::push(if wanted { &mut report.unexpected } else { &mut report.passed_over }, name.clone())?;
        }
        Ok(report)
    }

    pub(super) fn finish(mut self, notes: Notes, passed_over: Vec<String>) -> Outcome<LoadReport> {
        self.failure.take().map_or(Ok(()), Err)?;
        let some_found = self.missing.len() < self.seen.len() || self.seen.is_empty();
        let report = self.report(&notes, passed_over)?;
        let unless = |allowed: bool, names: &[String]| if allowed && some_found { Vec::new() } else { quoted(names) };
        let lists = [
            ("missing from the file", unless(self.options.allow_missing, &report.missing)),
            ("unexpected in the file", unless(self.options.allow_unexpected, &report.unexpected)),
            ("misshapen", self.misshapen),
            ("of another dtype, which the option `cast(true)` converts", self.mistyped),
            ("not readable", self.unreadable),
            ("values that their fields cannot hold", notes.unfit),
            ("paths that two of the tree's tensors share", self.repeated),
        ];
        let lists = lists.iter().filter(|(_, names)| !names.is_empty());
        let problems: String = lists.map(|(kind, names)| format!("\n  {kind}: {}", names.join(", "))).collect();
        require!(
            problems.is_empty(),
            "it does not fit the tree, which is unchanged{problems}{}{}{}",
            blame_objects(&report),
            suggest_rename(&report),
            suggest_skip(&report, self.options)
        );
        Ok(report)
    }
}

/// A file can have millions of names, and a message that listed them all could itself run out of memory.
fn quoted(names: &[String]) -> Vec<String> {
    const MOST: usize = 2000;
    let shown = names.iter().take(MOST).map(|name| format!("`{}`", name.escape_debug()));
    shown.chain((names.len() > MOST).then(|| format!("and {} more", names.len() - MOST))).collect()
}

/// Notices that what is missing lies in something that was passed over, such as a whole `nn.Module`.
fn blame_objects(report: &LoadReport) -> String {
    let holds_missing =
        |name: &&String| report.missing.first().is_some_and(|path| trees::strip_path(path, name).is_some());
    let object = report.passed_over.iter().find(holds_missing);
    object.map_or_else(String::new, |name| {
        format!(
            "\n  {} is neither a tensor nor a container, and was passed over; of a module, save `state_dict()`",
            excerpt(name)
        )
    })
}

/// Notices the commonest cause: a prefix on one side, such as the `module` of PyTorch's `DataParallel`.
fn suggest_rename(report: &LoadReport) -> String {
    let prefix = |long: &str, short: &str| Some(long.strip_suffix(short)?.strip_suffix('.')?.to_owned());
    let rule = report.missing.first().and_then(|ours| {
        report.unexpected.iter().find_map(|theirs| {
            let stripped = prefix(theirs, ours).map(|from| (from, String::new()));
            stripped.or_else(|| Some((String::new(), prefix(ours, theirs)?)))
        })
    });
    rule.map(|(from, to)| format!("\n  the names may differ by a prefix; try the option `rename({from:?}, {to:?})`"))
        .unwrap_or_default()
}

/// Pretrained files often have tensors that a model does not need, such as another task's head.
fn suggest_skip(report: &LoadReport, options: &LoadOptions) -> &'static str {
    match report.unexpected.first() {
        Some(name) if name.contains("lora_") => "\n  the file has adapters; call `lora::add` before loading",
        Some(_) if report.missing.is_empty() && !options.allow_unexpected => {
            "\n  to leave out what the tree lacks, call `load_with` with `skip` or `allow_unexpected(true)`"
        }
        _ => "",
    }
}
