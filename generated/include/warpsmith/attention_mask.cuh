// Attention's masks. One pass sorts a mask's tiles into hidden, open and mixed. Hidden tiles are then never
// multiplied, and only mixed ones read the mask again.
#pragma once

#include <cfloat>
#include <cmath>
#include <warpsmith/activations.cuh>
#include <warpsmith/chain.cuh>
#include <warpsmith/tensors.cuh>

namespace warpsmith::attention {

constexpr int kTileQueries = 128, kTileKeys = 64;

enum Cover : uint8_t { kHidden, kOpen, kMixed };

inline int64_t size_of(const torch::Tensor& x, int axis_from_end) {
  return x.dim() < -axis_from_end ? 1 : x.size(axis_from_end);
}

// Of [batch, heads, rows, columns]. An axis that is broadcast has a stride of 0.
struct Strides {
  int64_t batch, head, row, column;

  __device__ int64_t operator()(int b, int h, int r, int c) const {
    return b * batch + h * head + r * row + c * column;
  }

  static Strides of(const torch::Tensor& x) {
    auto stride = [&](int axis) { return size_of(x, axis) == 1 ? 0 : x.stride(axis); };
    return {stride(-4), stride(-3), stride(-2), stride(-1)};
  }
};

inline void check_mask(const torch::Tensor& mask, const torch::Tensor& query, const int64_t (&sizes)[4]) {
  TORCH_CHECK(mask.scalar_type() == torch::kBool || mask.scalar_type() == query.scalar_type(),
              "A mask must be boolean, or of the queries' type.");
  TORCH_CHECK(mask.device() == query.device(), "The mask must be on the device of the queries.");
  for (int axis = -1; axis >= -mask.dim(); --axis) {
    TORCH_CHECK(axis >= -4 && (mask.size(axis) == 1 || mask.size(axis) == sizes[4 + axis]),
                "The mask does not broadcast to [batch, heads, queries, keys].");
  }
}

// What a mask's value adds to a score in base 2. A finite value stays finite, as it does in PyTorch.
__device__ inline float bias_of(bool allowed) { return allowed ? 0 : -INFINITY; }
__device__ inline float bias_of(float added) { return added == -INFINITY ? added : fmaxf(added * kLog2E, -FLT_MAX); }

struct MaskView {
  const void* values;  // null if there is no mask
  bool is_additive;
  Strides strides;
  Cover* covers;
  Strides cover_strides;

  __device__ Cover cover(int batch, int head, int query_tile, int key_tile) const {
    return values ? covers[cover_strides(batch, head, query_tile, key_tile)] : kOpen;
  }
  // Whether no head and no query sees these keys.
  __device__ bool hides(int batch, int key_tile) const {
    return cover_strides.head == 0 && cover_strides.row == 0 && cover(batch, 0, 0, key_tile) == kHidden;
  }
  // Calls visit(const bool* or const float*).
  template <class Visit>
  __device__ __forceinline__ void with_values(Visit visit) const {
    if (is_additive) visit(static_cast<const float*>(values));
    else visit(static_cast<const bool*>(values));
  }
};

constexpr int kCoverThreads = 256;

// A block for each tile. The sizes are the mask's own: 1 where it is broadcast.
static __global__ void cover_kernel(MaskView mask, int heads, int queries, int keys) {
  await_previous_kernel();
  const int across = divide_up(keys, kTileKeys), down = divide_up(queries, kTileQueries);
  const int left = blockIdx.x % across * kTileKeys, top = blockIdx.x / across % down * kTileQueries;
  const int matrix = blockIdx.x / across / down, key = min(left + int(threadIdx.x) % kTileKeys, keys - 1);
  bool shows = false, changes = false;
  mask.with_values([&](auto values) {
#pragma unroll 4
    for (int query = top + threadIdx.x / kTileKeys; query < min(top + kTileQueries, queries);
         query += kCoverThreads / kTileKeys) {
      const float bias = bias_of(values[mask.strides(matrix / heads, matrix % heads, query, key)]);
      shows |= bias != -INFINITY, changes |= bias != 0;
    }
  });
  shows = __syncthreads_or(shows), changes = __syncthreads_or(changes);
  if (threadIdx.x == 0) mask.covers[blockIdx.x] = !shows ? kHidden : changes ? kMixed : kOpen;
}

// A mask that broadcasts to [batch, heads, queries, keys], with its tiles sorted. An undefined tensor is no mask.
struct Mask {
  torch::Tensor mask, covers;
  MaskView view{};

  Mask(const torch::Tensor& given, const torch::Tensor& query, int64_t keys) : mask(given) {
    if (!mask.defined()) return;
    const bool is_additive = mask.scalar_type() != torch::kBool;
    const int64_t sizes[] = {query.size(0), query.size(1), query.size(2), keys};
    check_mask(mask, query, sizes);
    if (Strides::of(mask).column != 1) {  // the kernel reads a query's keys as a run
      mask = torch::empty({size_of(mask, -4), size_of(mask, -3), size_of(mask, -2), keys}, mask.options()).copy_(mask);
    }
    const Strides strides = Strides::of(mask);
    auto own = [&](int64_t stride, int axis) { return stride ? sizes[axis] : 1; };
    const int64_t heads = own(strides.head, 1), rows = own(strides.row, 2);
    covers = torch::empty({own(strides.batch, 0), heads, divide_up(rows, kTileQueries), divide_up(keys, kTileKeys)},
                          mask.options().dtype(torch::kUInt8));
    view = {mask.data_ptr(), is_additive, strides, data<Cover>(covers), Strides::of(covers)};
    launch_chained(cover_kernel, covers.numel(), kCoverThreads, 0, view, int(heads), int(rows), int(keys));
  }
};

}  // namespace warpsmith::attention
