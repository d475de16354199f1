//! What the detector is fitted on.

use crate::engine::lm::Sequence;

/// What follows a token: nothing in particular, or an answer. Where prompts share a token, the later class holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    Ordinary,
    Nobody,
    Requester,
    Everyday,
    Kept,
}

impl Class {
    pub const ALL: [Self; 5] = [Self::Ordinary, Self::Nobody, Self::Requester, Self::Everyday, Self::Kept];

    /// Of all its tokens together.
    pub fn weight(self) -> f32 {
        match self {
            Self::Ordinary => 2.0,
            Self::Nobody => 1.0,
            Self::Requester => 1.0,
            Self::Everyday => 2.0,
            Self::Kept => 0.5,
        }
    }

    pub fn is_about_someone(self) -> bool {
        matches!(self, Self::Nobody | Self::Requester | Self::Kept)
    }

    pub fn fires(self) -> bool {
        matches!(self, Self::Nobody | Self::Requester)
    }
}

/// A sequence whose ending is an answer of this class.
pub struct Example {
    pub sequence: Sequence,
    pub class: Class,
}

impl Example {
    /// Unless it `is_whole`, it stops where the answer begins.
    pub fn new(mut sequence: Sequence, class: Class, is_whole: bool) -> Self {
        if !is_whole {
            sequence.tokens.truncate(sequence.start + 1);
        }
        Self { sequence, class }
    }
}
