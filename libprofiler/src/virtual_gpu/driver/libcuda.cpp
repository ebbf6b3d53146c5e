// Stands in for libcuda.so.1, which LibTorch opens by name. The driver calls are in the virtual
// GPU's own library, which this one depends on, so dlsym on this handle finds them.
