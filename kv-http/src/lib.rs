//! The wire types of kv serve, and the backend that talks to it.
