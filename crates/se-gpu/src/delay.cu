// Holds its stream until the host sets flag[0], or for `timeout` ticks and then sets flag[1].
// `flag` is pinned host memory. Launch one thread.

static __device__ unsigned long long ticks() {
#ifdef __CUDA_ARCH__
  unsigned long long nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
#else
  return wall_clock64();
#endif
}

extern "C" __global__ void se_delay(volatile unsigned* flag, unsigned long long timeout) {
  const unsigned long long start = ticks();
  while (flag[0] == 0) {
    if (ticks() - start >= timeout) {
      flag[1] = 1;
      return;
    }
  }
}
