//! Hyperparameters by path.

use std::collections::{HashMap, HashSet};

use furnace_core::tree::{Visitor, VisitorMut};
use smallvec::SmallVec;

use super::rule::Kind;
use super::setting::Value;

/// The hyperparameters of the parameters under a path. `None` leaves one as it is outside the group.
#[derive(Clone)]
pub(super) struct Group {
    pub(super) path: String,
    pub(super) lr: Option<Value>,
    /// In the order of [`Kind::settings`].
    pub(super) others: Vec<Option<Value>>,
}

/// An optimizer's groups. Where they overlap, the later one wins.
///
/// In a tree they count from 1: `groups.1.path`, `groups.1.lr` and so on, beside `groups.count`.
#[derive(Clone, Default)]
pub(super) struct Groups(pub(super) Vec<Group>);

impl Groups {
    pub(super) fn visit(&self, kind: &Kind, visitor: &mut Visitor<'_>) {
        visitor.field("groups.count", &self.0.len());
        for (group, number) in self.0.iter().zip(1..) {
            visitor.field(format_args!("groups.{number}.path"), &group.path);
            visitor.field(format_args!("groups.{number}.lr"), &group.lr);
            for (setting, value) in kind.settings.iter().zip(&group.others) {
                visitor.field(format_args!("groups.{number}.{}", setting.name), value);
            }
        }
    }

    /// Visits the leaves. The paths are loaded by [`expect_saved`](Self::expect_saved).
    pub(super) fn visit_mut(&mut self, kind: &Kind, visitor: &mut VisitorMut<'_>) {
        for (group, number) in self.0.iter_mut().zip(1..) {
            visitor.field(format_args!("groups.{number}.lr"), &mut group.lr);
            for (setting, value) in kind.settings.iter().zip(&mut group.others) {
                visitor.field(format_args!("groups.{number}.{}", setting.name), value);
            }
        }
    }

    /// Becomes the groups of the file that is being loaded, which has these keys.
    ///
    /// A file that does not name its groups can only fill those that are here.
    pub(super) fn expect_saved(&mut self, kind: &Kind, keys: &HashSet<&str>, visitor: &mut VisitorMut<'_>) {
        let Some(paths) = saved_paths(visitor) else { return };
        let mut old_groups = std::mem::take(&mut self.0).into_iter();
        for (path, number) in paths.into_iter().zip(1..) {
            let old = old_groups.next();
            let room = |name: &str, old: Option<&Value>| {
                let is_saved = keys.contains(format!("groups.{number}.{name}").as_str());
                is_saved.then(|| old.cloned().unwrap_or(Value::number(0.0)))
            };
            let lr = room("lr", old.as_ref().and_then(|old| old.lr.as_ref()));
            let mut others = Vec::new();
            for (position, setting) in kind.settings.iter().enumerate() {
                others.push(room(setting.name, old.as_ref().and_then(|old| old.others[position].as_ref())));
            }
            self.0.push(Group { path, lr, others });
        }
    }

    pub(super) fn same_structure(&self, other: &Groups) -> bool {
        let same = |(a, b): (&Group, &Group)| {
            a.path == b.path
                && a.lr.is_some() == b.lr.is_some()
                && a.others.iter().map(Option::is_some).eq(b.others.iter().map(Option::is_some))
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }
}

/// The paths of the groups in the file that is being loaded, if it has them all.
fn saved_paths(visitor: &mut VisitorMut<'_>) -> Option<Vec<String>> {
    // Loading leaves a plain value as it is if the file lacks it.
    const ABSENT: &str = "\0";
    let mut count = usize::MAX;
    visitor.field("groups.count", &mut count);
    if count == usize::MAX {
        return None;
    }
    let mut paths = Vec::new();
    for number in 1..=count {
        let mut path = ABSENT.to_owned();
        visitor.field(format_args!("groups.{number}.path"), &mut path);
        if path == ABSENT {
            return None;
        }
        paths.push(path);
    }
    Some(paths)
}

/// Finds the groups of each of a model's leaves, in a time that does not depend on the number of groups.
pub(super) struct GroupFinder<'a> {
    groups: &'a [Group],
    by_path: HashMap<&'a str, SmallVec<[usize; 1]>>,
    was_found: Vec<bool>,
}

impl<'a> GroupFinder<'a> {
    pub(super) fn new(groups: &'a Groups) -> GroupFinder<'a> {
        let mut by_path: HashMap<&str, SmallVec<_>> = HashMap::with_capacity(groups.0.len());
        for (position, group) in groups.0.iter().enumerate() {
            by_path.entry(&group.path).or_default().push(position);
        }
        GroupFinder { groups: &groups.0, by_path, was_found: vec![false; groups.0.len()] }
    }

    /// The groups that a leaf is under, in the order in which they were added.
    pub(super) fn find(&mut self, leaf: &str) -> SmallVec<[&'a Group; 2]> {
        if self.groups.is_empty() {
            return SmallVec::new();
        }
        let mut positions = SmallVec::<[usize; 2]>::new();
        let prefix_ends = leaf.match_indices('.').map(|(dot, _)| dot);
        for end in [0, leaf.len()].into_iter().chain(prefix_ends) {
            positions.extend(self.by_path.get(&leaf[..end]).into_iter().flatten().copied());
        }
        positions.sort_unstable();
        for &position in &positions {
            self.was_found[position] = true;
        }
        positions.into_iter().map(|position| &self.groups[position]).collect()
    }

    /// A group that no leaf so far was under.
    pub(super) fn first_unused(&self) -> Option<&'a Group> {
        self.was_found.iter().position(|found| !found).map(|position| &self.groups[position])
    }
}
