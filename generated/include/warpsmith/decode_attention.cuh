// Attention of one new token for each sequence over its cache, in bfloat16 or float16:
//   attend_cache<T, kDepth>(query, keys, values, extent[, scoring])
// The query is [sequences, heads, depth]. The cache is [sequences or more, key heads, capacity, depth], and already
// holds the new token. The depth is a multiple of 8, up to kDepth: 64, 128 or 256. The result is like the query.
//
// A warp takes a run of keys for up to eight heads that share them. A second kernel merges the runs.
// Loads start early: a kernel of `launch_chained` just before may write the query and the new token, but no more.
// With a mask the new token may be anywhere, so they wait.
#pragma once

#include <algorithm>
#include <cmath>
#include <warpsmith/attention_mask.cuh>
#include <warpsmith/decode.cuh>

namespace warpsmith::decode {

// How many keys each sequence has. `lengths` is on the GPU, so that one CUDA graph serves every step.
struct Extent {
  int64_t most;
  const int* lengths = nullptr;  // if null, each has `most`
};

struct Scoring {
  torch::Tensor mask;  // broadcasts to [sequences, heads, 1, capacity]; boolean, or of the query's type to add
  double scale = NAN;  // by default 1 / sqrt(depth)
};

namespace detail {

template <class T>
struct KeyMask {
  const void* values;  // null if there is no mask
  bool is_additive;
  attention::Strides strides;

  // What it adds to a score in base 2.
  __device__ float bias(int sequence, int head, int key) const {
    const int64_t at = strides(sequence, head, 0, key);
    return is_additive ? attention::bias_of(widen(static_cast<const T*>(values)[at]))
                       : attention::bias_of(static_cast<const bool*>(values)[at]);
  }

  static KeyMask of(const torch::Tensor& mask, const torch::Tensor& query, int64_t capacity) {
    if (!mask.defined()) return {};
    attention::check_mask(mask, query, {query.size(0), query.size(1), 1, capacity});
    return {mask.data_ptr(), mask.scalar_type() != torch::kBool, attention::Strides::of(mask)};
  }
};

constexpr int kHeads = 8, kKeys = 16;
constexpr int kRunWarps = 4, kResidentWarps = 8;  // in a block, and on a multiprocessor

template <class T>
struct Lookup {
  const T *query, *keys, *values;
  float* sums;     // [sequences, heads, runs, depth]
  float2* totals;  // [sequences, heads, runs]: the largest score, and the total weight relative to it
  Extent extent;
  KeyMask<T> mask;
  int64_t capacity;
  int key_heads, group, depth, runs, run_keys;
  float factor;
};

// Sixteen keys and their values. Lane 4g + q holds keys g and g + 8, at columns 8q … 8q + 7 of each 32. It scores
// keys own_key(0 … 3) for head g, and holds their values at columns 8g … 8g + 7 of each 64.
template <int kDepth>
struct Keys {
  Chunk keys[2][kDepth / 32], values[kDepth / 64][4];

  __device__ static int own_key(int i) { return threadIdx.x % 4 * 2 + i % 2 + i / 2 * 8; }

  // Loads those from `begin` to `end` of the sixteen that start at `offset`, and keeps the rest.
  template <class T>
  __device__ __forceinline__ void load(const Lookup<T>& p, int64_t offset, int begin, int end) {
    const int g = threadIdx.x % kWarp / 4, q = threadIdx.x % 4;
    auto one = [&](Chunk& chunk, const T* from, int key, int column) {
      load_if(begin <= key && key < end && column < p.depth, chunk, from + offset + key * p.depth + column);
    };
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) one(keys[i % 2][i / 2], p.keys, i % 2 * 8 + g, i / 2 * 32 + 8 * q);
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) one(values[i / 4][i % 4], p.values, own_key(i % 4), i / 4 * 64 + 8 * g);
    __syncwarp();  // or the compiler puts off some of the loads
  }

  // Two keys' values at column j % 8 of their chunks.
  __device__ __forceinline__ uint32_t value_pair(int j, int first) const {
    const Chunk* chunks = values[j / 8] + first;
    return __byte_perm(chunks[0].pairs[j % 8 / 2], chunks[1].pairs[j % 8 / 2], j % 2 ? 0x7632 : 0x5410);
  }
};

// Lane 4g + q ends with columns 16q … 16q + 15 of each 64, for head g.
template <class T, int kDepth>
__global__ void __launch_bounds__(kRunWarps * kWarp, 1) run_kernel(Lookup<T> p) {
  const int g = threadIdx.x % kWarp / 4, q = threadIdx.x % 4, parts = divide_up(p.group, kHeads);
  const int task = blockIdx.x * kRunWarps + threadIdx.x / kWarp, run = task % p.runs;
  const int matrix = task / p.runs / parts, member = task / p.runs % parts * kHeads + g;
  const int64_t head = int64_t(matrix) * p.group + member;
  const int sequence = matrix / p.key_heads;
  const int length = p.extent.lengths ? min(p.extent.lengths[sequence], int(p.extent.most)) : p.extent.most;
  int64_t offset = (matrix * p.capacity + run * p.run_keys) * p.depth;
  const int newest = length - 1 - run * p.run_keys, count = min(newest + 1, p.run_keys);
  const int settled = p.mask.values ? 0 : newest;
  admit_next_kernel();  // early, as the merge does too, so that the next weights load during both
  Keys<kDepth> held{};
  held.load(p, offset, 0, settled);
  await_previous_kernel();

  Chunk query[kDepth / 32] = {};
#pragma unroll
  for (int i = 0; i < kDepth / 32; ++i) {
    load_if(member < p.group && 32 * i + 8 * q < p.depth, query[i], p.query + head * p.depth + 32 * i + 8 * q);
  }
  float largest = -FLT_MAX, total = 0, sums[kDepth / 8][2] = {};
#pragma unroll 1
  for (int left = count, first = settled; left > 0; left -= kKeys, first = 0, offset += kKeys * p.depth, held = {}) {
    held.load(p, offset, first, left);
    float products[2][4] = {}, scores[4] = {};
    if (p.mask.values && member < p.group) {
      for (int i = 0; i < 4; ++i) {
        const int key = run * p.run_keys + count - left + min(held.own_key(i), left - 1);
        scores[i] = p.mask.bias(sequence, matrix % p.key_heads * p.group + member, key);
      }
    }
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) {
      multiply_add<T>(products[i % 2], query[i / 2], Chunk{}, held.keys[i % 2][i / 2]);
    }
    for (int i = 0; i < 4; ++i) {
      scores[i] = held.own_key(i) < left ? __fmaf_rn(products[i / 2][i % 2], p.factor, scores[i]) : -INFINITY;
    }
    const float before = largest;
    largest = fmaxf(before, warp_reduce(fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])), Max{}, 4));
    const float fade = fast_exp2(before - largest);
    total *= fade;
    for (float& score : scores) total += score = fast_exp2(score - largest);

    const uint32_t weights[] = {pack_pair<T>(scores[0], scores[1]), 0, pack_pair<T>(scores[2], scores[3]), 0};
#pragma unroll
    for (int j = 0; j < kDepth / 8; ++j) {
      const uint32_t column[] = {held.value_pair(j, 0), held.value_pair(j, 2)};
      float four[4] = {sums[j][0] * fade, sums[j][1] * fade};
      warp_multiply_add<T>(four, weights, column);
      sums[j][0] = four[0], sums[j][1] = four[1];
    }
  }

  total = warp_reduce(total, Sum{}, 4);
  if (member >= p.group) return;
  if (q == 0) p.totals[head * p.runs + run] = {largest, total};
#pragma unroll
  for (int n = 0; n < kDepth / 16; ++n) {
    const int j = n / 4 * 8 + n % 2 * 4, i = n / 2 % 2, column = n / 4 * 64 + 16 * q + n % 4 * 4;
    const Floats<4> four{sums[j][i], sums[j + 1][i], sums[j + 2][i], sums[j + 3][i]};
    if (column < p.depth) write(p.sums + (head * p.runs + run) * p.depth + column, four);
  }
}

constexpr int kMergeThreads = 128, kMergeLanes = 8;

// A block for each 32 columns of a head. Eight lanes take the columns, and the rest of the block shares out the runs.
template <class T>
__global__ void __launch_bounds__(kMergeThreads) merge_kernel(Lookup<T> p, T* out) {
  admit_next_kernel();
  await_previous_kernel();
  const int parts = divide_up(p.depth, 4 * kMergeLanes);
  const int64_t head = blockIdx.x / parts;
  const int column = (blockIdx.x % parts * kMergeLanes + threadIdx.x % kMergeLanes) * 4;
  struct Merged {
    float largest, total;
    Floats<4> sums;
    __device__ void add(const Merged& other) {
      const float most = fmaxf(largest, other.largest), own = fast_exp2(largest - most),
                  others = fast_exp2(other.largest - most);
      largest = most, total = total * own + other.total * others;
      for (int i = 0; i < 4; ++i) sums[i] = sums[i] * own + other.sums[i] * others;
    }
  };
  __shared__ Merged of_thread[kMergeThreads];
  Merged merged{-FLT_MAX};
#pragma unroll 2
  for (int run = threadIdx.x / kMergeLanes; run < p.runs; run += kMergeThreads / kMergeLanes) {
    const int64_t at = head * p.runs + run;
    merged.add({p.totals[at].x, p.totals[at].y, read<4>(p.sums + at * p.depth + min(column, p.depth - 4))});
  }
#pragma unroll 1
  for (int half = kMergeThreads / 2; half >= kMergeLanes; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) of_thread[threadIdx.x] = merged;
    __syncthreads();
    if (threadIdx.x < half) merged.add(of_thread[threadIdx.x + half]);
  }
  if (threadIdx.x >= kMergeLanes || column >= p.depth) return;
  for (int i = 0; i < 4; ++i) merged.sums[i] = merged.total == 0 ? 0 : merged.sums[i] * reciprocal(merged.total);
  write(out + head * p.depth + column, merged.sums);
}

}  // namespace detail

template <class T, int kDepth>
torch::Tensor attend_cache(torch::Tensor query, const torch::Tensor& keys, const torch::Tensor& values, Extent extent,
                           const Scoring& scoring = {}) {
  using namespace detail;
  static_assert(kDepth == 64 || kDepth == 128 || kDepth == 256);
  TORCH_CHECK(query.dim() == 3 && keys.dim() == 4 && keys.sizes() == values.sizes() && keys.size(0) >= query.size(0) &&
                  keys.size(3) == query.size(2),
              "The query must be [sequences, heads, depth], and the cache [sequences, key heads, capacity, depth].");
  const int64_t sequences = query.size(0), heads = query.size(1), depth = query.size(2), key_heads = keys.size(1);
  TORCH_CHECK(key_heads > 0 && heads % key_heads == 0, "The key heads must divide the query heads.");
  TORCH_CHECK(depth % 8 == 0 && depth <= kDepth, "This kernel needs a depth that is a multiple of 8, up to ", kDepth,
              ".");
  TORCH_CHECK(extent.most > 0 && extent.most <= std::min<int64_t>(keys.size(2), 1 << 30),
              "The cache cannot hold that many keys.");
  query = dense(query);
  const torch::Tensor out = torch::empty_like(query);
  if (out.numel() == 0) return out;

  const int64_t group = heads / key_heads, matrices = sequences * key_heads * divide_up(group, kHeads);
  const int resident = kResidentWarps / kRunWarps * device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t wanted = std::max<int64_t>(resident / matrices, 1) * kRunWarps;
  const int64_t run_keys = divide_up(extent.most, wanted * kKeys) * kKeys;
  const int64_t runs = divide_up(extent.most, run_keys * kRunWarps) * kRunWarps;
  const auto floats = query.options().dtype(torch::kFloat32);
  const auto sums = torch::empty({sequences, heads, runs, depth}, floats),
             totals = torch::empty({sequences, heads, runs, 2}, floats);
  const double scale = std::isnan(scoring.scale) ? 1 / std::sqrt(double(depth)) : scoring.scale;
  const Lookup<T> p{data<T>(query),
                    matching<T>(keys, query, keys.numel()),
                    matching<T>(values, query, keys.numel()),
                    data<float>(sums),
                    data<float2>(totals),
                    extent,
                    KeyMask<T>::of(scoring.mask, query, keys.size(2)),
                    keys.size(2),
                    int(key_heads),
                    int(group),
                    int(depth),
                    int(runs),
                    int(run_keys),
                    float(kLog2E * scale)};
  launch_chained(run_kernel<T, kDepth>, matrices * runs / kRunWarps, kRunWarps * kWarp, 0, p);
  launch_chained(merge_kernel<T>, sequences * heads * divide_up(depth, 4 * kMergeLanes), kMergeThreads, 0, p,
                 data<T>(out));
  return out;
}

}  // namespace warpsmith::decode
