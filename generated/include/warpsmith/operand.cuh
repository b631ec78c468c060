// Makes the operands of product.cuh: float32 matrices as high and low float16 halves (see split.cuh), in the
// tiles that tensor cores read. A norm can be applied on the way, at no cost in memory traffic.
#pragma once

#include <vector>
#include <warpsmith/chain.cuh>
#include <warpsmith/split.cuh>
#include <warpsmith/vectors.cuh>

namespace warpsmith {

constexpr int kLineBytes = 128;  // a row's share of a tile: 32 high halves, then 32 low ones
constexpr int kTileBytes = kTileRows * kLineBytes;

// Two neighbours as words of high and low halves. They must be in float16's range.
struct SplitPair {
  uint32_t high, low;

  __device__ __forceinline__ SplitPair(float x, float y) {
    const __half2 upper = __floats2half2_rn(x, y),
                  lower = __floats2half2_rn(x - __low2float(upper), y - __high2float(upper));
    high = reinterpret_cast<const uint32_t&>(upper), low = reinterpret_cast<const uint32_t&>(lower);
  }
};

// Stores four neighbours, from `column` on, in line `line` of an array of swizzled lines.
__device__ inline void store_in_line(char* lines, int64_t line, int column, float4 values, float factor) {
  __half* halves = reinterpret_cast<__half*>(lines + line * kLineBytes);
  const int place = column ^ (line & 7) * 8;
  store_halves(values, factor, halves + place, halves + (place ^ kTileDepth));
}

// Scales go in strides of 2⁸, so that a row's spans mostly share one, and its reader need not convert.
__device__ inline PowerOfTwo span_scale(float largest) {
  const int exponent = __float_as_int(largest) >> 23;
  return PowerOfTwo(__int_as_float(min(((exponent + 5) | 7) - 5, 254) << 23));
}

// An Operand as a kernel sees it. A step is kTileDepth columns. A span is the steps of a row that share a scale.
struct OperandView {
  char* halves;
  float* scales;
  int tiles, steps, spans, span_steps;

  __device__ char* tile(int64_t matrix, int row, int step) const {
    return halves + ((matrix * tiles + row / kTileRows) * steps + step) * kTileBytes;
  }
  __device__ float& scale(int64_t matrix, int row, int span) const {
    return scales[(matrix * spans + span) * tiles * kTileRows + row];
  }
  __device__ void store(int64_t matrix, int row, int column, float4 values, float factor) const {
    store_in_line(tile(matrix, row, column / kTileDepth), row % kTileRows, column % kTileDepth, values, factor);
  }
};

// A batch of split matrices. Each span of a row has its own scale, so a kernel that makes only a part of each
// row can write it. It converts to and from a list of tensors, which Python can keep.
class Operand {
 public:
  Operand(int64_t batch, int64_t rows, int64_t depth, int64_t span_steps, torch::TensorOptions floats) {
    TORCH_CHECK(rows <= 1 << 30 && depth > 0 && depth <= 1 << 30, "An operand has up to 2³⁰ rows of 1 to 2³⁰ values.");
    const int64_t tiles = divide_up(rows, kTileRows), steps = divide_up(depth, kTileDepth);
    tensors_ = {torch::empty({batch, tiles, steps, kTileBytes}, floats.dtype(torch::kUInt8)),
                torch::empty({batch, divide_up(steps, span_steps), tiles * kTileRows}, floats),
                torch::empty({0, rows, depth, span_steps}, floats)};  // only its shape is wanted
  }
  Operand(const std::vector<torch::Tensor>& tensors) : tensors_(tensors) {
    TORCH_CHECK(tensors.size() == 3 && tensors[2].dim() == 4, "These tensors are not those of an operand.");
  }
  const std::vector<torch::Tensor>& tensors() const { return tensors_; }

  int64_t batch() const { return tensors_[0].size(0); }
  int64_t rows() const { return tensors_[2].size(1); }
  int64_t depth() const { return tensors_[2].size(2); }
  torch::TensorOptions options() const { return tensors_[1].options(); }
  OperandView view() const {
    const torch::Tensor &halves = tensors_[0], &scales = tensors_[1];
    return {data<char>(halves),  data<float>(scales), int(halves.size(1)),
            int(halves.size(2)), int(scales.size(1)), int(tensors_[2].size(3))};
  }

 private:
  std::vector<torch::Tensor> tensors_;
};

// What is done to each row before it is split. `gain` and `bias` have a value for each column, or are null.
struct RowNorm {
  enum Kind { kRootMeanSquare, kLayer } kind;
  const float *gain, *bias;
  float eps;
};

namespace detail {

// Four values from `column` on, with zeros past the row's end.
__device__ inline float4 four_of(const float* row, int column, int columns) {
  if (columns % 4 == 0) return column < columns ? *reinterpret_cast<const float4*>(row + column) : float4{};
  auto one = [&](int i) { return column + i < columns ? row[column + i] : 0.f; };
  return {one(0), one(1), one(2), one(3)};
}

// A block for each row. Only what does not fit in its registers is read more than once.
template <bool kNormalises>
__global__ void operand_kernel(const float* x, int rows, int columns, RowNorm norm, OperandView out) {
  await_previous_kernel();
  x += int64_t(blockIdx.x) * columns;
  const int first = 4 * threadIdx.x, step = 4 * blockDim.x, end = out.steps * kTileDepth;
  float4 held[kSplitHeld];
  auto each_held = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kSplitHeld; ++i) visit(first + i * step, held[i]);
  };
  auto each = [&](auto load, auto visit) {
    each_held(visit);
#pragma unroll 1
    for (int at = first + kSplitHeld * step; at < end; at += step) visit(at, load(at));
  };
  auto raw = [&](int at) { return four_of(x, at, columns); };
  each_held([&](int at, float4& values) { values = raw(at); });

  float mean = 0, scale = 1;
  auto centred = [&](int at, float4 v) {
    auto one = [&](int i, float value) { return at + i < columns ? (value - mean) * scale : 0.f; };
    return float4{one(0, v.x), one(1, v.y), one(2, v.z), one(3, v.w)};
  };
  auto normalised = [&](int at, float4 v) {
    if constexpr (!kNormalises) return v;
    const float4 gain = norm.gain ? four_of(norm.gain, at, columns) : float4{1, 1, 1, 1};
    const float4 bias = norm.bias ? four_of(norm.bias, at, columns) : float4{};
    v = centred(at, v);
    return float4{fmaf(v.x, gain.x, bias.x), fmaf(v.y, gain.y, bias.y), fmaf(v.z, gain.z, bias.z),
                  fmaf(v.w, gain.w, bias.w)};
  };
  if constexpr (kNormalises) {
    float sum = 0, squares = 0;
    if (norm.kind == RowNorm::kLayer) {
      each(raw, [&](int, float4 v) { sum += (v.x + v.y) + (v.z + v.w); });
      mean = block_reduce(sum, Sum{}) / columns;
    }
    each(raw, [&](int at, float4 v) { v = centred(at, v), squares += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w; });
    scale = rsqrtf(block_reduce(squares, Sum{}) / columns + norm.eps);
    each_held([&](int at, float4& values) { values = normalised(at, values); });
  }

  auto ready = [&](int at) { return normalised(at, raw(at)); };
  float largest = 0;
  each(ready, [&](int, float4 values) { largest = fmaxf(largest, largest_of(values)); });
  const PowerOfTwo power(block_reduce(largest, Max{}));
  const int matrix = blockIdx.x / rows, row = blockIdx.x % rows;
  if (threadIdx.x == 0) out.scale(matrix, row, 0) = power.scale;
  each(ready, [&](int at, float4 values) {
    if (at < end) out.store(matrix, row, at, values, power.inverse);
  });
}

template <bool kNormalises>
Operand make_operand(const torch::Tensor& matrices, RowNorm norm) {
  TORCH_CHECK(matrices.dim() == 2 || matrices.dim() == 3, "An operand is a matrix, or a batch of them.");
  const torch::Tensor x = dense_floats(matrices);
  const c10::cuda::CUDAGuard guard(x.device());
  const int64_t batch = x.dim() == 3 ? x.size(0) : 1, rows = x.size(-2), depth = x.size(-1);
  const Operand result(batch, rows, depth, divide_up(depth, kTileDepth), x.options());
  const int warps = std::min<int64_t>(divide_up(depth, 4 * kSplitHeld * kWarp), 16);
  launch_chained(operand_kernel<kNormalises>, batch * rows, warps * kWarp, 0, data<float>(x), int(rows), int(depth),
                 norm, result.view());
  return result;
}

}  // namespace detail

// `x` is [rows, depth] or [batch, rows, depth]. Do this once for a weight, and again when it changes.
inline Operand operand(const torch::Tensor& x) { return detail::make_operand<false>(x, {}); }

inline Operand operand(const torch::Tensor& x, RowNorm norm) { return detail::make_operand<true>(x, norm); }

}  // namespace warpsmith
