// Philox4x32-10, as CUDA and HIP source. A thread makes one block of 16 bytes at a time.

typedef unsigned long long u64;

struct Philox { u64 seed, offset, sequence; };

// In the order of se_core::rng::Distribution.
enum Distribution : unsigned { kBits, kUniformF32, kUniformF64, kNormalF32, kNormalF64 };

static __device__ uint4 philox(u64 seed, u64 block, u64 sequence) {
  unsigned a = block, b = block >> 32, c = sequence, d = sequence >> 32;
  unsigned low = seed, high = seed >> 32;
  for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
    u64 first = 0xD2511F53ull * a, second = 0xCD9E8D57ull * c;
    a = unsigned(second >> 32) ^ b ^ low, b = second;
    c = unsigned(first >> 32) ^ d ^ high, d = first;
  }
  return make_uint4(a, b, c, d);
}

static __device__ float uniform(unsigned word) { return (word >> 8) * 0x1p-24f; }

static __device__ double uniform(unsigned low, unsigned high) {
  return ((u64(high) << 32 | low) >> 11) * 0x1p-53;
}

static __device__ void make_normal(float& u, float& v) {
  float radius = sqrtf(-2 * logf(1 - u)), sine, cosine;
  sincospif(2 * v, &sine, &cosine);
  u = radius * cosine, v = radius * sine;
}

static __device__ void make_normal(double& u, double& v) {
  double radius = sqrt(-2 * log(1 - u)), sine, cosine;
  sincospi(2 * v, &sine, &cosine);
  u = radius * cosine, v = radius * sine;
}

static __device__ uint4 distribute(uint4 w, Distribution distribution) {
  if (distribution == kBits) return w;
  if (distribution == kUniformF32 || distribution == kNormalF32) {
    float a = uniform(w.x), b = uniform(w.y), c = uniform(w.z), d = uniform(w.w);
    if (distribution == kNormalF32) make_normal(a, b), make_normal(c, d);
    return make_uint4(__float_as_uint(a), __float_as_uint(b), __float_as_uint(c), __float_as_uint(d));
  }
  double u = uniform(w.x, w.y), v = uniform(w.z, w.w);
  if (distribution == kNormalF64) make_normal(u, v);
  u64 a = __double_as_longlong(u), b = __double_as_longlong(v);
  return make_uint4(a, a >> 32, b, b >> 32);
}

extern "C" __global__ __launch_bounds__(256)
void se_philox(Philox state, Distribution distribution, unsigned* out, u64 words) {
  bool is_aligned = u64(out) % 16 == 0;
  u64 step = u64(gridDim.x) * blockDim.x;
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; 4 * i < words; i += step) {
    uint4 block = distribute(philox(state.seed, state.offset + i, state.sequence), distribution);
    unsigned* at = out + 4 * i;
    u64 left = words - 4 * i;
    if (is_aligned && left >= 4) {
      *reinterpret_cast<uint4*>(at) = block;
      continue;
    }
    at[0] = block.x;
    if (left > 1) at[1] = block.y;
    if (left > 2) at[2] = block.z;
    if (left > 3) at[3] = block.w;
  }
}
