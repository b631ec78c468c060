// Runs drafted kernels on a GPU. draft_operands.h says what a drafted kernel is, and draft_cpu.h is the twin.
// A thread takes up to 16 bytes of neighbouring lanes, and starts all its loads before it needs any.
#pragma once

#include <warpsmith/draft_platform.cuh>
// The rest builds on the platform.
#include <warpsmith/draft_operands.h>
#include <warpsmith/long_rows.cuh>

namespace warpsmith::draft {
namespace detail {

constexpr int kThreads = 256;

// The largest power of two that divides `run`, up to `most`.
__host__ __device__ constexpr int lanes_for(int64_t run, int most) { return run % most ? lanes_for(run, most / 2) : most; }
__host__ __device__ constexpr int team_for(int64_t wanted, int most = kWarp) {
  return most > 1 && most > wanted ? team_for(wanted, most / 2) : most;
}

// Rows and columns reach a kernel through 32 bits, because that makes its divisions several times cheaper.
template <class Kernel>
void check_extent(const Kernel& kernel) {
  TORCH_CHECK(kernel.rows() <= INT32_MAX && kernel.columns() <= INT32_MAX, "The tensor is too large for this draft.");
}

template <class Out, int N>
__device__ void store(Out* to, const Floats<N>& values) {
  Packed<Out, N> packed;
#pragma unroll
  for (int lane = 0; lane < N; ++lane) packed.values[lane] = narrowed<Out>(values[lane]);
  *reinterpret_cast<Packed<Out, N>*>(to) = packed;
}

template <int N, int kTurns, class Out, class Kernel>
__global__ void __launch_bounds__(kThreads) elements_kernel(Kernel kernel, uint64_t vectors, Out* out) {
  constexpr uint32_t kInRow = Kernel::kRun / N, kInBlock = kTurns * kThreads;
  const uint64_t first = uint64_t(blockIdx.x) * kInBlock;
  const uint32_t top = first / kInRow, left = first % kInRow, count = min(vectors - first, uint64_t(kInBlock));
  Floats<N> held[kTurns];
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    const uint32_t place = left + min(turn * kThreads + threadIdx.x, count - 1);
#pragma unroll
    for (int lane = 0; lane < N; ++lane) held[turn][lane] = kernel.value(top + place / kInRow, place % kInRow * N, lane);
  }
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (const uint32_t i = turn * kThreads + threadIdx.x; i < count) store(out + (first + i) * N, held[turn]);
  }
}

// How a reduction shares a row: at each step, each of a team of neighbouring threads holds kHeld vectors.
// Where lanes run down, a thread has kRows neighbouring rows to itself.
template <class Kernel>
struct Sharing {
  static constexpr int kRows = Kernel::kLanesRunDown ? lanes_for(Kernel::kRun, 4) : 1;
  static constexpr int N = Kernel::kLanesRunDown ? 1 : lanes_for(Kernel::kRun, 4), kHeld = N == 1 ? 8 : 4;
  static constexpr int kTeam = Kernel::kLanesRunDown ? 1 : team_for(Kernel::kStretch / (N == 4 ? 16 : 4));
  static constexpr int kStep = kTeam * kHeld * N;
  static constexpr int kLeastSteps = 4;  // for each part of a row

  __host__ __device__ static bool is_short(const Kernel& kernel) { return kernel.columns() < 2 * kLeastSteps * kStep; }
};

// Another lane's struct of 32-bit words. The whole warp must call it.
template <class Words>
__device__ Words of_lane(Words own, int lane) {
  uint32_t words[sizeof own / 4];
  memcpy(words, &own, sizeof own);
#pragma unroll
  for (uint32_t& word : words) word = __shfl_sync(kAllLanes, word, lane);
  memcpy(&own, words, sizeof own);
  return own;
}

// Over each run of `team` neighbours, a power of two. The whole warp must call it.
template <class Tally>
__device__ Tally merge_team(Tally tally, int team) {
  constexpr int kWords = sizeof(Tally) / sizeof(float);
#pragma unroll
  for (int step = team / 2; step > 0; step /= 2) {
    Floats<kWords> words;
    memcpy(&words, &tally, sizeof tally);
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] = __shfl_xor_sync(kAllLanes, words[i], step);
    Tally other;
    memcpy(&other, &words, sizeof other);
    tally = tally.merged(other);
  }
  return tally;
}

// A team for each part of each row. The parts of a row take its steps in turn.
template <class Out, class Kernel, class Tally>
__global__ void __launch_bounds__(kThreads) tally_kernel(Kernel kernel, uint32_t parts, Tally* partial, Out* out) {
  using Share = Sharing<Kernel>;
  constexpr int N = Share::N, kRows = Share::kRows, kInStep = Share::kStep / N;
  const uint32_t bands = kernel.rows() / kRows, vectors = kernel.columns() / N, member = threadIdx.x % Share::kTeam;
  const uint32_t team = blockIdx.x * (kThreads / Share::kTeam) + threadIdx.x / Share::kTeam;
  if (Share::is_short(kernel)) parts = 1;  // so that the compiler knows, and unrolls a pooling window
  // A team past the end repeats a row, as it must take part in the shuffles.
  const uint32_t row = (parts == 1 ? min(team, bands - 1) : team % bands) * kRows, part = parts == 1 ? 0 : team / bands;

  Tally tallies[kRows];
#pragma unroll
  for (Tally& tally : tallies) tally = Tally::none();
#pragma unroll
  for (uint32_t first = part * kInStep + member; first < vectors; first += parts * kInStep) {
    Few<Share::kHeld * N> held[kRows] = {};
#pragma unroll
    for (int i = 0; i < Share::kHeld; ++i) {
      // Past the end it reads the last vector again, because a branch would keep the loads from overlapping.
      const uint32_t vector = first + i * Share::kTeam, column = min(vector, vectors - 1) * N;
#pragma unroll
      for (int down = 0; down < kRows; ++down) {
        held[down].count += vector < vectors ? N : 0;
#pragma unroll
        for (int lane = 0; lane < N; ++lane) held[down].values[i * N + lane] = kernel.value(row, column, down + lane);
      }
    }
#pragma unroll
    for (int down = 0; down < kRows; ++down) tallies[down] = tallies[down].merged(Tally::of(held[down]));
  }
  tallies[0] = merge_team(tallies[0], Share::kTeam);
  if (member > 0 || team >= bands * parts) return;
  Packed<Out, kRows> results;
#pragma unroll
  for (int down = 0; down < kRows; ++down) {
    if (parts == 1) results.values[down] = narrowed<Out>(kernel.finish(tallies[down], row, down));
    else partial[(row + down) * parts + part] = tallies[down];
  }
  if (parts == 1) *reinterpret_cast<Packed<Out, kRows>*>(out + row) = results;
}

// A block for each row.
template <class Out, class Kernel, class Tally>
__global__ void merge_parts_kernel(Kernel kernel, uint32_t parts, const Tally* partial, Out* out) {
  Tally tally = Tally::none();
  for (uint32_t part = threadIdx.x; part < parts; part += blockDim.x) tally = tally.merged(partial[blockIdx.x * parts + part]);
  tally = merge_team(gather_warps(merge_team(tally, kWarp), Tally::none()), kWarp);
  if (threadIdx.x == 0) out[blockIdx.x] = narrowed<Out>(kernel.finish(tally, blockIdx.x, 0));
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

// out[row, column] = value. Its columns are one run.
template <class Out, class Kernel>
torch::Tensor map(const Kernel& kernel, const Operands& operands) {
  using namespace detail;
  constexpr int N = lanes_for(Kernel::kRun, sizeof(Out) == 2 ? 8 : 4), kTurns = N < 4 ? 4 / N : 1;
  check_extent(kernel);
  const int64_t vectors = kernel.rows() * (Kernel::kRun / N);
  const torch::Tensor result = operands.allocate<Out>(vectors * N);
  launch(elements_kernel<N, kTurns, Out, Kernel>, divide_up(vectors, kTurns * kThreads), kThreads, 0, kernel,
         uint64_t(vectors), address<Out>(result));
  return result;
}

// out[row] = finish(the row's tally). Rows too few to fill the GPU are tallied in parts, which a second launch merges.
template <class Out, class Kernel>
torch::Tensor reduce(const Kernel& kernel, const Operands& operands) {
  using namespace detail;
  using Share = Sharing<Kernel>;
  using Tally = typename Kernel::Tally;
  constexpr int64_t kThreadsWanted = 1 << 20;  // several waves, so that the last one matters little
  check_extent(kernel);
  const int64_t rows = kernel.rows();
  const torch::Tensor result = operands.allocate<Out>(rows);
  if (rows == 0) return result;
  const int64_t most_parts = Share::is_short(kernel) ? 1 : kernel.columns() / (Share::kLeastSteps * Share::kStep);
  const int64_t threads_for_a_part = rows / Share::kRows * Share::kTeam;
  const uint32_t parts = std::clamp<int64_t>(kThreadsWanted / Share::kRows / threads_for_a_part, 1, most_parts);
  const torch::Tensor partial = parts > 1 ? operands.allocate<Tally>(rows * parts) : result;
  launch(tally_kernel<Out, Kernel, Tally>, divide_up(parts * threads_for_a_part, kThreads), kThreads, 0, kernel, parts,
         address<Tally>(partial), address<Out>(result));
  if (parts > 1) {
    const int threads = std::min<int64_t>(divide_up(parts, 4 * kWarp) * kWarp, 512);
    launch(merge_parts_kernel<Out, Kernel, Tally>, rows, threads, 0, kernel, parts, address<const Tally>(partial),
           address<Out>(result));
  }
  return result;
}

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
