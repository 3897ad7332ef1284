// Marks a function that CUDA kernels share with host code, and so with the CPU tests.
#pragma once

#ifdef __CUDACC__
#define MEGALITH_HOST_DEVICE __host__ __device__
#else
#define MEGALITH_HOST_DEVICE
#endif
