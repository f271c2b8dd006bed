//! Keeps AKS clusters and agent pools as declared.
