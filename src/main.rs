fn main() -> std::process::ExitCode {
    #[cfg(static_glibc)]
    use_only_built_in_name_services();
    rackboot::cli::main()
}

/// A static glibc would load the modules that nsswitch.conf names, and crash in those of another
/// version.
#[cfg(static_glibc)]
#[expect(unsafe_code, reason = "no crate wraps this function")]
fn use_only_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in
        [(c"hosts", c"files dns"), (c"passwd", c"files"), (c"group", c"files")]
    {
        // SAFETY: both are static C strings, and no other thread exists yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
