//! The derive macro for Furnace's `Tree` trait. Use it through the `furnace` crate.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Data, DeriveInput, Fields, Ident, LitStr, Member, Type, parse_macro_input, parse_quote};

/// Implements `Tree` for a struct or an enum whose fields are trees.
///
/// A field's name or position is its part of the path. The only field of a tuple struct or variant adds nothing to the
/// path, and neither does a variant's name. Fields take these attributes:
///
/// - `#[tree(static)]`: the field holds no tensors and is not a tree. It must be `Clone + PartialEq`.
/// - `#[tree(rename = "name")]`: use another name in paths, such as the one in a PyTorch file.
/// - `#[tree(flatten)]`: add nothing to the path.
#[proc_macro_derive(Tree, attributes(tree))]
pub fn derive_tree(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

enum Treatment {
    Named(String),
    Flattened,
    Static,
}

struct Field {
    member: Member,
    ty: Type,
    treatment: Treatment,
    /// The names that it is bound to in `self` and in `other`.
    ours: Ident,
    theirs: Ident,
}

/// A struct, or one variant of an enum.
struct Variant {
    path: TokenStream,
    fields: Vec<Field>,
}

impl Variant {
    fn parse(path: TokenStream, fields: &Fields) -> syn::Result<Variant> {
        let parse_field = |(position, (field, member)): (usize, (&syn::Field, Member))| {
            let mut treatment = match &field.ident {
                Some(name) => Treatment::Named(name.unraw().to_string()),
                None if fields.len() == 1 => Treatment::Flattened,
                None => Treatment::Named(position.to_string()),
            };
            let mut is_marked = false;
            for attribute in tree_attributes(&field.attrs) {
                attribute.parse_nested_meta(|meta| {
                    if std::mem::replace(&mut is_marked, true) {
                        return Err(meta.error("a field takes only one of `static`, `flatten` and `rename`"));
                    }
                    treatment = match meta.path.to_token_stream().to_string().as_str() {
                        "static" => Treatment::Static,
                        "flatten" => Treatment::Flattened,
                        "rename" => Treatment::Named(meta.value()?.parse::<LitStr>()?.value()),
                        _ => return Err(meta.error("expected `static`, `flatten` or `rename = \"name\"`")),
                    };
                    Ok(())
                })?;
            }
            // These spans put the compiler's complaints on the field.
            let [ours, theirs] =
                ["ours", "theirs"].map(|side| format_ident!("__{side}{position}", span = field.ty.span()));
            Ok(Field { member, ty: field.ty.clone(), treatment, ours, theirs })
        };
        Ok(Variant {
            path,
            fields: fields.iter().zip(fields.members()).enumerate().map(parse_field).collect::<syn::Result<_>>()?,
        })
    }

    /// The variant as a pattern or an expression, with `value` for each field.
    fn with(&self, value: impl Fn(&Field) -> TokenStream) -> TokenStream {
        let (path, members, values) =
            (&self.path, self.fields.iter().map(|field| &field.member), self.fields.iter().map(value));
        quote!(#path { #(#members: #values),* })
    }

    fn pattern(&self) -> TokenStream {
        self.with(|field| field.ours.to_token_stream())
    }

    fn visit_arm(&self, method: &TokenStream) -> TokenStream {
        let visits = self.fields.iter().map(|Field { treatment, ours, .. }| match treatment {
            Treatment::Named(name) => quote!(visitor.field(#name, #ours);),
            Treatment::Flattened => quote!(::furnace::Tree::#method(#ours, visitor);),
            Treatment::Static => quote!(),
        });
        let pattern = self.pattern();
        quote!(#pattern => { #(#visits)* })
    }

    fn mirror_arm(&self) -> TokenStream {
        let mirror = self.with(|Field { treatment, ours, ty, .. }| match treatment {
            Treatment::Static => quote_spanned!(ty.span()=> ::core::clone::Clone::clone(#ours)),
            _ => quote_spanned!(ty.span()=> ::furnace::Tree::mirror(#ours)),
        });
        let pattern = self.pattern();
        quote!(#pattern => #mirror,)
    }

    fn same_arm(&self) -> TokenStream {
        let checks = self.fields.iter().map(|Field { treatment, ours, theirs, ty, .. }| match treatment {
            Treatment::Static => quote_spanned!(ty.span()=> ::core::cmp::PartialEq::eq(#ours, #theirs)),
            _ => quote_spanned!(ty.span()=> ::furnace::Tree::same_structure(#ours, #theirs)),
        });
        let (ours, theirs) = (self.pattern(), self.with(|field| field.theirs.to_token_stream()));
        quote!((#ours, #theirs) => true #(&& #checks)*,)
    }
}

fn tree_attributes(attributes: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attributes.iter().filter(|attribute| attribute.path().is_ident("tree"))
}

/// Ignoring these would keep a later release from giving them a meaning.
fn refuse_attributes(attributes: &[Attribute]) -> syn::Result<()> {
    let refusal = |attribute| syn::Error::new_spanned(attribute, "`#[tree(..)]` belongs on a field");
    tree_attributes(attributes).next().map(refusal).map_or(Ok(()), Err)
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        proc_macro2::TokenTree::Ident(ident) => ident == *name,
        proc_macro2::TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}

/// The statements that save an enum's variant, and that load it. Only a variant without fields can be made from a file.
fn variant_statements(data: &Data) -> (TokenStream, TokenStream) {
    let variants = match data {
        Data::Enum(data) if data.variants.len() > 1 => &data.variants,
        _ => return Default::default(),
    };
    let name = |variant: &syn::Variant| variant.ident.unraw().to_string();
    let (all, names) = (variants.iter().map(|variant| &variant.ident), variants.iter().map(name));
    let own_name = quote!(match self { #(Self::#all { .. } => #names,)* });
    let bare: Vec<_> = variants.iter().filter(|variant| variant.fields.is_empty()).collect();
    let (bare_names, bare) =
        (bare.iter().copied().map(name).collect::<Vec<_>>(), bare.iter().map(|variant| &variant.ident));
    let load = quote! {
        let __saved = visitor.variant(#own_name, &[#(#bare_names),*]);
        #(if __saved == ::core::option::Option::Some(#bare_names) { *self = Self::#bare {}; })*
    };
    (quote!(visitor.variant(#own_name);), load)
}

fn expand(mut input: DeriveInput) -> syn::Result<TokenStream> {
    refuse_attributes(&input.attrs)?;
    let variants = match &input.data {
        Data::Struct(data) => vec![Variant::parse(quote!(Self), &data.fields)?],
        Data::Enum(data) if !data.variants.is_empty() => {
            let parse = |syn::Variant { ident, fields, attrs, .. }: &syn::Variant| {
                refuse_attributes(attrs).and_then(|()| Variant::parse(quote!(Self::#ident), fields))
            };
            data.variants.iter().map(parse).collect::<syn::Result<_>>()?
        }
        _ => return Err(syn::Error::new(input.ident.span(), "only structs and enums with variants can derive `Tree`")),
    };
    let parameters: Vec<Ident> = input.generics.type_params().map(|parameter| parameter.ident.clone()).collect();
    for Field { ty, treatment, .. } in variants.iter().flat_map(|variant| &variant.fields) {
        // A bound on a recursive field would be circular.
        let generic = parameters.iter().any(|parameter| mentions(ty.to_token_stream(), parameter));
        if generic && !mentions(ty.to_token_stream(), &input.ident) {
            input.generics.make_where_clause().predicates.push(match treatment {
                Treatment::Static => parse_quote!(#ty: ::core::clone::Clone + ::core::cmp::PartialEq),
                _ => parse_quote!(#ty: ::furnace::Tree),
            });
        }
    }
    let arms = |arm: &dyn Fn(&Variant) -> TokenStream| variants.iter().map(arm).collect::<TokenStream>();
    let (visit, visit_mut) =
        (arms(&|variant| variant.visit_arm(&quote!(visit))), arms(&|variant| variant.visit_arm(&quote!(visit_mut))));
    let (mirror, same) = (arms(&Variant::mirror_arm), arms(&Variant::same_arm));
    let (save_variant, load_variant) = variant_statements(&input.data);
    let otherwise = (variants.len() > 1).then(|| quote!(_ => false,));
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        #[automatically_derived]
        impl #generics ::furnace::Tree for #name #arguments #bounds {
            fn visit(&self, visitor: &mut ::furnace::tree::Visitor<'_>) {
                #save_variant
                match self { #visit }
            }

            fn visit_mut(&mut self, visitor: &mut ::furnace::tree::VisitorMut<'_>) {
                #load_variant
                match self { #visit_mut }
            }

            fn mirror(&self) -> Self {
                match self { #mirror }
            }

            fn same_structure(&self, other: &Self) -> bool {
                match (self, other) { #same #otherwise }
            }
        }
    })
}
