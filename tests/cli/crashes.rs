//! Kills leaky and fails its writes and syncs, under a batch's log and under a queue alike.
//!
//! `LEAKY_CRASH_SEEDS=FROM..TO` chooses the seeds of the random crashes.

mod at_random;
mod at_steps;
mod syncs;
mod trial;

/// Makes a test for a batch and one for a queue of each function, which takes the kind of store.
macro_rules! in_batch_and_queue {
    ($($check:ident),+ $(,)?) => {
        $(mod $check {
            use crate::crashes::trial::Store;

            #[test]
            #[ignore = "needs strace"]
            fn in_a_batch() {
                super::$check(Store::Batch);
            }

            #[test]
            #[ignore = "needs strace"]
            fn in_a_queue() {
                super::$check(Store::Queue);
            }
        })+
    };
}

use in_batch_and_queue;
