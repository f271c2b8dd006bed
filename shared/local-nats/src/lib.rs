//! Obtains nats-server and runs it as a child process.
