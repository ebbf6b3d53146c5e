// Pinned memory as a real card has it: every page is resident.
#include <stddef.h>
#include <sys/mman.h>

int cudaHostRegister(void* start, size_t bytes, unsigned flags);

int cudaHostAlloc(void** start, size_t bytes, unsigned flags) {
  *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  return cudaHostRegister(*start, bytes, flags);
}
