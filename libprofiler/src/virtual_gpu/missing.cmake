# Gives `target` a weak definition, with the given body, of each function that a header declares.
# Callers look up whole tables of them, and must find even those that they never call.
function(memprof_missing_calls target header prefix body)
  file(READ "${header}" text)
  string(REGEX MATCHALL "(CUDAAPI|DECLDIR)[ \n]+${prefix}[A-Za-z0-9_]+|${prefix}[A-Za-z0-9]+_v[2-9][^_a-z]" names "${text}")
  list(TRANSFORM names REPLACE "^[A-Z]+[ \n]+|[^A-Za-z0-9]$" "")
  list(REMOVE_DUPLICATES names)
  list(TRANSFORM names REPLACE "(.+)" "MISSING(\\1)")
  list(JOIN names "\n" names)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${target}_missing.cpp")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
#include "virtual_gpu/callers.hpp"
#define MISSING(name) extern "C" __attribute__((weak, section("missing_calls"))) int name() { @body@; }
@names@
]])
  target_sources(${target} PRIVATE "${source}")
  set_source_files_properties("${source}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()
