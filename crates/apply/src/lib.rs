//! Changes a checkpoint by a signed patch, without loading the model, and audits the record of that.

pub mod audit;
pub mod checkpoint;
pub mod patch;
pub mod scan_file;
pub mod signature;
pub mod store;
pub mod tensors;
