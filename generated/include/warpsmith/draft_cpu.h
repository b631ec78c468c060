// Runs drafted kernels on a CPU: threads share the rows, and the loop over lanes is vectorised.
// Build with the flags that cpu.h names.
#pragma once

#include <warpsmith/draft_platform_cpu.h>
// The rest builds on the platform.
#include <warpsmith/draft_operands.h>

namespace warpsmith::draft {
namespace detail {

constexpr Index kPiece = 1024;        // values at a time, which stay in the L1 cache
constexpr Index kWorthThreads = 32768;  // values

constexpr Index pieces_in(Index count, Index piece) { return (count + piece - 1) / piece; }

template <class Kernel>
WARPSMITH_INLINE Index run_of(const Kernel& kernel) {
  if constexpr (Kernel::kRun > 0) return Kernel::kRun;
  else return std::max<Index>(kernel.run(), 1);
}

// How many neighbouring rows a reduction can take at once.
template <class Kernel>
WARPSMITH_INLINE Index run_down(const Kernel& kernel) {
  return Kernel::kLanesRunDown ? run_of(kernel) : 1;
}

template <int kCount, class Combine>
WARPSMITH_INLINE float fold_halves(float* lanes, Combine combine) {
  if constexpr (kCount == 1) {
    return lanes[0];
  } else {
#pragma omp simd
    for (int i = 0; i < kCount / 2; ++i) lanes[i] = combine(lanes[i], lanes[i + kCount / 2]);
    return fold_halves<kCount / 2>(lanes, combine);
  }
}

// As Few, with enough running results to fill several vector registers.
struct Many {
  static constexpr int kLanes = 64;
  alignas(64) float values[kPiece];
  int count;

  template <class Combine, class Term>
  WARPSMITH_INLINE float fold(float neutral, Combine combine, Term term) const {
    float lanes[kLanes];
    std::fill_n(lanes, kLanes, neutral);
    int start = 0;
    for (; start + kLanes <= count; start += kLanes) {
#pragma omp simd simdlen(kLanes)
      for (int i = 0; i < kLanes; ++i) lanes[i] = combine(lanes[i], term(values[start + i]));
    }
#pragma omp simd
    for (int i = 0; i < count - start; ++i) lanes[i] = combine(lanes[i], term(values[start + i]));
    return fold_halves<kLanes>(lanes, combine);
  }
};

// Of one row's columns from `column` to `end`.
template <class Kernel, class Tally = typename Kernel::Tally>
Tally tally_across(const Kernel kernel, Index row, Index column, Index end) {
  const Index run = run_of(kernel);
  Tally tally = Tally::none();
  while (column < end) {
    Many held;
    for (held.count = 0; held.count < kPiece && column < end;) {
      const Index lanes = std::min({end - column, run - column % run, kPiece - held.count});
      float* next = held.values + held.count;
#pragma omp simd
      for (Index lane = 0; lane < lanes; ++lane) next[lane] = kernel.value(row, column, lane);
      held.count += lanes, column += lanes;
    }
    tally = tally.merged(Tally::of(held));
  }
  return tally;
}

// Adds kDepth columns to the tallies of `lanes` neighbouring rows.
template <int kDepth, Index kMostLanes, class Kernel, class Tally>
void tally_down(const Kernel kernel, Index row, Index lanes, Index column, Tally* tallies) {
  float held[kDepth][kMostLanes];
  for (int i = 0; i < kDepth; ++i) {
#pragma omp simd
    for (Index lane = 0; lane < lanes; ++lane) held[i][lane] = kernel.value(row, column + i, lane);
  }
  for (Index lane = 0; lane < lanes; ++lane) {
    Few<kDepth> few;
    few.count = kDepth;
    WARPSMITH_UNROLL
    for (int i = 0; i < kDepth; ++i) few.values[i] = held[i][lane];
    tallies[lane] = tallies[lane].merged(Tally::of(few));
  }
}

// The second pass finds the row in the cache.
template <bool kKeeps, class Out, class Kernel>
void normalise_rows(const Kernel kernel, Out* out, Out* kept) {
  const Index rows = kernel.rows(), columns = kernel.columns();
#pragma omp parallel for firstprivate(kernel) if (rows * columns > kWorthThreads)
  for (Index row = 0; row < rows; ++row) {
    const Scaling scaling = tally_across(kernel, row, 0, columns).scaling(Kernel::kEps);
    const Index run = run_of(kernel);
    for (Index column = 0; column < columns; column += run) {
#pragma omp simd
      for (Index lane = 0; lane < run; ++lane) {
        const float loaded = kernel.value(row, column, lane);
        const float normalised = Kernel::Tally::normalised(loaded, scaling.centre, scaling.scale);
        out[row * columns + column + lane] = narrowed<Out>(kernel.finish(normalised, loaded, row, column, lane));
        if constexpr (kKeeps) kept[row * columns + column + lane] = narrowed<Out>(loaded);
      }
    }
  }
}

}  // namespace detail

// out[row, column] = value. Its columns are one run.
template <class Out, class Kernel>
torch::Tensor map(const Kernel kernel, const Operands& operands) {
  using namespace detail;
  const Index size = kernel.rows() * kernel.columns(), tasks = kernel.rows() * pieces_in(kernel.columns(), kPiece);
  const torch::Tensor result = operands.allocate<Out>(size);
  Out* const out = address<Out>(result);
#pragma omp parallel for firstprivate(kernel) if (size > kWorthThreads)
  for (Index task = 0; task < tasks; ++task) {
    const Index columns = kernel.columns(), pieces = pieces_in(columns, kPiece);  // constants, where they can be
    const Index row = task / pieces, column = task % pieces * kPiece, lanes = std::min(kPiece, columns - column);
#pragma omp simd
    for (Index lane = 0; lane < lanes; ++lane) {
      out[row * columns + column + lane] = narrowed<Out>(kernel.value(row, column, lane));
    }
  }
  return result;
}

// out[row] = finish(the row's tally). A long row is tallied in parts, for threads and for accuracy.
template <class Out, class Kernel>
torch::Tensor reduce(const Kernel kernel, const Operands& operands) {
  using namespace detail;
  using Tally = typename Kernel::Tally;
  constexpr Index kLanes = !Kernel::kLanesRunDown ? 1 : Kernel::kRun > 0 ? std::min<Index>(Kernel::kRun, 128) : 128;
  constexpr Index kPart = Kernel::kLanesRunDown ? 2048 : 65536;
  const Index rows = kernel.rows(), columns = kernel.columns();
  const Index tiles = rows / run_down(kernel) * pieces_in(run_down(kernel), kLanes);
  const Index parts = std::max<Index>(pieces_in(columns, kPart), 1);
  const torch::Tensor result = operands.allocate<Out>(rows);
  Out* const out = address<Out>(result);
  std::vector<Tally> partial(parts > 1 ? rows * parts : 0);

#pragma omp parallel for firstprivate(kernel) if (rows * columns > kWorthThreads)
  for (Index task = 0; task < parts * tiles; ++task) {
    const Index run = run_down(kernel), tiles_in_run = pieces_in(run, kLanes);
    const Index part = task / tiles, tile = task % tiles, in_run = tile % tiles_in_run * kLanes;
    const Index row = tile / tiles_in_run * run + in_run, lanes = std::min(kLanes, run - in_run);
    Index column = part * kPart;
    const Index end = std::min(column + kPart, columns);
    Tally tallies[kLanes];
    if constexpr (Kernel::kLanesRunDown) {
      std::fill_n(tallies, lanes, Tally::none());
      for (; column + 8 <= end; column += 8) tally_down<8, kLanes>(kernel, row, lanes, column, tallies);
      for (; column < end; ++column) tally_down<1, kLanes>(kernel, row, lanes, column, tallies);
    } else {
      tallies[0] = tally_across(kernel, row, column, end);
    }
    if (parts > 1) {
      std::copy_n(tallies, lanes, &partial[part * rows + row]);
      continue;
    }
#pragma omp simd
    for (Index lane = 0; lane < lanes; ++lane) out[row + lane] = narrowed<Out>(kernel.finish(tallies[lane], row, lane));
  }
  for (Index row = 0; parts > 1 && row < rows; ++row) {
    Tally tally = Tally::none();
    for (Index part = 0; part < parts; ++part) tally = tally.merged(partial[part * rows + row]);
    out[row] = narrowed<Out>(kernel.finish(tally, row, 0));
  }
  return result;
}

// out[row, column] = finish(value normalised over its row, value).
template <class Out, class Kernel>
torch::Tensor normalise(const Kernel kernel, const Operands& operands) {
  const torch::Tensor result = operands.allocate<Out>(kernel.rows() * kernel.columns());
  detail::normalise_rows<false, Out>(kernel, address<Out>(result), nullptr);
  return result;
}

// The same, and as a second output the values themselves.
template <class Out, class Kernel>
Tensors normalise_and_keep(const Kernel kernel, const Operands& operands) {
  const Index size = kernel.rows() * kernel.columns();
  const Tensors results{operands.allocate<Out>(size), operands.allocate<Out>(size)};
  detail::normalise_rows<true>(kernel, address<Out>(results[0]), address<Out>(results[1]));
  return results;
}

// As `normalise`, where `value` only reads the first operand, of type T. That matters on a GPU.
template <class Out, class T, class Kernel>
torch::Tensor normalise_long(const Kernel kernel, const Operands& operands) {
  return normalise<Out>(kernel, operands);
}

// As `normalise`, for rows whose values lie `apart` in the result. Only a GPU gains by it.
template <class Out, int kColumns, class Kernel>
torch::Tensor normalise_strided(const Kernel kernel, const Operands& operands, Index apart) {
  return normalise<Out>(kernel, operands).view({kernel.rows() / apart, apart, kColumns}).transpose(1, 2).contiguous();
}

// out[row, column] = the Running result of the values up to that column. It is kept in float64, as PyTorch does.
template <class Out, class Kernel>
torch::Tensor scan(const Kernel kernel, const Operands& operands) {
  using Running = typename Kernel::Running;
  const Index rows = kernel.rows(), columns = kernel.columns();
  const torch::Tensor result = operands.allocate<Out>(rows * columns);
  Out* const out = address<Out>(result);
#pragma omp parallel for firstprivate(kernel) if (rows * columns > detail::kWorthThreads)
  for (Index row = 0; row < rows; ++row) {
    double running = Running::kNeutral;
    for (Index column = 0; column < columns; ++column) {
      running = Running::with(running, double(kernel.value(row, column, 0)));
      out[row * columns + column] = narrowed<Out>(float(running));
    }
  }
  return result;
}

}  // namespace warpsmith::draft
