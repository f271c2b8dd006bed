//! Whole-system tests that drive real processes.
