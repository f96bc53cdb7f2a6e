//! Tests that cross services, on a real control plane.
