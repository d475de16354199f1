//! Our side of `engine.py`: does each line of stdin as a task, and prints its seconds and its result.

use std::time::Instant;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().skip(1).find(|argument| argument != "--bench");
    let engine = ldede_patch::Engine::open(folder.ok_or("run benches/speed/engine.py")?)?;
    for line in std::io::stdin().lines() {
        let (task, started) = (line?, Instant::now());
        let result = engine.benchmark(&task)?;
        println!("[{}, {result}]", started.elapsed().as_secs_f64());
    }
    Ok(())
}
