//! Tuples, calls, loops, branches and feeds.

use se_transfer::{ElementType, Shape};

use super::Site;
use super::value::{Value, memory};
use crate::builder::{Builder, Flat};
use crate::fault::{Result, refuse, require};
use crate::graph::Op;
use crate::hlo::Computation;
use crate::scalar::Type;

impl<'g> Site<'_, 'g> {
    pub(super) fn tuple_element(&self) -> Result<Value<'g>> {
        let ([tuple], index) = (self.values()?, self.attributes.size("index")?);
        match tuple {
            Value::Tuple(children) if index < children.len() => Ok(children[index].clone()),
            _ => refuse!(InvalidArgument, "{tuple} has no element {index}"),
        }
    }

    pub(super) fn call(&self) -> Result<Value<'g>> {
        let callee = self.context.find(self.attributes.callee("to_apply")?)?;
        self.context.inline(self.builder, callee, &self.operands)
    }

    /// Notes on sharding mean nothing on one device. JAX adds one to each random key that it is given.
    pub(super) fn custom_call(&self) -> Result<Value<'g>> {
        let target = self.attributes.optional("custom_call_target").unwrap_or_default();
        let target = target.trim_matches('"');
        if !matches!(target, "Sharding" | "xla.sdy.FuncResultSharding") {
            refuse!(Unsupported, "the operation `custom-call` is not supported for `{target:.80}`");
        }
        self.attributes.optional("custom_call_has_side_effect");
        self.values().map(|[value]| value.clone())
    }

    /// The verdict of a loop's condition on `state`, and then the state itself.
    fn tested<'b>(&self, builder: &'b Builder, state: &Value<'b>) -> Result<Vec<Flat<'b>>> {
        let condition = self.context.find(self.attributes.callee("condition")?)?;
        let verdict = self.context.inline(builder, condition, &[state])?;
        verdict.array()?.expect_scalar(ElementType::Pred, "the condition's result")?;
        let mut memory = Vec::new();
        verdict.to_memory(&mut memory);
        state.to_memory(&mut memory);
        Ok(memory)
    }

    pub(super) fn repeat(&self) -> Result<Value<'g>> {
        let ([first], shape) = (self.values()?, &self.instruction.shape);
        let body = self.context.find(self.attributes.callee("body")?)?;
        require!(first.has_shape(shape), "it is declared as {shape}, and starts with {first}");
        body.accepts(&[first])?;
        self.check_result(body)?;
        let inputs = self.tested(self.builder, first)?;

        let inner = Builder::new(self.builder.target);
        inner.parameter(Type::PRED, 1);
        let next = self.context.inline(&inner, body, &[&body.declare(&inner)?[0]])?;
        let body = inner.finish(&self.tested(&inner, &next)?);
        let results = body.results.clone();

        let types: Vec<_> = inputs.iter().map(|input| (input.ty, input.len)).collect();
        let parts = self.builder.add_many(Op::While(body.into()), &inputs, &types);
        // What the body passes on unchanged need not wait for the loop.
        let last = |index| if results[index] == index { inputs[index] } else { parts[index] };
        Ok(Value::from_memory(shape, &mut (1..inputs.len()).map(last)))
    }

    fn check_result(&self, callee: &Computation<'_>) -> Result<()> {
        let (name, result, shape) = (callee.name, callee.result_shape(), &self.instruction.shape);
        require!(result.is_compatible(shape), "`{name:.80}` gives {result}, not {shape}");
        Ok(())
    }

    pub(super) fn conditional(&self) -> Result<Value<'g>> {
        let (names, operands) = (self.attributes.branches()?, self.operands.len());
        require!(!names.is_empty(), "it has no branches");
        require!(
            operands == names.len() + 1,
            "it has {} branches and {operands} operands",
            names.len()
        );
        let selector = self.operands[0].array()?;
        let mut index = selector.flat()[0];
        if selector.element == ElementType::Pred && selector.rank() == 0 && names.len() == 2 {
            index = (index ^ 1).cast(Type::S32);
        } else {
            selector.expect_scalar(ElementType::S32, "the index")?;
        }

        let (mut inputs, mut branches) = (vec![index], Vec::new());
        for (name, operand) in names.into_iter().zip(&self.operands[1..]) {
            let branch = self.context.find(name)?;
            branch.accepts(&[operand])?;
            self.check_result(branch)?;
            operand.to_memory(&mut inputs);
            branches.push(self.context.graph(branch)?);
        }
        self.with_parts(Op::Case(branches), &inputs)
    }

    /// Adds an operation whose parts make the declared shape.
    fn with_parts(&self, op: Op, inputs: &[Flat<'_>]) -> Result<Value<'g>> {
        let shape = &self.instruction.shape;
        let parts = self.builder.add_many(op, inputs, &memory(shape)?);
        Ok(Value::from_memory(shape, &mut parts.into_iter()))
    }

    /// Tokens hold nothing: feeds keep the order of the text, which is one that the tokens allow.
    pub(super) fn after_all(&self) -> Result<Value<'g>> {
        self.operands.iter().try_for_each(|operand| expect_token(operand)).map(|()| Value::Token)
    }

    pub(super) fn infeed(&self) -> Result<Value<'g>> {
        self.values().and_then(|[token]| expect_token(token))?;
        match &self.instruction.shape {
            Shape::Tuple(pair) if let [data, Shape::Token] = &pair[..] => {
                self.with_parts(Op::Infeed(row_major(data)?.into()), &[])
            }
            shape => refuse!(InvalidArgument, "it is declared as {shape}, not as data and a token"),
        }
    }

    pub(super) fn outfeed(&self) -> Result<Value<'g>> {
        let ([data, token], mut inputs) = (self.values()?, Vec::new());
        expect_token(token)?;
        let shape = self.attributes.shape("outfeed_shape")?;
        require!(data.has_shape(&shape), "`outfeed_shape` is {shape}, and the data is {data}");
        memory(&shape)?;
        data.to_memory(&mut inputs);
        self.builder.add_many(Op::Outfeed(row_major(&shape)?.into()), &inputs, &[]);
        Ok(Value::Token)
    }
}

fn expect_token(value: &Value<'_>) -> Result<()> {
    require!(matches!(value, Value::Token), "expected a token, found {value}");
    Ok(())
}

fn row_major(shape: &Shape) -> se_core::Result<Shape> {
    match shape {
        Shape::Token => Ok(Shape::Token),
        Shape::Array(array) => Ok(array.to_row_major().into()),
        Shape::Tuple(children) => {
            Shape::tuple(children.iter().map(row_major).collect::<se_core::Result<Vec<_>>>()?)
        }
    }
}
