//! Any text is refused, or is a shape that prints as text for the same shape.

#![no_main]

use se_transfer::Shape;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok((shape, rest)) = Shape::parse_prefix(text) {
        assert!(text.ends_with(rest));
        assert!(shape.total_device_size() >= shape.device_size());
        assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape);
    }
});
