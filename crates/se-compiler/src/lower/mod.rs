//! From HLO to a graph: checks shapes, inlines calls, and spells XLA's semantics out.
//!
//! Each operation works its result's shape out from its operands, and that must be the declared one.
//! So every later pass can trust that no index is out of bounds.

mod complex;
mod control;
mod convert;
mod convolution;
mod dot;
mod elementwise;
mod fft;
mod indexing;
mod movement;
mod reduce;
mod value;

use std::cell::Cell;

use se_transfer::{ArrayShape, Shape};

use self::value::{Array, Value};
use crate::builder::Builder;
use crate::emit::Target;
use crate::fault::{Result, refuse, require};
use crate::graph::Graph;
use crate::hlo::{Attributes, Computation, Instruction, Module};

/// The most nodes in all graphs. One instruction can make hundreds, so the limit on text is not enough.
const MAX_NODES: usize = 1 << 22;

#[derive(Clone, Copy)]
struct Context<'a> {
    module: &'a Module<'a>,
    target: Target,
    /// How many there will be, so far as the instructions seen yet say.
    nodes: &'a Cell<usize>,
}

/// An instruction that is being lowered.
struct Site<'a, 'g> {
    context: Context<'a>,
    builder: &'g Builder,
    instruction: &'a Instruction<'a>,
    attributes: &'a Attributes<'a>,
    operands: Vec<&'a Value<'g>>,
}

/// The graph of the entry computation. It has a parameter or result for each array in those.
pub fn lower(module: &Module<'_>, target: Target) -> Result<Graph> {
    Context { module, target, nodes: &Cell::new(0) }.graph(&module.computations[module.entry])
}

impl Computation<'_> {
    pub fn parameter_shapes(&self) -> impl Iterator<Item = &Shape> {
        self.parameters.iter().map(|&place| &self.instructions[place].shape)
    }

    pub fn result_shape(&self) -> &Shape {
        &self.instructions[self.root].shape
    }

    /// Checks that it can be called with `arguments`.
    fn accepts(&self, arguments: &[&Value<'_>]) -> Result<()> {
        let (name, needs, given) = (self.name, self.parameters.len(), arguments.len());
        require!(needs == given, "`{name:.80}` takes {needs} arguments, and is given {given}");
        for (index, (shape, value)) in self.parameter_shapes().zip(arguments).enumerate() {
            require!(
                value.has_shape(shape),
                "parameter {index} of `{name:.80}` is {shape}, and is given {value}"
            );
        }
        Ok(())
    }

    /// Adds parameters to `builder`, and gives the values that they make.
    fn declare<'g>(&self, builder: &'g Builder) -> Result<Vec<Value<'g>>> {
        let mut memory = Vec::new();
        for &place in &self.parameters {
            let Instruction { shape, name, .. } = &self.instructions[place];
            let arrays = value::memory(shape).map_err(|fault| fault.at(name))?;
            memory.extend(arrays.into_iter().map(|(ty, len)| builder.parameter(ty, len)));
        }
        let mut memory = memory.into_iter();
        Ok(self.parameter_shapes().map(|shape| Value::from_memory(shape, &mut memory)).collect())
    }
}

impl<'a> Context<'a> {
    fn find(self, name: &str) -> Result<&'a Computation<'a>> {
        Ok(&self.module.computations[self.module.find(name)?])
    }

    /// A graph of its own for `computation`.
    fn graph(self, computation: &Computation<'_>) -> Result<Graph> {
        let (builder, mut results) = (Builder::new(self.target), Vec::new());
        let arguments = computation.declare(&builder)?;
        self.inline(&builder, computation, &Vec::from_iter(&arguments))?.to_memory(&mut results);
        Ok(builder.finish(&results))
    }

    fn inline<'g>(
        self,
        builder: &'g Builder,
        computation: &Computation<'_>,
        arguments: &[&Value<'g>],
    ) -> Result<Value<'g>> {
        computation.accepts(arguments)?;
        let mut values = vec![Value::Token; computation.instructions.len()];
        for (&place, &argument) in computation.parameters.iter().zip(arguments) {
            values[place] = argument.clone();
        }
        for (place, instruction) in computation.instructions.iter().enumerate() {
            let Instruction { name, opcode, operands, attributes, .. } = instruction;
            if *opcode != "parameter" {
                let operands = operands.iter().map(|&operand| &values[operand]).collect();
                let site = Site { context: self, builder, instruction, attributes, operands };
                values[place] = site
                    .lower_and_count(computation.copies)
                    .map_err(|fault| fault.within(opcode, format_args!("`{name:.80}`")))?;
            }
        }
        Ok(values.swap_remove(computation.root))
    }
}

impl<'a, 'g> Site<'a, 'g> {
    /// Counts the nodes of all `copies` of the instruction, so that too many are refused early.
    fn lower_and_count(&self, copies: usize) -> Result<Value<'g>> {
        let (before, value) = (self.builder.len(), self.lower()?);
        let (made, counted) = (self.builder.len() - before, &self.instruction.nodes);
        if made > counted.get() && self.instruction.opcode != "call" {
            let total = self.context.nodes.get() + (made - counted.replace(made)) * copies;
            require!(total <= MAX_NODES, "the program expands to over {MAX_NODES} operations");
            self.context.nodes.set(total);
        }
        Ok(value)
    }

    fn lower(&self) -> Result<Value<'g>> {
        let Instruction { opcode, shape, .. } = self.instruction;
        value::memory(shape)?;
        let lower = match *opcode {
            "tuple" => {
                |site: &Self| Ok(Value::Tuple(site.operands.iter().copied().cloned().collect()))
            }
            "get-tuple-element" => Self::tuple_element,
            "copy" | "opt-barrier" => |site: &Self| site.values().map(|[value]| value.clone()),
            "call" => Self::call,
            "custom-call" => Self::custom_call,
            "while" => Self::repeat,
            "conditional" => Self::conditional,
            "after-all" => Self::after_all,
            "infeed" => Self::infeed,
            "outfeed" => Self::outfeed,
            "reduce" => Self::reduce,
            "reduce-window" => Self::reduce_window,
            _ => |site: &Self| site.lower_array().map(Value::Array),
        };
        let value = lower(self)?;
        self.attributes.check_all_read()?;
        require!(value.has_shape(shape), "it is declared as {shape}, but `{opcode}` gives {value}");
        Ok(value)
    }

    fn lower_array(&self) -> Result<Array<'g>> {
        let lower = match self.instruction.opcode {
            "constant" => Self::constant,
            "iota" => Self::iota,
            "broadcast" => Self::broadcast,
            "reshape" => Self::reshape,
            "transpose" => Self::transpose,
            "reverse" => Self::reverse,
            "slice" => Self::slice,
            "concatenate" => Self::concatenate,
            "pad" => Self::pad,
            "dynamic-slice" => Self::dynamic_slice,
            "dynamic-update-slice" => Self::dynamic_update_slice,
            "gather" => Self::gather,
            "convert" => Self::convert,
            "bitcast-convert" => Self::bitcast_convert,
            "dot" => Self::dot,
            "convolution" => Self::convolution,
            "fft" => Self::fft,
            _ => Self::elementwise,
        };
        lower(self)
    }

    /// The declared shape.
    fn shape(&self) -> Result<&'a ArrayShape> {
        Ok(self.instruction.shape.as_array()?)
    }

    fn values<const N: usize>(&self) -> Result<[&'a Value<'g>; N]> {
        let Ok(values) = self.operands[..].try_into() else {
            refuse!(InvalidArgument, "expected {N} operands, found {}", self.operands.len());
        };
        Ok(values)
    }

    fn all_arrays(&self) -> Result<Vec<&'a Array<'g>>> {
        self.operands.iter().map(|value| value.array()).collect()
    }

    fn arrays<const N: usize>(&self) -> Result<[&'a Array<'g>; N]> {
        let arrays = self.values::<N>().and_then(|_| self.all_arrays())?;
        Ok(std::array::from_fn(|index| arrays[index]))
    }

    /// An attribute that lists distinct dimensions below `rank`.
    fn dimensions(&self, key: &str, rank: usize) -> Result<Vec<usize>> {
        let dims = self.attributes.sizes(key)?;
        others(&dims, rank).map(|_| dims)
    }
}

/// The dimensions below `rank` that are not among `dims`, which must be distinct and below it too.
fn others(dims: &[usize], rank: usize) -> Result<Vec<usize>> {
    let mut is_named = vec![false; rank];
    for &dim in dims {
        require!(dim < rank, "there is no dimension {dim} in an array of rank {rank}");
        require!(!std::mem::replace(&mut is_named[dim], true), "dimension {dim} is named twice");
    }
    Ok((0..rank).filter(|&dim| !is_named[dim]).collect())
}
