//! The `tenon` command, run as a user runs it.

mod conformance;
mod control_plane;
mod convert;
mod dumps;
mod features;
mod files;
mod install;
mod size;
mod snapshot;
mod support;
mod up;
mod workloads;
