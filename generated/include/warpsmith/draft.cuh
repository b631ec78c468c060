// Runs drafted maps and reductions on a GPU, and includes the other kinds. draft_operands.h says what a drafted
// kernel is, and draft_cpu.h is the twin.
// A thread takes up to 16 bytes of neighbouring lanes, and starts all its loads before it needs any.
#pragma once

#include <warpsmith/draft_norms.cuh>
#include <warpsmith/draft_scan.cuh>

namespace warpsmith::draft {
namespace detail {

__host__ __device__ constexpr int team_for(int64_t wanted, int most = kWarp) {
  return most > 1 && most > wanted ? team_for(wanted, most / 2) : most;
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

// Over each run of `team` neighbours, a power of two. The whole warp must call it.
template <class Tally>
__device__ Tally merge_team(Tally tally, int team) {
#pragma unroll
  for (int step = team / 2; step > 0; step /= 2) {
    tally = tally.merged(shuffled(tally, [=](float word) { return __shfl_xor_sync(kAllLanes, word, step); }));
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

}  // namespace warpsmith::draft
