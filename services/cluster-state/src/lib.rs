//! Mirrors Kubernetes, hands out work, commits plans and runs the NodeClaim lifecycle.
