// Runs drafted cumulative sums and products on a GPU.
#pragma once

#include <warpsmith/draft_threads.cuh>

namespace warpsmith::draft {
namespace detail {

template <class Words>
__device__ Words of_lane(Words own, int lane) {
  return shuffled(own, [=](float word) { return __shfl_sync(kAllLanes, word, lane); });
}

// The running result of a stretch of a row.
template <class Running>
struct Stretch {
  float result;

  __device__ static Stretch of(float value) { return {value}; }
  __device__ Stretch then(Stretch later) const { return {Running::with(result, later.result)}; }
  __device__ float value() const { return result; }
};

// A product keeps its exponent apart, since a stretch may overflow where the product from the row's start does not.
template <>
struct Stretch<RunningProduct> {
  float fraction;
  int exponent;

  __device__ static Stretch of(float value, int more = 0) {
    int exponent;
    const float fraction = frexpf(value, &exponent);
    return {fraction, exponent + more};
  }
  __device__ Stretch then(Stretch later) const { return of(fraction * later.fraction, exponent + later.exponent); }
  __device__ float value() const { return ldexpf(fraction, exponent); }
};

// Gives each lane the result of the lanes up to it.
template <class Result>
__device__ Result scan_warp(Result own) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int step = 1; step < kWarp; step *= 2) {
    const Result before = of_lane(own, max(lane - step, 0));
    if (lane >= step) own = before.then(own);
  }
  return own;
}

// A block for each row. Threads past its end repeat the last vector, which comes after all that are stored.
template <int N, class Out, class Kernel, class Running = typename Kernel::Running>
__global__ void __launch_bounds__(kThreads) scan_kernel(Kernel kernel, Out* out) {
  using Result = Stretch<Running>;
  const uint32_t vectors = kernel.columns() / N, warp = threadIdx.x / kWarp, thread = threadIdx.x % kWarp;
  const Result neutral = Result::of(Running::kNeutral);
  Result carried = neutral;
  for (uint32_t first = 0; first < vectors; first += blockDim.x) {
    const uint32_t vector = first + threadIdx.x, column = min(vector, vectors - 1) * N;
    Result own[N];
#pragma unroll
    for (int lane = 0; lane < N; ++lane) own[lane] = Result::of(kernel.value(blockIdx.x, column, lane));
#pragma unroll
    for (int lane = 1; lane < N; ++lane) own[lane] = own[lane - 1].then(own[lane]);
    const Result of_threads = scan_warp(own[N - 1]);
    const Result of_warps = scan_warp(gather_warps(of_lane(of_threads, kWarp - 1), neutral));
    const Result earlier_warps = of_lane(of_warps, max(warp, 1u) - 1), earlier_threads = of_lane(of_threads, max(thread, 1u) - 1);
    Result before = warp > 0 ? carried.then(earlier_warps) : carried;
    if (thread > 0) before = before.then(earlier_threads);
    Floats<N> values;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) values[lane] = before.then(own[lane]).value();
    if (vector < vectors) store(out + (int64_t(blockIdx.x) * vectors + vector) * N, values);
    carried = Result::of(carried.then(of_lane(of_warps, kWarp - 1)).value());  // a zero or an infinity stays, as in PyTorch
  }
}

}  // namespace detail

// out[row, column] = the Running result of the values up to that column.
template <class Out, class Kernel>
torch::Tensor scan(const Kernel& kernel, const Operands& operands) {
  using namespace detail;
  constexpr int N = lanes_for(Kernel::kRun, sizeof(Out) == 2 ? 8 : 4);
  check_extent(kernel);
  const torch::Tensor result = operands.allocate<Out>(kernel.rows() * kernel.columns());
  const int threads = std::clamp<int64_t>(divide_up(kernel.columns(), N * kWarp) * kWarp, kWarp, kThreads);
  launch(scan_kernel<N, Out, Kernel>, kernel.rows(), threads, 0, kernel, address<Out>(result));
  return result;
}

}  // namespace warpsmith::draft
