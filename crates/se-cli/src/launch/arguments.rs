//! The kernel's arguments, as the command line gives them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};
use se_platform::transfer::{ArrayLiteral, ArrayShape};

#[derive(Clone)]
pub enum Argument {
    In(PathBuf),
    Out(ArrayShape, PathBuf),
    InOut(PathBuf, PathBuf),
    Scalar(ArrayLiteral),
}

impl Argument {
    /// The file that it is read from.
    pub fn input(&self) -> Option<&Path> {
        match self {
            Self::In(path) | Self::InOut(path, _) => Some(path),
            Self::Out(..) | Self::Scalar(_) => None,
        }
    }

    /// The file that it is written to.
    pub fn output(&self) -> Option<&Path> {
        match self {
            Self::Out(_, path) | Self::InOut(_, path) => Some(path),
            Self::In(_) | Self::Scalar(_) => None,
        }
    }
}

/// All the arguments in the order given, which a derived parser would lose between options.
pub struct Arguments(pub Vec<Argument>);

type Parse = fn(&OsStr) -> Result<Argument>;

/// Each option's name, value, help and parser.
const OPTIONS: [(&str, &str, &str, Parse); 4] = [
    ("in", "FILE", "An array that the kernel reads", |path| Ok(Argument::In(path.into()))),
    ("out", "SHAPE=FILE", "An array that it writes, which starts as zeros", parse_out),
    ("inout", "FILE=FILE", "An array that it changes: before and after", parse_inout),
    ("scalar", "TYPE=VALUE", "A number, passed by value", |text| {
        Ok(Argument::Scalar(ArrayLiteral::parse_scalar(&text.to_string_lossy())?))
    }),
];

impl clap::Args for Arguments {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|(name, value, help, parse)| {
            let parser = OsStringValueParser::new().try_map(move |text: OsString| parse(&text));
            Arg::new(name)
                .long(name)
                .value_name(value)
                .help(help)
                .help_heading("Kernel arguments, in the kernel's order")
                .action(ArgAction::Append)
                .value_parser(parser)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Arguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some(matches.indices_of(name)?.zip(matches.get_many::<Argument>(name)?));
        let mut all: Vec<_> =
            OPTIONS.iter().filter_map(|option| given(option.0)).flatten().collect();
        all.sort_by_key(|&(index, _)| index);
        Ok(Self(all.into_iter().map(|(_, argument)| argument.clone()).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|arguments| *self = arguments)
    }
}

/// Every way to cut `text` at an `=` into two parts that are not empty.
fn splits(text: &OsStr) -> impl Iterator<Item = (&OsStr, &OsStr)> {
    let bytes = text.as_bytes();
    let cuts = (1..bytes.len().saturating_sub(1)).filter(|&at| bytes[at] == b'=');
    cuts.map(|at| (OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}

fn parse_out(text: &OsStr) -> Result<Argument> {
    // The only `=` that a shape can hold is a bound's `<=`.
    let (shape, path) = splits(text)
        .find(|(shape, _)| !shape.as_bytes().ends_with(b"<"))
        .context("expected SHAPE=FILE, as in 'f32[3,4]=c.npy'")?;
    let shape: ArrayShape = shape.to_string_lossy().parse()?;
    ensure!(
        shape.is_static() && shape.is_row_major() && !shape.is_packed(),
        "an output has fixed sizes and is row-major and not packed, unlike {shape}"
    );
    Ok(Argument::Out(shape, path.into()))
}

fn parse_inout(text: &OsStr) -> Result<Argument> {
    let mut splits: Vec<_> = splits(text).collect();
    ensure!(!splits.is_empty(), "expected FILE=FILE, as in y.npy=y_after.npy");
    // Either path may hold an `=` of its own. The one between them comes after a file's name.
    if splits.len() > 1 {
        splits.retain(|(before, _)| Path::new(before).metadata().is_ok_and(|it| !it.is_dir()));
    }
    match splits[..] {
        [(before, after)] => Ok(Argument::InOut(before.into(), after.into())),
        [] => bail!("no `=` in it comes after the name of an existing file"),
        [(first, _), (second, _), ..] => {
            bail!("the input could be {} or {}: rename one", first.display(), second.display())
        }
    }
}
