//! Our side of `run.py`: for each line of token ids in JSON on stdin, times one pass.

use std::time::Instant;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().skip(1).find(|argument| argument != "--bench");
    let engine = ldede_patch::Engine::open(folder.ok_or("run benches/passes/run.py")?)?;
    for line in std::io::stdin().lines() {
        let (texts, started): (Vec<Vec<u32>>, _) = (serde_json::from_str(&line?)?, Instant::now());
        let (loss, length) = engine.forward_and_backward(&texts)?;
        println!("{} {loss} {length}", started.elapsed().as_secs_f64());
    }
    Ok(())
}
