//! A folder with `ldede.yaml`, in which commands need no arguments.
//!
//! A project only fills in what a command line leaves out, and then runs the same command. What is due is always read
//! from the audit, so `plan`, `status`, the report and an extract cannot disagree.

mod analysis;
mod changes;
mod due;
mod file;
mod folder;
mod init;
mod reports;

pub(super) use file::{FILE, File};
pub(super) use folder::Project;
pub(super) use init::Init;
