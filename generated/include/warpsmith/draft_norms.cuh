// Runs drafted norms and softmaxes on a GPU, in one read.
#pragma once

#include <warpsmith/draft_threads.cuh>
#include <warpsmith/long_rows.cuh>

namespace warpsmith::draft {
namespace detail {

// A thread for each row, which it holds. Neighbouring rows are neighbours in memory, so a warp's accesses coalesce.
template <int kColumns, class Out, class Kernel, class Tally = typename Kernel::Tally>
__global__ void __launch_bounds__(kThreads) strided_rows_kernel(Kernel kernel, uint32_t apart, Out* __restrict__ out) {
  const uint32_t row = blockIdx.x * kThreads + threadIdx.x;
  if (row >= kernel.rows()) return;
  Few<kColumns> held{{}, kColumns};
#pragma unroll
  for (int column = 0; column < kColumns; ++column) held.values[column] = kernel.value(row, column, 0);
  const Scaling scaling = Tally::of(held).scaling(Kernel::kEps);
  out += int64_t(row / apart) * kColumns * apart + row % apart;
#pragma unroll
  for (int column = 0; column < kColumns; ++column, out += apart) {
    const float loaded = held.values[column];
    *out = narrowed<Out>(kernel.finish(Tally::normalised(loaded, scaling.centre, scaling.scale), loaded, row, column, 0));
  }
}

inline Standardise statistic_for(Moments, float eps) { return {eps}; }
inline RootMeanSquare statistic_for(Squares, float eps) { return {{eps}}; }
inline Softmax statistic_for(Exponentials, float) { return {}; }
inline LogSoftmax statistic_for(Logarithms, float) { return {}; }

// A drafted kernel as the `load` and the `store` of rows.cuh.
template <class Out, class Kernel>
struct RowAccess {
  Kernel kernel;
  Out* out;

  template <int N>
  __device__ Floats<N> operator()(At<N> at) const {
    Floats<N> values;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) values[lane] = kernel.value(uint32_t(at.row), uint32_t(at.column) / N * N, lane);
    return values;
  }
  template <int N>
  __device__ void operator()(At<N> at, Floats<N> values, Floats<N> loaded) const {
#pragma unroll
    for (int lane = 0; lane < N; ++lane) {
      values[lane] = kernel.finish(values[lane], loaded[lane], uint32_t(at.row), uint32_t(at.column) / N * N, lane);
    }
    store(out + at.offset, values);
  }
};

template <class Out, class Kernel>
struct KeepingRows {
  RowAccess<Out, Kernel> access;
  Out* kept;

  template <int N>
  __device__ void operator()(At<N> at, Floats<N> values, Floats<N> loaded) const {
    access(at, values, loaded);
    store(kept + at.offset, loaded);
  }
};

}  // namespace detail

// out[row, column] = finish(value normalised over its row, value), in one read of up to 64 KB a row.
template <class Out, class Kernel>
torch::Tensor normalise(const Kernel& kernel, const Operands& operands) {
  using namespace detail;
  check_extent(kernel);
  const torch::Tensor result = operands.allocate<Out>(kernel.rows() * kernel.columns());
  const RowAccess<Out, Kernel> access{kernel, address<Out>(result)};
  normalise_rows<Out>(kernel.rows(), kernel.columns(), Kernel::kRun,
                      statistic_for(typename Kernel::Tally{}, Kernel::kEps), access, access);
  return result;
}

// The same, and as a second output the values themselves.
template <class Out, class Kernel>
Tensors normalise_and_keep(const Kernel& kernel, const Operands& operands) {
  using namespace detail;
  check_extent(kernel);
  const int64_t size = kernel.rows() * kernel.columns();
  const Tensors results{operands.allocate<Out>(size), operands.allocate<Out>(size)};
  const RowAccess<Out, Kernel> access{kernel, address<Out>(results[0])};
  normalise_rows<Out>(kernel.rows(), kernel.columns(), Kernel::kRun, statistic_for(typename Kernel::Tally{}, Kernel::kEps),
                      access, KeepingRows<Out, Kernel>{access, address<Out>(results[1])});
  return results;
}

// As `normalise`, for up to 8 MB a row, where `value` only reads the first operand, of type T.
template <class Out, class T, class Kernel>
torch::Tensor normalise_long(const Kernel& kernel, const Operands& operands) {
  using namespace detail;
  check_extent(kernel);
  const torch::Tensor result = operands.allocate<Out>(kernel.rows() * kernel.columns());
  if (kernel.rows() == 0) return result;
  normalise_long_rows<T>(operands[0], kernel.columns(), Kernel::kRun, statistic_for(typename Kernel::Tally{}, Kernel::kEps),
                         RowAccess<Out, Kernel>{kernel, address<Out>(result)});
  return result;
}

// As `normalise`, for short rows whose values lie `apart` in the result, as an image's channels do.
template <class Out, int kColumns, class Kernel>
torch::Tensor normalise_strided(const Kernel& kernel, const Operands& operands, int64_t apart) {
  using namespace detail;
  check_extent(kernel);
  const torch::Tensor result = operands.allocate<Out>(kernel.rows() * kColumns);
  launch(strided_rows_kernel<kColumns, Out, Kernel>, divide_up(kernel.rows(), kThreads), kThreads, 0, kernel,
         uint32_t(apart), address<Out>(result));
  return result;
}

}  // namespace warpsmith::draft
