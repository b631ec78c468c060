// The pixels' side of conv2d.cuh. A patch is the input of one tile, halo included, for 16 channels. It is read
// once as float32 and kept in shared memory as float16, where each tap is the same patch at another offset.
//
// The batch is taken as one tall image, with the padding between its samples, so small images fill tiles too.
#pragma once

#include <warpsmith/conv2d_filters.cuh>

namespace warpsmith::conv2d {

// A tile is kStrips strips side by side, each eight pixels wide.
constexpr int kStrips = 2, kTileWidth = 8 * kStrips, kTileHeight = 256 / kTileWidth;

struct Place {
  int sample, channel, y, x;
};

// A float32 tensor [batch, channels, height, width] with any strides. It must outlive its view.
struct Images {
  float* values;
  int64_t sample_stride;
  int channel_stride, y_stride, x_stride;
  int batch, channels, height, width;

  explicit Images(const torch::Tensor& x) {
    TORCH_CHECK(x.is_cuda(), "This kernel needs its inputs on a GPU.");
    TORCH_CHECK(x.scalar_type() == torch::kFloat32, "This kernel needs float32.");
    TORCH_CHECK(x.dim() == 4, "Images are [batch, channels, height, width].");
    TORCH_CHECK(x.size(1) * x.stride(1) + x.size(2) * x.stride(2) + x.size(3) * x.stride(3) <= INT32_MAX &&
                    x.size(2) <= 1 << 15,
                "This kernel needs smaller images.");
    values = data<float>(x), sample_stride = x.stride(0);
    channel_stride = x.stride(1), y_stride = x.stride(2), x_stride = x.stride(3);
    batch = x.size(0), channels = x.size(1), height = x.size(2), width = x.size(3);
  }
  __device__ float& operator[](Place at) const {
    return (values + at.sample * sample_stride + at.y * y_stride)[at.channel * channel_stride + at.x * x_stride];
  }
  // Whether four channels of a pixel can be loaded as one.
  bool has_channel_vectors() const {
    return channel_stride == 1 && (sample_stride | y_stride | x_stride | channels) % 4 == 0 &&
           reinterpret_cast<uintptr_t>(values) % 16 == 0;
  }
};

// A sample takes `rows` rows of the tall image.
struct Period {
  uint32_t rows, reciprocal;

  explicit Period(int rows) : rows(rows), reciprocal(UINT32_MAX / rows + 1) {}
  // Of the row that is `down` rows, no more than a patch's, from `from`.
  __device__ Place below(Place from, int down) const {
    const int samples = __umulhi(from.y + down, reciprocal);
    return {from.sample + samples, from.channel, int(from.y + down - samples * rows), from.x};
  }
};

// One number stands for both axes.
struct Padding {
  int y, x;

  Padding(int64_t both = 0) : Padding(both, both) {}
  Padding(int64_t y, int64_t x) : y(y), x(x) {}
};

struct Source {
  Images images;
  Period period;
  Padding padding;
  bool has_channel_vectors;
};

// Loads from[stride × index], with one instruction for the address and no branch.
__device__ inline void load_if(bool wanted, float& value, const float* from, int stride, int index) {
  asm("{ .reg .pred p; .reg .b64 at; setp.ne.b32 p, %1, 0; mad.wide.s32 at, %3, %4, %2; @p ld.global.f32 %0, [at]; }"
      : "+f"(value)
      : "r"(int(wanted)), "l"(from), "r"(stride), "r"(4 * index));
}

// In shared memory it is [two sets of 8 channels][y][x % stride][x / stride], in chunks of 16 bytes.
template <int kFilterHeight, int kFilterWidth, int kFilterStride>
struct Patch {
  static constexpr int kDown = kFilterHeight, kAcross = kFilterWidth, kStride = kFilterStride;
  static constexpr int kSkip = kDown * kAcross == 1 ? kStride : 1, kStep = kStride / kSkip;  // unused pixels are left out
  static constexpr int kWidth = (kTileWidth - 1) * kStep + kAcross, kHeight = (kTileHeight - 1) * kStep + kDown;
  static constexpr int kPhase = divide_up(kWidth, kStep), kPitch = kStep * kPhase;
  static constexpr int kPlane = (kHeight * kPitch + 3) / 8 * 8 + 4;  // the two planes start in different banks
  static constexpr int kBytes = 2 * kPlane * 16;

  __device__ static int chunk(int y, int x) { return y * kPitch + x % kStep * kPhase + x / kStep; }
  __device__ static warpgroup::Runs strips(const char* stage) {
    return {warpgroup::chunk_at(stage), kStep * kPitch, kPlane};
  }

  // One warp writes the pixels × factor, or with `low` what their rounding leaves, and gives the largest pixel.
  // `corner` is in the padded input. A lane takes kOwn channels of a pixel: all 16, or 4 where they are neighbours.
  // With kPlain, all 16 channels exist and `low` is false.
  template <int kOwn, bool kPlain>
  __device__ __forceinline__ static float fill(char* stage, const Source& source, Place corner, float factor,
                                               bool low) {
    constexpr int kSharing = kSlice / kOwn, kAbreast = kWarp / kSharing, kAtOnce = (kPlain ? 48 : 32) / kOwn;
    const Images& images = source.images;
    const int own = threadIdx.x % kSharing * kOwn, channels = kPlain ? kOwn : images.channels - corner.channel;
    float largest = 0;
#pragma unroll 1
    for (int first = threadIdx.x % kWarp / kSharing; first < kHeight * kWidth; first += kAtOnce * kAbreast) {
      alignas(16) float values[kAtOnce][kOwn] = {};
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const unsigned pixel = first + n * kAbreast;
        Place at = source.period.below(corner, pixel / kWidth * kSkip);
        at.channel += own, at.y -= source.padding.y, at.x += pixel % kWidth * kSkip - source.padding.x;
        const bool exists = pixel < kHeight * kWidth && at.sample < images.batch && unsigned(at.y) < images.height &&
                            unsigned(at.x) < images.width;
        const float* from = &images[at];
        if constexpr (kOwn == 4) {
          if (exists) *reinterpret_cast<float4*>(values[n]) = *reinterpret_cast<const float4*>(from);
        } else {
#pragma unroll
          for (int c = 0; c < kOwn; ++c) load_if(exists && c < channels, values[n][c], from, images.channel_stride, c);
        }
      }
#pragma unroll
      for (int n = 0; n < kAtOnce; ++n) {
        const unsigned pixel = first + n * kAbreast;
        constexpr int kStored = kOwn < 8 ? kOwn : 8;
#pragma unroll
        for (int c = 0; c < kOwn; c += kStored) {
          struct alignas(2 * kStored) {
            __half2 pairs[kStored / 2];
          } halves;
#pragma unroll
          for (int i = 0; i < kStored / 2; ++i) {
            const float x = values[n][c + 2 * i], y = values[n][c + 2 * i + 1];
            largest = fmaxf(largest, fmaxf(fabsf(x), fabsf(y)));
            __half2& pair = halves.pairs[i] = __floats2half2_rn(x * factor, y * factor);
            if (!kPlain && low) {
              pair = __floats2half2_rn(x * factor - __low2float(pair), y * factor - __high2float(pair));
            }
          }
          char* to = stage + 16 * ((own + c) / 8 * kPlane + chunk(pixel / kWidth, pixel % kWidth)) + own % 8 * 2;
          if (pixel < kHeight * kWidth) *reinterpret_cast<decltype(halves)*>(to) = halves;
        }
      }
    }
    return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(largest)));
  }

  // Fills a stage in float16's range. The scale of the patch before nearly always serves, so that is tried first.
  __device__ __forceinline__ static void fill_scaled(char* stage, const Source& source, Place corner, bool low,
                                                     PowerOfTwo& power) {
#pragma unroll 1
    for (bool is_guess = true;; is_guess = false) {
      const float largest = low || corner.channel + kSlice > source.images.channels
                                ? fill<kSlice, false>(stage, source, corner, power.inverse, low)
                            : source.has_channel_vectors
                                ? fill<4, true>(stage, source, corner, power.inverse, low)
                                : fill<kSlice, true>(stage, source, corner, power.inverse, low);
      const float scaled = largest * power.inverse;
      if (!is_guess || largest == 0 || (scaled >= 0x1p2f && scaled < 0x1p15f)) return;
      power = PowerOfTwo(fminf(largest * 0x1p5f, FLT_MAX));  // with room both ways
    }
  }
};

}  // namespace warpsmith::conv2d
