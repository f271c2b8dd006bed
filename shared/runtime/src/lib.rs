//! Settings, telemetry, health and shutdown for every Lazuli program.
