// What every drafted kernel on a GPU shares: the size of a block, of a vector and of a matrix, shuffles and stores.
#pragma once

#include <warpsmith/draft_platform.cuh>
// The rest builds on the platform.
#include <warpsmith/draft_operands.h>
#include <warpsmith/reduce.cuh>
#include <warpsmith/vectors.cuh>

namespace warpsmith::draft {
namespace detail {

constexpr int kThreads = 256;

// The largest power of two that divides `run`, up to `most`.
__host__ __device__ constexpr int lanes_for(int64_t run, int most) { return run % most ? lanes_for(run, most / 2) : most; }

// Rows and columns reach a kernel through 32 bits, because that makes its divisions several times cheaper.
template <class Kernel>
void check_extent(const Kernel& kernel) {
  TORCH_CHECK(kernel.rows() <= INT32_MAX && kernel.columns() <= INT32_MAX, "The tensor is too large for this draft.");
}

// Applies a warp's `shuffle` to each 32-bit word of a struct. The whole warp must call it.
template <class Words, class Shuffle>
__device__ Words shuffled(Words own, Shuffle shuffle) {
  float words[sizeof own / 4];
  memcpy(words, &own, sizeof own);
#pragma unroll
  for (float& word : words) word = shuffle(word);
  memcpy(&own, words, sizeof own);
  return own;
}

template <class Out, int N>
__device__ void store(Out* to, const Floats<N>& values) {
  Packed<Out, N> packed;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) packed.values[lane] = narrowed<Out>(values[lane]);
  *reinterpret_cast<Packed<Out, N>*>(to) = packed;
}

}  // namespace detail
}  // namespace warpsmith::draft
