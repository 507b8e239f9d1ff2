//! PyO3's `pymethods` and `pyfunction`, with each typed parameter read by `cupria-py`'s `argument` module.
//!
//! PyO3's own conversions leave the parameter's name out of their errors, and are stricter than cuda-python's.

use proc_macro::TokenStream;
use proc_macro2::{TokenStream as Tokens, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::{Attribute, FnArg, ImplItem, ItemFn, ItemImpl, Pat, Signature, parse_macro_input, parse_quote};

/// In place of `pyo3::pymethods`.
#[proc_macro_attribute]
pub fn pymethods(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut block = parse_macro_input!(item as ItemImpl);
    let class = block.self_ty.clone();
    let mut readers = Tokens::new();
    for item in &mut block.items {
        let ImplItem::Fn(method) = item else { continue };
        let has = |name| method.attrs.iter().any(|attribute| attribute.path().is_ident(name));
        let receivers = usize::from(has("classmethod") || !(has("new") || has("staticmethod")));
        // Python tries the other operand when an operator refuses one, so nobody reads that error.
        if !["__traverse__", "__eq__", "__sub__"].iter().any(|name| method.sig.ident == name) {
            readers.extend(attach_readers(&mut method.sig, &method.attrs, receivers, &quote!(#class::)));
        }
    }
    quote!(#[::pyo3::pymethods] #block impl #class { #readers }).into()
}

/// In place of `pyo3::pyfunction`.
#[proc_macro_attribute]
pub fn pyfunction(_: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = parse_macro_input!(item as ItemFn);
    let readers = attach_readers(&mut function.sig, &function.attrs, 0, &Tokens::new());
    quote!(#[::pyo3::pyfunction] #function #readers).into()
}

/// Makes a function that reads each typed parameter after the `receivers`, and tells PyO3 to find it in `scope`.
fn attach_readers(
    function: &mut Signature,
    attributes: &[Attribute],
    receivers: usize,
    scope: &Tokens,
) -> Tokens {
    let function_name = function.ident.unraw().to_string();
    let mut readers = Tokens::new();
    let is_setter = attributes.iter().any(|attribute| attribute.path().is_ident("setter"));
    let variadic: Vec<_> =
        attributes.iter().flat_map(|attribute| starred(attribute.to_token_stream())).collect();
    for parameter in function.inputs.iter_mut().skip(receivers) {
        let FnArg::Typed(parameter) = parameter else { continue };
        let Pat::Ident(pattern) = &*parameter.pat else { continue };
        let name = pattern.ident.unraw().to_string();
        let kind = parameter.ty.to_token_stream().to_string();
        let takes_anything = kind.contains("Any") && !kind.contains("Vec");
        if takes_anything || kind.starts_with("Python") || variadic.contains(&name) {
            continue;
        }
        let reader = format_ident!("read_{}_of_{}", name, function_name.trim_matches('_'));
        let name = function_name.strip_prefix("set_").filter(|_| is_setter).unwrap_or(&name);
        parameter.attrs.push(parse_quote!(#[pyo3(from_py_with = #scope #reader)]));
        readers.extend(quote! {
            #[inline]
            #[allow(non_snake_case)]
            fn #reader<'a, 'py, T: crate::argument::FromArgument<'a, 'py>>(
                value: &'a ::pyo3::Bound<'py, ::pyo3::PyAny>,
            ) -> ::pyo3::PyResult<T> {
                crate::argument::read(#name, value)
            }
        });
    }
    readers
}

/// The names that follow a `*`, as `args` and `kwargs` do in a signature.
fn starred(tokens: Tokens) -> Vec<String> {
    let mut names = Vec::new();
    let mut follows_star = false;
    for token in tokens {
        match &token {
            TokenTree::Group(group) => names.extend(starred(group.stream())),
            TokenTree::Ident(name) if follows_star => names.push(name.to_string()),
            _ => {}
        }
        follows_star = matches!(token, TokenTree::Punct(mark) if mark.as_char() == '*');
    }
    names
}
