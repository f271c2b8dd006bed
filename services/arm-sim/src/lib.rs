//! A local Azure Resource Manager for tests and trials.
