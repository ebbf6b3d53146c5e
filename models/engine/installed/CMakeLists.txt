# The installed engine. It lies beside the hook of `memprof exec`, through which it measures.
add_library(memprof_stored SHARED stored.cpp)
# Python may bring an older C++ library than the system's.
target_link_libraries(memprof_stored PRIVATE memprof.formats -static-libstdc++)
memprof_optimise(memprof_stored)
memprof_export_only(memprof_stored "${PROJECT_SOURCE_DIR}/libprofiler/src/exec/inside/exports.map")
set_target_properties(memprof_stored PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${MEMPROF_PRIVATE_DIR}/exec")
memprof_copy_python(.)
