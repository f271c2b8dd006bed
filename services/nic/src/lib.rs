//! Keeps network interfaces as declared.
