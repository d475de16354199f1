"""The native part of ldede_patch, built for NVIDIA's GPUs. Import ldede_patch, which finds it."""
