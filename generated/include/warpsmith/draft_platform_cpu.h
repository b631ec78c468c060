// What the body of a drafted kernel needs of a CPU. draft_platform.cuh is the twin.
#pragma once

#include <cfloat>
#include <cmath>
#include <type_traits>
#include <warpsmith/cpu.h>

#define WARPSMITH_INLINE __attribute__((always_inline)) inline
#define WARPSMITH_ALSO_HOST
#define WARPSMITH_UNROLL _Pragma("GCC unroll 16")

namespace warpsmith::draft {

constexpr bool kOnGpu = false;
struct DeviceGuard {
  explicit DeviceGuard(torch::Device) {}
};
using bfloat16 = torch::BFloat16;
using float16 = torch::Half;

template <class T, class Value>
WARPSMITH_INLINE T narrowed(Value value) {
  return value;
}

WARPSMITH_INLINE float widen(float x) { return x; }
WARPSMITH_INLINE float reciprocal(float x) { return 1 / x; }
WARPSMITH_INLINE float divided(float x, float number) { return x / number; }
WARPSMITH_INLINE float rsqrt(float x) { return 1 / sqrtf(x); }

// All bits set is a NaN. A second condition would keep g++ from vectorising a chain of these.
WARPSMITH_INLINE float maximum(float a, float b) {
  return __builtin_bit_cast(float, __builtin_bit_cast(int32_t, a > b ? a : b) | -int32_t(a != a));
}
WARPSMITH_INLINE float loaded_maximum(float a, float b) { return maximum(a, b); }

WARPSMITH_INLINE float exp(float x) {
  const float root = cpu::exponential(x / 2);  // its square overflows and underflows where eˣ does
  return root * root;
}

// x = 2ᵏ·m with m within √2 of 1, and log m = 2·atanh((m − 1) / (m + 1)).
WARPSMITH_INLINE float log(float x) {
  const bool is_tiny = x < FLT_MIN;
  const int32_t bits = __builtin_bit_cast(int32_t, fabsf(is_tiny ? x * 0x1p23f : x));
  const int32_t k = (bits - 0x3f3504f3) >> 23;
  const float m = __builtin_bit_cast(float, bits - k * (1 << 23)), s = (m - 1) / (m + 1), t = s * s;
  const float series = 2 + t * (2.f / 3 + t * (2.f / 5 + t * (2.f / 7 + t * (2.f / 9))));
  const float finite = s * series + (is_tiny ? k - 23 : k) * 0.693147181f;
  return x > 0 ? (x < INFINITY ? finite : x) : (x == 0 ? -INFINITY : NAN);
}

}  // namespace warpsmith::draft
