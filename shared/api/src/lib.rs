//! Lazuli's messages, the manifest reader, validation and the item graph.
