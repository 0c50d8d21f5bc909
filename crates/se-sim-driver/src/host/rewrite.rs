//! Replaces the keywords that macros cannot, in preprocessed source. Lines keep their numbers, so
//! the compiler's messages still point into the caller's text.

use std::collections::BTreeMap;

use crate::lex::{closing, tokens};

/// Starts the name of the exported variable that describes a kernel.
pub(super) const DESCRIPTOR: &str = "se_sim_kernel_";

const BOUNDS: &str = "__launch_bounds__";
const CLUSTER: &str = "__cluster_dims__";

#[derive(PartialEq)]
enum Scope {
    ExternC,
    Namespace,
    Body,
}

struct Rewriter<'a> {
    text: &'a str,
    tokens: Vec<&'a str>,
    /// New text, by token.
    edits: BTreeMap<usize, String>,
}

pub(super) fn rewrite(text: &str) -> String {
    let mut rewriter = Rewriter { text, tokens: tokens(text), edits: BTreeMap::new() };
    let mut scopes = Vec::new();
    let mut statement = 0;
    for at in 0..rewriter.tokens.len() {
        let token = rewriter.tokens[at];
        match token {
            "{" => scopes.push(match rewriter.tokens[statement..at] {
                ["extern", "\"C\""] => Scope::ExternC,
                ["namespace", ..] => Scope::Namespace,
                _ => Scope::Body,
            }),
            "}" => _ = scopes.pop(),
            "__shared__" => _ = rewriter.shared(statement, at, scopes.contains(&Scope::Body)),
            "__global__" => {
                rewriter.replace(at, "");
                if rewriter.tokens[statement..at].contains(&"\"C\"")
                    || scopes.contains(&Scope::ExternC)
                {
                    rewriter.describe_kernel(statement);
                }
            }
            BOUNDS | CLUSTER => {
                let end = closing(&rewriter.tokens, at + 1).unwrap_or(at);
                (at..=end).for_each(|at| rewriter.replace(at, ""));
            }
            _ => {}
        }
        if matches!(token, "{" | "}" | ";") {
            statement = at + 1;
        }
    }
    rewriter.finish()
}

impl Rewriter<'_> {
    fn replace(&mut self, at: usize, text: impl Into<String>) {
        self.edits.insert(at, text.into());
    }

    fn find(&self, from: usize, wanted: &str) -> Option<usize> {
        (from..self.tokens.len()).find(|&at| self.tokens[at] == wanted)
    }

    /// A block's threads all run on one host thread, so what they share is thread-local.
    /// `extern __shared__ T name[];` becomes a pointer to the launch's dynamic shared memory.
    fn shared(&mut self, statement: usize, at: usize, in_function: bool) -> Option<()> {
        self.replace(at, "static thread_local");
        let end = self.find(at, ";")?;
        let find = |this: &Self, wanted| (statement..end).find(|&at| this.tokens[at] == wanted);
        if let Some(keyword) = find(self, "static") {
            self.replace(keyword, "");
        }
        let (keyword, bracket) = (find(self, "extern")?, find(self, "[")?);
        self.replace(keyword, "");
        if in_function {
            // Otherwise the pointer would count as static shared memory.
            self.replace(at, "");
        }
        self.replace(bracket - 1, format!("(*const {})", self.tokens[bracket - 1]));
        self.replace(bracket, "");
        self.replace(bracket + 1, "");
        self.replace(end, " = ::se_sim::DynamicShared{};");
        Some(())
    }

    /// Adds a descriptor after the body of the kernel declared at `statement`, if it has a body.
    fn describe_kernel(&mut self, statement: usize) -> Option<()> {
        let (mut bounds, mut cluster) = (String::new(), String::new());
        let mut at = statement;
        let name = loop {
            let open = self.find(at, "(")?;
            at = closing(&self.tokens, open)? + 1;
            let first = self.offset(open) + 1;
            let inside =
                self.text[first..self.offset(at - 1)].lines().filter(|line| !line.starts_with('#'));
            match self.tokens[open - 1] {
                BOUNDS => bounds = inside.collect(),
                CLUSTER => cluster = inside.collect(),
                "__attribute__" => {}
                name => break name,
            }
        };
        let body = self.find(at, "{").filter(|&body| !self.tokens[at..body].contains(&";"))?;
        let describe = format!("::se_sim::describe<{name}>({name}, {{{bounds}}}, {{{cluster}}})");
        let descriptor =
            format!("}} extern \"C\" {{ ::se_sim::Kernel {DESCRIPTOR}{name} = {describe}; }}");
        self.replace(closing(&self.tokens, body)?, descriptor);
        Some(())
    }

    fn offset(&self, at: usize) -> usize {
        self.tokens[at].as_ptr().addr() - self.text.as_ptr().addr()
    }

    fn finish(self) -> String {
        let (mut output, mut copied) = (String::new(), 0);
        for (&at, replacement) in &self.edits {
            let (start, width) = (self.offset(at), self.tokens[at].len());
            // Padding keeps the columns too.
            output += &format!("{}{replacement:width$}", &self.text[copied..start]);
            copied = start + width;
        }
        output + &self.text[copied..]
    }
}
