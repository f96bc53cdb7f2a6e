//! The `tenon` command, and the local control plane that it shares with the tests.

pub mod control_plane;
mod crds;
mod ports;
pub mod process;

pub use crds::install_missing_crds;
pub use ports::free_port;
