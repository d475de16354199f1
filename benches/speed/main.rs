//! Our side of `engine.py`: does each line of stdin as a task, and prints its seconds and its result.

use std::time::Instant;

use ldede_patch::{Engine, Hardware};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().skip(1).find(|argument| argument != "--bench");
    let mut hardware = Hardware::default();
    hardware.device = std::env::var("LDEDE_PATCH_DEVICE").as_deref().unwrap_or("cpu").parse()?;
    let engine = Engine::open_on(folder.ok_or("run benches/speed/engine.py")?, hardware)?;
    for line in std::io::stdin().lines() {
        let (task, started) = (line?, Instant::now());
        let result = engine.benchmark(&task)?;
        println!("[{}, {result}]", started.elapsed().as_secs_f64());
    }
    Ok(())
}
