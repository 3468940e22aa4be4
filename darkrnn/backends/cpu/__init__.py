"""Private. The primitives as Numba kernels, in float32."""
