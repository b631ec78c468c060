// What the body of a drafted kernel needs of a GPU. draft_platform_cpu.h is the twin.
#pragma once

#include <cfloat>
#include <cmath>
#include <type_traits>
#include <warpsmith/vectors.cuh>

#define WARPSMITH_INLINE __device__ __forceinline__
#define WARPSMITH_ALSO_HOST __host__ __device__
#define WARPSMITH_UNROLL _Pragma("unroll")

namespace warpsmith::draft {

constexpr bool kOnGpu = true;
using DeviceGuard = c10::cuda::CUDAGuard;
using bfloat16 = __nv_bfloat16;
using float16 = __half;

template <class T, class Value>
WARPSMITH_INLINE T narrowed(Value value) {
  if constexpr (std::is_same_v<T, bfloat16>) return __float2bfloat16_rn(value);
  else if constexpr (std::is_same_v<T, float16>) return __float2half_rn(value);
  else return value;
}

// nvcc does not join loads across inline assembly, so these use none. With --ftz=true they cost no more.
WARPSMITH_INLINE float widen(float x) { return x; }
WARPSMITH_INLINE float widen(float16 x) { return __half2float(x); }
WARPSMITH_INLINE float widen(bfloat16 x) { return __uint_as_float(uint32_t(__bfloat16_as_ushort(x)) << 16); }
WARPSMITH_INLINE float reciprocal(float x) { return __fdividef(1, x); }
// x / number, exact where that is a float. A true division calls a subroutine, which stalls tensor cores.
WARPSMITH_INLINE float divided(float x, float number) {
  const float rough = x * (1 / number), mended = fmaf(fmaf(-rough, number, x), 1 / number, rough);
  return fabsf(rough) < INFINITY ? mended : rough;
}
WARPSMITH_INLINE float exp(float x) { return __expf(x); }
WARPSMITH_INLINE float log(float x) { return logf(x); }
WARPSMITH_INLINE float rsqrt(float x) { return rsqrtf(x); }
WARPSMITH_INLINE float maximum(float a, float b) { return (a > b) | (a != a) ? a : b; }

// The same in one instruction instead of four, for values that have all been loaded.
WARPSMITH_INLINE float loaded_maximum(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return maximum(a, b);
#endif
}

}  // namespace warpsmith::draft
