//! The Lazuli command line.
