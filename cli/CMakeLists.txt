memprof_folder(render USES questions PARTS formats plan sections EMBEDS report.css)
memprof_folder(console USES render)
memprof_folder(net USES console LINKS CURL::libcurl PARTS hub llm)
memprof_folder(request USES net recording LINKS PkgConfig::Yaml)
memprof_folder(serve USES request EMBEDS page.html page.js)
memprof_folder(top USES net LINKS ${Ncurses_LINK_LIBRARIES} PARTS formats formats/smi host llm output screen sources summary)
# Its other flags define macros, which would void the precompiled headers.
target_include_directories(memprof.top SYSTEM PRIVATE ${Ncurses_INCLUDE_DIRS})
memprof_folder(commands USES exec recording net serve top PARTS exec LINKS CLI11::CLI11 httplib::httplib)

add_executable(memprof $<TARGET_OBJECTS:memprof.commands>)
target_link_libraries(memprof PRIVATE memprof.commands)
