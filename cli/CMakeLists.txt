memprof_folder(render USES job EMBEDS report.css)
memprof_folder(console USES render)
memprof_folder(net USES console LINKS CURL::libcurl PARTS hub llm)
memprof_folder(serve USES render EMBEDS page.html page.js)
memprof_folder(top USES net LINKS PkgConfig::Ncurses PARTS formats host llm screen sources)
memprof_folder(commands USES exec recording net serve top LINKS CLI11::CLI11 httplib::httplib)

add_executable(memprof $<TARGET_OBJECTS:memprof.commands>)
target_link_libraries(memprof PRIVATE memprof.commands)
