"""The tuned backend for NVIDIA cards, through CuPy: cuBLAS products and the kernels in the .cu files."""
