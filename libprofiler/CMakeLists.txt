add_subdirectory(src/virtual_gpu)

# None of these needs LibTorch.
memprof_folder(src/base PARTS os LEVEL -O1 LINKS nlohmann_json::nlohmann_json fmt::fmt PkgConfig::Utf8proc)
# conda-forge's elfutils brings GNU's <iconv.h>, which renames glibc's functions. These undo that.
target_compile_definitions(memprof.base PRIVATE libiconv=iconv libiconv_open=iconv_open libiconv_close=iconv_close)
memprof_folder(src/profile USES base LEVEL -O1)
memprof_folder(src/recording USES profile LINKS tsl::robin_map PARTS snapshot LEVEL -O1)
memprof_folder(src/hardware USES profile virtual_gpu LINKS CudaParts::nvml EMBEDS gpus.json driver_costs.json curves.json)
memprof_folder(src/analysis USES hardware PARTS estimates timing EMBEDS hosts.json)
memprof_folder(src/sandbox USES base LEVEL -O1)
memprof_folder(src/exec USES analysis sandbox)

add_subdirectory(src/capture)
add_subdirectory(src/exec/inside)
