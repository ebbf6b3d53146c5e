// A decode loop in plain CUDA, with no LibTorch. Try it with no card:
//
//   memprof exec --gpu t4 -- ./cuda_engine
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <memprof/profiler.hpp>

namespace {

constexpr std::size_t mib = 1 << 20;
constexpr std::size_t weights_bytes = 2048 * mib;
constexpr std::size_t cache_bytes = 512 * mib;
constexpr std::size_t scratch_bytes = 256 * mib;
constexpr std::size_t token_bytes = mib / 4;
constexpr int layers = 4;
constexpr int prompt_tokens = 256;
constexpr int new_tokens = 32;

char* allocate(std::size_t bytes) {
  void* pointer = nullptr;
  if (const cudaError_t error = cudaMalloc(&pointer, bytes)) {
    std::fprintf(stderr, "%s\n", cudaGetErrorString(error));
    std::exit(1);
  }
  return static_cast<char*>(pointer);
}

/// The engine's own arena, which is emptied after each layer.
class Scratch {
 public:
  char* take(std::size_t bytes) {
    char* block = start_ + used_;
    used_ += bytes;
    memprof::arena_allocate(block, bytes);
    return block;
  }
  void give_back(char* block) {
    memprof::arena_free(block);
    used_ = block - start_;
  }

 private:
  char* start_ = allocate(scratch_bytes);
  std::size_t used_ = 0;
};

void forward(Scratch& scratch, std::size_t tokens) {
  for (int layer = 0; layer < layers; ++layer) {
    const memprof::Region region("layers." + std::to_string(layer));
    char* hidden = scratch.take(tokens * token_bytes);
    char* widened = scratch.take(2 * tokens * token_bytes);
    cudaMemsetAsync(widened, 0, 2 * tokens * token_bytes);  // Your kernels go here.
    scratch.give_back(widened);
    scratch.give_back(hidden);
  }
  cudaDeviceSynchronize();
}

}  // namespace

int main() try {
  memprof::Profiler profiler({.label = "cuda-engine"});
  char* model = allocate(weights_bytes + cache_bytes);
  profiler.tag(model, weights_bytes, memprof::Category::weights);
  profiler.tag(model + weights_bytes, cache_bytes, memprof::Category::kv_cache);
  Scratch scratch;
  {
    const memprof::Phase phase("prefill", prompt_tokens);
    forward(scratch, prompt_tokens);
  }
  for (int token = 0; token < new_tokens; ++token) {
    const memprof::Phase phase("decode", 1);
    forward(scratch, 1);
  }
  profiler.finish().save("engine.json");
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
