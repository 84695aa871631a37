//! `leaky status`, `retry` and `cancel` on the jobs of a queue and of a batch.
