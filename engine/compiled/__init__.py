"""What the kernels are built with: numba, a SIMD number type and C-like structs."""
