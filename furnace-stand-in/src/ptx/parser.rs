//! The directives of PTX: variables, functions, scopes and labels.

use std::collections::HashMap;

use super::builder::{Binding, Builder, Function};
use super::lexer::{Tokens, quote};
use super::mnemonic::type_named;
use super::{Kernel, Module, Operation};
use crate::address::Space;
use crate::error::{Result, fail, require};

pub(crate) fn parse(source: String) -> Result<Module> {
    let mut builder = Builder::new();
    match builder.whole_module(Tokens::new(&source)) {
        Ok(()) => {
            let module = builder.module;
            Ok(Module { source, ..module })
        }
        Err(error) => Err(error.within(format_args!("`{}`", quote(&source[builder.position..])))),
    }
}

struct Variable<'a> {
    name: &'a str,
    alignment: usize,
    element: usize,
    size: usize,
}

/// Reads a declaration from after its space.
fn variable<'a>(tokens: &mut Tokens<'a>) -> Result<Variable<'a>> {
    let (mut alignment, mut element) = (None, 0);
    while let Some(attribute) = tokens.peek().strip_prefix('.') {
        tokens.next();
        match (attribute, type_named(attribute)) {
            (_, Some(found)) => element = found.bytes(),
            // After the type, it describes what a pointer points to.
            ("align", _) => alignment = Some(tokens.number()? as usize).filter(|_| element == 0).or(alignment),
            ("ptr" | "global", _) => {}
            _ => fail!(InvalidPtx, "the attribute `.{attribute}` is unsupported"),
        }
    }
    require!(element > 0, InvalidPtx, "the variable has no type");
    let (name, mut size) = (tokens.next(), element);
    while tokens.take("[") {
        size *= tokens.list("]", Tokens::number)?.first().map_or(0, |&count| count as usize);
    }
    Ok(Variable { name, alignment: alignment.unwrap_or(element), element, size })
}

/// Reads parameters in parentheses, if any come next.
fn parameters<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<Variable<'a>>> {
    if !tokens.take("(") {
        return Ok(Vec::new());
    }
    tokens.list(")", |tokens| tokens.expect(".param").and_then(|()| variable(tokens)))
}

/// A function whose code is yet to be read, and the names of its parameters.
struct Body<'a> {
    tokens: Tokens<'a>,
    names: Vec<(&'a str, Binding)>,
}

/// Where each label is, and the labels in each table of branch targets.
#[derive(Default)]
struct Labels<'a> {
    places: HashMap<&'a str, usize>,
    tables: HashMap<&'a str, Vec<&'a str>>,
}

impl<'a> Builder<'a> {
    fn whole_module(&mut self, mut tokens: Tokens<'a>) -> Result {
        let (mut functions, mut kernels) = (Vec::new(), Vec::new());
        loop {
            self.position = tokens.position();
            match tokens.next() {
                "" => break,
                ".visible" | ".weak" | ".extern" => {}
                ".version" => _ = tokens.next(),
                ".address_size" => tokens.expect("64")?,
                ".target" => {
                    let digits = tokens.next().trim_matches(|letter: char| !letter.is_ascii_digit());
                    let Ok(target) = digits.parse() else { fail!(InvalidPtx, "the target is unknown") };
                    self.module.target = target;
                }
                ".section" => {
                    tokens.next();
                    tokens.skip_block()?;
                }
                ".func" => functions.extend(self.function_header(&mut tokens)?),
                ".entry" => kernels.push(kernel_header(&mut tokens)?),
                space => self.declare(space, &mut tokens)?,
            }
        }
        require!(self.module.target > 0, InvalidPtx, "the module names no target");
        for (index, body) in functions.into_iter().enumerate() {
            self.current = Some(index);
            self.module.functions.push(self.module.code.len());
            self.body(body)?;
            self.used = self.peak;
        }
        self.refuse_recursion()?;
        self.current = None;
        let for_functions = self.used;
        for (mut kernel, body) in kernels {
            let first_shared = self.module.shared.len();
            (self.used, self.peak, kernel.start) = (for_functions, for_functions, self.module.code.len());
            self.body(body)?;
            (kernel.registers, kernel.frame) = (self.peak.registers as usize, self.peak.frame);
            kernel.static_shared = self.module.shared[first_shared..].iter().sum();
            self.module.kernels.push(kernel);
        }
        Ok(())
    }

    /// Gives `None` for a prototype.
    fn function_header(&mut self, tokens: &mut Tokens<'a>) -> Result<Option<Body<'a>>> {
        let (results, name, parameters) = (parameters(tokens)?, tokens.next(), parameters(tokens)?);
        tokens.take(".noreturn");
        if tokens.take(";") {
            return Ok(None);
        }
        let mut names = Vec::new();
        let [results, parameters] = [results, parameters].map(|variables| {
            let first = self.module.locals.len();
            names.extend(variables.iter().map(|it| (it.name, Binding::Address(self.new_local(it.size, true)))));
            self.module.locals[first..].to_vec()
        });
        let link = self.new_registers(1);
        self.functions.push(Function { name, results, parameters, link, callees: Vec::new() });
        let body = Body { tokens: tokens.clone(), names };
        tokens.skip_block()?;
        Ok(Some(body))
    }

    fn refuse_recursion(&self) -> Result {
        // Strike out the functions that call only struck ones. What remains leads to a cycle.
        let mut struck = vec![false; self.functions.len()];
        while let Some(next) =
            (0..struck.len()).find(|&it| !struck[it] && self.functions[it].callees.iter().all(|&callee| struck[callee]))
        {
            struck[next] = true;
        }
        require!(!struck.contains(&false), InvalidPtx, "recursion is unsupported");
        Ok(())
    }

    fn declare(&mut self, space: &str, tokens: &mut Tokens<'a>) -> Result {
        match space {
            ".reg" => return self.declare_registers(tokens),
            ".pragma" => return tokens.list(";", |tokens| Ok(tokens.next())).map(drop),
            ".shared" | ".local" | ".param" | ".global" | ".const" => {}
            _ => fail!(InvalidPtx, "the directive `{space}` is unsupported"),
        }
        let Variable { name, element, size, .. } = variable(tokens)?;
        let address = match space {
            ".shared" if size == 0 => Space::Shared.address(0) & 0xffff_ffff,
            ".shared" => {
                require!(self.module.shared.len() < 4000, InvalidPtx, "there are too many shared variables");
                self.module.shared.push(size);
                Space::Shared.address(self.module.shared.len() - 1) & 0xffff_ffff
            }
            ".local" | ".param" => self.new_local(size, space == ".param"),
            _ => {
                let values = match tokens.take("=") {
                    true if tokens.take("{") => tokens.list("}", Tokens::number)?,
                    true => vec![tokens.number()?],
                    false => Vec::new(),
                };
                let mut bytes: Vec<u8> =
                    values.iter().flat_map(|it| it.to_le_bytes().into_iter().take(element)).collect();
                bytes.resize(size.max(bytes.len()), 0);
                self.module.tables.push(bytes);
                Space::Table.address(self.module.tables.len() - 1)
            }
        };
        self.names.push((name, Binding::Address(address)));
        tokens.expect(";")
    }

    fn declare_registers(&mut self, tokens: &mut Tokens<'a>) -> Result {
        require!(tokens.next().strip_prefix('.').and_then(type_named).is_some(), InvalidPtx, "unsupported type");
        let names = tokens.list(";", |tokens| {
            let name = tokens.next();
            if !tokens.take("<") {
                return Ok((name, Binding::Register(self.new_registers(1))));
            }
            let count = tokens.number()? as u32;
            tokens.expect(">")?;
            Ok((name, Binding::Numbered { first: self.new_registers(count), count }))
        })?;
        self.names.extend(names);
        Ok(())
    }

    fn body(&mut self, Body { mut tokens, names }: Body<'a>) -> Result {
        let (outer, mut labels) = (self.names.len(), Labels::default());
        self.names.extend(names);
        tokens.expect("{")?;
        self.scope(&mut tokens, &mut labels)?;
        self.names.truncate(outer);
        self.guard = None;
        self.emit(self.leave());
        for (index, label) in std::mem::take(&mut self.jumps) {
            self.position = self.module.code[index].position;
            let place = |label: &str| match labels.places.get(label) {
                Some(&place) => Ok(place),
                None => fail!(InvalidPtx, "the label `{label}` is not defined"),
            };
            match (&mut self.module.code[index].operation, labels.tables.get(label)) {
                (Operation::Branch { target }, _) => *target = place(label)?,
                (Operation::Switch { targets, .. }, Some(table)) => {
                    *targets = table.iter().map(|label| place(label)).collect::<Result<_>>()?;
                }
                _ => fail!(InvalidPtx, "`{label}` is not a table of branch targets"),
            }
        }
        Ok(())
    }

    /// Reads statements up to the closing brace.
    fn scope(&mut self, tokens: &mut Tokens<'a>, labels: &mut Labels<'a>) -> Result {
        let (outer, used) = (self.names.len(), self.used);
        loop {
            self.position = tokens.position();
            match tokens.next() {
                "}" => break,
                "{" => self.scope(tokens, labels)?,
                ";" => {}
                space if space.starts_with('.') => self.declare(space, tokens)?,
                label if tokens.take(":") => {
                    let is_new = labels.places.insert(label, self.module.code.len()).is_none();
                    require!(is_new, InvalidPtx, "the label `{label}` is defined twice");
                    if tokens.take(".branchtargets") {
                        labels.tables.insert(label, tokens.list(";", |tokens| Ok(tokens.next()))?);
                    }
                }
                first => self.instruction(first, tokens)?,
            }
        }
        self.names.truncate(outer);
        self.used = used;
        Ok(())
    }
}

fn kernel_header<'a>(tokens: &mut Tokens<'a>) -> Result<(Kernel, Body<'a>)> {
    let mut kernel = Kernel { name: tokens.next().to_owned(), ..Kernel::default() };
    let mut names = Vec::new();
    for Variable { name, alignment, size, .. } in parameters(tokens)? {
        let start = kernel.argument_bytes().next_multiple_of(alignment.max(1));
        kernel.parameters.push(start..start + size);
        names.push((name, Binding::Address(Space::Parameter.address(0) + start as u64)));
    }
    while tokens.peek() != "{" {
        let (directive, mut product) = (tokens.next(), tokens.number()?);
        while tokens.take(",") {
            product *= tokens.number()?;
        }
        match directive {
            ".maxntid" | ".reqntid" => kernel.most_threads = Some(product),
            ".minnctapersm" | ".maxnreg" => {}
            _ => fail!(InvalidPtx, "the directive `{directive}` is unsupported"),
        }
    }
    let body = Body { tokens: tokens.clone(), names };
    tokens.skip_block()?;
    Ok((kernel, body))
}
