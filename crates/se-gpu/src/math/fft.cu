// The scaling of an inverse transform, which the vendors leave out, as CUDA and HIP source.

typedef unsigned long long u64;

template <class T> static __device__ void scale(const T* x, T* y, u64 len, double factor) {
  u64 step = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < len; i += step) y[i] = x[i] * T(factor);
}

extern "C" __global__ __launch_bounds__(256)
void se_scale_f32(const float* x, float* y, u64 len, double factor) { scale(x, y, len, factor); }

extern "C" __global__ __launch_bounds__(256)
void se_scale_f64(const double* x, double* y, u64 len, double factor) { scale(x, y, len, factor); }
