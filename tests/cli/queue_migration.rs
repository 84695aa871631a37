//! A queue of format 1 is migrated whole.
