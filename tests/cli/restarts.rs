//! What a restart carries over, in a queue and in a batch.
