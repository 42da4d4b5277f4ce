//! Checks the contract under crashes, cuts and failover.
