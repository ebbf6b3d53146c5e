// Calls that need no logic. They ignore their arguments, so one signature serves them all, and
// this file must not include a CUDA header. Success is 0 in every library.

namespace memprof::virtual_gpu {
void count_launch();
[[noreturn]] void unsupported(const char* call);
}  // namespace memprof::virtual_gpu

#define SUCCEEDS(name) \
  extern "C" int name() { return 0; }
#define LAUNCHES(name)                    \
  extern "C" int name() {                 \
    memprof::virtual_gpu::count_launch(); \
    return 0;                             \
  }
#define UNSUPPORTED(name) \
  extern "C" int name() { memprof::virtual_gpu::unsupported(#name); }

// cuBLAS spells each routine for float, double, and their complex forms.
#define REAL(kind, routine) kind(cublasS##routine) kind(cublasD##routine)
#define COMPLEX(kind, routine) kind(cublasC##routine) kind(cublasZ##routine)
#define ALL(kind, routine) REAL(kind, routine) COMPLEX(kind, routine)

// clang-format off
// NOLINTBEGIN(bugprone-reserved-identifier)
SUCCEEDS(__cudaRegisterFatBinaryEnd) SUCCEEDS(__cudaUnregisterFatBinary)
SUCCEEDS(__cudaRegisterFunction)
// NOLINTEND(bugprone-reserved-identifier)

LAUNCHES(cudaMemset) LAUNCHES(cudaMemsetAsync) LAUNCHES(cudaMemset2DAsync) LAUNCHES(cudaGraphLaunch)
LAUNCHES(cudaMemcpyPeer) LAUNCHES(cudaMemcpyPeerAsync) LAUNCHES(cudaMemcpy3DPeerAsync)
SUCCEEDS(cudaEventQuery) SUCCEEDS(cudaMemPoolSetAccess) SUCCEEDS(cudaStreamAttachMemAsync)
LAUNCHES(cudaMemset2D) LAUNCHES(cudaMemset3D) LAUNCHES(cudaMemset3DAsync)
SUCCEEDS(cudaStreamSetAttribute) SUCCEEDS(cudaDeviceSetCacheConfig) SUCCEEDS(cudaMemAdvise_v2)
SUCCEEDS(cudaStreamDestroy) SUCCEEDS(cudaStreamQuery) SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
SUCCEEDS(cudaFuncSetAttribute) SUCCEEDS(cudaFuncSetCacheConfig) SUCCEEDS(cudaKernelSetAttributeForDevice)
SUCCEEDS(cudaMemcpyToSymbol) SUCCEEDS(cudaMemcpyToSymbolAsync)
SUCCEEDS(cudaProfilerStart) SUCCEEDS(cudaProfilerStop) SUCCEEDS(cudaSetDeviceFlags)
SUCCEEDS(cudaDeviceEnablePeerAccess) SUCCEEDS(cudaDeviceDisablePeerAccess) SUCCEEDS(cudaIpcGetEventHandle)
SUCCEEDS(cudaMemPrefetchAsync) SUCCEEDS(cudaMemPrefetchAsync_v2) SUCCEEDS(cudaMemAdvise)
SUCCEEDS(cudaGraphUpload) SUCCEEDS(cudaGraphRetainUserObject) SUCCEEDS(cudaUserObjectRelease)
SUCCEEDS(cudaLibraryUnload) SUCCEEDS(cudaInitDevice) SUCCEEDS(cudaGraphExecKernelNodeSetParams)

LAUNCHES(cuLaunchCooperativeKernel)
LAUNCHES(cuMemsetD8_v2) LAUNCHES(cuMemsetD16_v2) LAUNCHES(cuMemsetD32_v2)
LAUNCHES(cuMemsetD8Async) LAUNCHES(cuMemsetD16Async) LAUNCHES(cuMemsetD32Async)
LAUNCHES(cuMemcpyHtoD_v2) LAUNCHES(cuMemcpyHtoDAsync_v2) LAUNCHES(cuMemcpyDtoD_v2)
LAUNCHES(cuMemcpyDtoDAsync_v2) LAUNCHES(cuStreamWriteValue32_v2) LAUNCHES(cuStreamWriteValue64_v2)
SUCCEEDS(cuStreamWaitValue32_v2) SUCCEEDS(cuStreamWaitValue64_v2)
SUCCEEDS(cuInit) SUCCEEDS(cuCtxSetLimit) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuMemPoolSetAccess)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuLogsRegisterCallback) SUCCEEDS(cuLogsUnregisterCallback)
SUCCEEDS(cuFuncSetAttribute) SUCCEEDS(cuFuncSetCacheConfig) SUCCEEDS(cuKernelSetAttribute)
SUCCEEDS(cuModuleUnload) SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuTensorMapEncodeTiled) SUCCEEDS(cuTensorMapEncodeIm2col) SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuMulticastAddDevice) SUCCEEDS(cuMulticastBindMem) SUCCEEDS(cuMulticastUnbind)

SUCCEEDS(cudnnDestroy) SUCCEEDS(cudnnBackendFinalize)
SUCCEEDS(cudnnSetTensorNdDescriptor) SUCCEEDS(cudnnDestroyTensorDescriptor) LAUNCHES(cudnnBackendExecute)
LAUNCHES(cudnnBatchNormalizationForwardInference) LAUNCHES(cudnnBatchNormalizationForwardTrainingEx)
LAUNCHES(cudnnBatchNormalizationBackwardEx) LAUNCHES(cudnnBatchNormalizationForwardTraining)
SUCCEEDS(cudnnDeriveBNTensorDescriptor) SUCCEEDS(cudnnSetTensor4dDescriptor)
SUCCEEDS(cudnnSetActivationDescriptor) SUCCEEDS(cudnnDestroyActivationDescriptor)
SUCCEEDS(cudnnDestroyFilterDescriptor) SUCCEEDS(cudnnSetLRNDescriptor) SUCCEEDS(cudnnDestroyLRNDescriptor)
SUCCEEDS(cudnnSetPoolingNdDescriptor) SUCCEEDS(cudnnDestroyPoolingDescriptor)
SUCCEEDS(cudnnSetReduceTensorDescriptor) SUCCEEDS(cudnnDestroyReduceTensorDescriptor)
LAUNCHES(cudnnActivationForward) LAUNCHES(cudnnLRNCrossChannelForward) LAUNCHES(cudnnPoolingForward)
LAUNCHES(cudnnReduceTensor) LAUNCHES(cudnnSoftmaxForward) LAUNCHES(cudnnAddTensor)

SUCCEEDS(ncclGroupStart) SUCCEEDS(ncclGroupEnd) SUCCEEDS(ncclCommFinalize) SUCCEEDS(ncclRedOpDestroy)
SUCCEEDS(ncclCommDeregister) SUCCEEDS(ncclCommWindowDeregister)

SUCCEEDS(cublasLtDestroy) LAUNCHES(cublasHgemm) LAUNCHES(cublasGemmBatchedEx)
SUCCEEDS(cublasDestroy_v2) SUCCEEDS(cublasSetMathMode) SUCCEEDS(cublasSetPointerMode_v2)
SUCCEEDS(cublasSetWorkspace_v2)
SUCCEEDS(cublasLtMatmulDescDestroy) SUCCEEDS(cublasLtMatmulDescSetAttribute)
SUCCEEDS(cublasLtMatmulPreferenceDestroy) SUCCEEDS(cublasLtMatmulPreferenceSetAttribute)
SUCCEEDS(cublasLtMatrixLayoutDestroy) SUCCEEDS(cublasLtMatrixLayoutSetAttribute)
LAUNCHES(cublasGemmEx) LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasSgemmEx) ALL(LAUNCHES, geam) LAUNCHES(cublasDotEx)
ALL(LAUNCHES, gemm_v2) ALL(LAUNCHES, gemv_v2) ALL(LAUNCHES, gemmBatched)
ALL(LAUNCHES, gemmStridedBatched) ALL(LAUNCHES, trsm_v2) ALL(LAUNCHES, trsmBatched)
ALL(LAUNCHES, axpy_v2) ALL(LAUNCHES, copy_v2) ALL(LAUNCHES, scal_v2)
REAL(LAUNCHES, dot_v2) COMPLEX(LAUNCHES, dotc_v2) COMPLEX(LAUNCHES, dotu_v2)

// These would take one of our handles to the real library.
UNSUPPORTED(cudnnSetFilterNdDescriptor) UNSUPPORTED(cudnnSetFilter4dDescriptor)
UNSUPPORTED(cudnnCreateRNNDescriptor)
UNSUPPORTED(cudnnCreateDropoutDescriptor) UNSUPPORTED(cudnnDropoutGetStatesSize)
UNSUPPORTED(cudnnCreateCTCLossDescriptor)
UNSUPPORTED(cudnnCreateSpatialTransformerDescriptor)
UNSUPPORTED(cudnnGetTensorNdDescriptor) UNSUPPORTED(cudnnCreateConvolutionDescriptor)
UNSUPPORTED(ncclCommShrink) UNSUPPORTED(ncclCommGrow) UNSUPPORTED(ncclCommRevoke)
UNSUPPORTED(ncclCommSuspend) UNSUPPORTED(ncclCommResume) UNSUPPORTED(ncclCommMemStats)
UNSUPPORTED(ncclCommQueryProperties) UNSUPPORTED(ncclDevCommCreate) UNSUPPORTED(ncclGroupSimulateEnd)
// Only cuSOLVER calls it, as it starts.
extern "C" int cublasSetEnvironmentMode() { memprof::virtual_gpu::unsupported("cuSOLVER"); }
UNSUPPORTED(cublasLtMatmulAlgoCheck) UNSUPPORTED(cublasLtMatmulAlgoInit)

UNSUPPORTED(cudaGraphDebugDotPrint) UNSUPPORTED(cudaGraphNodeGetDependencies)

// Linear algebra, whose callers branch on results.
UNSUPPORTED(cublasGetMatrixAsync) UNSUPPORTED(cublasGetVectorAsync)
UNSUPPORTED(cublasSetMatrixAsync) UNSUPPORTED(cublasSetVectorAsync)
ALL(UNSUPPORTED, gelsBatched)
ALL(UNSUPPORTED, geqrfBatched) ALL(UNSUPPORTED, getrfBatched) ALL(UNSUPPORTED, getrsBatched)
ALL(UNSUPPORTED, rot_v2) ALL(UNSUPPORTED, rotg_v2)
ALL(UNSUPPORTED, swap_v2) ALL(UNSUPPORTED, symm_v2) ALL(UNSUPPORTED, symv_v2)
ALL(UNSUPPORTED, syr2_v2) ALL(UNSUPPORTED, syr2k_v2) ALL(UNSUPPORTED, syr_v2)
ALL(UNSUPPORTED, syrk_v2) ALL(UNSUPPORTED, trmm_v2) ALL(UNSUPPORTED, trmv_v2)
ALL(UNSUPPORTED, trsv_v2)
REAL(UNSUPPORTED, asum_v2) REAL(UNSUPPORTED, ger_v2) REAL(UNSUPPORTED, nrm2_v2)
REAL(UNSUPPORTED, rotm_v2) REAL(UNSUPPORTED, rotmg_v2)
COMPLEX(UNSUPPORTED, gerc_v2) COMPLEX(UNSUPPORTED, geru_v2) COMPLEX(UNSUPPORTED, hemm_v2)
COMPLEX(UNSUPPORTED, hemv_v2) COMPLEX(UNSUPPORTED, her2_v2) COMPLEX(UNSUPPORTED, her2k_v2)
COMPLEX(UNSUPPORTED, her_v2) COMPLEX(UNSUPPORTED, herk_v2)
UNSUPPORTED(cublasCsrot_v2) UNSUPPORTED(cublasCsscal_v2) UNSUPPORTED(cublasZdrot_v2)
UNSUPPORTED(cublasZdscal_v2) UNSUPPORTED(cublasScasum_v2) UNSUPPORTED(cublasScnrm2_v2)
UNSUPPORTED(cublasDzasum_v2) UNSUPPORTED(cublasDznrm2_v2)
UNSUPPORTED(cublasIsamax_v2) UNSUPPORTED(cublasIsamin_v2) UNSUPPORTED(cublasIdamax_v2)
UNSUPPORTED(cublasIdamin_v2) UNSUPPORTED(cublasIcamax_v2) UNSUPPORTED(cublasIcamin_v2)
UNSUPPORTED(cublasIzamax_v2) UNSUPPORTED(cublasIzamin_v2)
    // clang-format on
