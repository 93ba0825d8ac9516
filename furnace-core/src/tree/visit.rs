//! Walking a tree while keeping track of the path.

use std::any::Any;
use std::fmt::{self, Write};

use super::Tree;
use crate::Tensor;
use crate::dispatch::Tie;
use crate::dtype::Kind;

/// What a tree does with a leaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Parameter,
    Frozen,
    Buffer,
}

/// A leaf's place in its tree.
#[derive(Clone, Copy, Debug)]
pub struct Leaf<'a> {
    path: &'a str,
    role: Role,
    trained: bool,
}

impl<'a> Leaf<'a> {
    /// The dotted path.
    pub fn path(&self) -> &'a str {
        self.path
    }

    /// Whether it is a float or complex tensor that is not frozen, quantised or in a `Buffer`.
    pub fn is_trained(&self) -> bool {
        self.trained
    }

    /// Whether it is in a `Buffer`.
    pub fn is_buffer(&self) -> bool {
        self.role == Role::Buffer
    }

    /// Whether the path is `prefix` or lies under it.
    pub fn is_under(&self, prefix: &str) -> bool {
        strip_path(self.path, prefix).is_some()
    }

    /// Words for this leaf in an error message.
    #[doc(hidden)]
    pub fn describe(&self) -> String {
        if self.path.is_empty() { "the tensor".to_owned() } else { format!("`{}`", self.path) }
    }
}

/// The rest of `name`, if it is at or under `path`.
pub fn strip_path<'a>(name: &'a str, path: &str) -> Option<&'a str> {
    let rest = name.strip_prefix(path)?;
    if path.is_empty() || rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// What becomes of a value that a visitor leaves in a `Buffer`.
#[derive(Clone, Copy)]
pub(super) enum BufferWrites {
    /// It stays in that buffer.
    Own,
    /// It goes into a new buffer that mirrors none.
    Unlinked,
    /// It is written as `set` would write it.
    PassedOn,
}

struct Place {
    path: String,
    /// If not set, the path stays empty, which makes a walk several times faster.
    named: bool,
    /// Whether a complex tensor is one leaf, as users and files see it. Transformations and optimizers see its two parts.
    whole: bool,
    role: Role,
}

impl Place {
    fn root(named: bool) -> Place {
        Place { path: String::new(), named, whole: false, role: Role::Parameter }
    }

    fn whole_root(named: bool) -> Place {
        Place { whole: true, ..Place::root(named) }
    }

    /// Adds a segment, and gives the length to go back to.
    #[inline]
    fn descend(&mut self, name: impl fmt::Display) -> usize {
        let outer = self.path.len();
        if self.named {
            if outer > 0 {
                self.path.push('.');
            }
            write!(self.path, "{name}").expect("a string takes any text");
        }
        outer
    }

    #[inline]
    fn leaf(&self, tensor: &Tensor) -> Leaf<'_> {
        let is_fixed = tensor.is_frozen() || tensor.quantized().is_some();
        let is_float = tensor.node().is_some_and(|node| node.spec.dtype.kind() >= Kind::Float);
        let trained = self.role == Role::Parameter && !is_fixed && is_float;
        Leaf { path: &self.path, role: self.role, trained }
    }
}

/// Reads a tree. See [`Tree::visit`].
pub struct Visitor<'a> {
    place: Place,
    on_leaf: &'a mut dyn FnMut(Leaf, &Tensor),
    /// Set only while a file is being saved.
    on_value: Option<OnValue<'a>>,
}

type OnValue<'a> = &'a mut dyn FnMut(&str, &dyn Plain);

/// Changes a tree. See [`Tree::visit_mut`].
pub struct VisitorMut<'a> {
    place: Place,
    on_leaf: &'a mut dyn FnMut(Leaf, &mut Tensor),
    /// What to set every `Mode` to.
    pub(super) training: Option<bool>,
    pub(super) buffers: BufferWrites,
    saved: Option<Saved<'a>>,
    /// Set only while layers are being looked for.
    on_layer: Option<OnLayer<'a>>,
}

type OnLayer<'a> = &'a mut dyn FnMut(&str, &mut dyn Any);

/// A number, `bool`, `char` or `String` in a tree. It is no leaf, but files keep it, as text.
pub trait Plain {
    /// Gives text from which `set_from_text` restores every bit.
    fn to_text(&self) -> String;

    /// Takes the value that the text stands for. If this type cannot hold it, gives the type's name instead.
    fn set_from_text(&mut self, text: &str) -> Result<(), &'static str>;
}

/// The plain values of the file that is being loaded.
pub trait SavedValues {
    /// Gives `value` what the file has at `path`, if anything.
    fn restore(&mut self, path: &str, value: &mut dyn Plain);

    /// Notes that an `Option`, a `Vec` or a map is at `path`. Gives its saved length, which only those of plain values have.
    fn container(&mut self, path: &str) -> Option<usize>;

    /// Notes that the file need not have the tensors at or under `path`.
    fn allow_absent(&mut self, path: &str);
}

/// The file that is being loaded.
pub struct Saved<'a> {
    /// Its plain values.
    pub values: &'a mut dyn SavedValues,
    /// The paths of its tensors.
    pub paths: &'a [String],
    /// The parts of the tree that are to stay as they are.
    pub skipped: &'a [String],
}

/// What the name of an enum's variant is saved under.
pub const VARIANT: &str = "#variant";

struct Variant {
    name: &'static str,
    /// The variants that have no fields.
    bare: &'static [&'static str],
}

impl Plain for Variant {
    fn to_text(&self) -> String {
        self.name.to_owned()
    }

    fn set_from_text(&mut self, text: &str) -> Result<(), &'static str> {
        self.name = self.bare.iter().copied().chain([self.name]).find(|name| *name == text).ok_or(self.name)?;
        Ok(())
    }
}

macro_rules! visitors {
    ($($visitor:ident $visit:ident [$($mutability:tt)?];)*) => {$(
        impl $visitor<'_> {
            /// Visits a part that has a name or a position.
            pub fn field(&mut self, name: impl fmt::Display, tree: &$($mutability)? impl Tree) {
                let outer = self.place.descend(name);
                tree.$visit(self);
                self.place.path.truncate(outer);
            }

            pub(super) fn with_role(&mut self, role: Role, tree: &$($mutability)? impl Tree) {
                let outer = std::mem::replace(&mut self.place.role, role);
                tree.$visit(self);
                self.place.role = outer;
            }
        }

        impl fmt::Debug for $visitor<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($visitor)).field("path", &self.place.path).finish_non_exhaustive()
            }
        }
    )*};
}
visitors! {
    Visitor visit [];
    VisitorMut visit_mut [mut];
}

impl Visitor<'_> {
    /// The counterpart of [`VisitorMut::optional_field`].
    #[doc(hidden)]
    pub fn optional_field(&mut self, name: impl fmt::Display, tree: &impl Tree) {
        self.field(name, tree);
    }

    /// The derive macro's way to save an enum's variant.
    #[doc(hidden)]
    #[inline]
    pub fn variant(&mut self, name: &'static str) {
        if self.is_saving() {
            let outer = self.place.descend(VARIANT);
            self.value(&Variant { name, bare: &[] });
            self.place.path.truncate(outer);
        }
    }

    #[inline]
    pub(super) fn is_saving(&self) -> bool {
        self.on_value.is_some()
    }

    #[inline]
    pub(super) fn value(&mut self, value: &dyn Plain) {
        if let Some(on_value) = &mut self.on_value {
            on_value(&self.place.path, value);
        }
    }
}

impl<'a> VisitorMut<'a> {
    fn new(place: Place, on_leaf: &'a mut dyn FnMut(Leaf, &mut Tensor)) -> Self {
        VisitorMut { place, on_leaf, training: None, buffers: BufferWrites::Own, saved: None, on_layer: None }
    }

    /// Shows a whole layer to [`update_layers`], before its fields are visited.
    #[doc(hidden)]
    #[inline]
    pub fn layer(&mut self, layer: &mut dyn Any) {
        if let Some(on_layer) = &mut self.on_layer {
            on_layer(&self.place.path, layer);
        }
    }

    /// Whether a file is being loaded.
    #[doc(hidden)]
    #[inline]
    pub fn is_loading(&self) -> bool {
        self.saved.is_some()
    }

    /// Visits a part whose tensors older files lack. Loading such a file leaves them as they are, as it does plain values.
    #[doc(hidden)]
    pub fn optional_field(&mut self, name: impl fmt::Display, tree: &mut impl Tree) {
        let outer = self.place.descend(name);
        if let Some(saved) = &mut self.saved {
            saved.values.allow_absent(&self.place.path);
        }
        tree.visit_mut(self);
        self.place.path.truncate(outer);
    }

    #[inline]
    pub(super) fn value(&mut self, value: &mut dyn Plain) {
        if let Some(saved) = &mut self.saved {
            saved.values.restore(&self.place.path, value);
        }
    }

    /// While a file is being loaded, its variant for the enum here, if that is not `name`. It must be one of the `bare` ones.
    #[doc(hidden)]
    #[inline]
    pub fn variant(&mut self, name: &'static str, bare: &'static [&'static str]) -> Option<&'static str> {
        self.saved.as_ref()?;
        let (outer, mut variant) = (self.place.descend(VARIANT), Variant { name, bare });
        self.value(&mut variant);
        self.place.path.truncate(outer);
        (variant.name != name).then_some(variant.name)
    }

    /// While a file is being loaded, the length that it has for the container here.
    #[inline]
    pub(super) fn saved_len(&mut self) -> Option<usize> {
        self.saved.as_mut()?.values.container(&self.place.path)
    }

    /// While a file is being loaded, the paths of its tensors under the present one, without that prefix. A tree whose
    /// leaves depend on what was saved, as an optimizer's do, makes them from these before it visits them.
    pub fn saved_paths(&self) -> Option<Vec<&'a str>> {
        let (&Saved { paths, skipped, .. }, here) = (self.saved.as_ref()?, &self.place.path);
        let under = |path: &'a String| strip_path(path, here).filter(|rest| !rest.is_empty() || here.is_empty());
        skipped.iter().all(|path| strip_path(here, path).is_none()).then(|| paths.iter().filter_map(under).collect())
    }
}

impl Tree for Tensor {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        match self.parts() {
            Some(parts) if !visitor.place.whole => {
                visitor.field("real", &parts.real);
                visitor.field("imag", &parts.imag);
            }
            _ => (visitor.on_leaf)(visitor.place.leaf(self), self),
        }
    }

    fn visit_mut(&mut self, visitor: &mut VisitorMut<'_>) {
        if self.is_complex() && !visitor.place.whole {
            return self.change_parts(&mut |parts| {
                visitor.field("real", &mut parts.real);
                visitor.field("imag", &mut parts.imag);
            });
        }
        (visitor.on_leaf)(visitor.place.leaf(self), self);
    }

    fn mirror(&self) -> Self {
        self.clone()
    }

    #[inline]
    fn same_structure(&self, other: &Self) -> bool {
        self.is_complex() == other.is_complex()
    }
}

/// Calls `f` with each tensor, complex or not. It learns the path only if `named` is set.
pub fn inspect_whole(tree: &impl Tree, named: bool, f: &mut dyn FnMut(Leaf, &Tensor)) {
    tree.visit(&mut Visitor { place: Place::whole_root(named), on_leaf: f, on_value: None });
}

/// Calls `f` with each leaf.
pub fn inspect(tree: &impl Tree, f: &mut dyn FnMut(Leaf, &Tensor)) {
    tree.visit(&mut Visitor { place: Place::root(true), on_leaf: f, on_value: None });
}

/// Calls `f` with each plain value and its path. An `Option`, a `Vec` or a map of them also gives its length, as `#len`,
/// and a map gives its keys, as `#key.0` and so on.
pub fn inspect_values(tree: &impl Tree, f: &mut dyn FnMut(&str, &dyn Plain)) {
    tree.visit(&mut Visitor { place: Place::root(true), on_leaf: &mut |_, _| {}, on_value: Some(f) });
}

/// Calls `f` with each leaf, without telling it the path.
pub(crate) fn inspect_unnamed(tree: &impl Tree, f: &mut dyn FnMut(Leaf, &Tensor)) {
    tree.visit(&mut Visitor { place: Place::root(false), on_leaf: f, on_value: None });
}

/// Appends every leaf.
pub(crate) fn flatten_into(tree: &impl Tree, leaves: &mut Vec<Tensor>) {
    inspect_unnamed(tree, &mut |_, leaf| leaves.push(leaf.clone()));
}

/// Lets `f` replace each leaf, without telling it the path. A leaf is frozen afterwards exactly if it was before.
pub fn update_unnamed(tree: &mut impl Tree, f: &mut dyn FnMut(Leaf, &mut Tensor)) {
    tree.visit_mut(&mut VisitorMut::new(Place::root(false), &mut keeping_marks(f)));
}

/// The counterpart of [`inspect_whole`].
pub(super) fn update_whole(tree: &mut impl Tree, named: bool, f: &mut dyn FnMut(Leaf, &mut Tensor)) {
    tree.visit_mut(&mut VisitorMut::new(Place::whole_root(named), &mut keeping_marks(f)));
}

/// Lets `f` replace each leaf. A leaf is frozen afterwards exactly if it was before.
pub fn update(tree: &mut impl Tree, f: &mut dyn FnMut(Leaf, &mut Tensor)) {
    tree.visit_mut(&mut VisitorMut::new(Place::root(true), &mut keeping_marks(f)));
}

/// Lets `f` replace each tensor, complex or not, telling the tree which paths the file that is being loaded has.
pub fn update_from(tree: &mut impl Tree, saved: Option<Saved>, f: &mut dyn FnMut(Leaf, &mut Tensor)) {
    // Putting it together again shortens the borrow of `values` to that of the closure.
    let saved = saved.map(|Saved { values, paths, skipped }| Saved { values, paths, skipped });
    tree.visit_mut(&mut VisitorMut { saved, ..VisitorMut::new(Place::whole_root(true), &mut keeping_marks(f)) });
}

/// Lets `f` change each layer that [shows itself](VisitorMut::layer), and tells it the layer's path.
pub fn update_layers(tree: &mut impl Tree, f: &mut dyn FnMut(&str, &mut dyn Any)) {
    tree.visit_mut(&mut VisitorMut { on_layer: Some(f), ..VisitorMut::new(Place::whole_root(true), &mut |_, _| {}) });
}

/// Keeps what belongs to the field and not to its value: whether it is frozen, and the [`Tie`] of a gradient.
fn keeping_marks(f: &mut dyn FnMut(Leaf, &mut Tensor)) -> impl FnMut(Leaf, &mut Tensor) {
    |leaf, tensor| {
        let frozen = tensor.is_frozen();
        let tie = Tie::of(tensor);
        let old_parts = tensor.parts().cloned();
        f(leaf, tensor);
        tensor.set_frozen(frozen);
        Tie::keep(tie, tensor);
        if let Some(old) = old_parts.filter(|_| tensor.is_complex()) {
            Tie::keep_of_parts(&old, tensor);
        }
    }
}

/// Lets `f` replace each leaf as it is, frozen or not.
pub(crate) fn exchange_leaves(tree: &mut impl Tree, f: &mut dyn FnMut(&mut Tensor)) {
    exchange(tree, BufferWrites::Own, f);
}

/// As [`exchange_leaves`], where a new value in a `Buffer` also reaches those that it mirrors.
pub(crate) fn write_buffers(tree: &mut impl Tree, f: &mut dyn FnMut(&mut Tensor)) {
    exchange(tree, BufferWrites::PassedOn, f);
}

pub(super) fn exchange(tree: &mut impl Tree, buffers: BufferWrites, f: &mut dyn FnMut(&mut Tensor)) {
    tree.visit_mut(&mut VisitorMut { buffers, ..VisitorMut::new(Place::root(false), &mut |_, leaf| f(leaf)) });
}

pub(super) fn set_mode(tree: &mut impl Tree, training: bool) {
    tree.visit_mut(&mut VisitorMut { training: Some(training), ..VisitorMut::new(Place::root(false), &mut |_, _| {}) });
}
