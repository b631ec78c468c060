// A convolution as an implicit product on tensor cores, with the caller's epilogue and then a 2×2 pool if wanted:
//   convolve<kSize, kStride, Pool, kWidth = kSize>(x, filters, options, epilogue)
// The epilogue is float operator()(float value, Place at) const. With a third argument, it is also given the value
// of options.residual there. Filters are kSize × kWidth, with no groups or dilation.
// Images are float32, with any strides. On Hopper, build with -gencode=arch=compute_90a,code=sm_90a.
//
// A block makes tiles of 128 filters by 256 pixels. Four warps take turns at converting patches of the input.
// Two warpgroups multiply them by 64 filters each, which come straight from L2 into registers.
#pragma once

#include <type_traits>
#include <warpsmith/activations.cuh>
#include <warpsmith/conv2d_epilogue.cuh>
#include <warpsmith/ring.cuh>

namespace warpsmith::conv2d {

struct Options {
  Padding padding;
  bool channels_last = false;  // of the result
  torch::Tensor residual;      // for an epilogue that takes one
};

namespace detail {

constexpr int kTileFilters = 2 * warpgroup::kRows, kFillers = warpgroup::kThreads / kWarp;

struct Plan {
  Source source;
  const uint4* filters;
  Target target;
  int slices, products;
  int deep, across, tiles;

  __device__ Place corner(int tile) const {
    const unsigned top = tile / deep / across * kTileHeight;
    return {int(top / target.period.rows), tile % deep * kTileFilters, int(top % target.period.rows),
            tile / deep % across * kTileWidth};
  }
};

template <class Pixels>
__device__ __forceinline__ void fill_patches(const Plan& plan, int stages, Ring& ring, float* scales) {
  const int fillers = min(kFillers, stages);  // so that none gets a whole lap ahead
  PowerOfTwo power(64);
  int turn = 0;
  for (int tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
    const Place corner = plan.corner(tile);
    for (int step = 0; step < plan.products * plan.slices; ++step, turn = turn + 1 == fillers ? 0 : turn + 1) {
      if (turn != threadIdx.x / kWarp) {
        ring.advance();
        continue;
      }
      const Place from{corner.sample, step % plan.slices * kSlice, corner.y * Pixels::kStride, corner.x * Pixels::kStride};
      ring.claim();
      Pixels::fill_scaled(ring.data(), plan.source, from, plan.products > 1 && step < plan.slices, power);
      if (threadIdx.x % kWarp == 0) scales[ring.stage()] = power.scale;
      warpgroup::expose_stores();
      ring.publish();
    }
  }
}

// Gives the unit in which the sums count.
template <class Pixels, bool kHasResidual>
__device__ __forceinline__ float multiply_tile(Sums& sums, const Plan& plan, Place corner, Ring& ring,
                                               const float* scales) {
  constexpr int kDown = Pixels::kDown, kAcross = Pixels::kAcross;
  constexpr int kAhead = kDown * kAcross <= 9 ? kDown : 1;  // rows of taps that the registers hold
  const int steps = plan.products * plan.slices;
  const uint4* next = plan.filters +
                      int64_t(corner.channel / warpgroup::kRows) * steps * kDown * kAcross * warpgroup::kThreads +
                      threadIdx.x % warpgroup::kThreads;
  uint32_t taps[kAhead][kAcross][4];
  auto load_row = [&](int y) {
#pragma unroll
    for (int x = 0; x < kAcross; ++x) {
      const uint4 words = __ldcg(next + x * warpgroup::kThreads);
      taps[y][x][0] = words.x, taps[y][x][1] = words.y, taps[y][x][2] = words.z, taps[y][x][3] = words.w;
    }
    next += kAcross * warpgroup::kThreads;
  };
#pragma unroll
  for (int y = 0; y < kAhead; ++y) load_row(y);
  ring.acquire();
  warpgroup::Unit unit{scales[ring.stage()]};
#pragma unroll 1
  for (int step = 1;; ++step) {
    const warpgroup::Runs strips = Pixels::strips(ring.data());
#pragma unroll kAhead
    for (int y = 0; y < kDown; ++y) {
      warpgroup::begin(sums, taps[y % kAhead]);
#pragma unroll
      for (int i = 0; i < kAcross * kStrips; ++i) {
        const int x = i / kStrips, strip = i % kStrips;
        warpgroup::multiply_add(sums[strip], taps[y % kAhead][x], strips + (Pixels::chunk(y, x) + 8 * strip));
      }
      warpgroup::commit();
      warpgroup::await(sums);
      if (step < steps || y + kAhead < kDown) load_row(y % kAhead);
    }
    ring.release();
    if (kHasResidual && step < steps) prefetch_residual(plan.target, corner, step - 1, steps - 1);
    if (step == steps) return unit.size;
    ring.acquire();
    if (__all_sync(kAllLanes, scales[ring.stage()] == unit.size)) continue;
    const float ratio = unit.change_to(scales[ring.stage()]);
#pragma unroll
    for (int i = 0; i < 4 * kTileHeight * kStrips; ++i) sums[i % kStrips][i / kStrips] *= ratio;
  }
}

template <class Pixels, class Pool, class Epilogue>
__global__ void __launch_bounds__(Ring::kThreads, 1) convolution_kernel(int stages, Plan plan, Epilogue epilogue) {
  __shared__ float scales[Ring::kMostStages];
  Ring ring(stages, Pixels::kBytes, kWarp);
  auto produce = [&] { fill_patches<Pixels>(plan, stages, ring, scales); };
  Ring::divide<88>(produce, [&](int group) {
    for (int tile = blockIdx.x; tile < plan.tiles; tile += gridDim.x) {
      Place corner = plan.corner(tile);
      corner.channel += group * warpgroup::kRows;
      if (corner.channel >= plan.target.out.channels) {
        for (int step = 0; step < plan.products * plan.slices; ++step) ring.acquire(), ring.release();
        continue;
      }
      Sums sums = {};
      const float unit = multiply_tile<Pixels, kTakesResidual<Epilogue>>(sums, plan, corner, ring, scales);
      finish_tile<Pool>(sums, unit, plan.target, corner, epilogue);
    }
  });
}

}  // namespace detail

template <int kSize, int kStride = 1, class Pool = NoPool, int kWidth = kSize, class Epilogue>
torch::Tensor convolve(const torch::Tensor& x, const Filters& filters, Options options, Epilogue epilogue) {
  using namespace detail;
  using Pixels = Patch<kSize, kWidth, kStride>;
  static_assert(kSize % 2 == 1 && kSize <= 7 && kWidth % 2 == 1 && kWidth <= 7 && (kStride == 1 || kStride == 2));
  constexpr int kPool = std::is_same_v<Pool, NoPool> ? 1 : 2;
  static_assert(kPool == 1 || !kTakesResidual<Epilogue>,
                "Before a pool, an epilogue reads its residual through Images.");
  const Images images(x);
  const Padding padding = options.padding;
  TORCH_CHECK(filters.height() == kSize && filters.width() == kWidth && filters.halves().device() == x.device(),
              "The filters are not for this convolution.");
  TORCH_CHECK(filters.channels() == images.channels, "The input has ", images.channels, " channels, not ",
              filters.channels(), ".");
  TORCH_CHECK(padding.y >= 0 && padding.y <= kSize && padding.x >= 0 && padding.x <= kWidth,
              "This kernel needs padding from 0 to the filters' size.");
  const int64_t height = divide_up(images.height + 2 * padding.y - kSize + 1, kStride);
  const int64_t width = divide_up(images.width + 2 * padding.x - kWidth + 1, kStride), count = filters.count();
  TORCH_CHECK(height >= kPool && width >= kPool, "The images are too small for these filters.");
  const c10::cuda::CUDAGuard guard(x.device());
  const torch::Tensor out =
      options.channels_last
          ? torch::empty({images.batch, height / kPool, width / kPool, count}, x.options()).permute({0, 3, 1, 2})
          : torch::empty({images.batch, count, height / kPool, width / kPool}, x.options());

  // One sample's padding below is the next one's above.
  const int64_t apart = std::max({height, divide_up(images.height + padding.y, kStride), int64_t{2}});
  const int period = divide_up(apart, kPool) * kPool, slices = divide_up(images.channels, kSlice);
  const int deep = divide_up(count, kTileFilters), across = divide_up(width, kTileWidth);
  const int64_t rows = int64_t(images.batch) * period, tiles = divide_up(rows, kTileHeight) * deep * across;
  TORCH_CHECK(std::max(tiles, rows) <= 1 << 30, "The tensor is too large for one launch.");
  const torch::Tensor residual = residual_for<Epilogue>(out, options.residual, options.channels_last);
  const Source source{images, Period(period * kStride), padding, images.has_channel_vectors()};
  const Target target{Images(out), data<float>(residual), data<float>(filters.scales()), Period(period), int(height),
                      int(width),  options.channels_last};
  const Plan plan{source, data<uint4>(filters.halves()), target, slices, filters.products(), deep, across, int(tiles)};
  Ring::start(convolution_kernel<Pixels, Pool, Epilogue>, tiles, Pixels::kBytes, plan, epilogue);
  return out;
}

// Patches that do not overlap, as in a vision transformer, are a plain product: of these rows and the flattened weight.
inline torch::Tensor patch_rows(const torch::Tensor& x, int64_t size) {
  TORCH_CHECK(x.dim() == 4 && size > 0 && x.size(2) % size == 0 && x.size(3) % size == 0,
              "The patches must fill the images.");
  const auto patches = x.reshape({x.size(0), x.size(1), x.size(2) / size, size, x.size(3) / size, size});
  return patches.permute({0, 2, 4, 1, 3, 5}).flatten(3).flatten(0, 2);
}

}  // namespace warpsmith::conv2d
