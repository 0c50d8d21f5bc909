//! A loop between the device's feeds.

use anyhow::Result;
use se_compiler::Executable;
use se_core::Executor;
use se_transfer::{ArrayLiteral, Infeed, Literal, Outfeed, ShapedBuffer};

crate::on_each_device!(a_loop_sends_running_totals_until_it_is_told_to_stop);

const TOTALS: &str = "HloModule totals
more { s = (pred[], f32[2], token[]) parameter(0) ROOT go = pred[] get-tuple-element(s), index=0 }
step {
  s = (pred[], f32[2], token[]) parameter(0)
  total = f32[2] get-tuple-element(s), index=1
  before = token[] get-tuple-element(s), index=2
  fed = ((f32[2], pred[]), token[]) infeed(before)
  item = (f32[2], pred[]) get-tuple-element(fed), index=0
  x = f32[2] get-tuple-element(item), index=0
  go = pred[] get-tuple-element(item), index=1
  sum = f32[2] add(total, x)
  between = token[] get-tuple-element(fed), index=1
  after = token[] outfeed(sum, between), outfeed_shape=f32[2]{0}
  ROOT next = (pred[], f32[2], token[]) tuple(go, sum, after)
}
ENTRY main {
  yes = pred[] constant(true)
  zeros = f32[2] constant({0, 0})
  first = token[] after-all()
  start = (pred[], f32[2], token[]) tuple(yes, zeros, first)
  end = (pred[], f32[2], token[]) while(start), condition=more, body=step
  ROOT last = token[] get-tuple-element(end), index=2
}";

fn a_loop_sends_running_totals_until_it_is_told_to_stop(executor: &Executor) -> Result<()> {
    let (infeed, outfeed, stream) =
        (Infeed::of(executor)?, Outfeed::of(executor)?, executor.stream()?);
    let results = Executable::compile(executor, "totals.hlo", TOTALS)?
        .run(&stream, &[] as &[ShapedBuffer])?;
    for (x, total) in [(1f32, 1f32), (2.0, 3.0), (3.0, 6.0)] {
        let go = ArrayLiteral::scalar(se_transfer::Pred::from(x < 3.0));
        infeed.push(&Literal::tuple([
            ArrayLiteral::from_slice(&[2], &[x, -x])?.into(),
            go.into(),
        ])?)?;
        assert_eq!(outfeed.receive()?.as_array()?.to_vec::<f32>()?, [total, -total]);
    }
    stream.synchronize()?;
    assert!(results.is_empty() && outfeed.is_empty());
    Ok(())
}
