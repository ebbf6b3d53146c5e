memprof_folder(render USES questions PARTS formats plan sections EMBEDS report.css)
memprof_folder(console USES render)
memprof_folder(net USES console LINKS CURL::libcurl PARTS hub llm)
memprof_folder(request USES net recording LINKS PkgConfig::Yaml)
memprof_folder(serve USES request EMBEDS page.html page.js)
memprof_folder(top USES net LINKS ${Ncurses_LINK_LIBRARIES} PARTS formats formats/smi host llm output screen sources summary)
# Its other flags define macros, which would void the precompiled headers.
target_include_directories(memprof.top SYSTEM PRIVATE ${Ncurses_INCLUDE_DIRS})
memprof_folder(commands USES request LINKS CLI11::CLI11)
memprof_folder(commands/others USES commands exec serve top PARTS ../exec LINKS httplib::httplib)

add_executable(memprof $<TARGET_OBJECTS:memprof.commands>)
target_link_libraries(memprof PRIVATE memprof.others)

# For a first `./dev run`, which need not wait for the other commands.
add_executable(memprof-run EXCLUDE_FROM_ALL $<TARGET_OBJECTS:memprof.commands> commands/run_only_main.cpp)
target_link_libraries(memprof-run PRIVATE memprof.commands)
memprof_optimise(memprof-run)
add_dependencies(memprof-run memprof-worker memprof_cuda memprof_exec memprof_hook memprof_shortcut
  memprof_stored memprof_virtual_driver memprof_virtual_nvml)
if(MEMPROF_ENGINE)
  add_dependencies(memprof-run memprof-engine)
endif()
