//! Karpenter's custom resources, and Kubernetes objects read into the model.
