//! Safetensors checkpoints, read through a memory map.
