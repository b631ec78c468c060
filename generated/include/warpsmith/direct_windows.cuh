// The axes of direct_convolution.cuh. An object is the part of the filter that reaches one output:
//   tap i, if it has(i), multiplies weight(i) by the input at start + i × apart.
// The output `phases` further on has the same taps, and starts `step` further on.
#pragma once

#include <numeric>
#include <warpsmith/launch.cuh>

namespace warpsmith::direct {

template <int kSize, int kStride, int kPadding, int kDilation = 1>
struct Window {
  static constexpr int size = kSize, taps = kSize, apart = kDilation, phases = 1, step = kStride;
  static constexpr bool is_transposed = false, overhangs = kPadding > 0;
  int start;

  static int64_t stops(int64_t length) { return divide_up(length + 2 * kPadding - (kSize - 1) * kDilation, kStride); }
  __device__ explicit Window(int output) : start(output * kStride - kPadding) {}
  __device__ bool has(int) const { return true; }
  __device__ int weight(int tap) const { return tap; }
};

// Input i and weight k reach the output i × stride + k × dilation − padding. So an output has only every kSkip-th
// weight, and the zeros between inputs are never multiplied. kExtra is PyTorch's output_padding.
template <int kSize, int kStride, int kPadding, int kDilation = 1, int kExtra = 0>
struct Transposed {
  static constexpr int kCommon = std::gcd(kStride, kDilation), kSkip = kStride / kCommon;
  static constexpr int size = kSize, taps = divide_up(kSize, kSkip), apart = kDilation / kCommon, phases = kStride, step = 1;
  static constexpr bool is_transposed = true, overhangs = true;
  int start, last;  // tap 0 has the last weight, which may lie past the filter's end

  static int64_t stops(int64_t length) { return (length - 1) * kStride - 2 * kPadding + (kSize - 1) * kDilation + kExtra + 1; }
  __device__ explicit Transposed(int output) {
    int first = kSize;
#pragma unroll
    for (int k = 0; k < kSkip; ++k) first = k * kDilation % kStride == (output + kPadding) % kStride ? k : first;
    last = first + (taps - 1) * kSkip;
    start = (output + kPadding - last * kDilation) / kStride;
  }
  __device__ bool has(int tap) const { return last - tap * kSkip < kSize; }
  __device__ int weight(int tap) const { return min(last - tap * kSkip, kSize - 1); }
};

}  // namespace warpsmith::direct
