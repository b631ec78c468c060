// Makes the filters of conv2d.cuh: scaled, as float16, in the order in which a warpgroup's registers take them.
#pragma once

#include <vector>
#include <warpsmith/split.cuh>
#include <warpsmith/warpgroup.cuh>

namespace warpsmith::conv2d {

constexpr int kSlice = warpgroup::kDepth;  // input channels that are multiplied at a time

// Its value is the number of float16 products. With three, they are low × high, high × low and high × high, as
// pixel × filter: the channels are gone through three times.
enum Precision { kTf32 = 1, kFloat32 = 3 };

// A thread's two rows of the sums are neighbouring filters, so that it can store them together.
__device__ inline int own_filter(int h) { return threadIdx.x % warpgroup::kThreads / 4 * 2 + h; }

// A block for each filter, up to a multiple of 64.
static __global__ void filter_kernel(const float* weight, int filters, int channels, int taps, int products,
                                     __half* halves, float* scales) {
  const int filter = blockIdx.x, slices = divide_up(channels, kSlice);
  auto value = [&](int i) {
    return filter < filters && i < channels * taps ? weight[int64_t(filter) * channels * taps + i] : 0.f;
  };
  float largest = 0;
  for (int i = threadIdx.x; i < channels * taps; i += blockDim.x) largest = fmaxf(largest, fabsf(value(i)));
  const PowerOfTwo power(block_reduce(largest, Max{}));
  if (threadIdx.x == 0) scales[filter] = power.scale;
  for (int i = threadIdx.x; i < slices * kSlice * taps; i += blockDim.x) {
    const int channel = i / taps, row = filter % warpgroup::kRows;
    const int thread = row / 2 * 4 + channel % 8 / 2, word = channel % kSlice / 8 * 2 + row % 2;
    const float scaled = value(i) * power.inverse;
    const __half high = __float2half_rn(scaled), low = __float2half_rn(scaled - __half2float(high));
    for (int part = 0; part < products; ++part) {
      const int64_t slice = int64_t(filter / warpgroup::kRows * products + part) * slices + channel / kSlice;
      halves[((slice * taps + i % taps) * warpgroup::kThreads + thread) * 8 + word * 2 + channel % 2] =
          part == 1 ? low : high;
    }
  }
}

// Make them once for a weight, and again when it changes. They convert to and from a list of tensors, which
// Python can keep, and which keeps the weight alive.
class Filters {
 public:
  Filters(const torch::Tensor& weight, Precision precision) {
    TORCH_CHECK(weight.dim() == 4 && weight.numel() > 0 && weight.numel() <= 1 << 30,
                "The weight must be [filters, channels, height, width].");
    const torch::Tensor floats = dense_floats(weight);
    const c10::cuda::CUDAGuard guard(weight.device());
    const int64_t groups = divide_up(weight.size(0), warpgroup::kRows), taps = weight.size(2) * weight.size(3);
    const auto halves =
        torch::empty({groups, precision, divide_up(weight.size(1), kSlice), taps, warpgroup::kThreads, 8},
                     weight.options().dtype(torch::kFloat16));
    const auto scales = torch::empty({groups * warpgroup::kRows}, weight.options());
    launch(filter_kernel, scales.numel(), 256, 0, data<float>(floats), int(weight.size(0)), int(weight.size(1)),
           int(taps), int(precision), data<__half>(halves), data<float>(scales));
    tensors_ = {halves, scales, weight};
  }
  Filters(const std::vector<torch::Tensor>& tensors) : tensors_(tensors) {
    TORCH_CHECK(tensors.size() == 3 && tensors[0].dim() == 6, "These tensors are not those of filters.");
  }
  const std::vector<torch::Tensor>& tensors() const { return tensors_; }

  const torch::Tensor& halves() const { return tensors_[0]; }
  const torch::Tensor& scales() const { return tensors_[1]; }
  int64_t count() const { return tensors_[2].size(0); }
  int64_t channels() const { return tensors_[2].size(1); }
  int64_t height() const { return tensors_[2].size(2); }
  int64_t width() const { return tensors_[2].size(3); }
  int products() const { return halves().size(1); }

 private:
  std::vector<torch::Tensor> tensors_;
};

}  // namespace warpsmith::conv2d
