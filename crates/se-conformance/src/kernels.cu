// The suite's kernels. This is CUDA and HIP source, and also C++ for a shared library with the host
// kernel ABI. It includes nothing, since run-time compilers have no headers.

typedef unsigned int u32;
typedef unsigned long long u64;

#ifndef VERSION
#define VERSION 1
#endif

#if defined(__CUDACC__) || defined(__HIPCC__) || defined(__HIPCC_RTC__)

#define HAS_BLOCKS
#define GLOBAL __device__
#define KERNEL(name, ...) extern "C" __global__ void name(__VA_ARGS__)

#else

struct Dim { u64 x, y, z; };
struct Arg { void* data; u64 bytes; };
struct Frame { const Dim *groups, *id; u64 count; const Arg* args; };

static const Dim threadIdx = {0, 0, 0}, blockDim = {1, 1, 1};
#define blockIdx (*frame->id)
#define gridDim (*frame->groups)

template <class T> static T take(const Arg& arg, T*) { return *static_cast<const T*>(arg.data); }
template <class T> static T* take(const Arg& arg, T**) { return static_cast<T*>(arg.data); }

template <class... A> static const void* call(void (*body)(const Frame*, A...), const Frame* frame) {
  if (frame->count != sizeof...(A)) return frame;
  // Braces evaluate from left to right, which a call's parentheses need not.
  struct InOrder {
    InOrder(void (*body)(const Frame*, A...), const Frame* frame, A... args) { body(frame, args...); }
  };
  const Arg* next = frame->args;
  InOrder{body, frame, take(*next++, static_cast<A*>(nullptr))...};
  return nullptr;
}

#define GLOBAL
#define KERNEL(name, ...)                                                              \
  static void name##_body(const Frame*, __VA_ARGS__);                                  \
  extern "C" const void* name(const Frame* frame) { return call(name##_body, frame); } \
  static void name##_body(const Frame* frame, __VA_ARGS__)

#endif

#define FOR_EACH(i, n) \
  for (u64 i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += gridDim.x * blockDim.x)

// These two do not commute, so their results show the order in which they ran.
KERNEL(advance, u32 salt, u32 n, u32* y) { FOR_EACH(i, n) y[i] = y[i] * 31 + salt; }
KERNEL(blend, u32 salt, u32 n, const u32* x, u32* y) { FOR_EACH(i, n) y[i] = y[i] * 31 + x[i] + salt; }

// Takes one off a count, if any is left, and says whether more is.
KERNEL(count_down, u32* left, unsigned char* more) { *left -= *left > 0, *more = *left > 0; }

// The first element counts the others.
KERNEL(append, u32 value, u32* entries) { entries[++entries[0]] = value; }

// Each thread counts its visit, and notes its group's and its own coordinates.
KERNEL(visit, u32* out) {
  u64 group = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  u64 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  u32* mine = out + 7 * (group * blockDim.x * blockDim.y * blockDim.z + thread);
  mine[0] += 1;
  mine[1] = blockIdx.x, mine[2] = blockIdx.y, mine[3] = blockIdx.z;
  mine[4] = threadIdx.x, mine[5] = threadIdx.y, mine[6] = threadIdx.z;
}

KERNEL(widen, unsigned char a, u64 b, unsigned short c, double d, float e, const u32* maybe, u64* out) {
  out[0] = a, out[1] = b, out[2] = c, out[3] = (u64)d, out[4] = (u64)e, out[5] = maybe ? *maybe : 0;
}

struct Particle { double mass; float position[5]; u32 id; };
KERNEL(shift, Particle by, u32 n, Particle* particles) {
  FOR_EACH(i, n) {
    particles[i].mass += by.mass, particles[i].id += by.id;
    for (int axis = 0; axis < 5; ++axis) particles[i].position[axis] += by.position[axis];
  }
}

struct Job { const u32* x; u32* y; u64 n; };
KERNEL(double_packed, Job job) { FOR_EACH(i, job.n) job.y[i] = 2 * job.x[i]; }

// Inverts a byte at any offset from argument 2 or 3.
KERNEL(poke, u32 which, long long at, unsigned char* x, unsigned char* y) { (which == 2 ? x : y)[at] ^= 255; }

KERNEL(version, u32* out) { *out = VERSION; }

extern "C" { GLOBAL u32 counters[4] = {1, 2, 3, 4}; }
KERNEL(bump, u32 by) { FOR_EACH(i, 4) counters[i] += by; }

#ifdef HAS_BLOCKS

KERNEL(reverse_dynamic, u32 n, u32* y) {
  extern __shared__ u32 staged[];
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) staged[i] = y[i];
  __syncthreads();
  for (u32 i = threadIdx.x; i < n; i += blockDim.x) y[i] = staged[n - 1 - i];
}

extern "C" __global__ void __launch_bounds__(64) reverse_64(u32* y) {
  __shared__ u32 fixed[64];
  fixed[threadIdx.x] = y[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = fixed[63 - threadIdx.x];
}

#endif
