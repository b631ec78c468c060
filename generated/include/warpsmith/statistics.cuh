// What a normalisation needs to know of its row. Each statistic is a centre and a spread about it, so
// that no large numbers cancel: parts are merged by moving their spreads to the common centre.
#pragma once

#include <warpsmith/activations.cuh>
#include <warpsmith/reduce.cuh>
#include <warpsmith/vectors.cuh>

namespace warpsmith {

struct Partial {
  float count, centre, spread;
};

// (x − mean) / sqrt(variance + eps)
struct Standardise {
  using Combine = Sum;
  float eps;
  // Means are averaged about a pivot, one of them, so that a large mean keeps its low bits.
  __device__ static float weighted(Partial part, float pivot) { return (part.centre - pivot) * part.count; }
  __device__ static float centre(float combined, float count, float pivot) { return pivot + combined / fmaxf(count, 1); }
  __device__ static float term(float gap) { return gap * gap; }
  __device__ static float moved(Partial part, float gap) { return fmaf(gap * part.count, gap, part.spread); }
  __device__ float scale(Partial all) const { return rsqrtf(all.spread / all.count + eps); }
  __device__ static float apply(float gap, float scale) { return gap * scale; }
};

// x / sqrt(mean of x² + eps)
struct RootMeanSquare : Standardise {
  __device__ static float centre(float, float, float) { return 0; }
};

// exp(x − max) / sum of those
struct Softmax {
  using Combine = Max;
  __device__ static float weighted(Partial part, float) { return part.centre; }
  __device__ static float centre(float combined, float, float) { return combined; }
  __device__ static float term(float gap) { return fast_exp(gap); }
  __device__ static float moved(Partial part, float gap) { return part.spread * fast_exp(gap); }
  __device__ float scale(Partial all) const { return 1 / all.spread; }
  __device__ static float apply(float gap, float scale) { return fast_exp(gap) * scale; }
};

// x − max − log(sum of exp(x − max))
struct LogSoftmax : Softmax {
  __device__ float scale(Partial all) const { return logf(all.spread); }
  __device__ static float apply(float gap, float scale) { return gap - scale; }
};

// All that a backward pass needs of a row's statistic.
struct alignas(8) RowMoments {
  float centre, scale;
};

// A statistic that also has each row's moments written out.
template <class Statistic>
struct Remembering : Statistic {
  RowMoments* moments;
};

namespace detail {

template <class Statistic>
__device__ void remember(const Statistic&, int64_t /*row*/, Partial) {}

template <class Statistic>
__device__ void remember(const Remembering<Statistic>& statistic, int64_t row, Partial all) {
  statistic.moments[row] = {all.centre, statistic.scale(all)};
}

}  // namespace detail

template <class Statistic>
__device__ Partial no_values() {
  return {0, Statistic::Combine::kNeutral, 0};
}

// Of vector(0) … vector(count − 1), where count ≤ kMost.
template <class Statistic, int N, int kMost, class Vector>
__device__ Partial thread_partial(int count, Vector vector) {
  const typename Statistic::Combine combine;
  auto each_value = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (i >= count) break;
      const Floats<N> values = vector(i);
#pragma unroll
      for (int j = 0; j < N; ++j) visit(values[j]);
    }
  };
  Partial part = no_values<Statistic>();
  part.count = count * N;
  each_value([&](float value) { part.centre = combine(part.centre, value); });
  part.centre = Statistic::centre(part.centre, part.count, 0);
  each_value([&](float value) { part.spread += Statistic::term(value - part.centre); });
  return part;
}

template <class Statistic>
__device__ Partial merge(Partial a, Partial b) {
  const typename Statistic::Combine combine;
  const float count = a.count + b.count, pivot = a.count > 0 ? a.centre : b.centre;
  const float combined = combine(Statistic::weighted(a, pivot), Statistic::weighted(b, pivot));
  const float centre = Statistic::centre(combined, count, pivot);
  return {count, centre, Statistic::moved(a, a.centre - centre) + Statistic::moved(b, b.centre - centre)};
}

template <class Statistic>
__device__ Partial warp_merge(Partial part, int lanes = kWarp) {
  const float count = warp_reduce(part.count, Sum{}, lanes), pivot = __shfl_sync(kAllLanes, part.centre, 0, lanes);
  const float combined = warp_reduce(Statistic::weighted(part, pivot), typename Statistic::Combine{}, lanes);
  const float centre = Statistic::centre(combined, count, pivot);
  return {count, centre, warp_reduce(Statistic::moved(part, part.centre - centre), Sum{}, lanes)};
}

template <class Statistic>
__device__ Partial block_merge(Partial part) {
  return warp_merge<Statistic>(gather_warps(warp_merge<Statistic>(part), no_values<Statistic>()));
}

template <class Statistic, int N>
__device__ Floats<N> normalised(Floats<N> values, float centre, float scale) {
#pragma unroll
  for (int j = 0; j < N; ++j) values[j] = Statistic::apply(values[j] - centre, scale);
  return values;
}

}  // namespace warpsmith
