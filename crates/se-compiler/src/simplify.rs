//! Rewrites that depend on how often a node is used, which the builder cannot know.

use crate::graph::{Graph, Node, Op};
use crate::layout::{Layout, inverse};
use crate::library::Call;

/// Has BLAS write a product in the order that its only user wants, as gradients and attention do.
pub fn simplify(graph: &mut Graph) {
    let mut uses = vec![0usize; graph.nodes.len()];
    let inputs = graph.nodes.iter().flat_map(|node| &node.inputs);
    inputs.chain(&graph.results).for_each(|&input| uses[input] += 1);
    for id in 0..graph.nodes.len() {
        if let Node { op: Op::View(view), inputs, len, .. } = &graph.nodes[id]
            && let source @ Node { op: Op::Library(Call::Product(product)), .. } =
                &graph.nodes[inputs[0]]
            && (uses[inputs[0]], source.len, product.layouts[2].len()) == (1, *len, *len)
            && let Some(layout) = rearranged(&product.layouts[2], view)
        {
            let mut product = product.clone();
            product.layouts[2] = layout;
            graph.nodes[id] = Node { op: Op::Library(Call::Product(product)), ..source.clone() };
        }
    }
}

/// Where to write a batch of matrices so that they are `view` of what `written` gives.
fn rearranged(written: &Layout, view: &Layout) -> Option<Layout> {
    // The orders that keep rows or columns contiguous.
    [[0, 2, 1], [1, 0, 2], [2, 0, 1]].into_iter().find_map(|order| {
        let seen = written.pick(&order);
        (seen.merged() == *view).then(|| Layout::row_major(&seen.dims()).pick(&inverse(&order)))
    })
}
