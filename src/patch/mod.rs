//! The patch format and its arithmetic.
