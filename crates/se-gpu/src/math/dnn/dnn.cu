// The layers of neural networks, as CUDA and HIP source. No kernel uses atomics, so results repeat.
// Any grid covers any size.

typedef unsigned long long u64;

#define KERNEL extern "C" __global__ __launch_bounds__(256) void
#define FOR_EACH(i, count) \
  for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += u64(gridDim.x) * blockDim.x)

// A window over images. Each pair is for the height and then the width. geometry.rs has its twin.
struct Geometry {
  unsigned channels_last, channels, groups;
  unsigned input[2], output[2], window[2], stride[2], padding[2], dilation[2];
};

struct Element { u64 image; unsigned channel, y, x; };

// Divides `index` by `size`, and gives the remainder. In 64 bits that is many times dearer.
static __device__ u64 take(u64& index, u64 size) {
  u64 rest = (index | size) >> 32 ? index / size : unsigned(index) / unsigned(size);
  u64 remainder = index - rest * size;
  index = rest;
  return remainder;
}

// `pixel` counts over the batch, the height and the width.
static __device__ Element at_pixel(const unsigned (&size)[2], u64 pixel, unsigned channel) {
  unsigned x = take(pixel, size[1]), y = take(pixel, size[0]);
  return {pixel, channel, y, x};
}

static __device__ Element at_offset(const Geometry& g, const unsigned (&size)[2], u64 offset) {
  if (g.channels_last) {
    unsigned channel = take(offset, g.channels);
    return at_pixel(size, offset, channel);
  }
  Element element = at_pixel(size, offset, 0);
  element.channel = take(element.image, g.channels);
  return element;
}

static __device__ u64 offset_of(const Geometry& g, const unsigned (&size)[2], Element e) {
  if (g.channels_last) return ((e.image * size[0] + e.y) * size[1] + e.x) * g.channels + e.channel;
  return ((e.image * g.channels + e.channel) * size[0] + e.y) * size[1] + e.x;
}

// The input's row or column under a tap. In the padding it is past the input's size.
static __device__ unsigned under(const Geometry& g, int axis, unsigned position, unsigned tap) {
  return position * g.stride[axis] + tap * g.dilation[axis] - g.padding[axis];
}

// Convolution. The patches of `count` pixels from `first` are laid out as se_core::dnn::Patches says.

KERNEL se_unfold(Geometry g, const float* x, float* patches, u64 first, u64 count) {
  unsigned members = g.channels / g.groups;
  FOR_EACH(i, count * g.channels * g.window[0] * g.window[1]) {
    u64 rest = i, fastest = take(rest, g.channels_last ? members : count);
    unsigned column = take(rest, g.window[1]), row = take(rest, g.window[0]);
    u64 pixel = fastest, channel = rest;
    if (g.channels_last) channel = take(rest, g.groups) * members + fastest, pixel = rest;
    Element e = at_pixel(g.output, first + pixel, channel);
    e.y = under(g, 0, e.y, row), e.x = under(g, 1, e.x, column);
    patches[i] = e.y < g.input[0] && e.x < g.input[1] ? x[offset_of(g, g.input, e)] : 0;
  }
}

// The output's row or column whose `tap` is over the input's `at`, or -1.
static __device__ int over(const Geometry& g, int axis, unsigned at, unsigned tap) {
  int distance = at + g.padding[axis] - tap * g.dilation[axis];
  unsigned position = unsigned(distance) / g.stride[axis];
  return distance >= 0 && position * g.stride[axis] == unsigned(distance) && position < g.output[axis] ? position : -1;
}

// Adds to `reach` input pixels from `start` the elements of the patches that stand for them.
KERNEL se_fold(Geometry g, const float* patches, float* dx, u64 first, u64 count, u64 start, u64 reach) {
  unsigned members = g.channels / g.groups;
  u64 taps = u64(g.window[0]) * g.window[1];
  FOR_EACH(i, reach * g.channels) {
    u64 rest = i, fastest = take(rest, g.channels_last ? g.channels : reach);
    Element e = g.channels_last ? at_pixel(g.input, start + rest, fastest) : at_pixel(g.input, start + fastest, rest);
    u64 origin = g.channels_last ? e.channel / members * taps * members + e.channel % members : e.channel * taps * count;
    u64 by_tap = g.channels_last ? members : count, by_pixel = g.channels_last ? taps * g.channels : 1;
    float sum = 0;
    for (unsigned row = 0; row < g.window[0]; row++) {
      int y = over(g, 0, e.y, row);
      for (unsigned column = 0; y >= 0 && column < g.window[1]; column++) {
        int x = over(g, 1, e.x, column);
        u64 pixel = (e.image * g.output[0] + y) * g.output[1] + x - first;
        if (x >= 0 && pixel < count) sum += patches[origin + (u64(row) * g.window[1] + column) * by_tap + pixel * by_pixel];
      }
    }
    dx[offset_of(g, g.input, e)] += sum;
  }
}

// Where element `i` of a matrix of channels by `count` pixels from `first` is in NCHW images.
static __device__ u64 in_planes(u64 i, u64 channels, u64 plane, u64 first, u64 count, u64& channel) {
  u64 pixel = first + take(i, count), within = take(pixel, plane);
  channel = i;
  return (pixel * channels + channel) * plane + within;
}

KERNEL se_gather(const float* images, float* matrix, u64 channels, u64 plane, u64 first, u64 count) {
  u64 channel;
  FOR_EACH(i, channels * count) matrix[i] = images[in_planes(i, channels, plane, first, count, channel)];
}

static __device__ float finish(float value, const float* bias, u64 channel, unsigned relu) {
  if (bias) value += bias[channel];
  return relu && value < 0 ? 0 : value;
}

KERNEL se_scatter(const float* matrix, float* images, u64 channels, u64 plane, u64 first, u64 count,
                  const float* bias, unsigned relu) {
  FOR_EACH(i, channels * count) {
    u64 channel, offset = in_planes(i, channels, plane, first, count, channel);
    images[offset] = finish(matrix[i], bias, channel, relu);
  }
}

// Applies the bias and the activation in place. A channel has `run` elements in a row.
KERNEL se_finish(float* y, u64 len, u64 channels, u64 run, const float* bias, unsigned relu) {
  FOR_EACH(i, len) {
    u64 rest = i;
    take(rest, run);
    y[i] = finish(y[i], bias, take(rest, channels), relu);
  }
}

// Pooling.

// In the order of se_core::dnn::Pooling.
enum Pooling : unsigned { kMax, kAverage, kAverageWithPadding };

struct Range { unsigned begin, end; };

// The input's rows or columns in the window at `position`.
static __device__ Range covered(const Geometry& g, int axis, unsigned position) {
  int begin = under(g, axis, position, 0), end = begin + g.window[axis];
  return {begin < 0 ? 0 : unsigned(begin), unsigned(end) < g.input[axis] ? end : g.input[axis]};
}

// The positions of the windows that cover the input's row or column `at`.
static __device__ Range covering(const Geometry& g, int axis, unsigned at) {
  unsigned padded = at + g.padding[axis], end = padded / g.stride[axis] + 1;
  unsigned begin = padded < g.window[axis] ? 0 : (padded - g.window[axis]) / g.stride[axis] + 1;
  return {begin, end < g.output[axis] ? end : g.output[axis]};
}

static __device__ float divisor(const Geometry& g, Pooling pooling, unsigned y, unsigned x) {
  if (pooling == kAverageWithPadding) return float(g.window[0]) * g.window[1];
  Range rows = covered(g, 0, y), columns = covered(g, 1, x);
  return float(rows.end - rows.begin) * (columns.end - columns.begin);
}

// Writes the `len` results to `y`, or else the offset of each maximum to `winners`.
KERNEL se_pool(Geometry g, Pooling pooling, const float* x, float* y, u64* winners, u64 len) {
  FOR_EACH(i, len) {
    Element out = at_offset(g, g.output, i), e = out;
    Range rows = covered(g, 0, out.y), columns = covered(g, 1, out.x);
    e.y = rows.begin, e.x = columns.begin;
    u64 winner = offset_of(g, g.input, e);
    float best = x[winner], sum = 0;
    for (; e.y < rows.end; e.y++) {
      float of_row = 0;
      for (e.x = columns.begin; e.x < columns.end; e.x++) {
        u64 offset = offset_of(g, g.input, e);
        float value = x[offset];
        of_row += value;
        if (best == best && !(value <= best)) best = value, winner = offset;
      }
      sum += of_row;
    }
    if (winners) winners[i] = winner;
    else y[i] = pooling == kMax ? best : sum / divisor(g, pooling, out.y, out.x);
  }
}

KERNEL se_pool_gradient(Geometry g, Pooling pooling, const float* dy, const u64* winners, float* dx, u64 len) {
  FOR_EACH(i, len) {
    Element out = at_offset(g, g.input, i);
    Range rows = covering(g, 0, out.y), columns = covering(g, 1, out.x);
    float sum = 0;
    for (out.y = rows.begin; out.y < rows.end; out.y++) {
      for (out.x = columns.begin; out.x < columns.end; out.x++) {
        u64 offset = offset_of(g, g.output, out);
        if (pooling != kMax) sum += dy[offset] / divisor(g, pooling, out.y, out.x);
        else if (winners[offset] == i) sum += dy[offset];
      }
    }
    dx[i] = sum;
  }
}

// Rows. A block has blockDim.y rows at a time, and blockDim.x threads on each: a power of two.

// Every thread of a block must reach each reduction, so one with no row gets an empty one.
#define FOR_EACH_ROW(start, end, rows, len)                                                          \
  for (u64 first = u64(blockIdx.x) * blockDim.y, start, end;                                         \
       start = (first + threadIdx.y) * (len), end = first + threadIdx.y < (rows) ? start + (len) : 0, \
           first < (rows);                                                                           \
       first += u64(gridDim.x) * blockDim.y)
#define FOR_EACH_IN(i, start, end) for (u64 i = (start) + threadIdx.x; i < (end); i += blockDim.x)

// Combines the values of a row's threads. Shared memory serves warps of any size.
template <bool kIsMax> static __device__ float reduce(float value, float* shared) {
  float* row = shared + threadIdx.y * blockDim.x;
  __syncthreads();
  row[threadIdx.x] = value;
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) {
      float other = row[threadIdx.x + half];
      row[threadIdx.x] = value = kIsMax ? fmaxf(value, other) : value + other;
    }
  }
  __syncthreads();
  return row[0];
}

extern "C" __global__ __launch_bounds__(1024)
void se_softmax(const float* x, float* y, u64 rows, u64 len) {
  __shared__ float shared[1024];
  FOR_EACH_ROW(start, end, rows, len) {
    float most = __uint_as_float(0xff800000), sum = 0;
    FOR_EACH_IN(i, start, end) most = fmaxf(most, x[i]);
    most = reduce<true>(most, shared);
    FOR_EACH_IN(i, start, end) sum += expf(x[i] - most);
    sum = reduce<false>(sum, shared);
    FOR_EACH_IN(i, start, end) y[i] = expf(x[i] - most) / sum;
  }
}

extern "C" __global__ __launch_bounds__(1024)
void se_layer_norm(const float* x, float* y, u64 rows, u64 len, const float* scale, const float* bias, float epsilon) {
  __shared__ float shared[1024];
  FOR_EACH_ROW(start, end, rows, len) {
    float mean = 0, error = 0, squares = 0;
    FOR_EACH_IN(i, start, end) mean += x[i];
    mean = reduce<false>(mean, shared) / len;
    // What rounding left in the mean matters when the row is far from 0.
    FOR_EACH_IN(i, start, end) {
      float deviation = x[i] - mean;
      error += deviation, squares += deviation * deviation;
    }
    error = reduce<false>(error, shared) / len;
    float variance = reduce<false>(squares, shared) / len - error * error;
    float factor = 1 / sqrtf((variance < 0 ? 0 : variance) + epsilon);
    FOR_EACH_IN(i, start, end) {
      float value = (x[i] - mean - error) * factor;
      if (scale) value *= scale[i - start];
      y[i] = bias ? value + bias[i - start] : value;
    }
  }
}
