//! Links GCC's unwinder into the binary. Rust would otherwise load it from `libgcc_s.so`, which
//! takes a tenth of the time that leaky needs to start.

#[expect(unsafe_code, reason = "the block is empty, and only names a library")]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
