//! Real Redis and NATS servers, and a faulty network, on loopback for tests.
