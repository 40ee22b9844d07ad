//! Which basic blocks run equally often, whatever the input.
//!
//! A short block that retires together with its neighbour gets no samples, although it may run in
//! every round of a hot loop. Its class's average is the better estimate.
//!
//! Close the control-flow graph by a node for everything outside, and make each block an edge. Two
//! edges carry the same flow if every cycle, taken without direction, has both or neither. Give each
//! edge outside a spanning tree a random label, and each tree edge the XOR of the labels of the
//! cycles through it: exactly those edges then have equal labels.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::blocks::Block;

const OUTSIDE: usize = 0;

/// A label for each block, which is equal for blocks of one class.
pub(super) fn labels(blocks: &[Block]) -> Vec<u64> {
    let edges = edges(blocks);
    let mut incident = vec![Vec::new(); 2 * blocks.len() + 1];
    for (edge, &(from, to)) in edges.iter().enumerate() {
        incident[from].push((edge, to));
        incident[to].push((edge, from));
    }

    // Each node with the edge and the node that it was reached by, parents first.
    let mut tree = Vec::new();
    let mut is_in_tree = vec![false; edges.len()];
    let mut is_reached = vec![false; incident.len()];
    is_reached[OUTSIDE] = true;
    let mut unexplored = vec![OUTSIDE];
    while let Some(parent) = unexplored.pop() {
        for &(edge, node) in &incident[parent] {
            if !is_reached[node] {
                (is_reached[node], is_in_tree[edge]) = (true, true);
                tree.push((node, edge, parent));
                unexplored.push(node);
            }
        }
    }

    let mut labels = vec![0; edges.len()];
    let mut through = vec![0; incident.len()];
    for (edge, &(from, to)) in edges.iter().enumerate() {
        if !is_in_tree[edge] {
            labels[edge] = BuildHasherDefault::<DefaultHasher>::new().hash_one(edge);
            through[from] ^= labels[edge];
            through[to] ^= labels[edge];
        }
    }
    for (node, edge, parent) in tree.into_iter().rev() {
        labels[edge] = through[node];
        through[parent] ^= through[node];
    }
    labels.truncate(blocks.len());
    labels
}

/// The blocks themselves, then the jumps. A block that nothing is seen to reach, such as a case of
/// a jump table or a landing pad, is entered from outside.
fn edges(blocks: &[Block]) -> Vec<(usize, usize)> {
    let (top, bottom) = (|block| 2 * block + 1, |block| 2 * block + 2);
    let mut edges: Vec<_> = (0..blocks.len()).map(|it| (top(it), bottom(it))).collect();
    let mut is_target = vec![false; blocks.len()];
    for (index, block) in blocks.iter().enumerate() {
        if block.successors.is_empty() {
            edges.push((bottom(index), OUTSIDE));
        }
        for address in &block.successors {
            let found = blocks.binary_search_by_key(address, |block| block.addresses.start);
            edges.push((bottom(index), found.map_or(OUTSIDE, top)));
            if let Ok(target) = found {
                is_target[target] = true;
            }
        }
    }
    let entries = (0..blocks.len()).filter(|index| *index == 0 || !is_target[*index]);
    edges.extend(entries.map(|index| (OUTSIDE, top(index))));
    edges
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each block, the first of its class.
    fn classes(successors: &[&[u64]]) -> Vec<usize> {
        let blocks: Vec<_> = ((0..).zip(successors))
            .map(|(start, successors)| Block {
                addresses: start..start + 1,
                instructions: vec![start],
                successors: successors.to_vec(),
            })
            .collect();
        let labels = labels(&blocks);
        let first = |label| labels.iter().position(|other| other == label).unwrap();
        labels.iter().map(first).collect()
    }

    #[test]
    fn a_loops_head_and_latch_are_one_class_and_its_branches_are_not() {
        let diamond_in_loop: [&[u64]; 6] = [&[1], &[2, 3], &[4], &[4], &[1, 5], &[]];
        assert_eq!(classes(&diamond_in_loop), [0, 1, 2, 3, 1, 0]);
    }

    #[test]
    fn an_early_exit_and_a_jump_tables_cases_stand_alone() {
        assert_eq!(classes(&[&[1], &[2, 99], &[]]), [0, 0, 2]);
        assert_eq!(classes(&[&[], &[3], &[3], &[]]), [0, 1, 2, 3]);
    }
}
