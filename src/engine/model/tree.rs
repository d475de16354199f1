//! A batch as a tree of tokens.
//!
//! Each token is one row, and attends to itself and its ancestors. So a batch has no padding,
//! sequences that begin alike share that beginning, and a beam is only a branch.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug)]
pub(super) struct Node {
    pub token: u32,
    pub position: u32,
    parent: Option<u32>,
}

#[derive(Debug, Default)]
pub struct Tree {
    pub(super) nodes: Vec<Node>,
    children: HashMap<(Option<u32>, u32), u32>,
}

impl Tree {
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// The row of `token` after `parent`, which is added if it is new.
    pub fn child(&mut self, parent: Option<u32>, token: u32) -> u32 {
        *self.children.entry((parent, token)).or_insert_with(|| {
            let position = parent.map_or(0, |parent| self.nodes[parent as usize].position + 1);
            self.nodes.push(Node { token, position, parent });
            self.nodes.len() as u32 - 1
        })
    }

    /// Adds a sequence, and gives the row of each of its tokens.
    pub fn add(&mut self, tokens: &[u32]) -> Vec<u32> {
        let mut last = None;
        tokens.iter().map(|&token| *last.insert(self.child(last, token))).collect()
    }

    /// Adds a sequence that shares no row with earlier ones, for a gradient of its own.
    pub fn add_apart(&mut self, tokens: &[u32]) -> Vec<u32> {
        self.children.clear();
        self.add(tokens)
    }

    /// A row and its ancestors.
    pub(super) fn lineage(&self, row: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(row), |&row| self.nodes[row as usize].parent)
    }
}

/// Splits `items` into runs of at most `budget` in total `size`; a larger item goes alone.
pub fn batches<T>(items: &[T], budget: usize, size: impl Fn(&T) -> usize) -> impl Iterator<Item = &[T]> {
    let mut rest = items;
    std::iter::from_fn(move || {
        let mut total = size(rest.first()?);
        let fitting = rest[1..].iter().take_while(|item| {
            total += size(item);
            total <= budget
        });
        rest.split_off(..1 + fitting.count())
    })
}
