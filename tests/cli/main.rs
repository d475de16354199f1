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
mod project;
#[cfg(feature = "engine")]
mod record;
mod run;
#[cfg(feature = "cards")]
mod sheets;
#[cfg(feature = "cards")]
mod signals;
