//! The only user of the YAML libraries.
