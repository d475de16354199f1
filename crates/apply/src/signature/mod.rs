//! OpenSSH signatures (SSHSIG), and whose signatures count.

mod key;
mod revoked;
mod signers;
mod sshsig;
mod trust;

pub use key::{SigningKey, throwaway_key};
pub use sshsig::*;
pub(crate) use trust::Signer;
pub use trust::Trust;
