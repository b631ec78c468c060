// A float32 convolution with few products for each output, in two or three dimensions, with the caller's epilogue:
//   direct::convolve<kChannels, kFilters, Z, Y, X, kGroups>(x, weight, epilogue)
//   epilogue(sum, uint32_t sample * kFilters + filter, uint32_t position in the image)
// Each axis is a Window, or each is Transposed. Two dimensions have a Z of Window<1, 1, 0>. All tensors are contiguous.
//
// So few products would leave a tensor core's tiles mostly empty, so it uses plain multiply-adds. A warp lies
// along x, so that loads and stores coalesce. A thread sums four rows, which share their loads, for 16 filters.
#pragma once

#include <algorithm>
#include <vector>
#include <warpsmith/direct_windows.cuh>
#include <warpsmith/tensors.cuh>

namespace warpsmith::direct {
namespace detail {

constexpr int kThreads = 256, kMostFilters = 16;
constexpr int kUnrolledTaps = 16;    // more would overflow the instruction cache
constexpr int kBlocksWanted = 8192;  // beyond which a block takes several turns, and loads its filters only once

struct Extent {
  int z, y, x;
};

// How the work is shared. A block holds a set of one group's filters: whole vectors, and as even a share as can be.
template <int kAllChannels, int kAllFilters, class Depth, class Down, class Across, int kGroups>
struct Layer {
  using Z = Depth;
  using Y = Down;
  using X = Across;
  static constexpr int channels = kAllChannels / kGroups, filters = kAllFilters / kGroups, groups = kGroups;
  static constexpr int held = filters < 4 ? filters : divide_up(filters, 4 * divide_up(filters, kMostFilters)) * 4;
  static constexpr int sets_in_group = divide_up(filters, held), sets = groups * sets_in_group;
  static constexpr int rows = held < 4 ? 8 : 4, volume = Z::size * Y::size * X::size;

  // A band is a thread's rows, which are of one phase.
  __host__ __device__ static uint32_t bands(int height) { return divide_up(height, rows * Y::phases) * Y::phases; }
  __device__ static int weight_at(int group, int filter, int channel) {
    return volume * (group * filters * channels + (X::is_transposed ? channel * filters + filter : filter * channels + channel));
  }
};

// `images` are the channels of one sample's group, and `weights` are [channel][z][y][x][filter].
template <class L, class Z = typename L::Z, class Y = typename L::Y, class X = typename L::X>
__device__ __forceinline__ void add_products(float (&sums)[L::held][L::rows], const float* __restrict__ images,
                                             const float* weights, Extent in, Z z, Y y, X x) {
  constexpr int kSpan = (L::rows - 1) * Y::step + (Y::taps - 1) * Y::apart + 1;
  constexpr int kUnrolled = Y::taps * X::taps * L::held <= kUnrolledTaps * kMostFilters ? X::taps : 1;
  if (!y.has(Y::taps - 1)) return;
#pragma unroll 1
  for (int plane = 0; plane < L::channels * Z::taps; ++plane) {
    const int channel = plane / Z::taps, deep = plane % Z::taps, depth = z.start + deep * Z::apart;
    if (!z.has(deep) || (Z::overhangs && uint32_t(depth) >= in.z)) continue;
    const float* corner = images + ((int64_t(channel) * in.z + depth) * in.y + y.start) * in.x + x.start;
    const int rows_before = (channel * Z::size + z.weight(deep)) * Y::size;
#pragma unroll kUnrolled
    for (int across = 0; across < X::taps; ++across) {
      const bool is_inside = x.has(across) && (!X::overhangs || uint32_t(x.start + across * X::apart) < in.x);
      float column[kSpan];
#pragma unroll
      for (int i = 0; i < kSpan; ++i) {
        column[i] = is_inside && uint32_t(y.start + i) < in.y ? corner[i * in.x + across * X::apart] : 0;
      }
#pragma unroll
      for (int down = 0; down < Y::taps; ++down) {
        if (!y.has(down)) continue;
        const float* taps = weights + ((rows_before + y.weight(down)) * X::size + x.weight(across)) * L::held;
#pragma unroll
        for (int i = 0; i < L::held * L::rows; ++i) {
          float& sum = sums[i / L::rows][i % L::rows];
          sum = fmaf(column[i % L::rows * Y::step + down * Y::apart], taps[i / L::rows], sum);
        }
      }
    }
  }
}

template <class L, class Epilogue>
__global__ void __launch_bounds__(kThreads, L::held == 1 ? 4 : 2)
    convolution_kernel(const float* __restrict__ images, const float* __restrict__ weight, Extent in, Extent out,
                       uint32_t places, Epilogue epilogue, float* __restrict__ result) {
  constexpr int kPhases = L::Y::phases;
  extern __shared__ __align__(16) float direct_weights[];
  const int group = blockIdx.x % L::sets / L::sets_in_group, first = blockIdx.x % L::sets_in_group * L::held;
  for (int i = threadIdx.x; i < L::channels * L::volume * L::held; i += kThreads) {
    const int tap = i / L::held, filter = min(first + i % L::held, L::filters - 1);
    direct_weights[i] = weight[L::weight_at(group, filter, tap / L::volume) + tap % L::volume];
  }
  __syncthreads();

  const int held = L::filters % L::held ? min(L::held, L::filters - first) : L::held;
  const uint32_t bands = L::bands(out.y), positions = out.z * out.y * out.x;
#pragma unroll 1
  for (uint32_t place = blockIdx.x / L::sets * kThreads + threadIdx.x; place < places; place += gridDim.x / L::sets * kThreads) {
    const uint32_t band = place / out.x % bands, slice = place / out.x / bands, part = slice / out.z * L::groups + group;
    const int x = place % out.x, y = band / kPhases * L::rows * kPhases + band % kPhases, z = slice % out.z;
    float sums[L::held][L::rows] = {};
    add_products<L>(sums, images + int64_t(part) * L::channels * in.z * in.y * in.x, direct_weights, in, typename L::Z(z),
                    typename L::Y(y), typename L::X(x));

    const uint32_t image = part * L::filters + first;
#pragma unroll
    for (int row = 0; row < L::rows; ++row) {
      if (y + row * kPhases >= out.y) break;
      const uint32_t position = (z * out.y + y + row * kPhases) * out.x + x;
      // The epilogue's loads come before any store, or each would wait for one.
#pragma unroll
      for (int i = 0; i < L::held; ++i) sums[i][row] = epilogue(sums[i][row], image + min(i, held - 1), position);
      float* into = result + uint64_t(image) * positions + position;
#pragma unroll
      for (int i = 0; i < L::held; ++i, into += positions) {
        if (i < held) *into = sums[i][row];
      }
    }
  }
}

}  // namespace detail

template <int kChannels, int kFilters, class Z, class Y, class X, int kGroups = 1, class Epilogue>
torch::Tensor convolve(const torch::Tensor& input, const torch::Tensor& weight, Epilogue epilogue) {
  using namespace detail;
  using L = Layer<kChannels, kFilters, Z, Y, X, kGroups>;
  const c10::cuda::CUDAGuard guard(input.device());
  const torch::Tensor x = dense_floats(input);
  TORCH_CHECK((x.dim() == 4 || x.dim() == 5) && x.size(1) == kChannels, "This kernel needs ", kChannels, " channels.");
  const float* filters = matching<float>(weight, x, kFilters * L::channels * L::volume);
  const int64_t samples = x.size(0), depth = x.dim() == 5 ? x.size(2) : 1;
  const Extent in{int(depth), int(x.size(-2)), int(x.size(-1))};
  const Extent out{int(Z::stops(in.z)), int(Y::stops(in.y)), int(X::stops(in.x))};
  TORCH_CHECK(out.z > 0 && out.y > 0 && out.x > 0, "The filter is larger than the padded input.");
  const int64_t places = samples * out.z * L::bands(out.y) * out.x;
  TORCH_CHECK(std::max({places, samples * kFilters, depth * x.size(-2) * x.size(-1), int64_t(out.z) * out.y * out.x}) <= INT32_MAX,
              "The tensor is too large for this kernel.");

  std::vector<int64_t> shape{samples, kFilters, out.z, out.y, out.x};
  if (x.dim() == 4) shape.erase(shape.begin() + 2);
  const torch::Tensor result = torch::empty(shape, x.options());
  const int64_t turns = std::max<int64_t>(divide_up(places, kThreads) * L::sets / kBlocksWanted, 1);
  launch(convolution_kernel<L, Epilogue>, divide_up(places, turns * kThreads) * L::sets, kThreads,
         L::channels * L::volume * L::held * sizeof(float), data<float>(x), filters, in, out, uint32_t(places), epilogue,
         data<float>(result));
  return result;
}

}  // namespace warpsmith::direct
