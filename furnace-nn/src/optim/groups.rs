//! Hyperparameters for some of the parameters.

use std::collections::HashSet;
use std::fmt::Display;

use furnace_core::Selector;
use furnace_core::tree::{Visitor, VisitorMut};

use super::rule::Kind;
use super::setting::Value;

/// The hyperparameters of the parameters that a selector chooses. `None` leaves one as it is outside the group.
#[derive(Clone)]
pub(super) struct Group {
    pub(super) selector: Selector,
    pub(super) lr: Option<Value>,
    /// In the order of [`Kind::settings`].
    pub(super) others: Vec<Option<Value>>,
}

/// An optimizer's groups. Where they overlap, the later one wins.
///
/// In a tree they count from 1: `groups.1.selector`, `groups.1.lr` and so on, beside `groups.count`.
#[derive(Clone, Default)]
pub(super) struct Groups(pub(super) Vec<Group>);

impl Groups {
    pub(super) fn visit(&self, kind: &Kind, visitor: &mut Visitor<'_>) {
        visitor.field("groups.count", &self.0.len());
        for (group, number) in self.0.iter().zip(1..) {
            visitor.field(format_args!("groups.{number}.selector"), &group.selector);
            visitor.field(format_args!("groups.{number}.lr"), &group.lr);
            for (setting, value) in kind.settings.iter().zip(&group.others) {
                visitor.field(format_args!("groups.{number}.{}", setting.name), value);
            }
        }
    }

    /// Visits the leaves. The selectors are loaded by [`expect_saved`](Self::expect_saved).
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
        let Some(selectors) = saved_selectors(visitor) else { return };
        let mut old_groups = std::mem::take(&mut self.0).into_iter();
        for (selector, number) in selectors.into_iter().zip(1..) {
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
            self.0.push(Group { selector, lr, others });
        }
    }

    pub(super) fn same_structure(&self, other: &Groups) -> bool {
        let same = |(a, b): (&Group, &Group)| {
            a.selector == b.selector
                && a.lr.is_some() == b.lr.is_some()
                && a.others.iter().map(Option::is_some).eq(b.others.iter().map(Option::is_some))
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(same)
    }
}

/// The selectors of the groups in the file that is being loaded, if it has them all.
fn saved_selectors(visitor: &mut VisitorMut<'_>) -> Option<Vec<Selector>> {
    let mut count = usize::MAX;
    visitor.field("groups.count", &mut count);
    if count == usize::MAX {
        return None;
    }
    (1..=count).map(|number| saved_selector(format_args!("groups.{number}.selector"), visitor)).collect()
}

/// The selector that the file which is being loaded has under this name.
pub(super) fn saved_selector(name: impl Display, visitor: &mut VisitorMut<'_>) -> Option<Selector> {
    // Loading leaves a plain value as it is if the file lacks it.
    let absent = Selector::from("\0");
    let mut selector = absent.clone();
    visitor.field(name, &mut selector);
    (selector != absent).then_some(selector)
}
