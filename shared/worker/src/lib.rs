//! The loop that every resource service runs.
