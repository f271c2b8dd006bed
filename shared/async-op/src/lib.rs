//! Azure's long-running operations as a pure state machine and its driver.
