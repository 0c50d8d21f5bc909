// Sets the condition of a graph's conditional node to a value in device memory, or to `last` if that is
// less. The value has `bytes` bytes: 1 or 4. Launch one thread.

// The driver supplies it when it loads the code.
extern "C" __device__ void cudaGraphSetConditional(unsigned long long condition, unsigned value);

extern "C" __global__ void se_choose(unsigned long long condition, const void* at, unsigned bytes,
                                     unsigned last) {
  const unsigned value = bytes == 1 ? *(const unsigned char*)at : *(const unsigned*)at;
  cudaGraphSetConditional(condition, value < last ? value : last);
}
