//! The HTTP client, which is blocking.

use std::sync::Arc;
use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

/// A client that gives up on a server that has been silent for `timeout`.
///
/// It trusts the system's certificates, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, and uses the proxy
/// that the usual variables name. It follows no redirect and takes no status for an error: the caller decides.
pub(crate) fn client(timeout: Duration) -> Agent {
    settings(timeout).build().new_agent()
}

/// As [`client`], but it goes through no proxy, and a whole request may take no longer than `timeout`.
pub fn direct_client(timeout: Duration) -> Agent {
    settings(timeout).proxy(None).timeout_global(Some(timeout)).build().new_agent()
}

fn settings(timeout: Duration) -> ConfigBuilder<AgentScope> {
    // A store that cannot be read trusts nobody, which the first HTTPS request reports.
    let roots = rustls_native_certs::load_native_certs().certs;
    // rustls prefers aws-lc for its post-quantum key exchange, but that takes minutes to build.
    #[allow(deprecated)]
    let cryptography = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned())))
        .unversioned_rustls_crypto_provider(Arc::new(cryptography))
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("ldede-patch/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(Some(timeout))
        .timeout_connect(Some(timeout))
        .timeout_per_read(Some(timeout))
        .timeout_per_write(Some(timeout))
}
