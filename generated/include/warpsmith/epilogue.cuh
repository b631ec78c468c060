// The end of a product or of attention: the caller's epilogue is applied to a warpgroup's sums, and they are
// stored as float32, or split as the operand of the next product. An epilogue is a functor
//   float operator()(float value, int64_t row, int column) const
// whose rows run on through the batch.
#pragma once

#include <warpsmith/operand.cuh>
#include <warpsmith/warpgroup.cuh>

namespace warpsmith {

struct Identity {
  __device__ float operator()(float value, int64_t /*row*/, int /*column*/) const { return value; }
};

struct Biased {
  const float* bias;
  __device__ float operator()(float value, int64_t /*row*/, int column) const { return value + bias[column]; }
};

// The part of a result that a warpgroup holds. At an edge, it has fewer rows and columns than the sums do.
struct Window {
  int matrix, top, left, rows, columns;
};

// Turns a warp's sums into whole lines of 128 bytes, through shared memory. Stored as they lie, they would make
// four times as many requests of L2. A piece is eight rows by 32 columns.
struct Piece {
  char* lines;

  __device__ explicit Piece(int index) {
    alignas(16) __shared__ char of_warp[2 * warpgroup::kThreads / kWarp][2][8 * kLineBytes];
    lines = of_warp[threadIdx.x / kWarp % 8][index % 2];
  }
  template <class T>
  __device__ void put(int byte, T value) const {
    *reinterpret_cast<T*>(place(threadIdx.x % kWarp / 4, byte)) = value;
  }
  // After a __syncwarp, a lane takes the same 16 bytes of two lines, n = 0 and 1.
  __device__ float4 take(int n) const { return *reinterpret_cast<const float4*>(place(line(n), 16 * chunk())); }
  __device__ static int chunk() { return threadIdx.x % 8; }
  __device__ static int row(int h, int n) { return warpgroup::own_row(h) / 8 * 8 + line(n); }

 private:
  __device__ static int line(int n) { return 4 * n + threadIdx.x % kWarp / 8; }
  __device__ char* place(int line, int byte) const {
    return lines + line * kLineBytes + (byte ^ (line % 4 * 32 + line / 4 * 16));
  }
};

// The two kinds of result. They store a warpgroup's rows own_row(h), whose pairs are at pairs[4j].

struct FloatRows {
  float* floats;
  int rows, columns;
  const float* residual = nullptr;  // is added, if there is one

  __device__ int64_t offset(Window window, int row) const {
    return (int64_t(window.matrix) * rows + window.top + row) * columns + window.left;
  }

  // Brings the residual near, ahead of its use.
  __device__ void prepare(Window window, int width) const {
    const int row = threadIdx.x % warpgroup::kThreads / 2;
    if (!residual || row >= window.rows) return;
    for (int at = threadIdx.x % 2 * 16; at < min(width, window.columns); at += 32) {
      prefetch_to_l2(residual + offset(window, row) + at);
    }
  }

  template <int kPieces>
  __device__ __forceinline__ void store(const float* pairs, Window window, int h) const {
    if (columns % 4) return store_singly<kPieces>(pairs, window, warpgroup::own_row(h));
    const int own = 4 * Piece::chunk();
    const int64_t starts[] = {offset(window, Piece::row(h, 0)) + own, offset(window, Piece::row(h, 1)) + own};
    auto exists = [&](int i, int n) {
      return i * kTileDepth < (Piece::row(h, n) < window.rows ? window.columns - own : 0);
    };
    float4 added[kPieces][2] = {};
    if (residual) {
#pragma unroll
      for (int k = 0; k < 2 * kPieces; ++k) {
        if (exists(k / 2, k % 2)) {
          added[k / 2][k % 2] = *reinterpret_cast<const float4*>(residual + starts[k % 2] + k / 2 * kTileDepth);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const Piece piece(h * kPieces + i);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        piece.put(32 * j + 4 * warpgroup::own_column(0), float2{pairs[16 * i + 4 * j], pairs[16 * i + 4 * j + 1]});
      }
      __syncwarp();
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const float4 v = piece.take(n), r = added[i][n];
        float4* to = reinterpret_cast<float4*>(floats + starts[n] + i * kTileDepth);
        if (exists(i, n)) *to = {v.x + r.x, v.y + r.y, v.z + r.z, v.w + r.w};
      }
    }
  }

 private:
  template <int kPieces>
  __device__ __forceinline__ void store_singly(const float* pairs, Window window, int row) const {
    const int own = warpgroup::own_column(0), end = row < window.rows ? window.columns - own : 0;
    const int64_t start = offset(window, row) + own;
#pragma unroll
    for (int k = 0; k < 8 * kPieces; ++k) {
      const int at = k / 2 * 8 + k % 2;
      const float added = residual && at < end ? residual[start + at] : 0;
      if (at < end) floats[start + at] = pairs[k / 2 * 4 + k % 2] + added;
    }
  }
};

struct SplitRows {
  OperandView halves;
  int rows, columns;

  __device__ void prepare(Window, int) const {}

  // The window is one span, and zeros fill up its last step.
  template <int kPieces>
  __device__ __forceinline__ void store(float* pairs, Window window, int h) const {
    if (window.columns < kPieces * kTileDepth) {
#pragma unroll
      for (int i = 0; i < 8 * kPieces; ++i) {
        if (i / 2 * 8 + i % 2 >= window.columns - warpgroup::own_column(0)) pairs[i / 2 * 4 + i % 2] = 0;
      }
    }
    float largest = 0;
#pragma unroll
    for (int j = 0; j < 4 * kPieces; ++j) largest = fmaxf(largest, fmaxf(fabsf(pairs[4 * j]), fabsf(pairs[4 * j + 1])));
    const PowerOfTwo power = span_scale(warp_reduce(largest, Max{}, 4));
    const int step = window.left / kTileDepth, own = warpgroup::own_row(h);
    if (own < window.rows && threadIdx.x % 4 == 0) {
      halves.scale(window.matrix, window.top + own, step / halves.span_steps) = power.scale;
    }

    auto start = [&](int n) {
      const int row = window.top + Piece::row(h, n);
      return halves.tile(window.matrix, row, step) + row % kTileRows * kLineBytes + (Piece::chunk() ^ row % 8) * 16;
    };
    char* const starts[] = {start(0), start(1)};
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const Piece piece(h * kPieces + i);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const SplitPair pair(pairs[16 * i + 4 * j] * power.inverse, pairs[16 * i + 4 * j + 1] * power.inverse);
        const int byte = 16 * j + 2 * warpgroup::own_column(0);
        piece.put(byte, pair.high), piece.put(byte + kLineBytes / 2, pair.low);
      }
      __syncwarp();
#pragma unroll
      for (int n = 0; n < 2; ++n) {
        const float4 chunk = piece.take(n);
        if (Piece::row(h, n) < window.rows && i * kTileDepth < window.columns) {
          *reinterpret_cast<float4*>(starts[n] + i * kTileBytes) = chunk;
        }
      }
    }
  }
};

// Stores value(i, row, column) for each of the first N sums, which it overwrites.
template <int N, int kHeld, class Rows, class Value>
__device__ __forceinline__ void store_window(const Rows& out, Window window, float (&sums)[kHeld], Value value) {
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    // A row's values come before its stores, and none is behind a branch, so that the epilogue's loads overlap.
    const int64_t row = int64_t(window.matrix) * out.rows + window.top + min(warpgroup::own_row(h), window.rows - 1);
    auto apply = [&](auto clamp) {
#pragma unroll
      for (int k = 0; k < N / 2; ++k) {
        const int i = k / 2 * 4 + 2 * h + k % 2;
        sums[i] = value(i, row, clamp(window.left + warpgroup::own_column(0) + (k / 2 * 8 + k % 2)));
      }
    };
    if (window.columns >= 2 * N) apply([](int column) { return column; });
    else apply([&](int column) { return min(column, window.left + window.columns - 1); });
    out.template store<N / 16>(sums + 2 * h, window, h);
  }
}

// Allocates a result of type torch::Tensor or Operand. `span` is the columns of a Window.
template <class Result>
struct Output;

template <>
struct Output<torch::Tensor> {
  torch::Tensor result;
  FloatRows destination;

  Output(int64_t batch, int64_t rows, int64_t columns, int /*span*/, torch::TensorOptions floats)
      : result(torch::empty({batch * rows, columns}, floats)),
        destination{data<float>(result), int(rows), int(columns)} {}
};

template <>
struct Output<Operand> {
  Operand result;
  SplitRows destination;

  Output(int64_t batch, int64_t rows, int64_t columns, int span, torch::TensorOptions floats)
      : result(batch, rows, columns, span / kTileDepth, floats), destination{result.view(), int(rows), int(columns)} {}
};

}  // namespace warpsmith
