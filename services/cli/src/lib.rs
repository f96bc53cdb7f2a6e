//! The tenon command.
