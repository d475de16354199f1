//! The command as users run it. One binary, so that it is linked once.

#[cfg(feature = "engine")]
mod analysis;
mod bytes;
#[cfg(feature = "hub")]
mod http;
#[cfg(feature = "hub")]
mod hub;
mod manual;
#[cfg(feature = "engine")]
mod record;
mod run;
mod sheets;
mod signals;
