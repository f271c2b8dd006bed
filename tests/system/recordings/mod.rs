//! Azure's recorded answers, served over HTTPS to the real client, services and state machine.
//!
//! The recordings are the `*.jsonl` files in the folder that `LAZULI_RECORDINGS` names. Nothing here
//! knows any one of them: what is expected is worked out from the recording itself.

mod declared;
mod playback;
mod reads;
mod recording;
mod writes;
