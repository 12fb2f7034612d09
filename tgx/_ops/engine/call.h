// The border with Python: arguments that are checked as they are read, scratch memory, and torch's threads.
#pragma once

#include <exception>
#include <memory>
#include <new>
#include <stdexcept>

#include "engine/vectors.h"

#if defined(_WIN32)
#define TGX_EXPORT extern "C" __declspec(dllexport)
#else
#define TGX_EXPORT extern "C" __attribute__((visibility("default")))
#endif

// Exports `tgx_NAME`, which runs `NAME<float>` or `NAME<double>` on the words that call.py packs.
#define TGX_KERNEL(name) \
  TGX_EXPORT int tgx_##name(const int64_t* words) { return tgx::run(words, name<float>, name<double>); }

namespace tgx {

inline void require(bool holds, const char* fault) {
  if (!holds) throw std::invalid_argument(fault);
}

template <class... Sizes>
Size product_of(Size first, Sizes... others) {
  ((require(!__builtin_mul_overflow(first, Size(others), &first), "a size overflows")), ...);
  return first;
}

enum class Dtype : int64_t { none, float32, float64, int32, int64 };

template <class T>
constexpr Dtype DTYPE = std::is_floating_point_v<T> ? (sizeof(T) == 4 ? Dtype::float32 : Dtype::float64)
                                                    : (sizeof(T) == 4 ? Dtype::int32 : Dtype::int64);

// An array of either of two widths, for values that are read once and not in an innermost loop.
template <class Narrow, class Wide>
struct Either {
  void* data;
  bool is_wide;
  Size size;

  explicit operator bool() const { return data; }
  Wide operator[](Size at) const {
    return is_wide ? static_cast<Wide*>(data)[at] : static_cast<Narrow*>(data)[at];
  }
  void set(Size at, Wide value) const {
    if (is_wide) {
      static_cast<Wide*>(data)[at] = value;
    } else {
      static_cast<Narrow*>(data)[at] = Narrow(value);
    }
  }
};
using Indices = Either<int32_t, int64_t>;
using Reals = Either<float, double>;

class Call {
 public:
  static constexpr Size ANY = -1;

  explicit Call(const int64_t* words) : next_(words + 1), end_(words + words[0]) { threads_ = size(); }

  // A count, which fits 32 bits so that sums and small multiples of it cannot overflow.
  Size size() {
    Size value = word();
    require(0 <= value && value <= INT32_MAX, "a size is negative or too large");
    return value;
  }

  double real() {
    int64_t bits = word();
    double value;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }

  // A contiguous tensor of exactly `count` elements, or null for None.
  template <class T>
  T* optional(Size count) {
    auto array = either<T, T>(count, true);
    return static_cast<T*>(array.data);
  }

  template <class T>
  T* array(Size count) {
    return static_cast<T*>(either<T, T>(count, false).data);
  }

  Indices indices(Size count, bool may_lack = false) { return either<int32_t, int64_t>(count, may_lack); }
  Reals optional_reals(Size count) { return either<float, double>(count, true); }

  // How many parts to cut `work` into, if a thread pays for itself from `grain` on.
  Size parts(double work, double grain) const {
    return Size(std::clamp(work / grain, 1.0, double(std::max<Size>(threads_, 1))));
  }

  // Runs `work(part)` for each part. Results depend on the parts, never on which thread takes one.
  template <class F>
  void in_parallel(Size parts, const F& work) const {
    if (parts == 1) return work(0);
    share(parts, [](const void* own, Size part) { (*static_cast<const F*>(own))(part); }, &work);
  }

 private:
  int64_t word() {
    require(next_ < end_, "an argument is missing");
    return *next_++;
  }

  template <class Narrow, class Wide>
  Either<Narrow, Wide> either(Size count, bool may_lack) {
    auto address = static_cast<uintptr_t>(word());
    Size size = word();
    auto dtype = static_cast<Dtype>(word());
    if (dtype == Dtype::none) {
      require(may_lack, "a tensor is missing");
      return {nullptr, false, 0};
    }
    require(dtype == DTYPE<Narrow> || dtype == DTYPE<Wide>, "a tensor has the wrong dtype");
    require(count == ANY || size == count, "a tensor has the wrong size");
    bool is_wide = dtype == DTYPE<Wide>;
    require(!size || (address && address % (is_wide ? sizeof(Wide) : sizeof(Narrow)) == 0),
            "a tensor has no memory, or is not aligned");
    return {size ? reinterpret_cast<void*>(address) : &nothing_, is_wide, size};
  }

  void share(Size parts, void (*work)(const void*, Size), const void* context) const;

  const int64_t *next_, *end_;
  Size threads_;
  int64_t nothing_ = 0;  // where an empty tensor points, to tell it from None
};

// A kernel's own result, which is not negative, or a fault whose text `tgx_fault` gives.
int run(const int64_t* words, int (*as_float)(Call&), int (*as_double)(Call&));

// Memory for each part, on cache lines of its own.
template <class T>
class Scratch {
 public:
  explicit Scratch(Size count, Size parts = 1, bool zeroed = true) : stride_(divide_up(count, LINE) * LINE) {
    Size size = product_of(stride_, parts) + LINE;
    memory_.reset(zeroed ? new T[size]() : new T[size]);
    first_ = memory_.get() + (-reinterpret_cast<uintptr_t>(memory_.get()) % 64) / sizeof(T);
  }
  T* operator[](Size part) const { return first_ + part * stride_; }

 private:
  static constexpr Size LINE = 64 / sizeof(T);
  Size stride_;
  std::unique_ptr<T[]> memory_;
  T* first_;
};

}  // namespace tgx
