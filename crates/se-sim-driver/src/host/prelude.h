// The device dialect of C++, for the host's compiler. Like the real run-time compilers, it has no
// standard header to lean on. `__global__`, `__shared__`, `__launch_bounds__` and
// `__cluster_dims__` outlive the preprocessor, and rewrite.rs replaces them.

#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __forceinline__ inline
#define __align__(n) __attribute__((aligned(n)))

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#define SE_VECTORS(name, T)                                                        \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
  struct name##3 { T x, y, z; };                                                   \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };    \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                       \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }               \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
SE_VECTORS(uchar, unsigned char)
SE_VECTORS(int, int)
SE_VECTORS(uint, unsigned)
SE_VECTORS(float, float)
SE_VECTORS(double, double)
typedef uint3 dim3;

static __thread uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = SE_WARP;

namespace se_sim {

// These types mirror grid.rs and library.rs.
enum Pause : unsigned { kBlock, kWarp, kTrap };
struct Block {
  uint3 grid, size, index;
  unsigned started;
  bool backwards;
  void* shared;
  void (*pause)(Pause);
};
struct Param { size_t offset, size; bool is_pointer; };
struct Kernel {
  void (*entry)(Block*, const char*);
  const Param* params;
  size_t count;
  unsigned max_threads, cluster[3];
};

static __thread Block* block;

inline void pause(Pause why) {
  uint3 self = threadIdx;
  block->pause(why);
  threadIdx = self;
}

struct DynamicShared {
  template <class T> operator T*() const { return static_cast<T*>(block->shared); }
};

template <class To, class From> To bits(const From* from) {
  union Bytes { To value; Bytes() {} } to;
  __builtin_memcpy(static_cast<void*>(&to), from, sizeof(To));
  return to.value;
}

template <class T> struct Same { typedef T Type; };
template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T*> = true;
template <size_t... I> struct Indices {};
template <size_t N, size_t... I> struct Count : Count<N - 1, N - 1, I...> {};
template <size_t... I> struct Count<0, I...> { typedef Indices<I...> Type; };

template <class... A> constexpr size_t offset_of(size_t index) {
  size_t sizes[] = {sizeof(A)..., 0}, alignments[] = {alignof(A)..., 1}, at = 0;
  for (size_t i = 0;; at += sizes[i++]) {
    at = (at + alignments[i] - 1) / alignments[i] * alignments[i];
    if (i == index) return at;
  }
}

template <auto F, class Order, class... A> struct Binding;
template <auto F, size_t... I, class... A> struct Binding<F, Indices<I...>, A...> {
  static constexpr Param params[] = {{offset_of<A...>(I), sizeof(A), is_pointer<A>}..., {}};

  // Runs the block's threads that have not started. If one pauses, another call takes the rest.
  static void entry(Block* b, const char* arguments) {
    block = b, gridDim = b->grid, blockDim = b->size, blockIdx = b->index;
    const uint3 size = b->size;
    for (unsigned count = size.x * size.y * size.z; b->started < count;) {
      unsigned t = b->backwards ? count - ++b->started : b->started++;
      threadIdx = {t % size.x, t / size.x % size.y, t / size.x / size.y};
      F(bits<A>(arguments + params[I].offset)...);
    }
  }
};

struct Bounds { long long threads = 1024, blocks = 0, clusters = 0; };
struct Cluster { unsigned x = 0, y = 1, z = 1; };

template <auto F, class... A> constexpr Kernel describe(void (*)(A...), Bounds b, Cluster c) {
  typedef Binding<F, typename Count<sizeof...(A)>::Type, A...> B;
  return {B::entry, B::params, sizeof...(A), unsigned(b.threads), {c.x, c.y, c.z}};
}

template <class T, class Update> T update(T* at, Update change) {
  T old, next;
  __atomic_load(at, &old, __ATOMIC_RELAXED);
  do next = change(old);
  while (!__atomic_compare_exchange(at, &old, &next, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED));
  return old;
}

// `source` maps this thread's place in its group of `width` lanes to the place it reads from.
template <class T, class Source> T shuffle(T value, int width, Source source) {
  static __thread T lanes[1024];
  int self = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  int place = self % width, from = source(place);
  lanes[self] = value;
  pause(kWarp);
  if (from >= 0 && from < width) value = lanes[self - place + from];
  pause(kWarp);
  return value;
}

struct Time { long seconds, nanoseconds; };
extern "C" int read_clock(int, Time*) asm("clock_gettime");
extern "C" int sleep_for(const Time*, Time*) asm("nanosleep");
extern "C" int give_way() asm("sched_yield");

// A kernel that reads a clock is usually waiting, and must not starve the host of a core.
inline long long nanoseconds() {
  give_way();
  Time now;
  read_clock(/* CLOCK_MONOTONIC */ 1, &now);
  return now.seconds * 1000000000LL + now.nanoseconds;
}
inline void sleep(long nanoseconds) {
  Time time = {0, nanoseconds < 1000000 ? nanoseconds : 1000000};
  sleep_for(&time, nullptr);
}
[[noreturn]] inline void trap() { for (;;) pause(kTrap); }

}  // namespace se_sim

#define __builtin_trap() se_sim::trap()
inline void __syncthreads() { se_sim::pause(se_sim::kBlock); }
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_block() { __threadfence(); }
inline void __threadfence_system() { __threadfence(); }
inline long long clock64() { return se_sim::nanoseconds(); }
inline long clock() { return clock64(); }

#ifdef __CUDACC__
[[noreturn]] inline void __trap() { se_sim::trap(); }
inline void __nanosleep(unsigned time) { se_sim::sleep(time); }
inline void __syncwarp(unsigned = ~0u) { se_sim::pause(se_sim::kWarp); }
#define SE_UNMASKED(name)
#else
// 100 MHz, the rate that hipDeviceAttributeWallClockRate reports.
inline long long wall_clock64() { return se_sim::nanoseconds() / 10; }
inline void __builtin_amdgcn_s_sleep(int units) { se_sim::sleep(units * 64); }
#define SE_UNMASKED(name)                                            \
  template <class T> T name(T value, int n, int width = warpSize) {  \
    return name##_sync(~0ull, value, n, width);                      \
  }
#endif

#define SE_SHUFFLE(name, source)                                                                \
  template <class T> T name##_sync(unsigned long long, T value, int n, int width = warpSize) {  \
    return se_sim::shuffle(value, width, [=](int place) { return source; });                    \
  }                                                                                             \
  SE_UNMASKED(name)
SE_SHUFFLE(__shfl, n & (width - 1))
SE_SHUFFLE(__shfl_up, place - n)
SE_SHUFFLE(__shfl_down, place + n)
SE_SHUFFLE(__shfl_xor, place ^ n)

#define SE_ATOMIC(name, result)                                                                  \
  template <class T> T name(T* at, typename se_sim::Same<T>::Type value) {                       \
    return se_sim::update(at, [=](T old) -> T { return result; });                               \
  }                                                                                              \
  template <class T> T name##_system(T* at, typename se_sim::Same<T>::Type value) {              \
    return name(at, value);                                                                      \
  }
SE_ATOMIC(atomicAdd, old + value)
SE_ATOMIC(atomicSub, old - value)
SE_ATOMIC(atomicExch, value)
SE_ATOMIC(atomicMin, value < old ? value : old)
SE_ATOMIC(atomicMax, value > old ? value : old)
SE_ATOMIC(atomicAnd, old & value)
SE_ATOMIC(atomicOr, old | value)
SE_ATOMIC(atomicXor, old ^ value)
SE_ATOMIC(atomicInc, old >= value ? 0 : old + 1)
SE_ATOMIC(atomicDec, old == 0 || old > value ? value : old - 1)
template <class T>
T atomicCAS(T* at, typename se_sim::Same<T>::Type expected, typename se_sim::Same<T>::Type value) {
  return se_sim::update(at, [=](T old) { return old == expected ? value : old; });
}

#define SE_MATH1(name)                                                \
  inline float name##f(float x) { return __builtin_##name##f(x); }    \
  inline float name(float x) { return __builtin_##name##f(x); }       \
  inline double name(double x) { return __builtin_##name(x); }
#define SE_MATH2(name)                                                            \
  inline float name##f(float x, float y) { return __builtin_##name##f(x, y); }    \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); }       \
  inline double name(double x, double y) { return __builtin_##name(x, y); }
SE_MATH1(sqrt) SE_MATH1(cbrt) SE_MATH1(exp) SE_MATH1(exp2) SE_MATH1(expm1) SE_MATH1(log)
SE_MATH1(log2) SE_MATH1(log10) SE_MATH1(log1p) SE_MATH1(sin) SE_MATH1(cos) SE_MATH1(tan)
SE_MATH1(asin) SE_MATH1(acos) SE_MATH1(atan) SE_MATH1(sinh) SE_MATH1(cosh) SE_MATH1(tanh)
SE_MATH1(erf) SE_MATH1(fabs) SE_MATH1(floor) SE_MATH1(ceil) SE_MATH1(trunc) SE_MATH1(round)
SE_MATH1(rint) SE_MATH2(pow) SE_MATH2(atan2) SE_MATH2(fmod) SE_MATH2(fmin) SE_MATH2(fmax)
SE_MATH2(hypot) SE_MATH2(copysign)
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline void sincospi(double x, double* sine, double* cosine) {
  *sine = sin(x * 3.141592653589793), *cosine = cos(x * 3.141592653589793);
}
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sin(x * 3.141592653589793), *cosine = cos(x * 3.141592653589793);
}
inline float rsqrtf(float x) { return 1 / sqrtf(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> T abs(T x) { return x <= 0 ? 0 - x : x; }
template <class A, class B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) { return b > a || a != a ? b : a; }
template <class T> T __ldg(const T* at) { return *at; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline float __int_as_float(int x) { return se_sim::bits<float>(&x); }
inline float __uint_as_float(unsigned x) { return se_sim::bits<float>(&x); }
inline int __float_as_int(float x) { return se_sim::bits<int>(&x); }
inline unsigned __float_as_uint(float x) { return se_sim::bits<unsigned>(&x); }
inline double __longlong_as_double(long long x) { return se_sim::bits<double>(&x); }
inline long long __double_as_longlong(double x) { return se_sim::bits<long long>(&x); }
inline void* memcpy(void* to, const void* from, size_t n) { return __builtin_memcpy(to, from, n); }

extern "C" int printf(const char*, ...);
