//! A provider whose machines are fake Nodes.

pub mod catalog;
