// Reads the gradient of a linear layer's output once, and makes all that the backward pass needs of it:
//   const auto dY = gradient_operands(values, rows, columns, parts, options);
//   of x = product(dY.straight, transposed_operand(W))
//   of W = the sum over the batch of product(dY.transposed, transposed_operand(x, parts))
//   of the bias = dY.totals
// values(row, column, lane) gives the gradient at column + lane, so the pointwise work before it takes no pass of its
// own. A lane never passes a multiple of 4. Each row and column of a block's square has its own scale, so both
// operands can only be a product's left side.
#pragma once

#include <warpsmith/column_totals.cuh>
#include <warpsmith/operand.cuh>

namespace warpsmith {
namespace detail {

constexpr int kSquareThreads = 512, kSquareWarps = kSquareThreads / kWarp, kSquareSteps = kTileRows / kTileDepth;

// A block's square of the matrix, in shared memory. The swizzle keeps the reads of rows and of columns each
// in different banks.
struct Square {
  int top, left, rows, columns;  // at an edge it has fewer than kTileRows of each, and zeros beyond

  __device__ float& at(int row, int column) const {
    extern __shared__ float4 square_memory[];
    return reinterpret_cast<float*>(square_memory)[row * kTileRows + (column ^ row / 4 % 8 * 4)];
  }

  // Four neighbours, with zeros past the edges. No load is behind a branch, and nvcc joins those of a whole square
  // if it is shown that the column is a multiple of 4.
  template <bool kIsWhole, class Values>
  __device__ __forceinline__ float4 four_of(const Values& values, int row, int column) const {
    auto one = [&](int i) {
      if (kIsWhole) return values(uint32_t(top + row), uint32_t(left + column) / 4 * 4, i);
      const float value = values(top + min(row, rows - 1), left + min(column + i, columns - 1), 0);
      return row < rows && column + i < columns ? value : 0.f;
    };
    return {one(0), one(1), one(2), one(3)};
  }

  // A warp takes a few rows at a time, and leaves them in the square and in `out`.
  template <bool kIsWhole, class Values>
  __device__ __forceinline__ void fill(const Values& values, OperandView out) const {
    constexpr int kHeld = kIsWhole ? 2 : 1;
    const int column = threadIdx.x % kWarp * 4;
#pragma unroll 1
    for (int first = threadIdx.x / kWarp * kHeld; first < kTileRows; first += kSquareWarps * kHeld) {
      float4 held[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i) held[i] = four_of<kIsWhole>(values, first + i, column);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        reinterpret_cast<float4&>(at(first + i, column)) = held[i];
        const PowerOfTwo power = span_scale(warp_reduce(largest_of(held[i]), Max{}));
        if (!kIsWhole && (first + i >= rows || left + column >= out.steps * kTileDepth)) continue;
        if (column == 0) out.scale(0, top + first + i, left / kTileRows) = power.scale;
        out.store(0, top + first + i, left + column, held[i], power.inverse);
      }
    }
  }

  // Eight lanes take a column at a time.
  __device__ __forceinline__ void store_columns(OperandView out, int part, int span, float* totals) const {
    constexpr int kLanes = kTileDepth / 4;
    const int own = threadIdx.x % kLanes * 4;
#pragma unroll 1
    for (int column = threadIdx.x / kLanes; column < kTileRows; column += kSquareThreads / kLanes) {
      float4 fours[kSquareSteps];
      float largest = 0, total = 0;
#pragma unroll
      for (int i = 0; i < kSquareSteps; ++i) {
        const int row = i * kTileDepth + own;
        const float4 v = fours[i] = {at(row, column), at(row + 1, column), at(row + 2, column), at(row + 3, column)};
        largest = fmaxf(largest, largest_of(v)), total += (v.x + v.y) + (v.z + v.w);
      }
      const PowerOfTwo power = span_scale(warp_reduce(largest, Max{}, kLanes));
      total = warp_reduce(total, Sum{}, kLanes);
      if (own == 0) out.scale(part, left + column, span) = power.scale;
      if (own == 0 && column < columns) totals[left + column] = total;
#pragma unroll
      for (int i = 0; i < kSquareSteps; ++i) {
        const int step = span * kSquareSteps + i;
        if (step < out.steps) out.store(part, left + column, step * kTileDepth + own, fours[i], power.inverse);
      }
    }
  }
};

template <class Values>
__global__ void __launch_bounds__(kSquareThreads, 2)
    gradient_kernel(Values values, int rows, int columns, OperandView straight, OperandView transposed, float* totals) {
  const int strip = blockIdx.x / transposed.tiles, part = strip / transposed.spans, span = strip % transposed.spans;
  const int depth = transposed.steps * kTileDepth, end = min((part + 1) * depth, rows);
  const int top = part * depth + span * kTileRows, left = blockIdx.x % transposed.tiles * kTileRows;
  // A square that lies past the last row is all zeros, but must still ask for values that exist.
  const Square square{min(top, rows), left, min(max(end - top, 0), kTileRows), min(columns - left, kTileRows)};
  await_previous_kernel();
  if (square.rows == kTileRows && square.columns == kTileRows) square.fill<true>(values, straight);
  else square.fill<false>(values, straight);
  __syncthreads();
  square.store_columns(transposed, part, span, totals + int64_t(strip) * columns);
}

}  // namespace detail

// It converts to and from a list of tensors, as an Operand does.
struct GradientOperands {
  Operand straight;      // [1, rows, columns]
  Operand transposed;    // [parts, columns, rows / parts], as transposed_operand cuts it
  torch::Tensor totals;  // of each column

  static GradientOperands of(const std::vector<torch::Tensor>& all) {
    TORCH_CHECK(all.size() == 7, "These tensors are not those of a gradient's operands.");
    return {Operand({all[0], all[1], all[2]}), Operand({all[3], all[4], all[5]}), all[6]};
  }
  std::vector<torch::Tensor> tensors() const {
    const auto &a = straight.tensors(), &b = transposed.tensors();
    return {a[0], a[1], a[2], b[0], b[1], b[2], totals};
  }
};

template <class Values>
GradientOperands gradient_operands(Values values, int64_t rows, int64_t columns, int64_t parts,
                                   torch::TensorOptions options) {
  using namespace detail;
  TORCH_CHECK(rows > 0 && parts > 0, "A gradient needs a row, and its transpose a part.");
  const auto floats = options.dtype(torch::kFloat32);
  const int64_t depth = parts == 1 ? rows : divide_up(rows, parts * kTileDepth) * kTileDepth;
  const Operand straight(1, rows, columns, kSquareSteps, floats), transposed(parts, columns, depth, kSquareSteps, floats);
  const OperandView turned = transposed.view();
  const torch::Tensor partials = torch::empty({parts * turned.spans, 1, columns}, floats);
  const c10::cuda::CUDAGuard guard(partials.device());
  launch_chained(gradient_kernel<Values>, parts * turned.spans * turned.tiles, kSquareThreads,
                 kTileRows * kTileRows * sizeof(float), values, int(rows), int(columns), straight.view(), turned,
                 data<float>(partials));
  return {straight, transposed, column_totals<float>(partials, partials.select(0, 0).select(0, 0))[0]};
}

}  // namespace warpsmith
