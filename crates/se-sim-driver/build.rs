//! Keeps the library mapped after `dlclose`: its threads and its exit check outlive any one user.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
