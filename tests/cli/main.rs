//! The command as users run it. One binary, so that it is linked once.

#[cfg(feature = "engine")]
mod analysis;
mod bytes;
mod run;
mod sheets;
