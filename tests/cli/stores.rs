//! Runs one check against each kind of store.

/// Makes a test for files and one for Redis of each function, which takes a sandbox and the
/// options that choose the name `x` in that store.
macro_rules! in_each_store {
    ($($check:ident),+ $(,)?) => {
        mod in_files {
            $(#[test]
            fn $check() {
                super::$check(&crate::sandbox::Sandbox::new(), "--shared x");
            })+
        }

        #[cfg(feature = "redis")]
        mod in_redis {
            $(#[test]
            fn $check() {
                let redis = crate::redis::Redis::start(&[]);
                let name = format!("--shared x --store {}", redis.url());
                super::$check(&crate::sandbox::Sandbox::new(), &name);
            })+
        }
    };
}

pub(crate) use in_each_store;
