//! Lazuli on NATS: subjects, streams, records, leases and the client.
