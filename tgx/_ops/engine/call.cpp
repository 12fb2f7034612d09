#include "engine/call.h"

#include <atomic>
#include <cstdio>

namespace tgx {
namespace {

enum Fault { BAD_ARGUMENT = -1, OUT_OF_MEMORY = -2 };
thread_local char fault[200];

// The engine links no threading library: a second pool would compete with torch's for the cores.
int32_t (*torch_parallel_for)(int64_t, int64_t, int64_t, void (*)(int64_t, int64_t, void*), void*);
void (*gomp_parallel)(void (*)(void*), void*, unsigned, unsigned);

struct Shared {
  void (*work)(const void*, Size);
  const void* context;
  Size parts;
  std::atomic<Size> taken{0};
};

void run_range(int64_t first, int64_t end, void* shared) {
  auto* job = static_cast<Shared*>(shared);
  for (Size part = first; part < end; part++) job->work(job->context, part);
}

void run_whatever_is_left(void* shared) {
  auto* job = static_cast<Shared*>(shared);
  for (Size part; (part = job->taken++) < job->parts;) job->work(job->context, part);
}

}  // namespace

void Call::share(Size parts, void (*work)(const void*, Size), const void* context) const {
  Shared job{work, context, parts};
  if (torch_parallel_for) {
    require(torch_parallel_for(0, parts, 1, run_range, &job) == 0, "torch's threads have failed");
  } else if (gomp_parallel) {
    gomp_parallel(run_whatever_is_left, &job, unsigned(threads_), 0);
  } else {
    run_range(0, parts, &job);
  }
}

int run(const int64_t* words, int (*as_float)(Call&), int (*as_double)(Call&)) {
  try {
    Call call(words);
    return static_cast<Dtype>(call.size()) == Dtype::float64 ? as_double(call) : as_float(call);
  } catch (const std::bad_alloc&) {
    return OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    std::snprintf(fault, sizeof fault, "%s", error.what());
    return BAD_ARGUMENT;
  }
}

TGX_EXPORT const char* tgx_fault() { return fault; }

TGX_EXPORT void tgx_use_threads(decltype(torch_parallel_for) torch, decltype(gomp_parallel) openmp) {
  torch_parallel_for = torch;
  gomp_parallel = openmp;
}

}  // namespace tgx
