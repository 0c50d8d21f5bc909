use serde_json::Value;

use crate::Folder;

#[test]
fn json_gives_each_platform_its_devices_or_a_reason() {
    let platforms: Vec<Value> = serde_json::from_str(&Folder::new().run("devices --json")).unwrap();
    for platform in &platforms {
        let available = platform["available"].as_bool().unwrap();
        assert_eq!(platform["devices"].as_array().unwrap().is_empty(), !available);
        assert_eq!(platform["reason"].is_string(), !available);
    }
    let host = platforms.iter().find(|platform| platform["name"] == "host").unwrap();
    assert_eq!(host["devices"][0]["architecture"]["isa"], std::env::consts::ARCH);
}

#[test]
fn text_numbers_the_devices_of_each_platform() {
    assert!(Folder::new().run("devices").contains("host\n  0: "));
}
