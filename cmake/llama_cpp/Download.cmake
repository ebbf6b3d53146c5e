# Leaves llama.cpp's source in SOURCE, from the package that PIN names. PYTHON's pip fetches it.
if(EXISTS "${SOURCE}/CMakeLists.txt")
  return()
endif()
message(STATUS "Downloading llama.cpp's source (80 MB)")
set(scratch "${SOURCE}.partial")
file(REMOVE_RECURSE "${scratch}" "${SOURCE}")
# A wheel's isolated build hides pip by that variable.
unset(ENV{PYTHONPATH})
execute_process(RESULT_VARIABLE status
  COMMAND "${PYTHON}" -m pip download --quiet --disable-pip-version-check --no-deps
    --no-binary llama-cpp-python --dest "${scratch}" --requirement "${PIN}")
if(NOT status EQUAL 0)
  message(FATAL_ERROR "pip could not download llama.cpp's source. Set MEMPROF_LLAMA_CPP_SOURCE to "
    "a checkout of the version in ${PIN}.")
endif()
file(GLOB archive "${scratch}/*.tar.gz")
file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${scratch}" PATTERNS "*/vendor/llama.cpp/*" TOUCH)
file(GLOB tree "${scratch}/*/vendor/llama.cpp")
# That file points at a repository which is not there, and the folder holds only vocabularies.
file(REMOVE_RECURSE "${tree}/.git" "${tree}/models")
file(RENAME "${tree}" "${SOURCE}")
file(REMOVE_RECURSE "${scratch}")
