//! The `tenon` command, run as a user runs it.

mod catalog;
mod conformance;
mod control_plane;
mod convert;
mod devices;
mod dumps;
mod features;
mod files;
mod install;
mod settled;
mod simulate;
mod size;
mod snapshot;
mod support;
mod up;
mod workloads;
