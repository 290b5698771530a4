"""WGSL, the shading language of wgpu, from the loop IR."""
