//! The `tenon` command, run as a user runs it.

mod control_plane;
