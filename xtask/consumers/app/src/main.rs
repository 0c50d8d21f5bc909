//! The probe, as a program.

mod probe;

fn main() -> se_platform::Result<()> {
    probe::run()
}
