//! The provider for AKS.
