//! A provider whose machines are fake Nodes.
