// What a reduction keeps of the values that it has seen. Each tally has `none()`, `of(values)` and
// `merged(other)`, so any division of the work among threads gives the same result, but for rounding.
#pragma once

#include <warpsmith/draft_math.h>

namespace warpsmith::draft {

// The first `count` of a few values in registers.
template <int kMost>
struct Few {
  float values[kMost];
  int count;

  template <class Combine, class Term>
  WARPSMITH_INLINE float fold(float neutral, Combine combine, Term term) const {
    float all = neutral;
    WARPSMITH_UNROLL
    for (int i = 0; i < kMost; ++i) all = combine(all, i < count ? term(values[i]) : neutral);
    return all;
  }
};

struct Itself {
  WARPSMITH_INLINE float operator()(float x) const { return x; }
};
struct Plus {
  WARPSMITH_INLINE float operator()(float a, float b) const { return a + b; }
};
struct Larger {
  WARPSMITH_INLINE float operator()(float a, float b) const { return loaded_maximum(a, b); }
};

// What a normalisation needs to know of its row.
struct Scaling {
  float centre, scale;
};

struct Total {
  float count, sum;

  WARPSMITH_INLINE static Total none() { return {0, 0}; }
  template <class Values>
  WARPSMITH_INLINE static Total of(const Values& values) {
    return {float(values.count), values.fold(0, Plus{}, Itself{})};
  }
  WARPSMITH_INLINE Total merged(Total other) const { return {count + other.count, sum + other.sum}; }
  WARPSMITH_INLINE float mean() const { return sum / count; }
};

template <int kSign>
struct Extreme {
  float largest;  // of the values times kSign

  WARPSMITH_INLINE static Extreme none() { return {-INFINITY}; }
  template <class Values>
  WARPSMITH_INLINE static Extreme of(const Values& values) {
    return {values.fold(-INFINITY, Larger{}, [](float x) { return kSign * x; })};
  }
  WARPSMITH_INLINE Extreme merged(Extreme other) const { return {loaded_maximum(largest, other.largest)}; }
  WARPSMITH_INLINE float value() const { return kSign * largest; }
};
using Greatest = Extreme<1>;
using Least = Extreme<-1>;

struct Squares {
  float count, sum;

  WARPSMITH_INLINE static Squares none() { return {0, 0}; }
  template <class Values>
  WARPSMITH_INLINE static Squares of(const Values& values) {
    return {float(values.count), values.fold(0, Plus{}, [](float x) { return x * x; })};
  }
  WARPSMITH_INLINE Squares merged(Squares other) const { return {count + other.count, sum + other.sum}; }
  WARPSMITH_INLINE Scaling scaling(float eps) const { return {0, rsqrt(sum / count + eps)}; }
  WARPSMITH_INLINE static float normalised(float x, float, float scale) { return x * scale; }
};

// Squares are taken about the mean, and the mean about one of the values, so that no large numbers cancel.
struct Moments {
  float count, mean, squares;

  WARPSMITH_INLINE static Moments none() { return {0, 0, 0}; }
  template <class Values>
  WARPSMITH_INLINE static Moments of(const Values& values) {
    const float count = values.count, pivot = values.values[0];
    const float mean = pivot + values.fold(0, Plus{}, [=](float x) { return x - pivot; }) * reciprocal(count);
    return {count, mean, values.fold(0, Plus{}, [=](float x) { return square(x - mean); })};
  }
  WARPSMITH_INLINE Moments merged(Moments other) const {
    const float all = count + other.count, gap = other.mean - mean, share = other.count / (all > 0 ? all : 1);
    return {all, mean + gap * share, squares + other.squares + gap * share * count * gap};
  }
  WARPSMITH_INLINE float variance(float correction) const { return squares / relu(count - correction); }
  WARPSMITH_INLINE Scaling scaling(float eps) const { return {mean, rsqrt(squares / count + eps)}; }
  WARPSMITH_INLINE static float normalised(float x, float centre, float scale) { return (x - centre) * scale; }
};

// The sum of exp(x − peak). The peak is kept finite, as ∞ − ∞ would be NaN.
template <bool kGivesLogs>
struct Powers {
  float peak, sum;

  WARPSMITH_INLINE static Powers none() { return {-FLT_MAX, 0}; }
  template <class Values>
  WARPSMITH_INLINE static Powers of(const Values& values) {
    const float peak = minimum(values.fold(-FLT_MAX, Larger{}, Itself{}), FLT_MAX);
    return {peak, values.fold(0, Plus{}, [=](float x) { return exp(x - peak); })};
  }
  WARPSMITH_INLINE Powers merged(Powers other) const {
    const float shrink = exp(-fabsf(peak - other.peak));
    return {maximum(peak, other.peak), peak > other.peak ? sum + other.sum * shrink : sum * shrink + other.sum};
  }
  WARPSMITH_INLINE float logsumexp() const { return peak + log(sum); }
  WARPSMITH_INLINE Scaling scaling(float) const { return {peak, kGivesLogs ? log(sum) : 1 / sum}; }
  WARPSMITH_INLINE static float normalised(float x, float centre, float scale) {
    return kGivesLogs ? (x - centre) - scale : exp(x - centre) * scale;
  }
};
using Exponentials = Powers<false>;
using Logarithms = Powers<true>;  // for log_softmax

// What a scan keeps of the values before.
struct RunningSum {
  static constexpr float kNeutral = 0;
  template <class T>
  WARPSMITH_INLINE static T with(T before, T value) {
    return before + value;
  }
};

struct RunningProduct {
  static constexpr float kNeutral = 1;
  template <class T>
  WARPSMITH_INLINE static T with(T before, T value) {
    return before * value;
  }
};

}  // namespace warpsmith::draft
